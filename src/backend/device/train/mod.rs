//! The trainer's operations as lists of launches.

pub(crate) mod batch_top;
mod gradients;
mod stage;

use std::ops::Range;

use gradients::Loss;
pub(crate) use gradients::most_ragged_picks;
use stage::arrays::*;
pub(crate) use stage::{
    ATOM_BLOCK, BUCKET_HEAD, CUT_DIGITS, CUT_ROWS, DIGIT_VALUES, Launch, PICKS, Stage, Sums,
    TrainArgs,
};
#[cfg(test)]
pub(crate) use stage::{LIST, TERM};

use crate::{
    Result,
    backend::{Backend, Pass, Picks, Scratch, Unit, View},
};

/// One thread walks a row's picks or its columns, within any driver's loop cap.
pub(crate) const MAX_WALK: usize = 16_384;

pub(crate) fn centre(
    backend: &dyn Backend,
    scratch: &mut Scratch,
    pass: &Pass,
) -> Result<Vec<Launch>> {
    let mut plan = Plan::new(backend, scratch, pass)?;
    let Pass { batch, centred, guard, .. } = pass;
    let (args, bias, columns) = (plan.args, &pass.weights.decoder_bias, &plan.columns.clone());
    if pass.init_bias {
        plan.sum(Sums::Offsets, batch, 0)?;
        plan.launches.push(InitBias { batch, columns, guard, bias }.launch(args, pass.width));
    }
    plan.launches.push(Centre { batch, bias, centred }.launch(args, batch.len));
    Ok(plan.launches)
}

pub(crate) fn backward(
    backend: &dyn Backend,
    scratch: &mut Scratch,
    pass: &Pass,
) -> Result<Vec<Launch>> {
    let mut plan = Plan::new(backend, scratch, pass)?;
    plan.sum(Sums::Offsets, &pass.batch, 0)?;
    plan.total(Sums::Deviations, &pass.batch)?;
    let mut losses = vec![plan.decode("errors", Sums::Errors, &pass.picks, &pass.centred)?];
    if let Some(picks) = &pass.auxiliary {
        losses.push(plan.decode("auxiliary errors", Sums::Auxiliary, picks, &losses[0].errors)?);
    }
    plan.launches.extend(gradients::plan(backend, plan.scratch, pass, (plan.args, &losses))?);
    for (held, piece) in pass.weights.encoder.pieces() {
        plan.sum(Sums::Encoder, piece, held.start / pass.width)?;
    }
    let arrays = BiasBackward {
        columns: &plan.columns,
        tally: &pass.tally,
        guard: &pass.guard,
        decoder_bias_gradient: &pass.gradients.decoder_bias,
        encoder_bias_gradient: &pass.gradients.encoder_bias,
        encoder_gradient: &pass.gradients.encoder.views()[0],
        decoder_gradient: &pass.gradients.decoder.views()[0],
    };
    plan.launches.push(arrays.launch(plan.args, pass.width));
    Ok(plan.launches)
}

/// What comes before the optimizer's step and what after it, to have the biases in the pass's unit.
pub(crate) fn around_step(pass: &Pass) -> [Vec<Launch>; 2] {
    let Pass { rows, atoms, width, ref weights, ref gradients, ref tally, ref guard, .. } = *pass;
    let mut launches = [Vec::new(), Vec::new()];
    let Some(Unit { size: unit, is_measured, averages }) = &pass.unit else { return launches };
    let args = TrainArgs {
        rows: rows as u32,
        atoms: atoms as u32,
        width: width as u32,
        ..Default::default()
    };
    if *is_measured {
        launches[0].push(MeasureUnit { tally, guard, unit }.launch(args, 1));
    }
    for (launches, into_unit) in launches.iter_mut().zip([1, 0]) {
        let arrays = RescaleBiases {
            encoder_bias: &weights.encoder_bias,
            decoder_bias: &weights.decoder_bias,
            encoder_bias_gradient: &gradients.encoder_bias,
            decoder_bias_gradient: &gradients.decoder_bias,
            unit,
        };
        launches.push(arrays.launch(TrainArgs { into_unit, ..args }, atoms.max(width)));
        for average in averages {
            let args = TrainArgs { into_unit, width: average.len as u32, ..args };
            launches.push(RescaleAverage { average, unit }.launch(args, average.len));
        }
    }
    launches
}

pub(crate) fn normalise_decoder(
    backend: &dyn Backend,
    scratch: &mut Scratch,
    pass: &Pass,
) -> Result<Vec<Launch>> {
    let mut plan = Plan::new(backend, scratch, pass)?;
    let Pass {
        picks: Picks { atoms: picks, scores, stride, .. }, guard, patience, lengths, ..
    } = pass;
    let args = TrainArgs { stride: *stride as u32, ..plan.args };
    plan.launches.push(MarkFired { picks, scores, guard, patience }.launch(args, scores.len));
    for (held, decoder) in pass.weights.decoder.pieces() {
        let (args, arrays) =
            (plan.within(&held, args), NormaliseDecoder { guard, decoder, patience, lengths });
        plan.launches.push(arrays.launch(args, args.atoms as usize));
    }
    Ok(plan.launches)
}

pub(crate) fn remember([guard, batch, recent]: [&View; 3], at: usize) -> Vec<Launch> {
    let args = TrainArgs { width: batch.len as u32, first_pick: at as u32, ..TrainArgs::default() };
    vec![Remember { batch, guard, recent }.launch(args, batch.len)]
}

pub(crate) fn count_dead(
    backend: &dyn Backend,
    scratch: &mut Scratch,
    [patience, tally, subset]: [&View; 3],
) -> Result<Vec<Launch>> {
    let args = TrainArgs { atoms: patience.len as u32, ..TrainArgs::default() };
    let blocks = patience.len.div_ceil(ATOM_BLOCK);
    let counts = &scratch.get(backend, "dead counts", blocks)?;
    Ok(vec![
        CountDead { patience, counts }.launch(args, blocks),
        ListDead { patience, counts, subset, tally }.launch(args, blocks),
    ])
}

struct Plan<'a> {
    backend: &'a dyn Backend,
    scratch: &'a mut Scratch,
    pass: &'a Pass,
    /// For the whole batch.
    args: TrainArgs,
    /// For each kind of [`Sums`], each column's sum and sum of squares.
    columns: View,
    launches: Vec<Launch>,
}

impl<'a> Plan<'a> {
    fn new(backend: &'a dyn Backend, scratch: &'a mut Scratch, pass: &'a Pass) -> Result<Self> {
        let len = 2 * (Sums::Encoder as usize + 1) * pass.width;
        let columns = scratch.get(backend, "column sums", len)?;
        let args = TrainArgs {
            rows: pass.rows as u32,
            width: pass.width as u32,
            auxiliary_weight: pass.auxiliary_weight,
            dead_after: pass.dead_after,
            ..TrainArgs::default()
        };
        Ok(Self { backend, scratch, pass, args, columns, launches: Vec::new() })
    }

    /// `args`, for the piece that holds these elements of the decoder.
    fn within(&self, held: &Range<usize>, args: TrainArgs) -> TrainArgs {
        let [first_atom, atoms] = [held.start, held.len()].map(|n| (n / self.pass.width) as u32);
        TrainArgs { first_atom, atoms, ..args }
    }

    /// Sums a matrix's columns. A piece of the encoder past its first atom adds to the sums so far.
    fn sum(&mut self, sums: Sums, matrix: &View, first_atom: usize) -> Result<()> {
        let (pass, columns) = (self.pass, &self.columns);
        let rows = matrix.len / pass.width;
        let band = rows.isqrt().max(32);
        let threads = rows.div_ceil(band) * pass.width;
        let bands = &self.scratch.get(self.backend, "band sums", 2 * threads)?;
        let [rows, band, first_atom] = [rows, band, first_atom].map(|n| n as u32);
        let args = TrainArgs { rows, band, first_atom, sums: sums as u32, ..self.args };
        let factors = &pass.gradients.encoder_bias;
        self.launches.push(SumBands { matrix, columns, factors, bands }.launch(args, threads));
        self.launches.push(SumColumns { bands, columns }.launch(args, pass.width));
        Ok(())
    }

    /// The same, and on into the tally.
    fn total(&mut self, sums: Sums, matrix: &View) -> Result<()> {
        self.sum(sums, matrix, 0)?;
        let args = TrainArgs { sums: sums as u32, ..self.args };
        self.launches
            .push(Total { columns: &self.columns, tally: &self.pass.tally }.launch(args, 1));
        Ok(())
    }

    /// Adds some picks to `start`, which for the main loss is taken negated, and totals the errors.
    fn decode(
        &mut self,
        name: &'static str,
        sums: Sums,
        picks: &'a Picks,
        start: &View,
    ) -> Result<Loss<'a>> {
        let errors = self.scratch.get(self.backend, name, start.len)?;
        let loss = Loss { sums, picks, errors };
        let threads = self.pass.rows * self.pass.width.div_ceil(4);
        let Picks { atoms: picks, scores, stride, starts } = picks;
        let longest = if starts.is_some() { self.pass.atoms.min(scores.len) } else { *stride };
        let (starts, errors) = (starts.as_ref().unwrap_or(picks), &loss.errors);
        for (held, decoder) in self.pass.weights.decoder.pieces() {
            for first_pick in (0..longest as u32).step_by(MAX_WALK) {
                let args = TrainArgs { first_pick, ..self.within(&held, loss.args(self.args)) };
                let arrays = Decode { picks, scores, decoder, start, starts, errors };
                self.launches.push(arrays.launch(args, threads));
            }
        }
        self.total(sums, errors)?;
        Ok(loss)
    }
}
