//! Runs that earlier versions began. The fixtures are never made again.

use std::{fs, path::Path};

use crate::Folder;

/// Each run, its data, and the CRC-32 of the model that the version which began it has at step 12.
const RUNS: [(&str, &str, u32); 5] = [
    ("run", "", 0xb91e_3a85),
    ("runs/array", "runs/rows.npy", 0xbfd1_1f85),
    ("runs/transparent", "runs/transparent.png", 0x1f3b_fb6c),
    ("runs/cut", "runs/cut.jpg", 0xf8d0_6a20),
    ("runs/sampled", "runs/rows.npy", 0xe413_674f),
];

fn fixture(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(name)).unwrap()
}

#[test]
fn they_go_on_as_they_would_have() {
    for (run, data, want) in RUNS {
        let folder = Folder::new();
        folder
            .write("run/checkpoint.safetensors", fixture(&format!("{run}/checkpoint.safetensors")));
        if !data.is_empty() {
            folder.write(data, fixture(data));
        }
        // The second resumes what this version has saved of it.
        for steps in [7, 12] {
            folder.train(&format!("{data} --resume --steps {steps} --out run"));
        }
        assert_eq!(crc32fast::hash(&folder.read("run/sae.safetensors")), want, "{run}");
    }
}

#[test]
fn a_stored_model_is_the_one_that_its_checkpoint_holds() {
    let folder = Folder::new();
    for file in ["cfg.json", "sae.safetensors", "checkpoint.safetensors"] {
        folder.write(&format!("run/{file}"), fixture(&format!("run/{file}")));
    }
    let codes = || folder.stdout("encode --json --limit 50 --model run");
    let before = codes();
    folder.train("--resume --out run");
    assert!(before.contains("\"scores\":[0.") && codes() == before);
}
