//! Transcoders and Gemma Scope 2, which SAELens and sparsify ran in `tests/cases/transcoders`.

use std::{fs, ops::ControlFlow::Continue};

use wgfuse::{Autoencoder, Matrix, ModelFormat, Result, Trainer, io::ArrayFile};

use crate::rig::{Rig, assert_close, assert_close_at_scale, largest};

suite! {
    Any: [outputs_are_their_makers,],
    Cpu: [an_fvu_needs_targets, files_or_the_caller_say_what_a_model_is, a_wrong_name_gets_advice,],
}

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/transcoders");
const NAMES: [&str; 12] = [
    "transcoder",
    "skip_transcoder",
    "topk_transcoder",
    "topk_skip_transcoder",
    "jumprelu_transcoder",
    "jumprelu_skip_transcoder",
    "sparsify",
    "sparsify_skip",
    "sparsify_older/layers.0",
    "gemma_scope_2/resid_post/layer_0",
    "gemma_scope_2/transcoder/layer_0",
    "gemma_scope_2/transcoder/layer_0_affine",
];

fn recorded(name: &str) -> Result<Vec<f32>> {
    Ok(ArrayFile::open(format!("{FOLDER}/recorded.safetensors"))?.get(Some(name))?.to_f32()?.into())
}

fn open(name: &str) -> Result<Autoencoder> {
    Autoencoder::open(format!("{FOLDER}/{name}"))
}

fn outputs_are_their_makers(rig: &Rig) -> Result<()> {
    let (rows, folder) = (recorded("rows")?, tempfile::tempdir().unwrap());
    for name in NAMES {
        let (model, rows) = (open(name)?, Matrix::new(&rows, 5)?);
        assert_eq!(model.is_transcoder(), !name.contains("resid_post"), "{name}");
        let (codes, mut dense) = (model.encoder(rig.engine())?.encode(rows)?, vec![0.0; 6 * 14]);
        assert_eq!(codes.route().backend, rig.kind);
        for (index, row) in dense.chunks_mut(14).enumerate() {
            codes.row(index).for_each(|(atom, activation)| row[atom as usize] = activation);
        }
        for (got, what) in [(dense, "codes"), (model.reconstruct(rows, &codes)?, "output")] {
            let want = recorded(&format!("{name}/{what}"))?;
            assert_close_at_scale(&got, &want, 2e-6, largest(&want));
        }

        model.save(&folder)?;
        assert_eq!(Autoencoder::open(&folder)?, model);
        let [(_, config), (file, weights)] = model.to_files_as(ModelFormat::SaeLens)?;
        assert_eq!(file, "sae_weights.safetensors");
        assert_eq!(Autoencoder::from_files(&config, weights)?, model);
    }
    Ok(())
}

fn an_fvu_needs_targets(rig: &Rig) -> Result<()> {
    let (model, engine) = (open("jumprelu_skip_transcoder")?, rig.engine());
    let (mut rows, output) = (recorded("rows")?, recorded("jumprelu_skip_transcoder/output")?);
    let mut targets = Vec::from_iter(output.iter().map(|x| x + 1.0));
    let mean = |i: usize| targets[i % 3..].iter().step_by(3).sum::<f32>() / 6.0;
    let want = 18.0 / (0..18).map(|i| (targets[i] - mean(i)).powi(2)).sum::<f32>();
    let score = |model: &Autoencoder, rows: &[f32], targets: Option<&[f32]>, drop_outliers| {
        let targets = targets.map(|all| Matrix::new(all, 3).unwrap().into());
        model.evaluate(engine, Matrix::new(rows, 5)?.into(), targets, drop_outliers, |_| {
            Continue(())
        })
    };
    let scored = score(&model, &rows, Some(&targets), None)?;
    assert_close(&[scored.fvu.unwrap() as f32], &[want], 1e-5);
    let (given, wanted) = (Matrix::new(&rows, 5)?, Some(Matrix::new(&targets, 3)?));
    assert_eq!(
        pollster::block_on(model.evaluate_async(&model.encoder(engine)?, given, wanted))?,
        scored
    );

    let blind = score(&model, &rows, None, None)?;
    assert_eq!(
        (blind.fvu, blind.median_row_fvu, blind.mean_active),
        (None, None, scored.mean_active)
    );
    assert_fails!(score(&model, &rows, Some(&targets[3..]), None), Shape, "5×3");
    let plain = open("gemma_scope_2/resid_post/layer_0")?;
    assert_fails!(score(&plain, &rows, Some(&targets), None), Setting, "transcoder");

    // An outlier's target goes with it.
    rows.splice(..0, [1e3; 5]);
    targets.splice(..0, [7.0; 3]);
    assert_eq!(score(&model, &rows, Some(&targets), Some(10.0))?, scored);
    Ok(())
}

fn files_or_the_caller_say_what_a_model_is(rig: &Rig) -> Result<()> {
    let params =
        fs::read(format!("{FOLDER}/gemma_scope_2/transcoder/layer_0/params.safetensors")).unwrap();
    let with =
        |config: &str| Autoencoder::from_gemma_scope(Some(config.as_bytes()), params.clone());
    let unsaid = Autoencoder::from_gemma_scope(None, params.clone())?;
    assert!(!unsaid.is_transcoder() && !unsaid.centres_rows());
    assert_eq!(with(r#"{"hf_hook_point_in": "a", "hf_hook_point_out": "a"}"#)?, unsaid);
    let said = unsaid.into_transcoder();
    assert_eq!(with(r#"{"hf_hook_point_in": "a", "hf_hook_point_out": "b"}"#)?, said);
    assert_eq!(with(r#"{"type": "transcoder"}"#)?, said);
    assert_fails!(with(r#"{"affine_connection": true}"#), Format, "affine_skip_connection");
    assert_fails!(with(r#"{"architecture": "gated"}"#), Format, "gated");

    assert_fails!(said.to_files_as(ModelFormat::Sparsify), Setting, "JumpReLU");
    assert_fails!(open("topk_transcoder")?.to_files_as(ModelFormat::Sparsify), Setting, "width");
    let model = open("sparsify")?;
    assert_fails!(Trainer::builder().start_from(&model).build(rig.engine()), Setting, "transcoder");
    Ok(())
}

fn a_wrong_name_gets_advice(_: &Rig) -> Result<()> {
    assert_fails!(Autoencoder::open("google/gemma-scope-2-270m-pt"), Io, "hf download");
    assert_fails!(open("sparsify_older"), Io, "layers.0");
    let folder = tempfile::tempdir().unwrap();
    let zip = folder.path().join("model.zip");
    // An archive with nothing in it.
    fs::write(&zip, [&b"PK\x05\x06"[..], &[0; 18]].concat()).unwrap();
    assert_fails!(Autoencoder::open(zip), Format, "unpack");
    Ok(())
}
