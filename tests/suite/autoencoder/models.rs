//! Other programs' models, which SAELens wrote and ran in `tests/cases/models`.

use serde_json::{Value, json};
use wgfuse::{Autoencoder, Matrix, Result, Trainer, io::ArrayFile};

use super::{rebuilt, sized, step, still};
use crate::rig::{Rig, assert_close_at_scale, assert_same_bits, largest};

suite! {
    Any: [codes_are_saelenss, a_threshold_is_strict, a_model_that_does_not_centre_can_be_trained,],
    Cpu: [settings_that_describe_are_ignored_and_those_that_matter_refused,],
}

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/models");

fn recorded(name: &str) -> Result<Vec<f32>> {
    Ok(ArrayFile::open(format!("{FOLDER}/recorded.safetensors"))?.get(Some(name))?.to_f32()?.into())
}

#[track_caller]
fn assert_is_recorded(got: &[f32], name: &str) {
    let want = recorded(name).unwrap();
    assert_close_at_scale(got, &want, 2e-6, largest(&want));
}

fn codes_are_saelenss(rig: &Rig) -> Result<()> {
    let (rows, folder) = (recorded("rows")?, tempfile::tempdir().unwrap());
    for name in ["topk", "topk_uncentred", "topk_in_training", "jumprelu", "gemma_scope"] {
        let model = Autoencoder::open(format!("{FOLDER}/{name}"))?;
        let (encoder, rows) = (model.encoder(rig.engine())?, Matrix::new(&rows, 7)?);
        let codes = encoder.encode(rows)?;
        assert_eq!(codes.route().backend, rig.kind);
        assert_same_bits(pollster::block_on(encoder.encode_async(rows))?.scores(), codes.scores());

        let mut dense = vec![0.0; 12 * 45];
        for (index, row) in dense.chunks_mut(45).enumerate() {
            assert!(codes.row(index).is_sorted_by(|a, b| a.1 >= b.1 && b.1 > 0.0));
            codes.row(index).for_each(|(atom, activation)| row[atom as usize] = activation);
        }
        assert_is_recorded(&dense, &format!("{name}/codes"));
        assert_is_recorded(&model.decode(&codes)?, &format!("{name}/decoded"));

        model.save(folder.path())?;
        let [(_, config), (_, weights)] = model.to_files()?;
        assert_eq!(Autoencoder::open(folder.path())?, model);
        assert_eq!(Autoencoder::from_files(&config, weights)?, model);
    }
    let model = Autoencoder::open(format!("{FOLDER}/gemma_scope/params.npz"))?;
    assert_fails!(Trainer::builder().start_from(&model).build(rig.engine()), Setting, "JumpReLU");
    // Without its cfg.json, nothing says whether this one subtracts `b_dec`.
    let bare = format!("{FOLDER}/jumprelu/sae_weights.safetensors");
    assert_fails!(Autoencoder::open(bare), Format, "name a model's folder");
    Ok(())
}

fn a_threshold_is_strict(rig: &Rig) -> Result<()> {
    let tensors: [(_, &[usize], &[f32]); 5] = [
        ("W_enc", &[1, 3], &[1.0; 3]),
        ("W_dec", &[3, 1], &[1.0; 3]),
        ("b_enc", &[3], &[0.0; 3]),
        ("b_dec", &[1], &[0.0]),
        ("threshold", &[3], &[2.0, -5.0, 1.0]),
    ];
    let views = tensors.map(|(name, shape, values)| {
        let (dtype, bytes) = (safetensors::Dtype::F32, bytemuck::cast_slice(values));
        (name, safetensors::tensor::TensorView::new(dtype, shape.into(), bytes).unwrap())
    });
    let config = br#"{"architecture": "jumprelu", "d_in": 1, "d_sae": 3}"#;
    let model = Autoencoder::from_files(config, safetensors::serialize(views, None).unwrap())?;
    let codes = model.encoder(rig.engine())?.encode(Matrix::new(&[2.0, -1.0, 0.0, 2.5], 1)?)?;
    let atoms = Vec::from_iter(codes.iter().map(|(atoms, _)| atoms));
    assert_eq!(atoms, [&[1, 2][..], &[], &[], &[0, 1, 2]]);
    Ok(())
}

fn a_model_that_does_not_centre_can_be_trained(rig: &Rig) -> Result<()> {
    let (model, rows) = (Autoencoder::open(format!("{FOLDER}/topk_uncentred"))?, recorded("rows")?);
    let mut trainer = still(&model).build(rig.engine())?;
    step(&mut trainer, &rows)?;
    let after = rebuilt(rig.engine(), &trainer.autoencoder().wait()?, &rows)?;
    assert_is_recorded(&after, "topk_uncentred/decoded");
    Ok(())
}

fn settings_that_describe_are_ignored_and_those_that_matter_refused(rig: &Rig) -> Result<()> {
    let read = |name| std::fs::read(format!("{FOLDER}/topk/{name}")).unwrap();
    let lens = [read("cfg.json"), read("sae_weights.safetensors")];
    let sparsify = sized(4, 2, 1).build(rig.engine())?.autoencoder().wait()?.to_files()?;
    let with = |[config, weights]: &[Vec<u8>; 2], more: Value| {
        let mut config: serde_json::Map<_, _> = serde_json::from_slice(config).unwrap();
        config.extend(more.as_object().unwrap().clone());
        config.retain(|_, value| value != "absent");
        Autoencoder::from_files(&serde_json::to_vec(&config).unwrap(), weights.clone())
    };
    let sparsify = sparsify.map(|(_, bytes)| bytes);
    for (name, value) in [("layer_norm", json!(true)), ("input_scale", json!([2.0]))] {
        assert_fails!(with(&sparsify, json!({ name: value })), Format, name);
    }
    for files in [&lens, &sparsify] {
        let describes = json!({
            "hook_name": "h.3", "hook_layer": 3, "prepend_bos": true, "context_size": 128,
            "notes": ["a"], "dataset_trust_remote_code": true, "normalize_activations": null,
        });
        assert_eq!(with(files, describes)?, with(files, json!({}))?);
        for (name, value) in [
            ("normalize_activations", json!("layer_norm")),
            ("normalize_activations", json!(true)),
            ("finetuning_scaling_factor", json!(true)),
            ("activation_fn_str", json!("tanh-relu")),
            ("architecture", json!("gated")),
            ("architecture", json!("standard")),
            ("apply_b_dec_to_input", json!("no")),
        ] {
            assert_fails!(with(files, json!({ name: value })), Format, name);
        }
        assert_fails!(
            with(files, json!({ "activation_fn_kwargs": { "signed": true } })),
            Format,
            "signed"
        );
        assert_fails!(with(files, json!({ "architecture": "jumprelu" })), Format, "threshold");
    }
    let before_version_6 = json!({
        "architecture": "standard", "activation_fn_str": "topk", "activation_fn_kwargs": { "k": 3 },
        "k": "absent", "l1_coefficient": 5,
    });
    assert_eq!(with(&lens, before_version_6)?, with(&lens, json!({}))?);
    Ok(())
}
