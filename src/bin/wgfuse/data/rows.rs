//! The rows of several files as one matrix, perhaps with some left out.

use std::{collections::BTreeSet, ops::Range, path::Path};

use indicatif::ProgressBar;
use wgfuse::Matrix;

use super::patches::Patches;
use crate::{
    array_name::NamedArray,
    interrupt,
    output::{Failure, Outcome},
    progress::{self, Log},
};

pub enum Part<'a> {
    Array(Matrix<'a>, &'a NamedArray),
    Picture(Patches),
}

impl Part<'_> {
    fn shape(&self) -> (usize, usize) {
        match self {
            Self::Array(matrix, _) => (matrix.rows(), matrix.width()),
            Self::Picture(patches) => (patches.count(), patches.width()),
        }
    }
}

/// Its rows are counted without those that are left out. A row's *number* counts those too.
pub struct Data<'a> {
    pub label: &'static str,
    parts: Vec<(&'a Path, Part<'a>)>,
    /// The number of each part's first row, and then that of all the rows.
    starts: Vec<usize>,
    /// For each row that is left out, how many are kept before it.
    gaps: Vec<usize>,
}

/// What is asked of an array's file once it has been read.
type Check = fn(&NamedArray) -> Outcome;

impl<'a> Data<'a> {
    pub(super) fn new(label: &'static str, parts: Vec<(&'a Path, Part<'a>)>) -> Outcome<Self> {
        let kind = |part: &Part<'_>| match part {
            // A folder of activations may hold their tokens or their mask too.
            Part::Array(matrix, array) => {
                let numbers = if array.has_floats() { "floats" } else { "integers" };
                format!("has rows of {} {numbers}", matrix.width())
            }
            Part::Picture(patches) => {
                format!("is a picture, with patches of width {}", patches.width())
            }
        };
        let (first, mut starts) = (&parts[0], vec![0]);
        let theirs = kind(&first.1);
        for (path, part) in &parts {
            let ours = kind(part);
            if ours != theirs {
                return Err(Failure::Message(format!(
                    "{path:?} {ours}, but {:?} {theirs}",
                    first.0
                )));
            }
            starts.push(starts[starts.len() - 1] + part.shape().0);
        }
        Ok(Self { label, parts, starts, gaps: Vec::new() })
    }

    pub fn rows(&self) -> usize {
        self.starts[self.parts.len()] - self.dropped()
    }

    pub fn width(&self) -> usize {
        self.parts[0].1.shape().1
    }

    pub fn files(&self) -> usize {
        self.parts.len()
    }

    pub fn dropped(&self) -> usize {
        self.gaps.len()
    }

    /// The first picture's patches, if the rows are pictures'.
    pub fn patches(&self) -> Option<&Patches> {
        match &self.parts[0].1 {
            Part::Picture(patches) => Some(patches),
            Part::Array(..) => None,
        }
    }

    /// Leaves out the rows of these numbers, which ascend.
    pub(super) fn leave_out(&mut self, numbers: Vec<usize>) {
        self.gaps =
            numbers.into_iter().enumerate().map(|(earlier, number)| number - earlier).collect();
    }

    pub fn number(&self, row: usize) -> usize {
        row + self.gaps.partition_point(|&kept| kept <= row)
    }

    pub fn require_width(&self, width: usize, owner: &str) -> Outcome {
        let (label, ours) = (self.label, self.width());
        if ours != width {
            let problem = format!("{label} has width {ours}, but {owner} has width {width}");
            return Err(Failure::Message(problem));
        }
        Ok(())
    }

    /// Replaces `values` with some runs of rows for training, which could not be resumed if a file's
    /// name led to other data.
    pub fn gather(
        &self,
        runs: impl Iterator<Item = Range<usize>>,
        values: &mut Vec<f32>,
    ) -> Outcome {
        self.read(runs, values, NamedArray::require_in_place)
    }

    /// Hands over the first `rows` rows in batches, each after its first row's place.
    pub fn stream(
        &self,
        rows: usize,
        mut each: impl FnMut(usize, Matrix<'_>, &ProgressBar) -> Outcome,
    ) -> Outcome {
        let (rows, width) = (rows.min(self.rows()), self.width());
        let (bar, batch) = (progress::bar(rows as u64, "rows"), ((1 << 22) / width).clamp(1, 4096));
        let (mut log, mut values) = (Log::start(), Vec::new());
        for first in (0..rows).step_by(batch) {
            interrupt::check()?;
            let end = rows.min(first + batch);
            self.read(std::iter::once(first..end), &mut values, NamedArray::require_unchanged)?;
            each(first, Matrix::new(&values, width)?, &bar)?;
            bar.set_position(end as u64);
            log.tell(&bar, false, || format!("row {end}/{rows} of {}", self.label));
        }
        Ok(())
    }

    fn read(
        &self,
        runs: impl Iterator<Item = Range<usize>>,
        values: &mut Vec<f32>,
        check: Check,
    ) -> Outcome {
        let mut touched = BTreeSet::new();
        values.clear();
        for Range { start: mut row, end } in runs {
            while row < end {
                let number = self.number(row);
                let next_gap = self.gaps.get(number - row);
                let part = self.starts.partition_point(|&start| start <= number) - 1;
                let len = (next_gap.map_or(end, |&gap| gap.min(end)) - row)
                    .min(self.starts[part + 1] - number);
                self.append(part, number - self.starts[part], len, values)?;
                touched.insert(part);
                row += len;
            }
        }
        touched.into_iter().try_for_each(|part| self.check(part, check))
    }

    /// Some consecutive rows of one part, which are checked to be finite, and their squares too.
    fn append(&self, part: usize, first: usize, rows: usize, to: &mut Vec<f32>) -> Outcome {
        let (path, start) = (self.parts[part].0, to.len());
        to.extend_from_slice(&match &self.parts[part].1 {
            Part::Array(matrix, _) => matrix.slice(first..first + rows)?.to_f32(),
            Part::Picture(patches) => patches.read(first..first + rows).into(),
        });
        let (values, sound) = (&to[start..], |x: &f32| (x * x).is_finite());
        if values.iter().fold(true, |all, x| all & sound(x)) {
            return Ok(());
        }
        self.check(part, NamedArray::require_unchanged)?;
        let at = values.iter().take_while(|x| sound(x)).count();
        let (row, column, value) = (first + at / self.width(), at % self.width(), values[at]);
        let problem = if value.is_finite() { "too large" } else { "not finite" };
        let whole = if self.parts.len() == 1 { self.label.into() } else { format!("{path:?}") };
        Err(Failure::Message(format!(
            "row {row} of {whole} is {problem}: it has {value:e} in column {column}"
        )))
    }

    /// A picture is held in memory, and cannot change.
    fn check(&self, part: usize, check: Check) -> Outcome {
        match self.parts[part].1 {
            Part::Array(_, array) => check(array),
            Part::Picture(_) => Ok(()),
        }
    }
}
