//! What `train`, `encode` and `features` say of a model, against plain arithmetic on its codes.

use serde_json::{Value, json};
use wgfuse::{Autoencoder, Engine, Matrix, Shortlists, check::Random, io::ArrayFile};

use crate::{
    Folder, plain_npy,
    train::{SMALL, with_data},
};

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

fn lines(text: &[u8]) -> Vec<Value> {
    serde_json::Deserializer::from_slice(text).into_iter().map(Result::unwrap).collect()
}

#[track_caller]
fn assert_near(got: &Value, want: f64) {
    assert!((got.as_f64().unwrap() / want - 1.0).abs() < 1e-6, "{got} is not {want}");
}

/// The codes of rows of 6 under the model in `run`, their FVU and their median row FVU.
fn scored(folder: &Folder, rows: &[f32]) -> (Shortlists, f64, f64) {
    let model = Autoencoder::open(folder.path().join("run")).unwrap();
    let codes =
        model.encoder(&Engine::reference()).unwrap().encode(Matrix::new(rows, 6).unwrap()).unwrap();
    let column =
        |at: usize| Vec::from_iter(rows[at % 6..].iter().step_by(6).map(|&x| f64::from(x)));
    let squares = |from: &dyn Fn(usize) -> f64| {
        let all =
            Vec::from_iter((0..rows.len()).map(|at| (f64::from(rows[at]) - from(at)).powi(2)));
        Vec::from_iter(all.chunks(6).map(|row| row.iter().sum::<f64>()))
    };
    let rebuilt = model.decode(&codes).unwrap();
    let errors = squares(&|at| rebuilt[at].into());
    let variance = squares(&|at| column(at).iter().sum::<f64>() / (rows.len() / 6) as f64);
    let fvu = errors.iter().sum::<f64>() / variance.iter().sum::<f64>();
    (codes, fvu, median(errors) / median(squares(&|at| median(column(at)))))
}

/// One row in a hundred becomes a fixed vector, a thousand times as long as the others.
fn with_outliers(mut rows: Vec<f32>) -> Vec<f32> {
    rows.chunks_mut(6).step_by(100).for_each(|row| row.fill(1000.0));
    rows
}

#[test]
fn validation_scores_other_rows_and_changes_nothing() {
    let ((folder, data), held_out) = (with_data(), Random::new(1).normal(50 * 6));
    folder.write("held_out.npy", plain_npy("5, 10, 6", &held_out));
    let plain = folder.train(&format!("{SMALL} --steps 45 --out plain"));
    let summary = folder.train(&format!("{SMALL} --steps 45 --validate held_out.npy --out run"));
    assert!(
        folder.read("run/checkpoint.safetensors") == folder.read("plain/checkpoint.safetensors")
    );
    let (_, fvu, median) = scored(&folder, &held_out);
    assert_near(&summary["validation_fvu"], fvu);
    assert_near(&summary["median_row_fvu"], median);
    assert_near(&plain["median_row_fvu"], scored(&folder, &data).2);
    assert!(plain.get("validation_fvu").is_none() && plain["fvu"] == summary["fvu"]);

    let history = lines(&folder.read("run/metrics.jsonl"));
    assert!(history.iter().map(|line| line["step"].as_u64().unwrap()).eq(1..=45));
    let validated = history.iter().filter(|line| line.get("validation_fvu").is_some());
    assert!(validated.map(|line| &line["step"]).eq([10, 20, 30, 40, 45].iter()));
    assert_eq!(history[44]["validation_fvu"], summary["validation_fvu"]);
    let curves = String::from_utf8(folder.read("run/curves.svg")).unwrap();
    assert!(curves.starts_with("<svg") && curves.contains("validation"));
}

#[test]
fn validating_on_what_is_trained_on_is_warned_of() {
    let (folder, _) = with_data();
    ["held_out/0.npy", "held_out/1.npy"]
        .iter()
        .for_each(|name| _ = folder.write(name, folder.read("data.npy")));
    for (data, warns) in [
        ("data.npy --validate held_out", false),
        ("held_out/0.npy --validate held_out/1.npy", false),
        ("held_out --validate ./held_out/1.npy", true),
        ("data.npy --validate held_out/0.npy held_out/1.npy", true),
    ] {
        let log = folder.stderr(&format!("train {data} --steps 1"));
        assert_eq!(log.contains("1.npy\" is trained on"), warns, "{data}: {log}");
    }
}

#[test]
fn the_history_thins_out_and_survives_a_resume() {
    let (folder, _) = with_data();
    let log = folder.stderr(&format!("train {SMALL} --steps 1100 --out whole"));
    assert!(log.contains("\nstep 110/1100: fvu 0.") && log.contains("\nstep 1100/1100: "), "{log}");
    assert_eq!(lines(&folder.read("whole/metrics.jsonl")).len(), 1010);

    folder.train(&format!("{SMALL} --steps 30 --out parts"));
    // These are lines past the checkpoint's step.
    folder.write("parts/metrics.jsonl", folder.read("whole/metrics.jsonl"));
    folder.train("data.npy --steps 1100 --resume --out parts");
    assert!(folder.read("parts/metrics.jsonl") == folder.read("whole/metrics.jsonl"));
}

#[test]
fn a_few_huge_rows_are_counted_and_do_not_flatter_the_median() {
    let (folder, data) = with_data();
    assert!(!folder.stderr(&format!("train {SMALL} --steps 1")).contains("warning"));
    let data = with_outliers(data);
    folder.write("data.npy", plain_npy("300, 6", &data));
    let summary = folder.train(&format!("{SMALL} --steps 300 --out run"));
    let median = scored(&folder, &data).2;
    assert_near(&summary["median_row_fvu"], median);
    assert!(median > 10.0 * summary["fvu"].as_f64().unwrap(), "{summary}");
    for words in ["train data.npy --steps 1", "encode --model run data.npy"] {
        assert!(folder.stderr(words).contains("warning: 3 of the 300 rows of the data hold 99%"));
    }
}

#[test]
fn dropping_outliers_is_removing_them_from_the_file() {
    let (folder, data) = with_data();
    let data = with_outliers(data);
    let clean = Vec::from_iter(data.iter().copied().filter(|&x| x != 1000.0));
    folder
        .write("data.npy", plain_npy("300, 6", &data))
        .write("clean.npy", plain_npy("297, 6", &clean));
    folder.train(&format!("{SMALL} --drop-outliers 5 --steps 4 --out run"));
    let summary = folder.train("data.npy --validate data.npy --steps 20 --resume --out run");
    assert_eq!([&summary["dropped"], &summary["rows"]], [3, 297]);
    assert_eq!(summary["validation_fvu"], summary["fvu"]);
    let settings = SMALL.replace("data", "clean");
    assert!(folder.read("run/sae.safetensors") == folder.model(&format!("{settings} --steps 20")));
    folder.assert_fails("train data.npy --drop-outliers 6 --resume --out run", "started with 5.0");

    let features =
        |words| lines(folder.stdout(&format!("features --json --model run {words}")).as_bytes());
    let mut want = features("clean.npy");
    for row in want.iter_mut().flat_map(|feature| feature["rows"].as_array_mut().unwrap()) {
        *row = json!(row.as_u64().unwrap() + row.as_u64().unwrap() / 99 + 1);
    }
    assert_eq!(features("data.npy --drop-outliers 5"), want);
}

#[test]
fn the_datas_unit_does_not_matter() {
    let (folder, data) = with_data();
    let [plain, small, large] = [1.0, 1e-3, 1e3].map(|factor| {
        let data = Vec::from_iter(data.iter().map(|x| x * factor));
        folder.write("data.npy", plain_npy("300, 6", &data));
        folder.train("data.npy --steps 200 --out run --overwrite");
        scored(&folder, &data).1
    });
    assert!(
        [small, large].iter().all(|fvu| (fvu / plain - 1.0).abs() < 0.1),
        "{plain} {small} {large}"
    );
}

#[test]
fn features_and_encode_sum_up_the_codes() {
    let (folder, mut data) = with_data();
    folder.train(&format!("{SMALL} --steps 40 --out run"));
    // The repeats tie, and so few rows leave some atoms unused.
    data = data[..6 * 6].repeat(2);
    folder.write("few.npy", plain_npy("12, 6", &data));
    let (codes, fvu, _) = scored(&folder, &data);
    let active = f64::from(codes.counts().iter().sum::<u32>()) / 12.0;
    let report = folder.stderr("encode --model run few.npy");
    assert!(
        report.ends_with(&format!(": fvu {fvu:.4}, {active:.1} active atoms a row\n")),
        "{report}"
    );

    folder.stdout("features --model run few.npy --top 3 --out features.jsonl");
    let features = lines(&folder.read("features.jsonl"));
    assert_eq!(features.len(), 24);
    for (atom, feature) in (0..).zip(&features) {
        let of_row = |row| codes.row(row).find(|pick| pick.0 == atom).map(|pick| (row, pick.1));
        let mut firings = Vec::from_iter((0..12).filter_map(of_row));
        firings.sort_by(|a, b| b.1.total_cmp(&a.1));
        assert_eq!(feature["firing_rate"], firings.len() as f64 / 12.0);
        assert_eq!(feature["rows"], json!(Vec::from_iter(firings.iter().take(3).map(|it| it.0))));
        if let Some(&(_, largest)) = firings.first() {
            let sum: f64 = firings.iter().map(|it| f64::from(it.1)).sum();
            assert_near(&feature["mean_activation"], sum / firings.len() as f64);
            assert_near(&feature["max_activation"], largest.into());
        }
    }
    let text = folder.stdout("features --model run few.npy");
    assert!(text.contains(": never fires\n") && text.contains("% of rows, mean "));
}

#[test]
fn a_jumprelu_models_codes_are_as_long_as_they_need_to_be() {
    let (folder, cases) =
        (Folder::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/cases/models"));
    for file in ["gemma_scope/params.npz", "recorded.safetensors"] {
        folder.write(file, std::fs::read(format!("{cases}/{file}")).unwrap());
    }
    let encode = "encode --model gemma_scope/params.npz recorded.safetensors:rows --out";
    folder.assert_fails(&format!("{encode} gemma_scope/params.npz"), "input");
    folder.stdout(&format!("{encode} codes.npz"));

    let open = |name| ArrayFile::open(folder.path().join(name)).unwrap();
    let (ours, theirs) = (open("codes.npz"), open("recorded.safetensors"));
    let want = theirs.matrix(Some("gemma_scope/codes")).unwrap().to_f32();
    let counts = want.chunks(45).map(|code| code.iter().filter(|&&x| x > 0.0).count() as f32);
    assert!(counts.clone().eq(ours.matrix(Some("counts")).unwrap().to_f32().iter().copied()));
    assert_eq!(ours.matrix(Some("offsets")).unwrap().to_f32()[12], counts.sum::<f32>());
}
