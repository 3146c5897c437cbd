//! The trainer's operations as lists of launches. Each stage has a kernel of its name.
//!
//! Gradients need the picks by atom, where a search gives them by row. Each row of a slab sets its
//! bit in the atoms that it uses, and the bits before its own say where its term goes. So every sum
//! is in the order of the rows, with no float atomics.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::{
    Error, Result,
    backend::{Backend, Pass, Picks, Scratch, Tally, View},
    data::split,
};

/// Words in one of an atom's terms.
pub(crate) const TERM: usize = 4;
/// One thread walks a row's picks, a row's columns or an atom's rows, within any driver's loop cap.
const MAX_WALK: usize = 16_384;
const MAX_SLAB: usize = 1024;
/// Elements of picked atoms that make a slab worth a submit of its own.
const LONG_SLAB: u64 = 1 << 26;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Stage {
    SumBands,
    SumColumns,
    Total,
    Adopt,
    Centre,
    Decode,
    Mark,
    Allot,
    Place,
    Backward,
    Finish,
    Fire,
    Settle,
    Census,
}

impl Stage {
    /// Whether each of its items takes a team of threads, rather than one.
    pub fn works_in_teams(self) -> bool {
        matches!(self, Self::Total | Self::Settle)
    }

    pub const ALL: [Self; 14] = {
        use Stage::*;
        [
            SumBands, SumColumns, Total, Adopt, Centre, Decode, Mark, Allot, Place, Backward,
            Finish, Fire, Settle, Census,
        ]
    };
}

/// What a matrix's columns are summed for.
#[derive(Clone, Copy)]
pub(crate) enum Sums {
    /// The batch, from its first row.
    Offsets,
    /// The batch, from its mean.
    Deviations,
    Errors,
    Auxiliary,
    /// The encoder, each atom times the gradient of its bias.
    Encoder,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct TrainArgs {
    pub first_row: u32,
    pub rows: u32,
    pub width: u32,
    pub first_atom: u32,
    pub atoms: u32,
    pub stride: u32,
    pub band: u32,
    pub words: u32,
    pub at: u32,
    pub sums: u32,
    pub auxiliary_weight: f32,
    pub dead_after: f32,
}

pub(crate) enum Launch {
    Clear(View),
    /// A good place to end a submit, so that none outlasts a driver's patience.
    Flush,
    /// Only the first of the arrays may start where a device cannot bind it.
    Run {
        stage: Stage,
        args: TrainArgs,
        arrays: Vec<View>,
        items: usize,
    },
}

pub(crate) fn centre(
    backend: &dyn Backend,
    scratch: &mut Scratch,
    pass: &Pass,
) -> Result<Vec<Launch>> {
    let mut plan = Plan::new(backend, scratch, pass)?;
    let (args, bias, columns) = (plan.args, &pass.weights.decoder_bias, plan.columns.clone());
    if pass.adopts_mean {
        plan.clear(&columns);
        plan.sum(Sums::Offsets, &pass.batch, 0)?;
        plan.run(Stage::Adopt, args, [&pass.batch, &columns, &pass.guard, bias], pass.width);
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
    let sums = encoder.iter().chain(decoder).chain([&gradients.encoder_bias, &columns]);
    sums.for_each(|view| plan.clear(view));

    plan.sum(Sums::Offsets, &pass.batch, 0)?;
    plan.total(Sums::Deviations, &pass.batch)?;
    plan.fit(Sums::Errors, &pass.picks)?;
    if let Some(picks) = &pass.auxiliary {
        plan.fit(Sums::Auxiliary, picks)?;
    }
    for (held, piece) in pass.weights.encoder.pieces() {
        plan.sum(Sums::Encoder, piece, held.start / pass.width)?;
    }
    let (decoder_bias, encoder_bias) = (&gradients.decoder_bias, &gradients.encoder_bias);
    let arrays =
        [&columns, &pass.tally, &pass.guard, decoder_bias, encoder_bias, &encoder[0], &decoder[0]];
    plan.run(Stage::Finish, plan.args, arrays, pass.width);
    Ok(plan.launches)
}

pub(crate) fn settle(
    backend: &dyn Backend,
    scratch: &mut Scratch,
    pass: &Pass,
) -> Result<Vec<Launch>> {
    let mut plan = Plan::new(backend, scratch, pass)?;
    let Picks { atoms, scores, stride } = &pass.picks;
    let args = TrainArgs { stride: *stride as u32, ..plan.args };
    plan.run(Stage::Fire, args, [atoms, scores, &pass.guard, &pass.patience], atoms.len);
    for (held, piece) in pass.weights.decoder.pieces() {
        let args = plan.within(&held, args);
        plan.run(Stage::Settle, args, [&pass.guard, piece, &pass.patience], args.atoms as usize);
    }
    Ok(plan.launches)
}

pub(crate) fn census(patience: &View, tally: &View) -> Vec<Launch> {
    let args = TrainArgs { atoms: patience.len as u32, ..TrainArgs::default() };
    let arrays = vec![patience.clone(), tally.clone()];
    vec![
        Launch::Clear(tally.slice(Tally::DEAD..Tally::WORDS)),
        Launch::Run { stage: Stage::Census, args, arrays, items: patience.len },
    ]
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

    fn clear(&mut self, view: &View) {
        self.launches.push(Launch::Clear(view.clone()));
    }

    fn run<const N: usize>(
        &mut self,
        stage: Stage,
        args: TrainArgs,
        arrays: [&View; N],
        items: usize,
    ) {
        let arrays = arrays.into_iter().cloned().collect();
        self.launches.push(Launch::Run { stage, args, arrays, items });
    }

    /// `args`, for the piece that holds these elements of the decoder.
    fn within(&self, held: &Range<usize>, args: TrainArgs) -> TrainArgs {
        let [first_atom, atoms] = [held.start, held.len()].map(|n| (n / self.pass.width) as u32);
        TrainArgs { first_atom, atoms, ..args }
    }

    /// Adds a matrix to one kind of column sums.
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

    /// Adds some picks to the errors, and the gradient of those errors' loss to the atoms'.
    fn fit(&mut self, sums: Sums, picks: &Picks) -> Result<()> {
        let pass = self.pass;
        let errors = self.scratch.get(self.backend, "errors", pass.batch.len)?;
        let args = TrainArgs { stride: picks.stride as u32, sums: sums as u32, ..self.args };
        for (held, decoder) in pass.weights.decoder.pieces() {
            let arrays = [&picks.atoms, &picks.scores, decoder, &pass.centred, &errors];
            self.run(Stage::Decode, self.within(&held, args), arrays, errors.len);
        }
        self.total(sums, &errors)?;
        pass.weights.decoder.pieces().enumerate().try_for_each(|(piece, (held, _))| {
            self.accumulate(piece, self.within(&held, args), picks, &errors)
        })
    }

    /// Adds to the gradients of one piece's atoms, a slab of rows at a time.
    fn accumulate(
        &mut self,
        piece: usize,
        args: TrainArgs,
        picks: &Picks,
        errors: &View,
    ) -> Result<()> {
        let (pass, atoms, room) = (self.pass, args.atoms as usize, self.backend.limits().binding);
        let most_words = ((room - 1) / atoms - 2).min(MAX_SLAB / 32);
        let slab = pass.rows.min(32 * most_words).min(room / TERM / picks.stride);
        let words = slab.div_ceil(32);
        let groups = self.scratch.get(self.backend, "groups", 1 + atoms * (2 + words))?;
        let terms = self.scratch.get(self.backend, "terms", TERM * slab * picks.stride)?;

        let Pass { weights, gradients, centred, tally, guard, .. } = pass;
        let [decoder, encoder_gradient, decoder_gradient] =
            [&weights.decoder, &gradients.encoder, &gradients.decoder].map(|a| &a.views()[piece]);
        for rows in split(0..pass.rows, slab) {
            let count = rows.len() * picks.stride;
            let [first_row, rows, words] = [rows.start, rows.len(), words].map(|n| n as u32);
            let args = TrainArgs { first_row, rows, words, ..args };
            self.clear(&groups);
            self.run(Stage::Mark, args, [&picks.atoms, &picks.scores, &groups], count);
            self.run(Stage::Allot, args, [&groups], atoms);
            let arrays =
                [&picks.atoms, &picks.scores, &groups, decoder, errors, tally, guard, &terms];
            self.run(Stage::Place, args, arrays, count);
            let bias = &gradients.encoder_bias;
            let arrays = [
                &groups,
                &terms,
                centred,
                errors,
                decoder,
                encoder_gradient,
                decoder_gradient,
                bias,
            ];
            self.run(Stage::Backward, args, arrays, decoder.len);
            if count as u64 * pass.width as u64 >= LONG_SLAB {
                self.launches.push(Launch::Flush);
            }
        }
        Ok(())
    }
}
