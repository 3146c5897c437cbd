//! The trainer's operations as lists of launches.

mod gradients;
mod stage;

use std::ops::Range;

use gradients::Loss;
#[cfg(test)]
pub(crate) use stage::TERM;
pub(crate) use stage::{ATOM_BLOCK, BUCKET_HEAD, Launch, PICKS, Stage, Sums, TrainArgs, Worker};

use crate::{
    Error, Result,
    backend::{Backend, Pass, Picks, Scratch, View},
};

/// One thread walks a row's picks or its columns, within any driver's loop cap.
const MAX_WALK: usize = 16_384;

pub(crate) fn centre(
    backend: &dyn Backend,
    scratch: &mut Scratch,
    pass: &Pass,
) -> Result<Vec<Launch>> {
    let mut plan = Plan::new(backend, scratch, pass)?;
    let (args, bias, columns) = (plan.args, &pass.weights.decoder_bias, plan.columns.clone());
    if pass.adopts_mean {
        plan.sum(Sums::Offsets, &pass.batch, 0)?;
        plan.run(Stage::InitBias, args, [&pass.batch, &columns, &pass.guard, bias], pass.width);
    }
    plan.run(Stage::Centre, args, [&pass.batch, bias, &pass.centred], pass.batch.len);
    Ok(plan.launches)
}

pub(crate) fn backward(
    backend: &dyn Backend,
    scratch: &mut Scratch,
    pass: &Pass,
) -> Result<Vec<Launch>> {
    let mut plan = Plan::new(backend, scratch, pass)?;
    let (gradients, columns) = (&pass.gradients, plan.columns.clone());
    let [encoder, decoder] = [&gradients.encoder, &gradients.decoder].map(|array| array.views());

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
    let (decoder_bias, encoder_bias) = (&gradients.decoder_bias, &gradients.encoder_bias);
    let arrays =
        [&columns, &pass.tally, &pass.guard, decoder_bias, encoder_bias, &encoder[0], &decoder[0]];
    plan.run(Stage::BiasBackward, plan.args, arrays, pass.width);
    Ok(plan.launches)
}

pub(crate) fn normalise_decoder(
    backend: &dyn Backend,
    scratch: &mut Scratch,
    pass: &Pass,
) -> Result<Vec<Launch>> {
    let mut plan = Plan::new(backend, scratch, pass)?;
    let Picks { atoms, scores, stride } = &pass.picks;
    let args = TrainArgs { stride: *stride as u32, ..plan.args };
    plan.run(Stage::MarkFired, args, [atoms, scores, &pass.guard, &pass.patience], atoms.len);
    for (held, piece) in pass.weights.decoder.pieces() {
        let args = plan.within(&held, args);
        let arrays = [&pass.guard, piece, &pass.patience];
        plan.run(Stage::NormaliseDecoder, args, arrays, args.atoms as usize);
    }
    Ok(plan.launches)
}

pub(crate) fn count_dead(
    backend: &dyn Backend,
    scratch: &mut Scratch,
    [patience, tally, subset]: [&View; 3],
) -> Result<Vec<Launch>> {
    let args = TrainArgs { atoms: patience.len as u32, ..TrainArgs::default() };
    let blocks = patience.len.div_ceil(ATOM_BLOCK);
    let counts = scratch.get(backend, "dead counts", blocks)?;
    Ok(vec![
        Launch::run(Stage::CountDead, args, [patience, &counts], blocks),
        Launch::run(Stage::ListDead, args, [patience, &counts, subset, tally], blocks),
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
        if pass.width.max(pass.picks.stride) > MAX_WALK {
            return Err(Error::Limit(format!("a GPU trains with a width and s up to {MAX_WALK}")));
        }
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

    fn run<const N: usize>(
        &mut self,
        stage: Stage,
        args: TrainArgs,
        arrays: [&View; N],
        items: usize,
    ) {
        self.launches.push(Launch::run(stage, args, arrays, items));
    }

    /// `args`, for the piece that holds these elements of the decoder.
    fn within(&self, held: &Range<usize>, args: TrainArgs) -> TrainArgs {
        let [first_atom, atoms] = [held.start, held.len()].map(|n| (n / self.pass.width) as u32);
        TrainArgs { first_atom, atoms, ..args }
    }

    /// Sums a matrix's columns. A piece of the encoder past its first atom adds to the sums so far.
    fn sum(&mut self, sums: Sums, matrix: &View, first_atom: usize) -> Result<()> {
        let (pass, columns) = (self.pass, self.columns.clone());
        let rows = matrix.len / pass.width;
        let band = rows.isqrt().max(32);
        let threads = rows.div_ceil(band) * pass.width;
        let bands = self.scratch.get(self.backend, "band sums", 2 * threads)?;
        let [rows, band, first_atom] = [rows, band, first_atom].map(|n| n as u32);
        let args = TrainArgs { rows, band, first_atom, sums: sums as u32, ..self.args };
        let arrays = [matrix, &columns, &pass.gradients.encoder_bias, &bands];
        self.run(Stage::SumBands, args, arrays, threads);
        self.run(Stage::SumColumns, args, [&bands, &columns], pass.width);
        Ok(())
    }

    /// The same, and on into the tally.
    fn total(&mut self, sums: Sums, matrix: &View) -> Result<()> {
        self.sum(sums, matrix, 0)?;
        let (pass, columns) = (self.pass, self.columns.clone());
        let args = TrainArgs { sums: sums as u32, ..self.args };
        self.run(Stage::Total, args, [&columns, &pass.tally], 1);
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
        let args = TrainArgs { stride: picks.stride as u32, sums: sums as u32, ..self.args };
        let threads = self.pass.rows * self.pass.width.div_ceil(4);
        for (held, decoder) in self.pass.weights.decoder.pieces() {
            let arrays = [&picks.atoms, &picks.scores, decoder, start, &errors];
            self.run(Stage::Decode, self.within(&held, args), arrays, threads);
        }
        self.total(sums, &errors)?;
        Ok(Loss { sums, picks, errors })
    }
}
