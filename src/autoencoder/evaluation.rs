//! How well a model fits some rows.

use super::{
    Autoencoder, Encoder,
    spread::{Measures, Spread, column_medians},
};
use crate::{Error, Matrix, Result, Shortlists, memory::split, numbers::shuffle};

/// How well a model fits some rows. The two FVUs are of a transcoder's targets. There are none if it
/// was given none, or if they have no variance.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Evaluation {
    /// The number of rows.
    pub rows: usize,
    /// The fraction of their variance that is unexplained.
    pub fvu: Option<f64>,
    /// The median of a row's squared error, over that of its squared distance from the columns' medians.
    pub median_row_fvu: Option<f64>,
    /// The mean number of atoms in a row's code.
    pub mean_active: f64,
    /// The atoms that no row uses.
    pub dead: usize,
    /// If a few rows lie far out and hold most of the variance, so that `fvu` says little of the others,
    /// their number. Otherwise 0.
    pub outliers: usize,
}

/// The rows of this width that are read at a time.
pub(crate) fn rows_read(width: usize) -> usize {
    ((1 << 22) / width).clamp(1, 4096)
}

/// Those of so many rows whose columns' medians are taken for all of theirs, in order.
pub(crate) fn rows_for_medians(rows: usize) -> Vec<usize> {
    let some = (0..rows.min(4096) as u64).map(|at| shuffle::row(0, rows as u64, at) as usize);
    let mut some = Vec::from_iter(some);
    crate::sort::sort_by_key(&mut some, |&row| row);
    some
}

impl Autoencoder {
    /// Scores the model on rows in memory, given its [encoder](Self::encoder). It gives what `evaluate`
    /// does for the same rows, and yields while a device works.
    ///
    /// # Errors
    /// [`Error::Setting`] for targets, unless this is a transcoder; [`Error::Shape`] for a wrong width or
    /// number of targets; [`Error::Data`] for a row that is not finite; and as [`Encoder::encode_async`].
    pub async fn evaluate_async(
        &self,
        encoder: &Encoder,
        rows: Matrix<'_>,
        targets: Option<Matrix<'_>>,
    ) -> Result<Evaluation> {
        let shape = |matrix: Matrix<'_>| [matrix.rows(), matrix.width()];
        self.require_shapes(shape(rows), targets.map(shape))?;
        let scored = targets.unwrap_or(rows);
        let medians =
            column_medians(&scored.gather(&rows_for_medians(rows.rows()))?, scored.width());
        let mut fit = Fit::new(self, rows.rows(), &medians);
        let batches = split(0..rows.rows(), rows_read(self.width()));
        for part in batches.flat_map(|batch| split(batch, self.rows_encoded())) {
            let batch = rows.slice(part.clone())?;
            let targets = targets.map(|all| all.slice(part.clone())).transpose()?;
            for (label, some) in [("the data", Some(batch)), ("the targets", targets)] {
                if let Some(some) = some {
                    require_sound(&some.to_f32(), [part.start, some.width()], || label.into())?;
                }
            }
            fit.add(batch, targets, &encoder.encode_async(batch).await?)?;
        }
        Ok(fit.finish())
    }

    /// The most rows that are encoded at a time. One of a JumpReLU model may take a slot for each atom.
    pub(crate) fn rows_encoded(&self) -> usize {
        ((1 << 24) / self.top()).max(1)
    }

    /// Checks the number and the width of the rows to be scored, and of any targets.
    pub(crate) fn require_shapes(
        &self,
        [rows, width]: [usize; 2],
        targets: Option<[usize; 2]>,
    ) -> Result<()> {
        let (ours, output) = (self.width(), self.output_width());
        match targets {
            _ if width != ours => Err(Error::Shape(format!(
                "the data has width {width}, but the model has width {ours}"
            ))),
            Some(_) if !self.is_transcoder() => Err(Error::setting(
                "targets",
                "are for a transcoder: if this model is one, say so when opening it",
            )),
            Some([count, width]) if [count, width] != [rows, output] => Err(Error::Shape(format!(
                "the targets are {count}×{width}, but the model's output is {rows}×{output}"
            ))),
            _ => Ok(()),
        }
    }
}

/// Checks that some rows of a whole, from `first` on, are finite, and their squares too.
pub(crate) fn require_sound(
    values: &[f32],
    [first, width]: [usize; 2],
    whole: impl FnOnce() -> String,
) -> Result<()> {
    if is_sound(values) {
        return Ok(());
    }
    let at = values.iter().take_while(|&&x| is_sound(&[x])).count();
    let (row, column, value) = (first + at / width, at % width, values[at]);
    let problem = if value.is_finite() { "too large" } else { "not finite" };
    let whole = whole();
    Err(Error::Data(format!(
        "row {row} of {whole} is {problem}: it has {value:e} in column {column}"
    )))
}

pub(crate) fn is_sound(values: &[f32]) -> bool {
    values.iter().fold(true, |all, x| all & (x * x).is_finite())
}

/// An evaluation that is under way.
pub(crate) struct Fit<'a> {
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
    /// For so many rows, with their columns' medians.
    pub fn new(model: &'a Autoencoder, rows: usize, medians: &[f64]) -> Self {
        let (spread, errors) =
            (Spread::new(rows, model.output_width(), Some(medians)), Measures::new(rows));
        Self { model, spread, error: 0.0, errors, rows, picks: 0, used: vec![false; model.atoms()] }
    }

    pub fn add(
        &mut self,
        batch: Matrix<'_>,
        targets: Option<Matrix<'_>>,
        codes: &Shortlists,
    ) -> Result<()> {
        let rebuilt = self.model.reconstruct(batch, codes)?;
        for (atoms, _) in codes.iter() {
            self.picks += atoms.len();
            atoms.iter().for_each(|&atom| self.used[atom as usize] = true);
        }
        let Some(targets) = (if self.model.is_transcoder() { targets } else { Some(batch) }) else {
            return Ok(());
        };
        self.spread.add(targets);
        let (values, width) = (targets.to_f32(), targets.width());
        for (row, rebuilt) in values.chunks(width).zip(rebuilt.chunks(width)) {
            let misses = row.iter().zip(rebuilt).map(|(&x, &y)| f64::from(x) - f64::from(y));
            let error: f64 = misses.map(|miss| miss * miss).sum();
            self.error += error;
            self.errors.push(error);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Evaluation {
        let share = |part: f64, whole: f64| (whole > 0.0).then(|| part / whole);
        Evaluation {
            rows: self.rows,
            fvu: share(self.error, self.spread.variance()),
            median_row_fvu: share(self.errors.median(), self.spread.squares.median()),
            mean_active: self.picks as f64 / self.rows.max(1) as f64,
            dead: self.used.iter().filter(|&&used| !used).count(),
            outliers: self.spread.outliers().map_or(0, |outliers| outliers.count),
        }
    }
}
