//! How well a model fits some rows.

use std::ops::ControlFlow;

use super::{
    data::{Cut, Data, Decoding, Measures, Rows, Spread},
    event::{Event, Observer},
};
use crate::{Autoencoder, Engine, Matrix, Result, Shortlists, memory::split};

/// How well a model fits some rows. A figure is not finite if they have no variance.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Evaluation {
    /// The number of rows.
    pub rows: usize,
    /// The fraction of their variance that is unexplained.
    pub fvu: f64,
    /// The median of a row's squared error, over that of its squared distance from the columns' medians.
    pub median_row_fvu: f64,
    /// The mean number of atoms in a row's code.
    pub mean_active: f64,
    /// The atoms that no row uses.
    pub dead: usize,
}

impl Autoencoder {
    /// Encodes all of the data, a batch at a time, and scores the model on it. The observer gets
    /// [each batch's codes](Event::Encoded).
    ///
    /// # Errors
    /// [`Error::Shape`](crate::Error::Shape) if the widths differ; [`Error::Data`](crate::Error::Data)
    /// for a row that is not finite; [`Error::Interrupted`](crate::Error::Interrupted); and those of
    /// reading and of searching.
    pub fn evaluate(
        &self,
        engine: &Engine,
        data: Data<'_>,
        mut observe: impl FnMut(Event<'_>) -> ControlFlow<()>,
    ) -> Result<Evaluation> {
        let (rows, observer) = (rows_for(self, data)?, &mut Observer::new(&mut observe));
        let mut fit = Fit::new(self, rows.count(), None);
        stream_codes(engine, self, &rows, observer, |first, batch, codes, observer| {
            observer.tell(Event::Encoded { first, codes });
            observer.check().and_then(|()| fit.add(batch, codes))
        })?;
        observer.warn(fit.spread.outliers(&rows));
        Ok(fit.finish())
    }
}

/// The data's rows, if they suit the model.
pub(super) fn rows_for<'a>(model: &Autoencoder, data: Data<'a>) -> Result<Rows<'a>> {
    let rows = Rows::new(data, "the data", Cut::Width(model.width()), Decoding::Composited)?;
    rows.require_width(model.width(), "the model").map(|()| rows)
}

/// Hands over the rows in batches, each after its first row's place and with its codes.
pub(super) fn stream_codes(
    engine: &Engine,
    model: &Autoencoder,
    rows: &Rows<'_>,
    observer: &mut Observer<'_>,
    mut each: impl FnMut(usize, Matrix<'_>, &Shortlists, &mut Observer<'_>) -> Result<()>,
) -> Result<()> {
    /// The most slots in a batch's codes. One row of a JumpReLU model may take one for each atom.
    const SLOTS: usize = 1 << 24;
    let (encoder, most) = (model.encoder(engine)?, (SLOTS / model.top()).max(1));
    rows.stream(observer, |first, batch, observer| {
        split(0..batch.rows(), most).try_for_each(|part| {
            let (first, part) = (first + part.start, batch.slice(part)?);
            each(first, part, &encoder.encode(part)?, observer)
        })
    })
}

/// Scores a model on rows whose columns have these medians.
pub(super) fn evaluate(
    engine: &Engine,
    model: &Autoencoder,
    rows: &Rows<'_>,
    medians: &[f64],
    observer: &mut Observer<'_>,
) -> Result<Evaluation> {
    let mut fit = Fit::new(model, rows.count(), Some(medians));
    stream_codes(engine, model, rows, observer, |_, batch, codes, _| fit.add(batch, codes))?;
    Ok(fit.finish())
}

/// An evaluation that is under way.
pub(super) struct Fit<'a> {
    model: &'a Autoencoder,
    spread: Spread,
    /// The rows' squared errors: their total, and each.
    error: f64,
    errors: Measures,
    rows: usize,
    picks: usize,
    used: Vec<bool>,
}

impl<'a> Fit<'a> {
    /// For so many rows, with their columns' medians if those are known.
    pub fn new(model: &'a Autoencoder, rows: usize, medians: Option<&[f64]>) -> Self {
        let (spread, errors) = (Spread::new(rows, model.width(), medians), Measures::new(rows));
        Self { model, spread, error: 0.0, errors, rows, picks: 0, used: vec![false; model.atoms()] }
    }

    pub fn add(&mut self, batch: Matrix<'_>, codes: &Shortlists) -> Result<()> {
        self.spread.add(batch);
        for (atoms, _) in codes.iter() {
            self.picks += atoms.len();
            atoms.iter().for_each(|&atom| self.used[atom as usize] = true);
        }
        let (values, rebuilt, width) = (batch.to_f32(), self.model.decode(codes)?, batch.width());
        for (row, rebuilt) in values.chunks(width).zip(rebuilt.chunks(width)) {
            let misses = row.iter().zip(rebuilt).map(|(&x, &y)| f64::from(x) - f64::from(y));
            let error: f64 = misses.map(|miss| miss * miss).sum();
            self.error += error;
            self.errors.push(error);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Evaluation {
        Evaluation {
            rows: self.rows,
            fvu: self.error / self.spread.variance(),
            median_row_fvu: self.errors.median() / self.spread.squares.median(),
            mean_active: self.picks as f64 / self.rows as f64,
            dead: self.used.iter().filter(|&&used| !used).count(),
        }
    }
}
