//! Data as it is saved: shards, folders, sequences and pictures.

use image::{GrayImage, LumaA, Rgb, RgbImage, Rgba, RgbaImage};
use wgfuse::check::Random;
use zip::CompressionMethod::Deflated;

use crate::{Folder, archives::archive, npy, plain_npy, train::with_data};

const SETTINGS: &str = "--atoms 24 --top 3 --batch 64 --steps 12";

#[test]
fn shards_and_sequences_give_what_one_file_does() {
    let (folder, data) = with_data();
    let part =
        |shape, rows: std::ops::Range<usize>| plain_npy(shape, &data[6 * rows.start..6 * rows.end]);
    folder.write("sequences.npy", part("5, 6, 10, 6", 0..300));
    folder.write("acts/part2.npy", part("10, 10, 6", 0..100));
    folder.write("acts/part9.npy", part("0, 6", 100..100));
    folder.write("acts/part10.npz", archive(Deflated, &[("x.npy", &part("199, 6", 100..299))]));
    folder.write("acts/part100.NPY", part("6,", 299..300));
    folder.write("acts/notes.txt", "").write("acts/._part2.npy", "").write("acts/plot.png", "");
    for (number, rows) in [0..120, 120..300].into_iter().enumerate() {
        let (x, tokens) = (part(["120, 6", "180, 6"][number], rows), plain_npy("1,", &[0.0]));
        folder.write(
            &format!("named/{number}.npz"),
            archive(Deflated, &[("x.npy", &x), ("t.npy", &tokens)]),
        );
    }

    let want = folder.model(&format!("data.npy {SETTINGS}"));
    let outputs = |data| {
        ["encode", "features"].map(|verb| folder.stdout(&format!("{verb} --model model {data}")))
    };
    let wanted = outputs("data.npy");
    for data in ["sequences.npy", "acts", "named:x", "named/0.npz:x named/1.npz:x"] {
        assert!(
            folder.model(&format!("{data} {SETTINGS}")) == want && outputs(data) == wanted,
            "{data}"
        );
    }
    // A run may be kept beside its data, and go on with the same rows in other files.
    folder.train("acts --atoms 24 --top 3 --batch 64 --steps 5 --out acts");
    folder.train("acts --steps 8 --resume --out acts");
    folder.train("data.npy --steps 12 --resume --out acts");
    assert!(folder.read("acts/sae.safetensors") == want);
    folder.assert_fails("encode --model model acts --out acts/part2.npy", "input");
}

#[test]
fn a_bad_shard_is_named() {
    let (folder, _) = with_data();
    folder.write("narrow.npy", plain_npy("1, 2", &[1.0, 2.0]));
    folder.write("nan.npy", plain_npy("2, 6", &[&[0.0; 11][..], &[f32::NAN]].concat()));
    folder.write("fortran.npy", npy(1, "<f4", true, "2, 2, 6", &[0; 96])).write("none/a.txt", "");
    folder.assert_fails("train data.npy narrow.npy", r#""narrow.npy" has rows of 2 floats, but"#);
    folder.assert_fails("train data.npy nan.npy", r#"row 1 of "nan.npy" is not finite"#);
    folder.assert_fails("train data.npy --validate nan.npy", "row 1 of the validation data");
    folder.assert_fails("train data.npy --validate narrow.npy", "validation data has width 2");
    folder.assert_fails("train fortran.npy", "ascontiguousarray");
    folder.write("mask.npy", npy(1, "|u1", false, "1, 6", &[1; 6]));
    folder.assert_fails("train data.npy mask.npy", "has rows of 6 integers");
    folder.write("padded.npy", plain_npy("3, 1", &[0.0, 0.0, 1.0]));
    folder.assert_fails("train padded.npy --drop-outliers 4", "padding");
    folder.assert_fails("train none", "has no file that ends in npy");
}

#[cfg(unix)]
#[test]
fn there_may_be_more_shards_than_open_files() {
    let (folder, data) = with_data();
    for (number, row) in data.chunks(6).enumerate() {
        folder.write(&format!("acts/{number}.npy"), plain_npy("1, 6", row));
    }
    let mut command = folder.after("ulimit -n 64", &format!("train acts {SETTINGS} --out run"));
    assert!(command.output().unwrap().status.success());
    assert!(folder.read("run/sae.safetensors") == folder.model(&format!("data.npy {SETTINGS}")));
}

#[test]
fn large_data_is_shuffled_in_blocks_and_resumes_exactly() {
    const WIDTH: usize = 512;
    // Each row ends in its number's high bits, so that no two blocks are alike.
    let (folder, rows) = (Folder::new(), (1 << 26) / WIDTH + 77);
    let noise =
        Vec::from_iter(Random::new(0).integers(1009 * WIDTH, 99).iter().map(|&x| x as i8 as u8));
    let mut bytes = noise.repeat(rows.div_ceil(1009));
    bytes.truncate(rows * WIDTH);
    bytes
        .chunks_mut(WIDTH)
        .enumerate()
        .for_each(|(number, row)| row[WIDTH - 1] = (number >> 9) as u8);
    let file =
        |bytes: &[u8]| npy(1, "|i1", false, &format!("{}, {WIDTH}", bytes.len() / WIDTH), bytes);
    let (first, rest) = bytes.split_at(3000 * WIDTH);
    folder
        .write("all.npy", file(&bytes))
        .write("acts/0.npz", archive(Deflated, &[("x.npy", &file(first))]))
        .write("acts/1.npy", file(rest));

    // These steps cross from the first buffer into the second.
    let settings = "--atoms 2 --top 1 --batch 9000";
    folder.train(&format!("acts {settings} --steps 3 --out parts"));
    folder.train("acts --steps 8 --resume --out parts");
    assert!(
        folder.read("parts/sae.safetensors")
            == folder.model(&format!("all.npy {settings} --steps 8"))
    );
    let saved =
        wgfuse::CheckpointFile::open(folder.path().join("parts/checkpoint.safetensors")).unwrap();
    assert!(
        saved.note("wgfuse.train").unwrap().contains(r#""blocks":{"buffered":256,"rows":256}"#)
    );
}

fn shade(x: u32, y: u32) -> u8 {
    (x * x * 7 + y * 31 + x * y) as u8
}

#[test]
fn transparency_is_laid_on_white() {
    let (folder, is_hidden) = (Folder::new(), |x: u32, y: u32| (x + 2 * y).is_multiple_of(3));
    let alpha = |x, y| if is_hidden(x, y) { 0 } else { 255 };
    let seen = |x, y, value| if is_hidden(x, y) { 255 } else { value };
    let path = |name| folder.path().join(name);
    RgbaImage::from_fn(20, 20, |x, y| Rgba([shade(x, y), 9, 200, alpha(x, y)]))
        .save(path("rgba.png"))
        .unwrap();
    RgbImage::from_fn(20, 20, |x, y| Rgb([shade(x, y), 9, 200].map(|value| seen(x, y, value))))
        .save(path("rgb.png"))
        .unwrap();
    image::GrayAlphaImage::from_fn(20, 20, |x, y| LumaA([shade(x, y), alpha(x, y)]))
        .save(path("la.png"))
        .unwrap();
    GrayImage::from_fn(20, 20, |x, y| [seen(x, y, shade(x, y))].into())
        .save(path("l.png"))
        .unwrap();

    for pair in [["rgba.png", "rgb.png"], ["la.png", "l.png"]] {
        let [transparent, opaque] =
            pair.map(|name| folder.model(&format!("{name} --patch 3 {SETTINGS}")));
        assert!(transparent == opaque, "{pair:?}");
    }
    folder.assert_fails("train rgb.png l.png", "with patches of width 64, but");
}

#[test]
fn a_cut_jpeg_is_refused() {
    let folder = Folder::new();
    RgbImage::from_fn(64, 64, |x, y| Rgb([shade(x, y); 3]))
        .save(folder.path().join("whole.jpg"))
        .unwrap();
    let (whole, end) = (folder.read("whole.jpg"), &[0xff, 0xd9][..]);
    let (cut, mut huge) = (&whole[..whole.len() * 3 / 4], whole.clone());
    let frame = whole.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    huge[frame + 5..][..4].copy_from_slice(&[13_000_u16.to_be_bytes(); 2].concat());
    let mut progressive = huge.clone();
    progressive[frame + 1] = 0xc2;
    for bytes in [cut, &[cut, end].concat(), &huge, &progressive] {
        folder.write("bad.jpg", bytes).assert_fails("train bad.jpg", "cut short");
    }
    // Phones put a video after the picture, and cameras pad before its end.
    let want = folder.model(&format!("whole.jpg {SETTINGS}"));
    let padded = [&whole[..whole.len() - 2], &[0; 9], end].concat();
    for bytes in [[&whole, &b"a video"[..]].concat(), padded] {
        assert!(folder.write("odd.jpg", bytes).model(&format!("odd.jpg {SETTINGS}")) == want);
    }
}
