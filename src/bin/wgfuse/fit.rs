//! How well a model fits some rows.

use wgfuse::{Autoencoder, Matrix, Shortlists};

use crate::{
    data::{Measures, Spread},
    output::Outcome,
};

pub struct Fit<'a> {
    model: &'a Autoencoder,
    pub spread: Spread,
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

    pub fn add(&mut self, batch: Matrix<'_>, codes: &Shortlists) -> Outcome {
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

    /// It is not finite if the rows have no variance.
    pub fn fvu(&self) -> f64 {
        self.error / self.spread.variance()
    }

    /// The median of a row's squared error, over that of its squared distance from the medians.
    pub fn median_row_fvu(&mut self) -> f64 {
        self.errors.median() / self.spread.squares.median()
    }

    pub fn mean_active(&self) -> f64 {
        self.picks as f64 / self.rows as f64
    }

    /// The atoms that no row uses.
    pub fn dead(&self) -> usize {
        self.used.iter().filter(|&&used| !used).count()
    }
}
