use std::ops::Range;

use super::{Array, View};
use crate::memory::Shape;

/// An array as a matrix. Its precision is the array's, and it is cut only between rows.
#[derive(Clone, Debug)]
pub(crate) struct MatrixView {
    pub array: Array,
    pub shape: Shape,
}

impl MatrixView {
    pub fn new(array: impl Into<Array>, rows: usize, width: usize) -> Self {
        let matrix = Self { array: array.into(), shape: Shape { rows, width } };
        debug_assert_eq!(matrix.array.len(), rows * matrix.row_words());
        matrix
    }

    pub fn rows(&self) -> usize {
        self.shape.rows
    }

    pub fn width(&self) -> usize {
        self.shape.width
    }

    fn row_words(&self) -> usize {
        self.array.packing.words(self.width())
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        Self::new(self.array.slice_rows(rows.clone(), self.row_words()), rows.len(), self.width())
    }

    /// The rows that each of its pieces holds.
    pub fn pieces(&self) -> impl Iterator<Item = Range<usize>> {
        let words = self.row_words();
        self.array.pieces().map(move |(held, _)| held.start / words..held.end / words)
    }

    /// How many rows lie together from row `first` on, which must exist.
    pub fn run_from(&self, first: usize) -> usize {
        self.array.run_from(first * self.row_words()).len / self.row_words()
    }

    /// Some rows that lie together, at least one.
    pub fn view(&self, rows: Range<usize>) -> View {
        self.array.run_from(rows.start * self.row_words()).slice(0..rows.len() * self.row_words())
    }
}
