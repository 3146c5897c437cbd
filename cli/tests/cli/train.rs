use serde_json::Value;
use wgfuse::{Autoencoder, Checkpoint, check::Random};

use crate::{Folder, plain_npy};

pub const SMALL: &str =
    "data.npy --atoms 24 --top 3 --batch 64 --lr 0.01 --auxiliary-weight 0.1 --dead-after 64";

pub fn with_data() -> (Folder, Vec<f32>) {
    let (folder, data) = (Folder::new(), Random::new(0).normal(300 * 6));
    folder.write("data.npy", plain_npy("300, 6", &data));
    (folder, data)
}

impl Folder {
    pub fn train(&self, words: &str) -> Value {
        serde_json::from_str(&self.stdout(&format!("train --json {words}"))).unwrap()
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path().join(name)).unwrap()
    }

    /// The model that a run ends with.
    pub fn model(&self, words: &str) -> Vec<u8> {
        self.train(&format!("{words} --out model --overwrite"));
        self.read("model/sae.safetensors")
    }
}

#[test]
fn the_fvu_is_that_of_the_codes_over_all_the_data() {
    let (folder, data) = with_data();
    let summary = folder.train(&format!("{SMALL} --steps 150 --out run"));
    let model = Autoencoder::open(folder.path().join("run")).unwrap();
    let codes = folder.stdout("encode --json --model run data.npy");
    assert_eq!(codes.lines().count(), 300);

    let (mut error, mut variance) = (0.0, 0.0);
    for (line, row) in codes.lines().zip(data.chunks(6)) {
        let line: Value = serde_json::from_str(line).unwrap();
        let picks =
            line["atoms"].as_array().unwrap().iter().zip(line["scores"].as_array().unwrap());
        let picks = picks.map(|(k, a)| (k.as_u64().unwrap() as usize, a.as_f64().unwrap() as f32));
        for (i, x) in row.iter().enumerate() {
            let terms = picks.clone().map(|(k, a)| a * model.decoder_weights()[6 * k + i]);
            error += (terms.sum::<f32>() + model.decoder_bias()[i] - x).powi(2);
            variance += (data[i..].iter().step_by(6).sum::<f32>() / 300.0 - x).powi(2);
        }
    }
    let fvu = summary["fvu"].as_f64().unwrap() as f32;
    assert!(fvu < 0.2 && (error / variance - fvu).abs() < 1e-5, "{summary}");
    assert_eq!(summary["backend"], "cpu");
}

#[test]
fn a_resumed_run_is_the_unbroken_one() {
    let (folder, _) = with_data();
    folder.train(&format!("{SMALL} --steps 20 --warm-up 12 --out whole"));
    folder.train(&format!("{SMALL} --steps 7 --warm-up 12 --out parts"));
    folder.train("data.npy --steps 20 --top 3 --out parts --resume");
    for file in ["checkpoint.safetensors", "sae.safetensors"] {
        assert!(folder.read(&format!("whole/{file}")) == folder.read(&format!("parts/{file}")));
    }
    folder.assert_fails("train data.npy --out parts --resume --lr 0.5", "--lr is 0.5");
    folder.assert_fails("train data.npy --out parts --resume --steps 19", "20 steps");
    folder.assert_fails("train --out parts --resume", "other data");
    folder.assert_fails("train data.npy --out absent --resume", "checkpoint.safetensors");
}

#[test]
fn no_run_is_overwritten_unasked() {
    let (folder, _) = with_data();
    let outs = [(); 2].map(|()| folder.train(&format!("{SMALL} --steps 1"))["out"].clone());
    assert_eq!(outs, ["wgfuse-run", "wgfuse-run-2"]);

    let before = folder.read("wgfuse-run/sae.safetensors");
    folder.assert_fails("train data.npy --out wgfuse-run", "--overwrite");
    folder.assert_fails("train data.npy --out wgfuse-run --overwrite --lr -1", "lr");
    folder.assert_fails(
        "encode --model wgfuse-run data.npy --out wgfuse-run/sae.safetensors",
        "input",
    );
    folder.assert_fails("encode --model wgfuse-run data.npy --out ./data.npy", "input");
    let own_atoms = "train ./wgfuse-run/sae.safetensors:W_dec --out wgfuse-run --overwrite";
    folder.assert_fails(own_atoms, "would replace the input");
    assert!(folder.read("wgfuse-run/sae.safetensors") == before);
    folder.train(&format!("{SMALL} --steps 2 --out wgfuse-run --overwrite"));
    assert!(folder.read("wgfuse-run/sae.safetensors") != before);
}

#[test]
fn bad_data_is_named_and_leaves_nothing() {
    let (folder, mut data) = with_data();
    folder.train(&format!("{SMALL} --steps 1 --out run"));
    data[6 * 217 + 4] = f32::INFINITY;
    folder.write("bad.npy", plain_npy("300, 6", &data));
    folder.write("flat.npy", plain_npy("3, 2", &[1.0, 2.0, 1.0, 2.0, 1.0, 2.0]));
    folder.write("cut.png", b"\x89PNG\r\n\x1a\n\0\0");

    folder.assert_fails("train bad.npy --out new", "row 217");
    folder.assert_fails("train flat.npy --out new", "no variance");
    folder.assert_fails("train cut.png --out new", "cut.png");
    folder.assert_fails("train data.npy --atoms 2 --top 3 --out new", "top");
    folder.assert_fails("encode --model run bad.npy --out new", "row 217");
    folder.assert_fails("encode --model run flat.npy --out new", "width 6");
    assert!(!folder.path().join("new").exists());
}

#[test]
fn a_run_that_diverges_fails_and_keeps_its_last_good_model() {
    let (folder, _) = with_data();
    folder.assert_fails("train data.npy --rule sgd --lr 100 --steps 100000 --out run", "diverged");
    let saved = Checkpoint::open(folder.path().join("run/checkpoint.safetensors")).unwrap();
    let trainer = wgfuse::Trainer::from_checkpoint(&wgfuse::Engine::cpu(), &saved).unwrap();
    assert_eq!(trainer.metrics().wait().unwrap().report.applied, 1);
    let kept = Autoencoder::open(folder.path().join("run")).unwrap();
    assert!(kept == trainer.autoencoder().wait().unwrap());
    let first = folder.model("data.npy --rule sgd --lr 100 --steps 1");
    assert!(folder.read("run/sae.safetensors") == first);
}

#[test]
fn a_flag_out_of_its_range_is_wrong_usage() {
    let folder = Folder::new();
    folder.train("--atoms 8 --patch 2 --steps 1 --out run");
    folder.assert_fails("train --overwrite --out run/cfg.json", "not a directory");
    for words in [
        "train --atoms 0",
        "train --top 0",
        "train --batch 1",
        "train --drop-outliers nan",
        "features --model run run/atoms.png --top 0",
    ] {
        assert_eq!(folder.command(words).output().unwrap().status.code(), Some(2), "{words}");
    }
}

#[test]
fn pictures_are_cut_into_patches() {
    let folder = Folder::new();
    let drawn = folder.train("--atoms 32 --patch 3 --steps 60 --batch 256 --out drawn");
    assert!(drawn["width"] == 27 && drawn["fvu"].as_f64().unwrap() < 0.3, "{drawn}");
    let atoms = image::open(folder.path().join("drawn/atoms.png")).unwrap();
    assert_eq!((atoms.width(), atoms.height()), (8 * 35 + 2, 4 * 35 + 2));

    atoms.crop_imm(0, 0, 40, 30).to_luma8().save(folder.path().join("grey.jpg")).unwrap();
    let grey = folder.train("grey.jpg --atoms 8 --steps 1 --out grey");
    assert!(grey["width"] == 64 && grey["rows"] == 33 * 23, "{grey}");
    assert_eq!(folder.stdout("encode --model drawn drawn/atoms.png --limit 9").lines().count(), 9);
    folder.assert_fails("train grey.jpg --patch 31", "too small");
}
