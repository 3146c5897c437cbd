use wgfuse::{
    check::Random,
    half::{bf16, f16},
    io::{ArrayFile, ArrayReader},
};

use crate::{Folder, npy, plain_npy, safetensors};

/// Values in the type that npy or safetensors calls `dtype`.
fn encode(values: &[f32], dtype: &str) -> Vec<u8> {
    let bytes = |&x: &f32| {
        let mut bytes = match dtype.trim_start_matches(['<', '>']) {
            "f2" | "F16" => f16::from_f32(x).to_le_bytes().to_vec(),
            "BF16" => bf16::from_f32(x).to_le_bytes().to_vec(),
            "f4" | "F32" => x.to_le_bytes().to_vec(),
            _ => f64::from(x).to_le_bytes().to_vec(),
        };
        if dtype.starts_with('>') {
            bytes.reverse();
        }
        bytes
    };
    values.iter().flat_map(bytes).collect()
}

#[test]
fn every_way_of_saving_gives_the_clean_files_result() {
    let (folder, values) = (Folder::new(), Random::new(0).integers(1030 * 3, 100));
    let search =
        |array: &str| folder.stdout(&format!("search --atoms {array} --rows {array} --top 2"));
    folder.write("clean.npy", plain_npy("1030, 3", &values));
    let want = search("clean.npy");

    let middle = |array: &str| {
        let reader = ArrayReader::open(folder.path().join(array)).unwrap();
        reader.read(7..1000, &mut Vec::new()).unwrap().to_f32() == &values[21..3000]
    };

    let transposed: Vec<_> =
        (0..3).flat_map(|column| values[column..].iter().copied().step_by(3)).collect();
    for (version, descr) in (1..=3).cycle().zip(["<f2", "<f4", "<f8", ">f2", ">f4", ">f8"]) {
        for (fortran, values) in [(false, &values), (true, &transposed)] {
            folder.write("a.npy", npy(version, descr, fortran, "1030, 3", &encode(values, descr)));
            assert!(search("a.npy") == want && middle("a.npy"), "{version} {descr} {fortran}");
        }
    }
    for (padding, dtype) in
        ["F16", "BF16", "F64", "F32", "F32", "F32", "F32"].into_iter().enumerate()
    {
        let tensor = ("a:b", dtype, &[1030, 3][..], &*encode(&values, dtype));
        folder.write("alone.safetensors", safetensors(&[tensor], padding));
        folder.write("c:d.bin", safetensors(&[("ids", "U8", &[3], &[1, 2, 3]), tensor], padding));
        assert!(search("alone.safetensors") == want && search("c:d.bin:a:b") == want, "{dtype}");
        assert!(middle("c:d.bin:a:b"));
    }
}

#[test]
fn headers_may_be_spelt_as_other_tools_spell_them() {
    let four = encode(&[1.0, 2.0, 3.0, 4.0], "F32");
    let python2 = b"{u'descr': u'<f4', u'fortran_order': False, u'shape': (2L, 2L)}\n";
    let python2 = [b"\x93NUMPY\x01\0", &[python2.len() as u8, 0][..], python2, &four].concat();
    let mut indented = safetensors(&[("w", "F32", &[2, 2], &four)], 2);
    let header = 8..indented.len() - four.len();
    indented[header].rotate_right(2);
    let spelt =
        ["=f4", "f4", "|f4", "<f", "float32"].map(|descr| npy(1, descr, false, "2, 2", &four));
    for bytes in spelt.into_iter().chain([python2, indented]) {
        let file = ArrayFile::from_bytes("spelt", bytes).unwrap();
        assert_eq!(*file.get(None).unwrap().to_f32().unwrap(), [1.0, 2.0, 3.0, 4.0]);
    }
}

/// Programs use `get` to pass over a model's integer tensors.
#[test]
fn integers_make_a_matrix_but_no_array_of_floats() {
    for (size, is_signed) in [1, 2, 4, 8].into_iter().flat_map(|size| [(size, true), (size, false)])
    {
        let little =
            Vec::from_iter([-1_i64, 100].iter().flat_map(|n| n.to_le_bytes()[..size].to_vec()));
        let big = Vec::from_iter(little.chunks(size).flat_map(|n| n.iter().rev().copied()));
        let kind = if is_signed { 'i' } else { 'u' };
        let dtype = format!("{}{}", kind.to_ascii_uppercase(), 8 * size);
        let all_ones = if is_signed { -1.0 } else { (u64::MAX >> (64 - 8 * size)) as f32 };
        for bytes in [
            npy(1, &format!("<{kind}{size}"), false, "1, 2", &little),
            npy(1, &format!(">{kind}{size}"), true, "1, 2", &big),
            safetensors(&[("w", &dtype, &[1, 2], &little)], 1),
        ] {
            let file = ArrayFile::from_bytes("whole", bytes).unwrap();
            assert_eq!(*file.matrix(None).unwrap().to_f32(), [all_ones, 100.0], "{dtype}");
            assert!(matches!(file.get(None), Err(wgfuse::Error::Format { .. })));
        }
    }
}

#[test]
fn fvecs_gives_the_clean_files_result_or_says_what_is_wrong() {
    let (folder, values) = (Folder::new(), Random::new(0).integers(1030 * 3, 100));
    let row = |row: &[f32]| [&3_i32.to_le_bytes()[..], &encode(row, "F32")].concat();
    let mut bytes = Vec::from_iter(values.chunks(3).flat_map(row));
    folder.write("clean.npy", plain_npy("1030, 3", &values)).write("a.bin", &bytes);
    let search = |array: &str| format!("search --atoms {array} --rows {array} --top 2");
    assert!(folder.stdout(&search("a.bin")) == folder.stdout(&search("clean.npy")));
    let reader = ArrayReader::open(folder.path().join("a.bin")).unwrap();
    assert!(reader.read(7..1000, &mut Vec::new()).unwrap().to_f32() == &values[21..3000]);

    folder
        .write("a.fvecs", &bytes[..70])
        .assert_fails(&search("a.fvecs"), "truncated within its row 4");
    let whole = ArrayFile::from_bytes("a.ivecs", [1_i32, -7].map(i32::to_le_bytes).concat());
    assert_eq!(*whole.unwrap().matrix(None).unwrap().to_f32(), [-7.0]);
    bytes[16 * 1029] = 2;
    folder
        .write("a.fvecs", &bytes)
        .assert_fails(&search("a.fvecs"), "row 1029 that is not of length 3");
}

#[test]
fn a_bad_file_gets_a_message_that_names_the_cause() {
    let folder = Folder::new();
    let (good, four) = (plain_npy("2, 2", &[1.0; 4]), encode(&[1.0; 4], "F32"));
    let mixed = safetensors(&[("w", "F32", &[2, 2], &four), ("ids", "BOOL", &[16], &four)], 0);
    folder.write("good.npy", &good);
    for (bytes, tensor, cause) in [
        (vec![], "", "is empty"),
        (b"1,2\n3,4\n5,6\n".to_vec(), "", "neither an npy nor a safetensors"),
        (b"PK\x03\x04 and so on".to_vec(), "", "zip archive"),
        (b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9".to_vec(), "", "pickle, as .pt files are. Convert"),
        (b"1,2\n3,44\n5,6\n".to_vec(), "", "neither an npy nor a safetensors"),
        (good[..good.len() - 1].to_vec(), "", "truncated"),
        (good[..20].to_vec(), "", "truncated"),
        ([&good[..], &good].concat(), "", "after its array"),
        (good.clone(), ":w", "one array has no name"),
        (plain_npy("1000000000000, 2", &[1.0; 4]), "", "promises 8000000000"),
        (plain_npy("99999999999, 99999999999", &[1.0; 4]), "", "more bytes than any file"),
        (plain_npy("1, 2, 2", &[1.0; 4]), "", "[1, 2, 2], is not a matrix"),
        (plain_npy("", &[1.0]), "", "is not a matrix"),
        (plain_npy("1, 4", &[1.0; 4]), "", "rows have width 2, but the atoms have width 4"),
        (npy(1, "<c8", false, "2,", &four), "", "<c8"),
        (plain_npy(&"(".repeat(999), &[]), "", "damaged npy header"),
        (plain_npy("-2, 2", &[1.0; 4]), "", "damaged npy header"),
        (npy(9, "<f4", false, "2, 2", &four), "", "version 9.0"),
        (mixed[..mixed.len() - 1].to_vec(), ":w", "truncated"),
        ([&[0xff; 8], &mixed[8..]].concat(), ":w", "truncated"),
        (safetensors(&[("w", "F32", &[9, 2], &four)], 0), "", "damaged header"),
        (mixed.clone(), "", r#"name one of "ids" [16], "w" [2, 2]"#),
        (mixed.clone(), ":weight", r#"no tensor "weight"; it holds "w" [2, 2], "ids" [16]"#),
        (mixed, ":ids", "BOOL"),
    ] {
        folder
            .write("bad", bytes)
            .assert_fails(&format!("search --atoms bad{tensor} --rows good.npy --top 1"), cause);
    }
    folder.assert_fails(
        "search --atoms gone.safetensors:w --rows good.npy --top 1",
        "\"gone.safetensors\":",
    );
}

#[test]
fn whatever_a_file_holds_its_error_is_one_short_plain_line() {
    let (folder, four) = (Folder::new(), encode(&[1.0; 4], "F32"));
    let (nasty, long) = ("a\n\x1b[2J\u{202e}", "x".repeat(99_999));
    let misplaced = |name: &str| {
        let tensor = serde_json::json!({ "dtype": "F32", "shape": [1], "data_offsets": [4, 8] });
        let header = serde_json::json!({ name: tensor }).to_string();
        [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()
    };
    for (bytes, cause) in [
        (misplaced(nasty), r"a\n\u{1b}[2J\u{202e}"),
        (misplaced(&long), "x…x"),
        (safetensors(&[("w", nasty, &[4], &four)], 0), r"a\n"),
        (safetensors(&[(&long, "BOOL", &[16], &four)], 0), "BOOL"),
        (safetensors(&[("w", "F32", &[1; 99_999], &four[..4])], 0), "is not a matrix"),
        (npy(2, "<f4", false, &"1, ".repeat(500_000), &four[..4]), "has 500000 dimensions"),
        (npy(2, &long, false, "4,", &four), "not float16"),
    ] {
        let mut search =
            folder.write("bad", bytes).command("search --atoms bad --rows bad --top 1");
        let stderr = String::from_utf8(search.output().unwrap().stderr).unwrap();
        let line = stderr.strip_suffix('\n').unwrap();
        assert!(
            line.len() < 300 && !line.contains(char::is_control) && line.contains(cause),
            "{line}"
        );
    }
}

#[test]
fn no_change_of_a_byte_panics() {
    let four = encode(&[1.0; 4], "F32");
    for file in [plain_npy("2, 2", &[1.0; 4]), safetensors(&[("w", "F32", &[2, 2], &four)], 0)] {
        for (at, byte) in (0..file.len()).flat_map(|at| b"\0\xff09-,('\"{ ".map(|byte| (at, byte)))
        {
            let changed = [&file[..at], &[byte], &file[at + 1..]].concat();
            if let Ok(file) = ArrayFile::from_bytes("changed", changed)
                && let Ok(matrix) = file.get(None).and_then(|array| array.matrix())
            {
                assert_eq!(matrix.to_f32().len(), 4);
            }
        }
    }
}
