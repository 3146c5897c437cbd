use std::{fs, process::Stdio};

use crate::{Folder, plain_npy};

const SEARCH: &str = "search --atoms atoms.npy --rows rows.npy";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("atoms.npy", plain_npy("3, 2", &[0.5, 0.0, 0.0, -4.0, 3.0, 4.0]));
    folder.write("rows.npy", plain_npy("2, 2", &[2.0, 0.0, 0.0, 1.0]));
    folder
}

#[test]
fn options_choose_the_ranking_and_the_format() {
    let folder = folder();
    let search = |options: &str| folder.stdout(&format!("{SEARCH} --top 2 {options}"));
    assert_eq!(search(""), "row 0:  2 (6.0)  0 (1.0)\nrow 1:  2 (4.0)  0 (0.0)\n");
    assert_eq!(search("--by value"), search(""));
    assert_eq!(search("--by magnitude"), "row 0:  2 (6.0)  0 (1.0)\nrow 1:  1 (-4.0)  2 (4.0)\n");
    assert_eq!(search("--cosine"), "row 0:  0 (1.0)  2 (0.6)\nrow 1:  2 (0.8)  0 (0.0)\n");
    assert_eq!(search("--json --limit 1"), "{\"row\":0,\"atoms\":[2,0],\"scores\":[6.0,1.0]}\n");
    assert_eq!(search("--limit 0"), "");
    assert_eq!(search("--limit 9 --backend reference"), search(""));
}

#[test]
fn distances_thresholds_and_other_atoms_than_itself() {
    let folder = folder();
    let search = |options: &str| folder.stdout(&format!("{SEARCH} {options}"));
    assert_eq!(
        search("--top 2 --by distance"),
        "row 0:  0 (2.25)  2 (17.0)\nrow 1:  0 (1.25)  2 (18.0)\n"
    );
    assert_eq!(
        search("--threshold 18 --by distance"),
        "row 0:  0 (2.25)  2 (17.0)\nrow 1:  0 (1.25)\n"
    );
    assert_eq!(search("--threshold 1"), "row 0:  2 (6.0)\nrow 1:  2 (4.0)\n");
    assert_eq!(
        search("--threshold 1 --by magnitude"),
        "row 0:  2 (6.0)\nrow 1:  1 (-4.0)  2 (4.0)\n"
    );
    assert_eq!(search("--threshold -1 --by value --top 1"), "row 0:  2 (6.0)\nrow 1:  2 (4.0)\n");
    assert_eq!(
        search("--threshold 4 --json"),
        "{\"row\":0,\"atoms\":[2],\"scores\":[6.0]}\n{\"row\":1,\"atoms\":[],\"scores\":[]}\n"
    );
    assert_eq!(
        search("--top 2 --exclude-self"),
        "row 0:  2 (6.0)  1 (0.0)\nrow 1:  2 (4.0)  0 (0.0)\n"
    );
    folder.assert_fails(&format!("{SEARCH} --threshold nan"), "NaN");
    folder.assert_fails(&format!("{SEARCH} --top 1 --cosine --by distance"), "conflicts");
    assert_eq!(folder.command(SEARCH).output().unwrap().status.code(), Some(2));
}

/// There are more rows than a batch, more than the atoms, and more matches than a batch may have.
#[test]
fn every_match_of_many_rows_goes_to_an_npz() {
    let (folder, [rows, atoms]) = (Folder::new(), [4200, 4150]);
    let values = Vec::from_iter((0..rows).map(|row| if row < 1100 { 1.0 } else { 0.0 }));
    folder.write("atoms.npy", plain_npy(&format!("{atoms}, 1"), &vec![1.0; atoms]));
    folder.write("rows.npy", plain_npy(&format!("{rows}, 1"), &values));
    folder.stdout(&format!("{SEARCH} --threshold 0.5 --exclude-self --out a.npz"));
    let file = wgfuse::io::ArrayFile::open(folder.path().join("a.npz")).unwrap();
    let array = |name| file.matrix(Some(name)).unwrap().to_f32();
    assert!(
        array("offsets")
            .iter()
            .copied()
            .eq((0..=rows).map(|row| (row.min(1100) * (atoms - 1)) as f32))
    );
    assert!(array("counts").iter().copied().eq(values.iter().map(|x| x * (atoms - 1) as f32)));
    let others = |row| (0..atoms).filter(move |&atom| atom != row).map(|atom| atom as f32);
    assert!(array("atoms").iter().copied().eq((0..1100).flat_map(others)));
}

#[test]
fn a_flat_array_is_one_row_and_infinity_is_json() {
    let folder = folder();
    folder.write("rows.npy", plain_npy("2,", &[0.0, f32::MAX]));
    let line = folder.stdout(&format!("{SEARCH} --top 9 --by magnitude --json"));
    assert_eq!(line, "{\"row\":0,\"atoms\":[1,2,0],\"scores\":[-1e999,1e999,0.0]}\n");
}

#[test]
fn out_is_replaced_whole_or_not_at_all() {
    let folder = folder();
    let out = || fs::read_to_string(folder.path().join("out")).unwrap();
    folder.write("out", "precious");
    folder.assert_fails(&format!("{SEARCH} --top 1 --out no/such/folder"), "no/such/folder");
    let mut doomed = folder.command(&format!("{SEARCH} --top 1 --out out"));
    crate::assert_fails(doomed.env("WGFUSE_BACKEND", "abacus"), "WGFUSE_BACKEND");
    assert_eq!(out(), "precious");

    assert_eq!(folder.stdout(&format!("{SEARCH} --top 1 --out out")), "");
    assert_eq!(out(), folder.stdout(&format!("{SEARCH} --top 1 --json")));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3, "a temporary file was left");
}

#[test]
fn a_closed_pipe_is_a_quiet_exit() {
    let folder = folder();
    folder.write("rows.npy", plain_npy("50000, 2", &vec![1.0; 100_000]));
    let mut command = folder.command(&format!("{SEARCH} --top 3"));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""));
}
