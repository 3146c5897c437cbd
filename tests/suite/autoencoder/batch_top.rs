use wgfuse::{
    Architecture::BatchTopK, Autoencoder, Matrix, Result, Tensor, Trainer, check::Random,
};

use super::{gradients, planted_rows, sized, snapshot, step, still, train};
use crate::rig::{Rig, assert_close, assert_close_at_scale, largest};

suite! {
    Any: [the_best_of_the_whole_batch_are_kept, a_run_resumes_with_its_threshold,],
    Kernels: [a_row_is_never_capped, the_models_threshold_gives_the_mean_that_was_asked_for,],
}

/// A model of small whole numbers, whose scores are exact and often tie.
fn whole_model([atoms, width, top]: [usize; 3], bias: f32) -> Result<Autoencoder> {
    let mut random = Random::new(atoms as u64);
    let [encoder, decoder] = [(); 2].map(|()| random.integers(atoms * width, 2));
    let (encoder, decoder) = (Matrix::new(&encoder, width)?, Matrix::new(&decoder, width)?);
    Autoencoder::new(top, encoder, &vec![bias; atoms], decoder, &vec![0.0; width])
}

/// Checks a step's FVU and its gradient of `b_enc` against a sort of all the scores. Gives the length
/// of the longest code.
fn assert_step_is_right(
    trainer: &mut Trainer,
    model: &Autoencoder,
    batch: &[f32],
) -> Result<usize> {
    let (width, rows) = (model.width(), batch.len() / model.width());
    let dot = |a: &[f32], b: &[f32]| {
        a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>()
    };
    let mut picks = Vec::new();
    for (row, x) in batch.chunks(width).enumerate() {
        let atoms = model.encoder_weights().chunks(width).zip(model.encoder_bias()).enumerate();
        picks.extend(atoms.map(|(atom, (w, &bias))| (dot(w, x) + f64::from(bias), row, atom)));
    }
    picks.retain(|pick| pick.0 > 0.0);
    picks.sort_by(|a, b| b.0.total_cmp(&a.0));
    picks.truncate(rows * model.top());

    let decoder = |atom: usize| &model.decoder_weights()[atom * width..][..width];
    let (mut errors, mut lens) = (Vec::from_iter(batch.iter().map(|x| -x)), vec![0; rows]);
    for &(score, row, atom) in &picks {
        errors[row * width..]
            .iter_mut()
            .zip(decoder(atom))
            .for_each(|(e, d)| *e += score as f32 * d);
        lens[row] += 1;
    }
    let mean = |i: usize| batch[i % width..].iter().step_by(width).sum::<f32>() / rows as f32;
    let deviations = Vec::from_iter(batch.iter().enumerate().map(|(i, x)| x - mean(i)));
    let (variance, mut want) = (dot(&deviations, &deviations), vec![0.0; model.atoms()]);
    for &(_, row, atom) in &picks {
        want[atom] += (2.0 * dot(&errors[row * width..], decoder(atom)) / variance) as f32;
    }

    step(trainer, batch)?;
    let fvu = (dot(&errors, &errors) / variance) as f32;
    assert_close(&[trainer.metrics().wait()?.fvu.unwrap() / fvu], &[1.0], 1e-5);
    assert_close_at_scale(&gradients(trainer)?[1], &want, 1e-5, largest(&want));
    Ok(lens.into_iter().max().unwrap())
}

fn the_best_of_the_whole_batch_are_kept(rig: &Rig) -> Result<()> {
    // With the last bias, fewer scores are above 0 than are wanted.
    for (rows, sizes, bias) in [(37, [90, 5, 2], 0.0), (70, [9, 3, 4], 1.0), (40, [70, 4, 3], -9.0)]
    {
        let (model, mut random) = (whole_model(sizes, bias)?, Random::new(5));
        // The cut of one batch is no guide to that of the next.
        let mut trainer = frozen(&model).build(rig.engine())?;
        for most in [9, 2, 3] {
            let mut batch = random.integers(rows * sizes[1], most);
            batch[sizes[1]..][..sizes[1]].iter_mut().for_each(|x| *x *= 4.0);
            let longest = assert_step_is_right(&mut trainer, &model, &batch)?;
            assert!(longest > sizes[2] || bias < 0.0);
        }
    }
    Ok(())
}

fn frozen(model: &Autoencoder) -> wgfuse::TrainerBuilder<'_> {
    still(model).architecture(BatchTopK)
}

fn a_row_is_never_capped(rig: &Rig) -> Result<()> {
    // One row takes every atom. The rest tie, and the first of them get what is left.
    let (atoms, rows, top) = (300, 200, 2);
    let encoder = vec![1.0; atoms];
    let decoder = Vec::from_iter((0..atoms).map(|atom| if atom % 3 == 0 { 1.0 } else { -1.0 }));
    let (encoder, decoder) = (Matrix::new(&encoder, 1)?, Matrix::new(&decoder, 1)?);
    let model = Autoencoder::new(top, encoder, &vec![0.0; atoms], decoder, &[0.0])?;
    let batch = Vec::from_iter((0..rows).map(|row| if row == 150 { 2.0 } else { 1.0 }));
    let mut trainer = frozen(&model).build(rig.engine())?;
    assert_eq!(assert_step_is_right(&mut trainer, &model, &batch)?, atoms);
    Ok(())
}

fn the_models_threshold_gives_the_mean_that_was_asked_for(rig: &Rig) -> Result<()> {
    let (mut random, engine) = (Random::new(0), rig.engine());
    let planted = random.normal(12 * 8);
    let mut trainer = sized(32, 8, 3).architecture(BatchTopK).build(engine)?;
    let (tensor, mut all) = (Tensor::zeros(engine, "batch", [100, 8])?, Vec::new());
    for _ in 0..12 {
        let batch = planted_rows(&mut random, &planted, 8, 100);
        tensor.write(&batch)?;
        trainer.step_on(&tensor)?;
        all.extend(batch);
    }
    // These are skipped, and so count for nothing.
    for value in [f32::NAN, 1e20, 0.0] {
        step(&mut trainer, &[value; 800])?;
    }

    let model = trainer.autoencoder().wait()?;
    let thresholds = model.thresholds().unwrap();
    assert!(thresholds[0] > 0.0 && thresholds.iter().all(|&it| it == thresholds[0]));
    let codes = model.encoder(engine)?.encode(Matrix::new(&all, 8)?)?;
    assert!(codes.counts().iter().sum::<u32>().abs_diff(3 * 1200) <= 2);
    assert!(codes.counts().iter().any(|&count| count != 3));
    Ok(())
}

fn a_run_resumes_with_its_threshold(rig: &Rig) -> Result<()> {
    let builder = sized(20, 4, 2).architecture(BatchTopK).auxiliary_weight(0.1).dead_after(40);
    let mut first = builder.build(rig.engine())?;
    train(&mut first, 30 * 4, 0..3)?;
    let mut second = Trainer::from_checkpoint(rig.engine(), &first.checkpoint().wait()?)?;
    assert_eq!(second.autoencoder().wait()?, first.autoencoder().wait()?);
    train(&mut first, 30 * 4, 3..5)?;
    train(&mut second, 30 * 4, 3..5)?;
    assert!(snapshot(&first)? == snapshot(&second)?);

    let folder = tempfile::tempdir().unwrap();
    second.save_autoencoder(&folder)?;
    assert!(folder.path().join("sae_weights.safetensors").exists());
    assert_eq!(Autoencoder::open(&folder)?, first.autoencoder().wait()?);
    Ok(())
}
