use std::{borrow::Cow, fmt};

use super::header::{Entry, Header, Order, quoted};
use crate::{
    Error, Result,
    numbers::{Encoding, Matrix},
};

/// A floating-point array in an [`ArrayFile`](super::ArrayFile). Its numbers round to the nearest
/// f32 as they are read.
#[derive(Clone, Copy)]
pub struct Array<'a> {
    pub(super) header: &'a Header,
    pub(super) name: &'a str,
    pub(super) entry: &'a Entry,
    pub(super) encoding: Encoding,
    pub(super) bytes: &'a [u8],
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
            [width @ (1..)] | [_, width @ (1..)] => self.with_width(width, self.entry.order),
            _ => Err(self.refuse("is not a matrix or a row")),
        }
    }

    pub(super) fn rows(&self) -> Result<Matrix<'a>> {
        match *self.shape() {
            [_, _, _, ..] if self.entry.order == Order::Fortran => {
                Err(self.refuse("is in Fortran order: save it after np.ascontiguousarray"))
            }
            [_, _, .., width @ (1..)] => self.with_width(width, Order::C),
            _ => self.matrix(),
        }
    }

    /// All its values, in C order.
    ///
    /// # Errors
    /// [`Error::Format`] for Fortran order in more than two dimensions.
    pub fn to_f32(&self) -> Result<Cow<'a, [f32]>> {
        let matrix = match *self.shape() {
            [_, width @ (1..)] => self.with_width(width, self.entry.order),
            [_, _, _, ..] if self.entry.order == Order::Fortran => {
                Err(self.refuse("is in Fortran order"))
            }
            _ => self.with_width(1, Order::C),
        };
        matrix.map(|matrix| matrix.to_f32())
    }

    fn with_width(&self, width: usize, order: Order) -> Result<Matrix<'a>> {
        let matrix =
            |width| Matrix::encoded(self.bytes, self.encoding, width, order == Order::Fortran);
        match order {
            Order::C | Order::Fortran => matrix(width),
            Order::Fvecs => matrix(1 + width).map(Matrix::without_first_column),
        }
    }

    fn refuse(&self, problem: &str) -> Error {
        let name = if self.name.is_empty() { "its array".into() } else { quoted(self.name) };
        self.header.refuse(format!("{name}, of shape {}, {problem}", self.entry.shown()))
    }
}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Array({:?}, {:?})", self.name, self.shape())
    }
}
