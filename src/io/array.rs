use std::borrow::Cow;

use super::{ArrayFile, Entry};
use crate::{
    Error, Result,
    numbers::{Encoding, Matrix},
};

/// A floating-point array in an [`ArrayFile`]. Its numbers round to the nearest f32 as they are read.
#[derive(Clone, Copy, Debug)]
pub struct Array<'a> {
    pub(super) file: &'a ArrayFile,
    pub(super) name: &'a str,
    pub(super) entry: &'a Entry,
    pub(super) encoding: Encoding,
}

impl<'a> Array<'a> {
    /// Its dimensions, outermost first.
    pub fn shape(&self) -> &'a [usize] {
        &self.entry.shape
    }

    /// Its rows, read from the file only as they are used. A 1-D array is one row.
    ///
    /// # Errors
    /// [`Error::Format`] unless it has one or two dimensions, and some columns.
    pub fn matrix(&self) -> Result<Matrix<'a>> {
        match *self.shape() {
            [width @ (1..)] | [_, width @ (1..)] => {
                self.with_width(width, self.entry.fortran_order)
            }
            _ => Err(self.refuse("is not a matrix or a row")),
        }
    }

    /// All its values, in C order.
    ///
    /// # Errors
    /// [`Error::Format`] for Fortran order in more than two dimensions.
    pub fn to_f32(&self) -> Result<Cow<'a, [f32]>> {
        let matrix = match *self.shape() {
            [_, width @ (1..)] => self.with_width(width, self.entry.fortran_order),
            [_, _, _, ..] if self.entry.fortran_order => Err(self.refuse("is in Fortran order")),
            _ => self.with_width(1, false),
        };
        matrix.map(|matrix| matrix.to_f32())
    }

    fn with_width(&self, width: usize, by_column: bool) -> Result<Matrix<'a>> {
        Matrix::encoded(
            &self.file.bytes()[self.entry.bytes.clone()],
            self.encoding,
            width,
            by_column,
        )
    }

    fn refuse(&self, problem: &str) -> Error {
        let name =
            if self.name.is_empty() { "its array".into() } else { format!("{:?}", self.name) };
        self.file.refuse(format!("{name}, of shape {:?}, {problem}", self.shape()))
    }
}
