//! The trainer's pass, one number at a time. Sums over the whole batch are in f64.

use super::rules::norm;
use crate::{
    Result,
    backend::{Pass, Picks, Tally, View, host},
    shader::Shared,
};

fn floats(view: &View) -> Result<Vec<f32>> {
    host::read_floats(&view.clone().into())
}

fn store(view: &View, values: &[f32]) -> Result<()> {
    host::write(view, bytemuck::cast_slice(values))
}

fn column_means(batch: &[f32], width: usize) -> Vec<f64> {
    let sum = |column| batch[column..].iter().step_by(width).map(|&x| f64::from(x)).sum::<f64>();
    (0..width).map(|column| sum(column) / (batch.len() / width) as f64).collect()
}

/// The row, atom and activation of each pick that survives the ReLU.
fn activations(picks: &Picks) -> Result<Vec<(usize, usize, f32)>> {
    let all =
        host::read(std::slice::from_ref(&picks.atoms))?.into_iter().zip(floats(&picks.scores)?);
    let starts = host::row_starts(picks)?;
    let row = |slot| starts.partition_point(|&start| start <= slot) - 1;
    let all = all.enumerate().map(|(slot, (atom, a))| (row(slot), atom as usize, a));
    Ok(all.filter(|&(.., a)| a > 0.0).collect())
}

pub(super) fn centre(pass: &Pass) -> Result<()> {
    let (batch, mut bias) = (floats(&pass.batch)?, floats(&pass.weights.decoder_bias)?);
    if pass.init_bias && host::guard_state(&pass.guard)?.applied == 0 {
        for (bias, mean) in bias.iter_mut().zip(column_means(&batch, pass.width)) {
            *bias = if mean.is_finite() { mean as f32 } else { *bias };
        }
        store(&pass.weights.decoder_bias, &bias)?;
    }
    let centred: Vec<_> = batch.iter().zip(bias.iter().cycle()).map(|(x, b)| x - b).collect();
    store(&pass.centred, &centred)
}

pub(super) fn backward(pass: &Pass) -> Result<()> {
    let (width, batch, z) = (pass.width, floats(&pass.batch)?, floats(&pass.centred)?);
    let encoder = host::read_floats(&pass.weights.encoder)?;
    let decoder = host::read_floats(&pass.weights.decoder)?;
    let mut tally = Tally::from_words(&host::read(std::slice::from_ref(&pass.tally))?);

    let mean = column_means(&batch, width);
    let deviations = batch.iter().zip(mean.iter().cycle()).map(|(&x, mean)| f64::from(x) - mean);
    tally.variance = deviations.map(|x| x * x).sum::<f64>() as f32;
    let factor = 2.0 * host::guard_state(&pass.guard)?.scale / tally.variance;

    let (mut d_encoder, mut d_decoder) = (vec![0.0; encoder.len()], vec![0.0; decoder.len()]);
    let (mut d_encoder_bias, mut d_decoder_bias) = (vec![0.0; pass.atoms], vec![0.0; width]);
    // Decodes `picks` into the errors `e`, and adds the gradient of `factor·Σe²/2` through them.
    let mut fit = |picks: &Picks, e: &mut [f32], factor: f32, d_decoder_bias: &mut [f32]| {
        let activations = activations(picks)?;
        for &(row, atom, a) in &activations {
            (0..width).for_each(|i| e[row * width + i] += a * decoder[atom * width + i]);
        }
        for &(row, atom, a) in &activations {
            let (x, k) = (row * width, atom * width);
            let d_a = factor * (0..width).map(|i| e[x + i] * decoder[k + i]).sum::<f32>();
            d_encoder_bias[atom] += d_a;
            for i in 0..width {
                d_decoder[k + i] += factor * a * e[x + i];
                d_encoder[k + i] += d_a * z[x + i];
                d_decoder_bias[i] -= d_a * encoder[k + i];
            }
        }
        Result::<_>::Ok(norm(&*e).powi(2) as f32)
    };

    let mut e: Vec<_> = z.iter().map(|z| -z).collect();
    (tally.error, tally.auxiliary) = (fit(&pass.picks, &mut e, factor, &mut d_decoder_bias)?, 0.0);
    e.iter().enumerate().for_each(|(i, e)| d_decoder_bias[i % width] += factor * e);
    if let Some(picks) = &pass.auxiliary {
        let share = (tally.dead as f32 / (width / 2).max(1) as f32).min(1.0);
        let factor = factor * pass.auxiliary_weight * share;
        tally.auxiliary = share * fit(picks, &mut e, factor, &mut d_decoder_bias)?;
    }

    let atoms = decoder.chunks(width).zip(floats(&pass.lengths)?);
    for (gradient, (atom, length)) in d_decoder.chunks_mut(width).zip(atoms) {
        let along: f32 = gradient.iter().zip(atom).map(|(g, d)| g * d).sum();
        gradient.iter_mut().zip(atom).for_each(|(g, d)| *g -= along / length / length * d);
    }
    if !tally.variance.is_normal() {
        for gradient in [&mut d_encoder, &mut d_decoder, &mut d_encoder_bias, &mut d_decoder_bias] {
            gradient[0] = f32::NAN;
        }
    }

    host::write_array(&pass.gradients.encoder, &d_encoder)?;
    host::write_array(&pass.gradients.decoder, &d_decoder)?;
    store(&pass.gradients.encoder_bias, &d_encoder_bias)?;
    store(&pass.gradients.decoder_bias, &d_decoder_bias)?;
    host::write(&pass.tally, bytemuck::cast_slice(&[tally]))
}

pub(super) fn normalise_decoder(pass: &Pass) -> Result<()> {
    if host::guard_state(&pass.guard)?.skip != 0 {
        return Ok(());
    }
    let mut decoder = host::read_floats(&pass.weights.decoder)?;
    for (atom, length) in decoder.chunks_mut(pass.width).zip(floats(&pass.lengths)?) {
        super::normalise::normalise(atom);
        atom.iter_mut().for_each(|x| *x *= length);
    }
    host::write_array(&pass.weights.decoder, &decoder)?;

    let mut patience = floats(&pass.patience)?;
    patience.iter_mut().for_each(|left| *left = (*left - pass.rows as f32).max(0.0));
    activations(&pass.picks)?.into_iter().for_each(|(_, atom, _)| patience[atom] = pass.dead_after);
    store(&pass.patience, &patience)
}
