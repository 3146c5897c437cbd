use wgfuse::{
    Adam, Autoencoder, Engine, LossScale, Matrix, Optimizer, Result, Sgd, Trainer, check::Random,
    io::ArrayFile,
};

use super::{LAYERS, gradients, kill, sized, step, still, weights};
use crate::rig::{Rig, assert_close, assert_close_at_scale, assert_sums_close, largest};

suite! {
    Kernels: [
        gradients_match_finite_differences,
        steps_match_pytorchs_autograd,
        the_auxiliary_loss_adds_no_bias,
        the_residual_is_detached,
        pieces_and_slabs_change_nothing,
        a_loss_scale_is_divided_out,
    ],
}

/// Each row's error after adding its best `top` of the allowed atoms to `start`.
fn errors(
    layers: &[Vec<f64>],
    batch: &[f64],
    start: &[f64],
    top: usize,
    allowed: impl Fn(usize) -> bool,
) -> Vec<f64> {
    let [encoder, encoder_bias, decoder, decoder_bias] = layers else { unreachable!() };
    let (width, mut errors) = (decoder_bias.len(), start.to_vec());
    for (x, error) in batch.chunks(width).zip(errors.chunks_mut(width)) {
        let score = |k: usize| {
            let terms = (0..width).map(|i| encoder[k * width + i] * (x[i] - decoder_bias[i]));
            (terms.sum::<f64>() + encoder_bias[k], k)
        };
        let mut scores = Vec::from_iter((0..encoder_bias.len()).filter(|&k| allowed(k)).map(score));
        scores.sort_by(|a, b| b.0.total_cmp(&a.0));
        for &(score, k) in scores.iter().take(top) {
            (0..width).for_each(|i| error[i] += score.max(0.0) * decoder[k * width + i]);
        }
    }
    errors
}

fn gradients_match_finite_differences(rig: &Rig) -> Result<()> {
    let (rows, atoms, width, top, mut random) = (9, 11, 6, 3, Random::new(1));
    let [encoder, decoder] = [(); 2].map(|()| random.normal(atoms * width));
    let (encoder, decoder) = (Matrix::new(&encoder, width)?, Matrix::new(&decoder, width)?);
    let model =
        Autoencoder::new(top, encoder, &random.normal(atoms), decoder, &random.normal(width))?;
    let (batch, dead) = (random.normal(rows * width), |atom| atom == 2 || atom == 7);
    let mut trainer = still(&model).auxiliary_weight(0.25).build(rig.engine())?;
    kill(&trainer, dead)?;

    let widen = |values: &[f32]| Vec::from_iter(values.iter().map(|&x| f64::from(x)));
    let (layers, x) = (Vec::from_iter(weights(&trainer)?.iter().map(|w| widen(w))), widen(&batch));
    let squares = |values: &[f64]| values.iter().map(|e| e * e).sum::<f64>();
    let mean = |i: usize| x[i % width..].iter().step_by(width).sum::<f64>() / rows as f64;
    let variance = squares(&Vec::from_iter((0..x.len()).map(|i| x[i] - mean(i))));
    let main = |layers: &[Vec<f64>]| {
        let start = Vec::from_iter((0..x.len()).map(|i| layers[3][i % width] - x[i]));
        errors(layers, &x, &start, top, |_| true)
    };
    // Two atoms are dead, of the three that the auxiliary loss would pick.
    let auxiliary =
        |moved: &[Vec<f64>]| squares(&errors(moved, &x, &main(&layers), 3, dead)) * 2.0 / 3.0;
    let slope = |layer: usize, i: usize| {
        let [up, down] = [1e-6, -1e-6].map(|change| {
            let mut moved = layers.clone();
            moved[layer][i] += change;
            (squares(&main(&moved)) + 0.25 * auxiliary(&moved)) / variance
        });
        (up - down) / 2e-6
    };

    step(&mut trainer, &batch)?;
    for (layer, got) in gradients(&trainer)?.iter().enumerate() {
        let mut want = Vec::from_iter((0..got.len()).map(|i| slope(layer, i)));
        if LAYERS[layer] == "W_dec" {
            for (gradient, atom) in want.chunks_mut(width).zip(layers[layer].chunks(width)) {
                let along: f64 = gradient.iter().zip(atom).map(|(g, d)| g * d).sum();
                gradient.iter_mut().zip(atom).for_each(|(g, d)| *g -= along * d / squares(atom));
            }
        }
        assert!(want.iter().any(|g| g.abs() > 0.1));
        assert_sums_close(got, &Vec::from_iter(want.iter().map(|&g| g as f32)), 1e-5);
    }
    let metrics = trainer.metrics().wait()?;
    let losses = [squares(&main(&layers)), auxiliary(&layers)].map(|sum| (sum / variance) as f32);
    assert_close(&[metrics.fvu.unwrap(), metrics.auxiliary_loss], &losses, 1e-5);
    Ok(())
}

fn steps_match_pytorchs_autograd(rig: &Rig) -> Result<()> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/trainer");
    let (model, run) =
        (Autoencoder::open(folder)?, ArrayFile::open(format!("{folder}/run.safetensors"))?);
    let recorded = |name| run.get(Some(name))?.to_f32();
    let (batches, len) = (recorded("batches")?, 12 * model.width());

    let codes =
        model.encoder(rig.engine())?.encode(Matrix::new(&batches[..len], model.width())?)?;
    assert_eq!(codes.route().backend, rig.kind);
    assert_sums_close(&model.decode(&codes)?, &recorded("decoded")?, 2e-6);

    let builder = Trainer::builder().start_from(&model).auxiliary_weight(0.5).dead_after(12);
    let mut trainer = builder.optimizer(Optimizer::builder(Adam::new(0.01))).build(rig.engine())?;
    for (batch, want) in batches.chunks(len).zip(recorded("metrics")?.chunks(3)) {
        step(&mut trainer, batch)?;
        let metrics = trainer.metrics().wait()?;
        assert_close(
            &[metrics.fvu.unwrap(), metrics.auxiliary_loss, metrics.dead as f32],
            want,
            5e-6,
        );
    }
    for (name, got) in LAYERS.into_iter().zip(weights(&trainer)?) {
        assert_sums_close(&got, &recorded(name)?, 5e-6);
    }
    Ok(())
}

/// Identity weights but for the second decoder row, whose atom is dead; after one step.
fn with_a_dead_atom(rig: &Rig, dead_row: [f32; 2], weight: f64) -> Result<Trainer> {
    let (identity, decoder) = ([1.0, 0.0, 0.0, 1.0], [[1.0, 0.0], dead_row].concat());
    let (identity, decoder) = (Matrix::new(&identity, 2)?, Matrix::new(&decoder, 2)?);
    let model = Autoencoder::new(1, identity, &[0.0; 2], decoder, &[10.0; 2])?;
    let mut trainer = still(&model).auxiliary_weight(weight).build(rig.engine())?;
    kill(&trainer, |atom| atom == 1)?;
    step(&mut trainer, &[12.0, 11.0, 14.0, 11.0]).map(|()| trainer)
}

fn the_auxiliary_loss_adds_no_bias(rig: &Rig) -> Result<()> {
    let metrics = with_a_dead_atom(rig, [0.0, 1.0], 1.0)?.metrics().wait()?;
    assert_eq!((metrics.fvu, metrics.auxiliary_loss, metrics.dead), (Some(1.0), 0.0, 1));
    Ok(())
}

fn the_residual_is_detached(rig: &Rig) -> Result<()> {
    let [light, heavy] =
        [0.0, 8.0].map(|weight| gradients(&with_a_dead_atom(rig, [0.6, 0.8], weight)?));
    for (light, heavy) in light?.iter().zip(&heavy?).take(3) {
        let live = light.len() / 2;
        assert_eq!(light[..live], heavy[..live]);
        assert!(
            light[live..].iter().all(|&g| g == 0.0) && heavy[live..].iter().all(|g| g.abs() > 0.1)
        );
    }
    Ok(())
}

/// These cut the rows into slabs; and on the tight rigs the atoms too, and the decoder into pieces.
fn pieces_and_slabs_change_nothing(rig: &Rig) -> Result<()> {
    for [rows, atoms, width, top] in
        [[70, 1100, 130, 5], [2100, 3, 2, 3], [8300, 60, 6, 2], [150, 9000, 3, 130]]
    {
        // Whole numbers make every device choose the same atoms.
        let mut random = Random::new(2);
        let (encoder, decoder) = (random.integers(atoms * width, 3), random.normal(atoms * width));
        let (encoder, decoder) = (Matrix::new(&encoder, width)?, Matrix::new(&decoder, width)?);
        let model =
            Autoencoder::new(top, encoder, &random.integers(atoms, 9), decoder, &vec![1.0; width])?;
        let batch = random.integers(rows * width, 3);
        let [got, want] = [rig.engine(), &Engine::reference()].map(|engine| {
            let mut trainer = still(&model).auxiliary_weight(0.5).dead_after(1).build(engine)?;
            kill(&trainer, |atom| atom % 3 == 0)?;
            step(&mut trainer, &batch)?;
            let patience = trainer.params().weights("patience")?.read().wait()?;
            Result::<_>::Ok([gradients(&trainer)?, weights(&trainer)?, vec![patience]].concat())
        });
        for (got, want) in got?.iter().zip(&want?) {
            // These are sums over thousands of rows, with terms of either sign.
            assert!(largest(want) > 0.0);
            assert_close_at_scale(got, want, 2e-5, largest(want));
        }
    }
    Ok(())
}

fn a_loss_scale_is_divided_out(rig: &Rig) -> Result<()> {
    let [plain, scaled] = [1.0, 1024.0].map(|scale| {
        let sgd = Optimizer::builder(Sgd::new(0.5)).loss_scale(LossScale::fixed(scale));
        let mut trainer = sized(20, 5, 2).optimizer(sgd).build(rig.engine())?;
        super::train(&mut trainer, 50, 0..3)?;
        weights(&trainer)
    });
    assert_close(&scaled?.concat(), &plain?.concat(), 1e-6);
    Ok(())
}
