//! A saved dictionary with ids of the caller's own, changed and searched.

use std::fs;

use wgfuse::{Dictionary, Engine, io::IdArray};

use crate::{Folder, npy, plain_npy};

const BIG: i64 = (1 << 53) - 1;

fn ids(shape: &str, values: &[i64]) -> Vec<u8> {
    npy(1, "<i8", false, shape, &Vec::from_iter(values.iter().flat_map(|id| id.to_le_bytes())))
}

/// With the points 0, 1, 4 and 9 in `store`, under the ids 30, 10, `BIG` and 20.
fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("points.npy", plain_npy("4, 1", &[0.0, 1.0, 4.0, 9.0]));
    folder
        .write("ids.npy", ids("4,", &[30, 10, BIG, 20]))
        .write("two.npy", plain_npy("2, 1", &[2.0, 8.0]));
    folder.write("notes.json", "\u{feff}{\"model\":\r\n1e999}\r\n");
    folder.stdout("index points.npy --ids ids.npy --metadata notes.json --by distance --out store");
    folder
}

/// Each row's id, and then those of its neighbours.
fn found(folder: &Folder, flags: &str) -> Vec<Vec<i64>> {
    let lines = folder.stdout(&format!("search --json --atoms store {flags}"));
    Vec::from_iter(lines.lines().map(|line| {
        let line: serde_json::Value = serde_json::from_str(line).unwrap();
        let all = [&line["row"]].into_iter().chain(line["atoms"].as_array().unwrap());
        all.map(|id| id.as_i64().unwrap()).collect()
    }))
}

#[test]
fn a_store_is_changed_and_searched_by_its_ids() {
    let folder = folder();
    let own = "--rows store --top 1 --exclude-self";
    assert_eq!(found(&folder, own), [[30, 10], [10, 30], [BIG, 10], [20, BIG]]);

    folder.write("gone.npy", ids("3,", &[10, 30, 999])).write("new.npy", ids("2, 1", &[10, 5]));
    let about =
        folder.stdout("index --update store two.npy --ids new.npy --remove gone.npy --json");
    assert!(about.contains(r#""atoms":4"#) && about.ends_with("\"metadata\":{\"model\":1e999}}\n"));
    for _ in 0..2 {
        assert_eq!(found(&folder, own), [[BIG, 10], [20, 5], [10, BIG], [5, 20]]);
        folder.stdout("index --update store --compact");
    }
    assert_eq!(Dictionary::open(&Engine::cpu(), folder.path().join("store")).unwrap().atoms(), 4);

    folder.stdout("search --atoms store --rows store --threshold 2 --exclude-self --out twins.npz");
    let array = |name| IdArray::open(folder.path().join(format!("twins.npz:{name}"))).unwrap().ids;
    assert_eq!([array("rows"), array("atoms")], [vec![BIG as u64, 20, 10, 5], vec![5, 20]]);
}

#[test]
fn a_search_is_filtered_for_all_the_rows_or_for_each() {
    let folder = folder();
    folder.write("some.npy", ids("3,", &[20, 999, 30])).write("one.npy", ids("2,", &[10, -1]));
    folder
        .write("each.npy", ids("2, 2", &[20, -1, 30, 10]))
        .write("none.npy", plain_npy("0,", &[]));
    folder.write("turned.npy", npy(1, ">i2", true, "2, 2", &[0, 20, 0, 30, 255, 255, 0, 10]));
    let search = |flags| found(&folder, &format!("--rows two.npy --top 2 {flags}"));
    assert_eq!(search("--allow some.npy"), [[0, 30, 20], [1, 20, 30]]);
    assert_eq!(search("--allow none.npy"), [[0], [1]]);
    assert_eq!(search("--allow each.npy"), [&[0, 20][..], &[1, 10, 30]]);
    assert_eq!(search("--allow turned.npy"), search("--allow each.npy"));
    assert_eq!(search("--exclude one.npy"), [[0, 30, BIG], [1, 20, BIG]]);
    assert_eq!(search("--exclude each.npy --allow some.npy"), [[0, 30], [1, 20]]);
    for (flags, cause) in [
        ("--exclude some.npy", "ids for 3 rows, not 2"),
        ("--exclude-self", "ids of their own"),
        ("--allow some.npy --out some.npy", "would replace the input"),
    ] {
        folder.assert_fails(&format!("search --atoms store --rows two.npy --top 1 {flags}"), cause);
    }
}

#[test]
fn a_bad_update_changes_nothing() {
    let folder = folder();
    let before = fs::read(folder.path().join("store")).unwrap();
    folder.write("gone.npy", ids("1,", &[10]));
    for (given, cause) in [
        (ids("2,", &[1, 1]), "more than once"),
        (ids("2,", &[1, 20]), "has already"),
        (ids("2,", &[1, -1]), "holds -1"),
        (ids("2, 1", &[1, -1]), "holds -1"),
        (ids("2,", &[1, BIG + 1]), "holds 9007199254740992"),
        (ids("3,", &[1, 2, 3]), "3 ids, for 2"),
        (ids("2, 2", &[1, 2, 3, 4]), "not a table"),
        (plain_npy("2,", &[1.0, 2.5]), "must be integers"),
    ] {
        let update = "index --update store two.npy --ids new.npy --remove gone.npy";
        folder.write("new.npy", given).assert_fails(update, cause);
    }
    folder.assert_fails("index --update store two.npy", "ids must be given");
    folder
        .write("notes.json", "{")
        .assert_fails("index --update store --metadata notes.json", "not JSON");
    assert_eq!(fs::read(folder.path().join("store")).unwrap(), before);
}

#[test]
fn compacting_numbered_atoms_tells_their_old_numbers() {
    let folder = folder();
    folder.write("gone.npy", ids("2,", &[0, 4])).stdout("index points.npy --out store");
    assert!(folder.stderr("index --update store two.npy").contains("added 2, numbered from 4"));
    let about = folder.stdout("index --update store --remove gone.npy --compact --json");
    assert!(about.contains(r#""kept":[1,2,3,5]"#) && about.contains(r#""removed":2"#), "{about}");
}

#[test]
#[cfg(unix)]
fn updates_at_the_same_time_are_all_kept() {
    let folder = folder();
    let started = Vec::from_iter((0..8).map(|run| {
        folder.write(&format!("{run}.npy"), ids("2,", &[100 + run, 200 + run]));
        let mut update = folder.command(&format!("index --update store two.npy --ids {run}.npy"));
        update.stderr(std::process::Stdio::null()).spawn().unwrap()
    }));
    assert!(started.into_iter().all(|mut update| update.wait().unwrap().success()));
    assert_eq!(found(&folder, "--rows store --top 1").len(), 20);
}
