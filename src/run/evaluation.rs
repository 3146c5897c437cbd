//! Scoring a model on all of some data.

use std::ops::ControlFlow;

use super::{
    data::{self, Cut, Data, Decoding, Rows},
    event::{Event, Observer},
};
use crate::{
    Autoencoder, Engine, Evaluation, Matrix, Result, Shortlists,
    autoencoder::{
        evaluation::{Fit, rows_for_medians},
        spread::column_medians,
    },
    memory::split,
};

impl Autoencoder {
    /// Encodes all of the data, a batch at a time, and scores the model on it. A transcoder is scored on
    /// its `targets`, which have a row for each of the data's. With `drop_outliers`, the rows whose norm is
    /// above that many times the median are left out. The observer gets [each batch's codes](Event::Encoded).
    ///
    /// # Errors
    /// [`Error::Interrupted`](crate::Error::Interrupted); [`Error::Setting`](crate::Error::Setting) unless
    /// `drop_outliers` is at least 1; those of reading; and as [`Self::evaluate_async`].
    pub fn evaluate(
        &self,
        engine: &Engine,
        data: Data<'_>,
        targets: Option<Data<'_>>,
        drop_outliers: Option<f64>,
        mut observe: impl FnMut(Event<'_>) -> ControlFlow<()>,
    ) -> Result<Evaluation> {
        let observer = &mut Observer::new(&mut observe);
        let open = |data| {
            Rows::new(data, "the targets", Cut::Width(self.output_width()), Decoding::Composited)
        };
        let mut targets = targets.map(open).transpose()?;
        let rows = rows_for(self, data, targets.as_mut(), drop_outliers, observer)?;
        let (scored, mut values) = (targets.as_ref().unwrap_or(&rows), Vec::new());
        scored.gather(
            rows_for_medians(rows.count()).into_iter().map(|row| row..row + 1),
            &mut values,
        )?;
        let mut fit = Fit::new(self, rows.count(), &column_medians(&values, scored.width()));
        stream_codes(engine, self, &rows, observer, |first, batch, codes, observer| {
            observer.tell(Event::Encoded { first, codes });
            observer.check()?;
            let Some(targets) = &targets else { return fit.add(batch, None, codes) };
            targets.gather(std::iter::once(first..first + batch.rows()), &mut values)?;
            fit.add(batch, Some(Matrix::new(&values, targets.width())?), codes)
        })?;
        observer.warn(scored.outliers(&mut fit.spread));
        Ok(fit.finish())
    }
}

/// The data's rows, if they and any targets suit the model. Outliers are left out of both.
pub(super) fn rows_for<'a>(
    model: &Autoencoder,
    data: Data<'a>,
    targets: Option<&mut Rows<'_>>,
    drop_outliers: Option<f64>,
    observer: &mut Observer<'_>,
) -> Result<Rows<'a>> {
    let mut rows = Rows::new(data, "the data", Cut::Width(model.width()), Decoding::Composited)?;
    let shape = |rows: &Rows<'_>| [rows.count(), rows.width()];
    model.require_shapes(shape(&rows), targets.as_deref().map(shape))?;
    if let Some(factor) = drop_outliers {
        data::require_factor(factor)?;
        data::drop_outliers(factor, &mut rows, None, observer)?;
    }
    if let Some(targets) = targets {
        targets.leave_out_as(&rows);
    }
    Ok(rows)
}

/// Hands over the rows in batches, each after its first row's place and with its codes.
pub(super) fn stream_codes(
    engine: &Engine,
    model: &Autoencoder,
    rows: &Rows<'_>,
    observer: &mut Observer<'_>,
    mut each: impl FnMut(usize, Matrix<'_>, &Shortlists, &mut Observer<'_>) -> Result<()>,
) -> Result<()> {
    let encoder = model.encoder(engine)?;
    rows.stream(observer, |first, batch, observer| {
        split(0..batch.rows(), model.rows_encoded()).try_for_each(|part| {
            let (first, part) = (first + part.start, batch.slice(part)?);
            each(first, part, &encoder.encode(part)?, observer)
        })
    })
}

/// Scores an autoencoder on rows whose columns have these medians.
pub(super) fn evaluate(
    engine: &Engine,
    model: &Autoencoder,
    rows: &Rows<'_>,
    medians: &[f64],
    observer: &mut Observer<'_>,
) -> Result<Evaluation> {
    let mut fit = Fit::new(model, rows.count(), medians);
    stream_codes(engine, model, rows, observer, |_, batch, codes, _| fit.add(batch, None, codes))?;
    Ok(fit.finish())
}
