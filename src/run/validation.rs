//! Scoring a model on a sample of some data while it trains.

use super::{
    data::{Rows, Survey},
    event::Observer,
    history,
};
use crate::{
    Autoencoder, Engine, Matrix, Result, Trainer, autoencoder::evaluation::Fit, memory::split,
    numbers::shuffle,
};

/// The rows of some data that are scored during a run.
pub(super) struct Sample {
    values: Vec<f32>,
    /// The medians of the data's columns.
    pub medians: Vec<f64>,
}

impl Sample {
    /// The most rows that it has.
    const ROWS: usize = 4096;

    pub fn of(Survey { sample, medians, .. }: &Survey) -> Self {
        let rows = sample.chunks(medians.len());
        let (count, rows) = (rows.len(), rows.enumerate());
        let rows = rows.filter(|&(row, _)| shuffle::is_sampled(row, count, Self::ROWS));
        Self { values: rows.flat_map(|(_, row)| row).copied().collect(), medians: medians.clone() }
    }

    pub fn width(&self) -> usize {
        self.medians.len()
    }

    pub fn rows(&self) -> Result<Matrix<'_>> {
        Matrix::new(&self.values, self.width())
    }

    pub fn fvu(&self, engine: &Engine, model: &Autoencoder) -> Result<f64> {
        let rows = self.rows()?;
        let mut fit = Fit::new(model, rows.rows(), &self.medians);
        let encoder = model.encoder(engine)?;
        for part in split(0..rows.rows(), model.rows_encoded()) {
            let part = rows.slice(part)?;
            fit.add(part, None, &encoder.encode(part)?)?;
        }
        Ok(fit.finish().fvu.unwrap_or(f64::NAN))
    }
}

/// Rows that the model is not trained on.
pub(super) struct Validation<'a> {
    pub rows: Rows<'a>,
    pub sample: Sample,
}

impl<'a> Validation<'a> {
    pub fn new(rows: Rows<'a>, observer: &mut Observer<'_>) -> Result<Self> {
        Ok(Self { sample: Sample::of(&Survey::of(&rows, Sample::ROWS, observer)?), rows })
    }

    /// Whether to score the sample after so many steps.
    pub fn is_due(step: u64) -> bool {
        step.is_multiple_of(10) && history::is_marked(step, 20)
    }

    /// The sample's FVU, under the model as it stands.
    pub fn sample_fvu(&self, trainer: &Trainer) -> Result<f64> {
        self.sample.fvu(trainer.params().engine(), &trainer.autoencoder().wait()?)
    }
}
