//! `wgfuse index`, and searches of what it saves.

use std::fs;

use wgfuse::{check::Random, half::f16};

use crate::{Folder, npy, plain_npy};

/// The same 1,100 atoms whole, in two parts of f16, and with the second part in f32.
fn folder() -> Folder {
    let (folder, values) = (Folder::new(), Random::new(0).integers(1100 * 16, 50));
    let halves = |values: &[f32]| {
        let bytes = Vec::from_iter(values.iter().flat_map(|&x| f16::from_f32(x).to_le_bytes()));
        npy(1, "<f2", false, &format!("{}, 16", values.len() / 16), &bytes)
    };
    let (first, second) = values.split_at(1000 * 16);
    folder.write("all.npy", plain_npy("1100, 16", &values)).write("a.npy", halves(first));
    folder.write("b.npy", halves(second)).write("wide.npy", plain_npy("100, 16", second));
    folder
}

#[test]
fn a_saved_dictionary_gives_what_its_arrays_do() {
    let folder = folder();
    for (flags, metric) in [("", "dot"), ("--cosine", "cosine"), ("--by distance", "distance")] {
        let search = |atoms: &str, flags: &str| {
            folder.stdout(&format!("search --atoms {atoms} --rows b.npy --top 4 {flags}"))
        };
        let want = search("all.npy", flags);
        for (second, precision) in [("b.npy", "f16"), ("wide.npy", "f32")] {
            let saved = folder.stdout(&format!("index a.npy {second} --out saved --json {flags}"));
            let about = serde_json::json!({ "atoms": 1100, "width": 16, "precision": precision, "metric": metric });
            assert_eq!(saved, format!("{about}\n"));
            assert_eq!(folder.stdout("index --verify saved --json"), saved);
            assert!(search("saved", "") == want && search("saved", flags) == want, "{metric}");
            assert!(search("saved", "--mmap") == want, "{metric}");
        }
    }
}

#[test]
fn a_flag_that_conflicts_with_the_saved_metric_is_an_error() {
    let folder = folder();
    for (saved, flags) in [
        ("", &["--cosine", "--by distance"][..]),
        ("--cosine", &["--by distance"]),
        ("--by distance", &["--cosine", "--by value", "--by magnitude"]),
    ] {
        folder.stdout(&format!("index b.npy --out saved {saved}"));
        for flag in flags {
            let search =
                format!("search --atoms saved --rows b.npy --top 1 --limit 0 --out out {flag}");
            folder.assert_fails(&search, &format!("{flag} conflicts with the dictionary's metric"));
        }
    }
    assert!(!folder.path().join("out").exists());
}

#[test]
fn what_cannot_be_saved_or_opened_says_why() {
    let folder = folder();
    folder.write("odd.npy", plain_npy("1, 2", &[1.0, 2.0])).stdout("index all.npy --out saved");
    let sound = fs::read(folder.path().join("saved")).unwrap();
    folder.assert_fails(
        "index a.npy odd.npy --out saved",
        r#""odd.npy" has width 2, but "a.npy" has width 16"#,
    );
    folder.assert_fails("index a.npy b.npy --out b.npy", "would replace the input");
    folder.assert_fails("index saved --out other", "is a saved dictionary, not an array");
    folder.assert_fails("search --atoms a.npy --rows saved:atoms --top 1", "not an array");
    folder.assert_fails("search --atoms saved --rows odd.npy --top 1", "width 2");
    folder.assert_fails("search --atoms saved --rows a.npy --top 1 --out saved", "would replace");
    assert!(fs::read(folder.path().join("saved")).unwrap() == sound);

    folder
        .write("cut", &sound[..5000])
        .assert_fails("search --atoms cut --rows b.npy --top 1", "truncated");
    let mut damaged = sound;
    damaged[50_000] ^= 1;
    folder.write("damaged", damaged).assert_fails("index --verify damaged", "checksum");
    folder.assert_fails("search --atoms damaged --rows b.npy --top 1", "checksum");
    folder.stdout("search --atoms damaged --rows b.npy --top 1 --mmap");
    folder
        .assert_fails("search --atoms a.npy --rows b.npy --top 1 --mmap", "not a saved dictionary");
    folder.assert_fails("index --verify a.npy", "npy file");
}
