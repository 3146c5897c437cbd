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

/// Rows that the model is not trained on.
pub struct Validation<'a> {
    data: Data<'a>,
    medians: Vec<f64>,
    sample: Vec<f32>,
}

impl<'a> Validation<'a> {
    pub fn new(data: Data<'a>) -> Outcome<Self> {
        /// The rows that are scored during a run.
        const SAMPLED: usize = 4096;
        let Survey { sample, medians, .. } = Survey::of(&data, SAMPLED)?;
        let rows = sample.chunks(data.width());
        let (count, rows) = (rows.len(), rows.enumerate());
        let rows = rows.filter(|&(row, _)| shuffle::is_sampled(row, count, SAMPLED));
        Ok(Self { sample: rows.flat_map(|(_, row)| row).copied().collect(), data, medians })
    }

    /// Whether to score the sample after so many steps.
    pub fn is_due(step: u64) -> bool {
        step.is_multiple_of(10) && history::is_marked(step, 20)
    }

    /// The sample's FVU, under the model as it stands.
    pub fn sample_fvu(&self, trainer: &Trainer) -> Outcome<f64> {
        let (model, rows) =
            (trainer.autoencoder().wait()?, Matrix::new(&self.sample, trainer.width())?);
        let mut fit = Fit::new(&model, rows.rows(), Some(&self.medians));
        fit.add(rows, &model.encoder(trainer.params().engine())?.encode(rows)?)?;
        Ok(fit.fvu())
    }

    pub fn evaluate<'m>(&self, engine: &Engine, model: &'m Autoencoder) -> Outcome<Fit<'m>> {
        evaluate(engine, model, &self.data, &self.medians)
    }
}
