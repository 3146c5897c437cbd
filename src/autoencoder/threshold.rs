//! The threshold of a BatchTopK trainer's model.
//!
//! A moving average of the batches' cuts would lag behind the weights. So the trainer keeps some recent
//! rows, and the threshold is their cut under the very weights that the model has. A place that no step
//! has filled holds NaN.

use futures::FutureExt;

use super::{Autoencoder, RECENT, Trainer, evaluation::is_sound};
use crate::{
    Dictionary, Engine, Filter, Matrix, Result, Scorer,
    backend::{Pass, TrainOp, View},
    numbers::shuffle,
    results::batch_top::choose,
};

/// The rows that are taken from a batch once there are enough, so that they come from many batches.
const EACH_STEP: usize = 64;

/// How many rows of this width a trainer keeps.
pub(super) fn rows_kept(width: usize) -> usize {
    ((1 << 22) / width).clamp(256, 4096)
}

impl Trainer {
    /// What copies a run of a batch's rows over the oldest, if it keeps any; and how many those are.
    pub(super) fn remember<'a>(
        &self,
        Pass { batch, guard, .. }: &'a Pass,
    ) -> Result<Option<(TrainOp<'a>, u64)>> {
        if !self.settings.is_ragged() {
            return Ok(None);
        }
        let (recent, width) = (self.params.weights(RECENT)?, self.width());
        let (seen, room, rows) = (self.settings.recent_rows, recent.shape()[0], batch.len / width);
        // The run moves through the batches, so that no place in a sequence is favoured.
        let [from, to] = [rows, room].map(|len| (seen % len as u64) as usize);
        let wanted = if seen < room as u64 { room } else { EACH_STEP };
        let piece = recent.array.pieces().find(|(held, _)| held.contains(&(to * width)));
        let (held, piece) = piece.expect("it has that row");
        let count = wanted.min(rows - from).min(held.end / width - to);
        let (from, at) =
            (batch.slice(from * width..(from + count) * width), to * width - held.start);
        Ok(Some((TrainOp::Remember { guard, from, to: piece.clone(), at }, count as u64)))
    }

    /// Makes rows from all over any sample the only ones that it keeps, if it keeps any.
    pub(super) fn remember_sample(&mut self, sample: Option<Matrix<'_>>) -> Result<()> {
        if self.settings.is_ragged() {
            let recent = self.params.weights(RECENT)?;
            let (all, most) =
                (sample.map_or(0, |sample| sample.rows()) as u64, recent.shape()[0] as u64);
            let rows =
                Vec::from_iter((0..all.min(most)).map(|at| shuffle::row(0, all, at) as usize));
            let mut values = sample.map_or(Ok(Vec::new()), |sample| sample.gather(&rows))?;
            values.resize(recent.len(), f32::NAN);
            recent.write(&values)?;
            self.settings.recent_rows = rows.len() as u64;
        }
        Ok(())
    }

    /// The memory of the rows that it has kept.
    pub(super) fn recent_views(&self) -> Result<Vec<View>> {
        if !self.settings.is_ragged() {
            return Ok(Vec::new());
        }
        let recent = self.params.weights(RECENT)?;
        let rows = self.settings.recent_rows.min(recent.shape()[0] as u64) as usize;
        Ok(recent.array.slice_rows(0..rows, self.width()).views().into())
    }
}

impl Autoencoder {
    /// A TopK model as a JumpReLU one, under which these rows have as many atoms on average.
    pub(super) fn with_threshold_for(self, rows: &[f32]) -> Result<Self> {
        let (atoms, width) = (self.atoms(), self.width());
        let finite = rows.chunks(width).filter(|row| is_sound(row));
        let centred =
            finite.flat_map(|row| row.iter().zip(self.decoder_bias()).map(|(x, b)| x - b));
        let centred = Vec::from_iter(centred);
        let rows = Matrix::new(&centred, width)?;

        // The CPU's search is exact, so every back end chooses alike; and it never has to wait.
        let encoder = Dictionary::builder(Matrix::new(self.encoder_weights(), width)?);
        let encoder = encoder.bias(self.encoder_bias()).build(&Engine::cpu())?;
        let mut find = |some: &[usize], places, floor| {
            let (above, scorer) =
                (encoder.filtered(Filter::new().threshold(floor))?, Scorer::by_value(places));
            let values = rows.gather(some)?;
            let search = scorer.search_async(&above, Matrix::new(&values, width)?);
            let found = search.now_or_never().expect("the host has finished")?;
            Ok((0..some.len()).map(|row| found.row(row).collect()).collect())
        };
        let (_, cut) = choose([rows.rows(), atoms, self.top], 0.0, &mut find)?;
        let thresholds = Some(vec![cut.map_or(0.0, f32::next_down); atoms]);
        Ok(Self { top: atoms, thresholds, ..self })
    }
}
