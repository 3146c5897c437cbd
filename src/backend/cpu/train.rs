//! The trainer's pass: errors row by row, then gradients atom by atom, each in a fixed order.

use fearless_simd::{Level, dispatch, f32x16, prelude::*};

use super::{
    lanes::{Lanes, Squares},
    parallel,
};
use crate::{
    Result,
    backend::{
        Array, Pass, Picks, Tally, View,
        host::{self, Reading, Rows},
    },
    memory::{split, zeroed},
    shader::Shared,
};

/// Rows or atoms that a thread takes at a time.
const BAND: usize = 32;

/// An atom's use by one row, as the factors of that row in the atom's gradients.
#[derive(Clone, Copy, Default)]
struct Term<'a> {
    atom: usize,
    centred: &'a [f32],
    error: &'a [f32],
    encoder: f32,
    decoder: f32,
    /// The part of the decoder's term that lies along the atom.
    along: f32,
}

pub(super) fn centre(pass: &Pass) -> Result<()> {
    let batch = host::read_floats(&pass.batch.clone().into())?;
    let mut bias = host::read_floats(&pass.weights.decoder_bias.clone().into())?;
    if pass.init_bias && host::guard_state(&pass.guard)?.applied == 0 {
        let finite = bias.iter_mut().zip(mean(&batch, pass.width)).filter(|(_, x)| x.is_finite());
        finite.for_each(|(bias, mean)| *bias = mean as f32);
        host::write(&pass.weights.decoder_bias, bytemuck::cast_slice(&bias))?;
    }
    let width = pass.width;
    each_row(&pass.centred.clone().into(), width, |row, centred| {
        let terms = batch[row * width..].iter().zip(&bias);
        centred.iter_mut().zip(terms).for_each(|(z, (x, bias))| *z = x - bias);
    })
}

pub(super) fn backward(level: Level, pass: &Pass) -> Result<()> {
    let Pass { rows, width, ref weights, ref gradients, .. } = *pass;
    let [batch, centred] = [&pass.batch, &pass.centred].map(|view| Array::from(view.clone()));
    let mut tally = Tally::from_words(&host::read(std::slice::from_ref(&pass.tally))?);
    tally.variance = variance(&host::read_floats(&batch)?, width) as f32;
    let factor = 2.0 * host::guard_state(&pass.guard)?.scale / tally.variance;

    let reading = Reading::lock([&centred, &weights.encoder, &weights.decoder]);
    let centred = reading.rows::<f32>(&centred, width)?.run_from(0);
    let encoder = reading.rows::<f32>(&weights.encoder, width)?;
    let fit = Fit { level, width, centred, decoder: reading.rows(&weights.decoder, width)? };

    let (mut errors, mut auxiliary_errors) = (zeroed(centred.len())?, Vec::new());
    errors.iter_mut().zip(centred).for_each(|(e, z): (&mut f32, _)| *e = -z);
    let mut terms = Vec::new();
    let errors = fit.add(&pass.picks, &mut errors, factor, &mut terms)?;
    (tally.error, tally.auxiliary) = (squares(level, errors), 0.0);
    if let Some(picks) = pass.auxiliary.as_ref().filter(|_| tally.dead > 0) {
        let share = (tally.dead as f32 / (width / 2).max(1) as f32).min(1.0);
        auxiliary_errors.extend_from_slice(errors);
        let factor = factor * pass.auxiliary_weight * share;
        let errors = fit.add(picks, &mut auxiliary_errors, factor, &mut terms)?;
        tally.auxiliary = share * squares(level, errors);
    }

    let groups = Groups::new(&terms, pass.atoms);
    each_row(&gradients.encoder, width, |atom, gradient| {
        gradient.fill(0.0);
        add(level, gradient, groups.of(atom).map(|term| (term.encoder, term.centred)));
    })?;
    let lengths = host::read_floats(&pass.lengths.clone().into())?;
    each_row(&gradients.decoder, width, |atom, gradient| {
        let along: f32 = groups.of(atom).map(|term| term.along).sum();
        let along = along / lengths[atom] / lengths[atom];
        let terms = groups.of(atom).map(|term| (term.decoder, term.error));
        gradient.fill(0.0);
        add(level, gradient, terms.chain([(-along, fit.decoder.get(atom))]));
    })?;
    let of_atom = |atom| groups.of(atom).fold(0.0, |sum, term| sum + term.encoder);
    let encoder_bias: Vec<f32> = (0..pass.atoms).map(of_atom).collect();
    let decoder_bias = sum(level, width, rows + pass.atoms, |i| match i.checked_sub(rows) {
        None => (factor, &errors[i * width..][..width]),
        Some(atom) => (-encoder_bias[atom], encoder.get(atom)),
    });
    host::write(&gradients.encoder_bias, bytemuck::cast_slice(&encoder_bias))?;
    host::write(&gradients.decoder_bias, bytemuck::cast_slice(&decoder_bias))?;

    if !tally.variance.is_normal() {
        let [encoder, decoder] = [&gradients.encoder, &gradients.decoder].map(|a| &a.views()[0]);
        for view in [encoder, decoder, &gradients.encoder_bias, &gradients.decoder_bias] {
            host::write(&view.slice(0..1), &[f32::NAN.to_bits()])?;
        }
    }
    host::write(&pass.tally, bytemuck::cast_slice(&[tally]))
}

pub(super) fn normalise_decoder(level: Level, pass: &Pass) -> Result<()> {
    if host::guard_state(&pass.guard)?.skip != 0 {
        return Ok(());
    }
    let lengths = host::read_floats(&pass.lengths.clone().into())?;
    each_row(&pass.weights.decoder, pass.width, |index, atom| {
        dispatch!(level, simd => {
            let (squares, length) = (Squares::of(simd, atom), f64::from(lengths[index]));
            let factor = if squares > 0.0 { (length / squares.sqrt()) as f32 } else { 1.0 };
            atom.iter_mut().for_each(|x| *x *= factor);
        });
    })?;

    let mut patience = host::read_floats(&pass.patience.clone().into())?;
    patience.iter_mut().for_each(|left| *left = (*left - pass.rows as f32).max(0.0));
    let fired = read_picks(&pass.picks)?.into_iter().filter(|&(_, score)| score > 0.0);
    fired.for_each(|(atom, _)| patience[atom] = pass.dead_after);
    host::write(&pass.patience, bytemuck::cast_slice(&patience))
}

struct Fit<'a> {
    level: Level,
    width: usize,
    centred: &'a [f32],
    decoder: Rows<'a, f32>,
}

impl<'a> Fit<'a> {
    /// Decodes `picks` into `errors`, and lists the terms of the gradient of `factor·Σe²/2`.
    fn add(
        &self,
        picks: &Picks,
        errors: &'a mut [f32],
        factor: f32,
        terms: &mut Vec<Term<'a>>,
    ) -> Result<&'a [f32]> {
        let (level, width) = (self.level, self.width);
        let (starts, picks) = (host::row_starts(picks)?, read_picks(picks)?);
        let slots = || starts.windows(2).map(|ends| ends[0]..ends[1]);
        let mut overlaps: Vec<f32> = zeroed(picks.len())?;
        let mut rest = &mut overlaps[..];
        let rows = errors.chunks_mut(width).zip(slots()).map(|(error, slots)| {
            let overlaps = rest.split_off_mut(..slots.len()).unwrap_or_default();
            (error, &picks[slots], overlaps)
        });
        parallel::for_each(Vec::from_iter(rows).chunks_mut(BAND), |band| {
            for (error, picks, overlaps) in band {
                // Shortlists come best first, so the active picks are a prefix.
                let active = picks.iter().take_while(|&&(_, score)| score > 0.0);
                let atoms = active.map(|&(atom, score)| (score, self.decoder.get(atom)));
                add(level, error, atoms.clone());
                for (overlap, (_, atom)) in overlaps.iter_mut().zip(atoms) {
                    *overlap = dispatch!(level, simd => dot(simd, error, atom));
                }
            }
        });

        let errors = &*errors;
        terms.reserve_exact(picks.iter().filter(|&&(_, score)| score > 0.0).count());
        let rows = slots().enumerate().flat_map(|(row, slots)| slots.map(move |_| row));
        let all = rows.zip(picks.into_iter().zip(overlaps));
        let active = all.filter(|&(_, ((_, score), _))| score > 0.0);
        terms.extend(active.map(|(row, ((atom, score), overlap))| {
            let (row, decoder) = (row * width, factor * score);
            let (centred, error) = (&self.centred[row..][..width], &errors[row..][..width]);
            Term {
                atom,
                centred,
                error,
                encoder: factor * overlap,
                decoder,
                along: decoder * overlap,
            }
        }));
        Ok(errors)
    }
}

/// Terms by atom, each atom's in their first order.
struct Groups<'a> {
    terms: &'a [Term<'a>],
    /// Indices into `terms`, and where each atom's begin among them.
    order: Vec<u32>,
    starts: Vec<usize>,
}

impl<'a> Groups<'a> {
    fn new(terms: &'a [Term<'a>], atoms: usize) -> Self {
        let (mut order, mut starts) = (vec![0; terms.len()], vec![0; atoms + 1]);
        terms.iter().for_each(|term| starts[term.atom] += 1);
        (0..atoms).for_each(|atom| starts[atom + 1] += starts[atom]);
        for (index, term) in terms.iter().enumerate().rev() {
            starts[term.atom] -= 1;
            order[starts[term.atom]] = index as u32;
        }
        Self { terms, order, starts }
    }

    fn of(&self, atom: usize) -> impl Iterator<Item = &Term<'a>> {
        let indices = &self.order[self.starts[atom]..self.starts[atom + 1]];
        indices.iter().map(|&index| &self.terms[index as usize])
    }
}

fn read_picks(Picks { atoms, scores, .. }: &Picks) -> Result<Vec<(usize, f32)>> {
    let [atoms, scores] = [atoms, scores].map(|view| host::read(std::slice::from_ref(view)));
    let picks = atoms?.into_iter().zip(scores?);
    Ok(picks.map(|(atom, score)| (atom as usize, f32::from_bits(score))).collect())
}

/// Changes the rows of a matrix in place, in parallel.
fn each_row(matrix: &Array, width: usize, change: impl Fn(usize, &mut [f32]) + Sync) -> Result<()> {
    for (held, view @ View { buffer, .. }) in matrix.pieces() {
        let mut memory = buffer.host().write();
        let values: &mut [f32] = bytemuck::cast_slice_mut(&mut memory.words_mut()?[view.range()]);
        parallel::for_each(values.chunks_mut(BAND * width).enumerate(), |(band, values)| {
            let rows = (held.start / width + band * BAND..).zip(values.chunks_mut(width));
            rows.for_each(|(row, values)| change(row, values));
        });
    }
    Ok(())
}

/// Adds multiples of some vectors to `sum`, in order.
fn add<'a>(level: Level, sum: &mut [f32], terms: impl Iterator<Item = (f32, &'a [f32])>) {
    dispatch!(level, _simd => {
        // The vectors are seldom in the cache, so it pays to wait for four at once.
        let (mut held, mut count) = ([(0.0, &[][..]); 4], 0);
        for (factor, vector) in terms {
            (held[count], count) = ((factor, &vector[..sum.len()]), (count + 1) % 4);
            if count == 0 {
                let [(a, w), (b, x), (c, y), (d, z)] = held;
                for ((((sum, w), x), y), z) in sum.iter_mut().zip(w).zip(x).zip(y).zip(z) {
                    *sum = *sum + a * w + b * x + c * y + d * z;
                }
            }
        }
        for (factor, vector) in &held[..count] {
            sum.iter_mut().zip(*vector).for_each(|(sum, x)| *sum += factor * x);
        }
    });
}

/// The sum of `count` multiples of vectors, in bands that do not depend on the threads.
fn sum<'a>(
    level: Level,
    width: usize,
    count: usize,
    term: impl Fn(usize) -> (f32, &'a [f32]) + Sync,
) -> Vec<f32> {
    let bands = parallel::map(split(0..count, 8 * BAND), |band| {
        let mut sum = vec![0.0; width];
        add(level, &mut sum, band.map(&term));
        sum
    });
    let mut total = vec![0.0; width];
    add(level, &mut total, bands.iter().map(|band| (1.0, &band[..])));
    total
}

#[inline(always)]
fn dot<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
    let mut sums = f32x16::splat(simd, 0.0);
    Lanes::sweep(
        simd,
        a.len(),
        #[inline(always)]
        |at| sums += at.load(a) * at.load(b),
    );
    let sums = sums.to_array();
    let quarter = |i: usize| (sums[i] + sums[i + 8]) + (sums[i + 4] + sums[i + 12]);
    (quarter(0) + quarter(2)) + (quarter(1) + quarter(3))
}

fn squares(level: Level, values: &[f32]) -> f32 {
    dispatch!(level, simd => Squares::of(simd, values)) as f32
}

fn mean(batch: &[f32], width: usize) -> Vec<f64> {
    let mut sums = vec![0.0; width];
    for row in batch.chunks(width) {
        sums.iter_mut().zip(row).for_each(|(sum, &x)| *sum += f64::from(x));
    }
    sums.into_iter().map(|sum| sum / (batch.len() / width) as f64).collect()
}

fn variance(batch: &[f32], width: usize) -> f64 {
    let (mean, mut sums) = (mean(batch, width), vec![0.0; width]);
    for row in batch.chunks(width) {
        let deviations = row.iter().zip(&mean).map(|(&x, mean)| f64::from(x) - mean);
        sums.iter_mut().zip(deviations).for_each(|(sum, x)| *sum += x * x);
    }
    sums.iter().sum()
}
