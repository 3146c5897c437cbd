//! Scoring a model on all of some data, and on a sample of it while it trains.

use wgfuse::{Autoencoder, Engine, Matrix, Trainer};

use super::history;
use crate::{
    data::{Data, Survey},
    fit::Fit,
    model,
    output::Outcome,
    shuffle,
};

/// `medians` are those of the data's columns.
pub fn evaluate<'a>(
    engine: &Engine,
    model: &'a Autoencoder,
    data: &Data<'_>,
    medians: &[f64],
) -> Outcome<Fit<'a>> {
    let mut fit = Fit::new(model, data.rows(), Some(medians));
    model::stream_codes(engine, model, (data, data.rows()), |_, batch, codes, _| {
        fit.add(batch, codes)
    })?;
    Ok(fit)
}

/// The rows of some data that are scored during a run.
pub struct Sample {
    values: Vec<f32>,
    /// Those of the data's columns.
    medians: Vec<f64>,
}

impl Sample {
    /// The most that it has.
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

    pub fn rows(&self) -> Outcome<Matrix<'_>> {
        Ok(Matrix::new(&self.values, self.width())?)
    }

    pub fn fvu(&self, engine: &Engine, model: &Autoencoder) -> Outcome<f64> {
        let rows = self.rows()?;
        let mut fit = Fit::new(model, rows.rows(), Some(&self.medians));
        fit.add(rows, &model.encoder(engine)?.encode(rows)?)?;
        Ok(fit.fvu())
    }
}

/// Rows that the model is not trained on.
pub struct Validation<'a> {
    data: Data<'a>,
    sample: Sample,
}

impl<'a> Validation<'a> {
    pub fn new(data: Data<'a>) -> Outcome<Self> {
        Ok(Self { sample: Sample::of(&Survey::of(&data, Sample::ROWS)?), data })
    }

    /// Whether to score the sample after so many steps.
    pub fn is_due(step: u64) -> bool {
        step.is_multiple_of(10) && history::is_marked(step, 20)
    }

    /// The sample's FVU, under the model as it stands.
    pub fn sample_fvu(&self, trainer: &Trainer) -> Outcome<f64> {
        self.sample.fvu(trainer.params().engine(), &trainer.autoencoder().wait()?)
    }

    pub fn evaluate<'m>(&self, engine: &Engine, model: &'m Autoencoder) -> Outcome<Fit<'m>> {
        evaluate(engine, model, &self.data, &self.sample.medians)
    }
}
