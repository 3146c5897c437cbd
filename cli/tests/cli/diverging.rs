//! A run that diverges, in a folder that has a good model.

use wgfuse::check::Random;

use crate::{Folder, plain_npy};

/// Its rate rises until the run diverges, some time after step 36.
const RUN: &str = "data.npy --rule sgd --lr 12 --warm-up 400 --batch 256 --out run";

/// With a good model in `run`, of 4,000 sparse mixtures.
pub fn trained() -> Folder {
    let (folder, mut random) = (Folder::new(), Random::new(0));
    let (atoms, mut rows) = (random.normal(64 * 32), vec![0.0; 4000 * 32]);
    for row in rows.chunks_mut(32) {
        for (atom, weight) in random.integers(2, 31).into_iter().zip(random.normal(2)) {
            let atom = &atoms[(atom + 31.0) as usize * 32..];
            row.iter_mut().zip(atom).for_each(|(x, d)| *x += weight.abs() * d);
        }
    }
    folder.write("data.npy", plain_npy("4000, 32", &rows));
    assert!(folder.train(&format!("{RUN} --steps 36"))["fvu"].as_f64().unwrap() < 0.5);
    folder
}

impl Folder {
    /// That of the model in `run`.
    pub fn saved_fvu(&self) -> f64 {
        let said = self.stderr("encode --model run data.npy --out codes");
        said.split([' ', ',']).skip_while(|&word| word != "fvu").nth(1).unwrap().parse().unwrap()
    }
}

#[test]
fn no_save_replaces_a_model_with_a_worse_one_that_is_no_better_than_the_mean() {
    let (folder, mut refusals) = (trained(), 0);
    let files = ["run/checkpoint.safetensors", "run/sae.safetensors"];
    let good = files.map(|name| folder.read(name));
    let ends = (38..70).step_by(2).map(|steps| format!("--resume --steps {steps}"));
    for end in ends.chain(["--resume --steps 400 --save-every 0".into()]) {
        let output = folder.command(&format!("train {RUN} {end}")).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(folder.saved_fvu() <= 1.0, "{end}: {stderr}");
        if !output.status.success() {
            assert!(output.status.code() == Some(1) && stderr.contains("diverged"), "{stderr}");
            refusals += u32::from(stderr.contains("is kept"));
        }
        for (name, bytes) in files.iter().zip(&good) {
            folder.write(name, bytes);
        }
    }
    assert!(refusals > 3);
}

#[test]
fn nor_does_one_that_may_overwrite_it() {
    let folder = trained();
    let good = folder.read("run/sae.safetensors");
    folder.assert_fails("train data.npy --lr 5 --steps 3 --out run --overwrite", "is kept");
    assert!(folder.read("run/sae.safetensors") == good);
}
