//! Files of several files: npz archives, read and written, and models in shards.

use std::io::{Cursor, Write};

use wgfuse::{check::Random, io::ArrayFile};
use zip::{
    CompressionMethod::{self, Deflated, Stored},
    ZipWriter,
    write::SimpleFileOptions,
};

use crate::{Folder, npy, plain_npy, safetensors};

/// NumPy gives every member the fields of a large one.
pub fn archive(method: CompressionMethod, members: &[(&str, &[u8])]) -> Vec<u8> {
    let options = SimpleFileOptions::default().compression_method(method).large_file(true);
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        zip.start_file(name, options).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn search(array: &str) -> String {
    format!("search --atoms {array} --rows {array} --top 2")
}

#[test]
fn an_npz_gives_the_clean_files_result_or_says_what_is_wrong() {
    let (folder, clean) = (Folder::new(), plain_npy("50, 3", &Random::new(0).normal(150)));
    let want = folder.write("clean.npy", &clean).stdout(&search("clean.npy"));
    let words = npy(1, "<U1", false, "1,", b"a\0\0\0");
    for method in [Stored, Deflated] {
        let mut alone = archive(method, &[("arr_0.npy", &clean)]);
        folder.write("alone.npz", &alone);
        folder.write("a.npz", archive(method, &[("words.npy", &words), ("x.npy", &clean)]));
        assert!(["alone.npz", "a.npz:x"].iter().all(|name| folder.stdout(&search(name)) == want));
        let no_temporary = folder.command(&search("alone.npz")).env("TMPDIR", "gone").output();
        assert!(no_temporary.unwrap().stdout == want.as_bytes());

        folder.assert_fails(&search("a.npz"), r#"name one of "words", "x""#);
        folder.assert_fails(&search("a.npz:y"), r#"has no tensor "y""#);
        folder.assert_fails(&search("a.npz:words"), r#""words" in "a.npz": holds the type "<U1""#);
        folder
            .write("cut.npz", &alone[..400])
            .assert_fails(&search("cut.npz"), "truncated or damaged");
        alone[400] ^= 1;
        folder.write("bad.npz", &alone).assert_fails(&search("bad.npz"), r#"its array "arr_0""#);
    }
    folder.write("a.pt", archive(Stored, &[("a/data.pkl", b"\x80\x02"), ("a/data/0", b"")]));
    folder.assert_fails(&search("a.pt"), "Convert it in Python");
    folder.write("pt.json", r#"{"weight_map": {"w": "a.pt"}}"#);
    folder.assert_fails(&search("pt.json:w"), "Convert it in Python");

    let mut renamed = archive(Stored, &[("a.npy", &words), ("b.npy", &clean)]);
    let last = renamed.windows(5).rposition(|name| name == b"b.npy").unwrap();
    renamed[last] = b'a';
    folder.write("renamed.npz", renamed).assert_fails(&search("renamed.npz:a"), "damaged");
    folder.assert_fails(&search("gone.npz:x"), "\"gone.npz\":");
}

#[test]
fn no_change_of_a_byte_of_an_npz_panics_or_changes_a_number() {
    for method in [Stored, Deflated] {
        let file = archive(method, &[("x.npy", &plain_npy("2,", &[1.0, 2.0]))]);
        for (at, byte) in (0..file.len()).flat_map(|at| [0, 1, 0x7f, 0xff].map(|byte| (at, byte))) {
            let changed = [&file[..at], &[byte], &file[at + 1..]].concat();
            if let Ok(file) = ArrayFile::from_bytes("changed", changed)
                && let Ok(matrix) = file.matrix(None)
            {
                assert_eq!(*matrix.to_f32(), [1.0, 2.0], "byte {at} as {byte}");
            }
        }
    }
}

#[test]
fn an_index_leads_to_the_one_shard_that_is_needed() {
    let (folder, values) = (Folder::new(), Random::new(0).normal(150));
    let want = folder.write("clean.npy", plain_npy("50, 3", &values)).stdout(&search("clean.npy"));
    let index = r#"{"metadata": {"total_size": 600}, "weight_map":
        {"a": "1.safetensors", "w": "2.safetensors", "lost": "2.safetensors"}}"#;
    std::fs::create_dir(folder.path().join("m")).unwrap();
    folder.write(
        "m/2.safetensors",
        safetensors(&[("w", "F32", &[50, 3], bytemuck::cast_slice(&values))], 0),
    );
    for start in ["", "\u{feff}\r\n"] {
        folder.write("m/index.json", format!("{start}{index}"));
        assert!(folder.stdout(&search("m/index.json:w")) == want);
    }

    folder.assert_fails(&search("m/index.json"), r#"name one of "a", "lost", "w""#);
    folder.assert_fails(&search("m/index.json:a"), "1.safetensors");
    folder.assert_fails(&search("m/index.json:lost"), r#"2.safetensors": has no tensor "lost""#);
    for shard in ["m/2.safetensors", "m/1.safetensors"] {
        let replacing = search("m/index.json:w") + " --out " + shard;
        folder.write("m/1.safetensors", "").assert_fails(&replacing, "would replace the input");
    }
    for (json, cause) in [
        (r#"{"weight_map": {"w": "../m/2.safetensors"}}"#, "not a file beside it"),
        (r#"{"d_in": 3}"#, "no index of safetensors shards"),
    ] {
        folder.write("m/other.json", json).assert_fails(&search("m/other.json:w"), cause);
    }
}

#[test]
fn results_go_to_an_npz_as_arrays_with_their_unused_slots_marked() {
    let folder = Folder::new();
    // More rows than a batch. The second has no atom at all.
    let mut rows = vec![2.0; 33_000];
    (rows[1], rows[32_999]) = (f32::NAN, -1.0);
    folder
        .write("atoms.npy", plain_npy("2, 1", &[1.0, 3.0]))
        .write("rows.npy", plain_npy("33000, 1", &rows));
    let search = |more: &str| format!("search --atoms atoms.npy --rows rows.npy --by value {more}");
    assert_eq!(folder.stdout(&search("--top 3 --out a.npz")), "");

    let file = ArrayFile::open(folder.path().join("a.npz")).unwrap();
    let array = |name| file.matrix(Some(name)).unwrap().to_f32();
    let ends =
        |name, width: usize| [&array(name)[..2 * width], &array(name)[32_999 * width..]].concat();
    assert_eq!(file.get(Some("scores")).unwrap().shape(), [33_000, 3]);
    assert_eq!(ends("atoms", 3), [1.0, 0.0, -1.0, -1.0, -1.0, -1.0, 0.0, 1.0, -1.0]);
    assert_eq!(ends("scores", 3), [6.0, 2.0, 0.0, 0.0, 0.0, 0.0, -1.0, -3.0, 0.0]);
    assert_eq!(ends("counts", 1), [2.0, 0.0, 2.0]);

    folder.assert_fails(&search("--top 999999999 --out b.npz"), "lower --top");
    assert!(!folder.path().join("b.npz").exists());
    let output = folder.command(&search("--top 1 --out c.npy")).output().unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().contains("lines of JSON"));
    assert!(std::fs::read(folder.path().join("c.npy")).unwrap().starts_with(b"{\"row\":0"));
}
