use std::{borrow::Cow, fmt};

use super::{
    bytes::Bytes,
    header::{Entry, Header, Order, quoted},
    layout::Layout,
};
use crate::{
    Error, Result,
    memory::{split, zeroed},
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
    /// All of its file's.
    pub(super) file: &'a Bytes,
}

impl<'a> Array<'a> {
    /// Its dimensions, outermost first.
    pub fn shape(&self) -> &'a [usize] {
        &self.entry.shape
    }

    /// Its rows, converted only as they are used. A 1-D array is one row.
    ///
    /// # Errors
    /// [`Error::Format`] unless it has one or two dimensions, and some columns.
    pub fn matrix(&self) -> Result<Matrix<'a>> {
        self.view(self.as_matrix()?)
    }

    /// All its values, in C order.
    ///
    /// # Errors
    /// [`Error::Format`] for Fortran order in more than two dimensions.
    pub fn to_f32(&self) -> Result<Cow<'a, [f32]>> {
        let layout = match *self.shape() {
            [_, width @ (1..)] => self.layout(width, self.entry.order),
            [_, _, _, ..] if self.entry.order == Order::Fortran => {
                return Err(self.refuse("is in Fortran order"));
            }
            _ => self.layout(1, Order::C),
        };
        if self.file.in_memory().is_some() {
            return self.view(layout).map(|matrix| matrix.to_f32());
        }
        let (bytes, width, mut room) = (self.bytes(), layout.width, Vec::new());
        let mut values = zeroed(layout.rows(&bytes) * width)?;
        for rows in split(0..layout.rows(&bytes), (1_usize << 20).div_ceil(width)) {
            let to = &mut values[rows.start * width..rows.end * width];
            to.copy_from_slice(&layout.read(&bytes, rows, &mut room)?.to_f32());
        }
        Ok(values.into())
    }

    pub(super) fn as_matrix(&self) -> Result<Layout> {
        match *self.shape() {
            [width @ (1..)] | [_, width @ (1..)] => Ok(self.layout(width, self.entry.order)),
            _ => Err(self.refuse("is not a matrix or a row")),
        }
    }

    /// With its last axis as the rows.
    pub(super) fn as_rows(&self) -> Result<Layout> {
        match *self.shape() {
            [_, _, _, ..] if self.entry.order == Order::Fortran => {
                Err(self.refuse("is in Fortran order: save it after np.ascontiguousarray"))
            }
            [_, _, .., width @ (1..)] => Ok(self.layout(width, Order::C)),
            _ => self.as_matrix(),
        }
    }

    pub(super) fn bytes(&self) -> Bytes {
        self.file.slice(self.entry.bytes.clone())
    }

    pub(super) fn view(&self, layout: Layout) -> Result<Matrix<'a>> {
        let file = self.file.in_memory().expect("a file that stays on disk is only read");
        layout.view(&file[self.entry.bytes.clone()])
    }

    fn layout(&self, width: usize, order: Order) -> Layout {
        Layout { encoding: self.encoding, order, width }
    }

    pub(super) fn refuse(&self, problem: &str) -> Error {
        let name = if self.name.is_empty() { "its array".into() } else { quoted(self.name) };
        self.header.refuse(format!("{name}, of shape {}, {problem}", self.entry.shown()))
    }
}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Array({:?}, {:?})", self.name, self.shape())
    }
}
