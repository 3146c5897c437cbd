//! The rows that `train` and `encode` work on: an array's, or a picture's patches.

mod leaves;
mod patches;

use std::{borrow::Cow, ops::Range, path::PathBuf};

use clap::Args;
pub use patches::Patches;
use wgfuse::Matrix;

use crate::{
    array_name::NamedArray,
    interrupt,
    output::{Failure, Outcome, note},
    progress,
};

#[derive(Args)]
pub struct DataName {
    /// FILE[:NAME] in npy, npz, safetensors or fvecs, or a PNG or JPEG to cut into patches
    /// [default: a picture that wgfuse draws]
    #[arg(value_name = "DATA")]
    pub path: Option<PathBuf>,
}

pub enum Source {
    Array(NamedArray),
    Picture(image::DynamicImage),
}

pub enum Data<'a> {
    Array(Matrix<'a>, &'a NamedArray),
    Picture(Patches),
}

/// What one pass over the data finds.
pub struct Survey {
    pub mean: Vec<f64>,
    pub checksum: u32,
}

impl DataName {
    pub fn open(&self) -> Outcome<Source> {
        let Some(path) = &self.path else {
            note("no DATA was given: using the built-in picture");
            return Ok(Source::Picture(leaves::draw().into()));
        };
        match patches::read(path) {
            Ok(Some(picture)) => Ok(Source::Picture(picture)),
            Ok(None) => Ok(Source::Array(NamedArray::open(path)?)),
            Err(cause) => Err(Failure::Message(format!("{path:?}: {cause}"))),
        }
    }
}

impl Source {
    /// Its rows, with patches of `side` pixels square if it is a picture.
    pub fn data(&self, side: usize) -> Outcome<Data<'_>> {
        match self {
            Self::Array(array) => Ok(Data::Array(array.matrix()?, array)),
            Self::Picture(picture) => Patches::new(picture, side).map(Data::Picture),
        }
    }

    /// The side of the patches that would have this width.
    pub fn side_for(&self, width: usize) -> usize {
        match self {
            Self::Array(_) => 0,
            Self::Picture(picture) => (width / patches::channels(picture)).isqrt().max(1),
        }
    }
}

impl<'a> Data<'a> {
    pub fn rows(&self) -> usize {
        match self {
            Self::Array(matrix, _) => matrix.rows(),
            Self::Picture(patches) => patches.count(),
        }
    }

    pub fn width(&self) -> usize {
        match self {
            Self::Array(matrix, _) => matrix.width(),
            Self::Picture(patches) => patches.width(),
        }
    }

    /// Some consecutive rows, which are checked to be finite, and their squares too.
    pub fn read(&self, rows: Range<usize>) -> Outcome<Cow<'a, [f32]>> {
        let values = match self {
            Self::Array(matrix, _) => matrix.slice(rows.clone())?.to_f32(),
            Self::Picture(patches) => patches.read(rows.clone()).into(),
        };
        let sound = |x: &f32| (x * x).is_finite();
        if values.iter().fold(true, |all, x| all & sound(x)) {
            return Ok(values);
        }
        self.require_unchanged()?;
        let at = values.iter().take_while(|x| sound(x)).count();
        let (row, column) = (rows.start + at / self.width(), at % self.width());
        let (value, problem) =
            (values[at], if values[at].is_finite() { "too large" } else { "not finite" });
        Err(Failure::Message(format!(
            "row {row} of the data is {problem}: it has {value:e} in column {column}"
        )))
    }

    /// As [`NamedArray::require_unchanged`]. A picture is held in memory.
    fn require_unchanged(&self) -> Outcome {
        match self {
            Self::Array(_, array) => array.require_unchanged(),
            Self::Picture(_) => Ok(()),
        }
    }

    /// Hands over the first `rows` rows in batches, each after its first row's number.
    pub fn stream(
        &self,
        rows: usize,
        mut each: impl FnMut(usize, Matrix<'_>, &indicatif::ProgressBar) -> Outcome,
    ) -> Outcome {
        let (rows, width) = (rows.min(self.rows()), self.width());
        let (bar, batch) = (progress::bar(rows as u64, "rows"), ((1 << 22) / width).clamp(1, 4096));
        for first in (0..rows).step_by(batch) {
            interrupt::check()?;
            let end = rows.min(first + batch);
            let values = self.read(first..end)?.into_owned();
            self.require_unchanged()?;
            each(first, Matrix::new(&values, width)?, &bar)?;
            bar.set_position(end as u64);
        }
        Ok(())
    }

    pub fn survey(&self) -> Outcome<Survey> {
        let (mut sums, mut crc) = (vec![0.0; self.width()], crc32fast::Hasher::new());
        let (mut first_row, mut varies) = (None, false);
        crc.update(&(self.width() as u64).to_le_bytes());
        self.stream(self.rows(), |_, batch, _| {
            let values = batch.to_f32();
            crc.update(bytemuck::cast_slice(&values));
            for row in values.chunks(batch.width()) {
                sums.iter_mut().zip(row).for_each(|(sum, &x)| *sum += f64::from(x));
                varies = varies || row != first_row.get_or_insert_with(|| row.to_vec());
            }
            Ok(())
        })?;
        if !varies {
            return Err(Failure::Message("the data has no variance: no two rows differ".into()));
        }
        let mean = sums.into_iter().map(|sum| sum / self.rows() as f64).collect();
        Ok(Survey { mean, checksum: crc.finalize() })
    }
}
