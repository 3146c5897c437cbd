//! A stream's outliers: leaving them out, and noticing them.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::{
    Matrix, Result,
    autoencoder::{
        evaluation::is_sound,
        spread::{Spread, column_medians},
    },
    run::{
        Warning,
        data::{norm, require_factor},
    },
};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Limit {
    factor: f64,
    /// Those of the first rows, but for padding's.
    norms: Vec<f32>,
    pub dropped: u64,
}

impl Limit {
    const MEASURED: usize = 4096;

    pub fn new(factor: f64) -> Result<Self> {
        require_factor(factor).map(|()| Self { factor, norms: Vec::new(), dropped: 0 })
    }

    /// Measures and counts the next batch, and gives the rows that it keeps.
    pub fn take<'a>(&mut self, rows: &'a [f32], width: usize) -> Cow<'a, [f32]> {
        let norms = rows.chunks(width).map(|row| norm(row) as f32).filter(|norm| norm.is_normal());
        self.norms.extend(norms.take(Self::MEASURED.saturating_sub(self.norms.len())));
        let kept = self.apply(rows, width);
        self.dropped += ((rows.len() - kept.len()) / width) as u64;
        kept
    }

    /// The rows that are not past it. One that is not finite is left for the trainer to refuse.
    pub fn apply<'a>(&self, rows: &'a [f32], width: usize) -> Cow<'a, [f32]> {
        let limit = self.factor * column_medians(&self.norms, 1)[0];
        let is_past =
            |row: &[f32]| Some(norm(row)).is_some_and(|norm| norm > limit && norm.is_finite());
        let kept = Vec::from_iter(rows.chunks(width).filter(|row| !is_past(row)));
        if kept.len() * width == rows.len() { rows.into() } else { kept.concat().into() }
    }
}

/// Looks at some consecutive rows each time that the number of batches doubles, until it has warned.
#[derive(Default)]
pub(super) struct Lookout {
    batches: u64,
    /// Those that it is looking at, and how many it wants.
    window: Option<(Vec<f32>, usize)>,
    has_warned: bool,
}

impl Lookout {
    pub fn see(&mut self, batch: Matrix<'_>) -> Option<Warning> {
        const MOST: usize = 4096;
        self.batches += 1;
        if self.window.is_none() && self.batches.is_power_of_two() && !self.has_warned {
            self.window = Some((Vec::new(), if self.batches == 1 { 256 } else { 2048 }));
        }
        let (rows, wanted) = self.window.as_mut()?;
        let (values, width) = (batch.to_f32(), batch.width());
        rows.extend(values.chunks(width).filter(|row| is_sound(row)).take(MOST).flatten());
        if rows.len() < *wanted * width {
            return None;
        }
        let (rows, _) = self.window.take()?;
        let mut spread = Spread::new(rows.len() / width, width, None);
        spread.add(Matrix::new(&rows, width).ok()?);
        let outliers = spread.outliers()?;
        self.has_warned = true;
        Some(Warning::outliers("a stretch of the batches", outliers))
    }
}
