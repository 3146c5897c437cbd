use std::{borrow::Cow, fmt, ops::Range};

use super::{Encoding, Packing, Precision, Scalar};
use crate::{Error, Result};

/// A number type that a [`Matrix`] can borrow: `f32`, [`half::f16`] or [`half::bf16`].
#[expect(private_bounds, reason = "sealed")]
pub trait Element: Sealed {}

trait Sealed: bytemuck::Pod {
    const SCALAR: Scalar;
}

impl Element for f32 {}
impl Sealed for f32 {
    const SCALAR: Scalar = Scalar::F32;
}

impl Element for half::f16 {}
impl Sealed for half::f16 {
    const SCALAR: Scalar = Scalar::F16;
}

impl Element for half::bf16 {}
impl Sealed for half::bf16 {
    const SCALAR: Scalar = Scalar::Bf16;
}

pub(crate) fn precision_of<T: Element>() -> Precision {
    T::SCALAR.precision()
}

/// Borrowed rows of equal width. Other formats are widened to f32 a batch at a time, as needed.
///
/// ```
/// let matrix = wgfuse::Matrix::new(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], 3)?;
/// assert_eq!((matrix.rows(), matrix.width()), (2, 3));
/// assert_eq!(*matrix.slice(1..2)?.to_f32(), [4.0, 5.0, 6.0]);
/// # Ok::<(), wgfuse::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    bytes: &'a [u8],
    encoding: Encoding,
    rows: usize,
    width: usize,
    layout: Layout,
}

/// How a matrix's numbers follow one another.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    /// Row by row, each after so many numbers that are no part of it.
    Rows { lead: usize },
    /// Column by column, with so many numbers from one to the next.
    Columns { stride: usize },
}

impl Layout {
    const DENSE: Self = Self::Rows { lead: 0 };
}

impl<'a> Matrix<'a> {
    /// Borrows `values` as consecutive rows of `width` numbers.
    ///
    /// # Errors
    /// [`Error::Shape`] if `width` is 0 or does not divide the number of values.
    pub fn new<T: Element>(values: &'a [T], width: usize) -> Result<Self> {
        Self::encoded(bytemuck::cast_slice(values), Encoding::native(T::SCALAR), width, false)
    }

    pub(crate) fn encoded(
        bytes: &'a [u8],
        encoding: Encoding,
        width: usize,
        by_column: bool,
    ) -> Result<Self> {
        let len = bytes.len() / encoding.size();
        if width == 0 {
            return Err(Error::Shape("a matrix needs a width of at least 1".into()));
        }
        if !len.is_multiple_of(width) {
            return Err(Error::Shape(format!("{len} values do not make rows of width {width}")));
        }
        let rows = len / width;
        let layout =
            if by_column && rows > 0 { Layout::Columns { stride: rows } } else { Layout::DENSE };
        Ok(Self { bytes, encoding, rows, width, layout })
    }

    /// A matrix that was just [`encoded`](Self::encoded) by row, less its first column.
    #[cfg(feature = "io")]
    pub(crate) fn without_first_column(self) -> Self {
        debug_assert!(self.layout == Layout::DENSE && self.width > 1);
        Self { width: self.width - 1, layout: Layout::Rows { lead: 1 }, ..self }
    }

    /// Its numbers in the words of an array of this packing.
    pub(crate) fn packed(&self, packing: Packing) -> Cow<'a, [u32]> {
        match (self.words_in_place(packing), self.bytes_in_place(packing), packing) {
            (Some(words), ..) => Cow::Borrowed(words),
            (_, Some(bytes), _) => bytemuck::pod_collect_to_vec(bytes).into(),
            (.., Packing::F32) => bytemuck::cast_vec(self.to_f32().into_owned()).into(),
            _ => packing.pack(&self.to_f32(), None).into(),
        }
    }

    /// The same, if they lie so already.
    pub(crate) fn words_in_place(&self, packing: Packing) -> Option<&'a [u32]> {
        bytemuck::try_cast_slice(self.bytes_in_place(packing)?).ok()
    }

    fn bytes_in_place(&self, packing: Packing) -> Option<&'a [u8]> {
        let scalar = match packing {
            Packing::F32 => Scalar::F32,
            Packing::F16 => Scalar::F16,
            Packing::Bf16 => Scalar::Bf16,
            Packing::SignedBytes | Packing::UnsignedBytes | Packing::Bits | Packing::I32 => {
                return None;
            }
        };
        (self.layout == Layout::DENSE && self.encoding == Encoding::native(scalar))
            .then(|| &self.bytes[..self.rows * self.width * self.encoding.size()])
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The numbers in each row.
    pub fn width(&self) -> usize {
        self.width
    }

    /// f16 or bf16 if its numbers are stored so, and otherwise f32.
    pub fn precision(&self) -> Precision {
        self.encoding.scalar.precision()
    }

    /// Some of the rows, without copying.
    ///
    /// # Errors
    /// [`Error::Shape`] if the range is not within the matrix.
    pub fn slice(&self, rows: Range<usize>) -> Result<Self> {
        if rows.start > rows.end || rows.end > self.rows {
            return Err(Error::Shape(format!("rows {rows:?} are not among {} rows", self.rows)));
        }
        let row_stride =
            if let Layout::Rows { lead } = self.layout { lead + self.width } else { 1 };
        let bytes = &self.bytes[rows.start * row_stride * self.encoding.size()..];
        Ok(Self { bytes, rows: rows.len(), ..*self })
    }

    /// Some rows in f32, one after another.
    pub(crate) fn gather(&self, rows: &[usize]) -> Result<Vec<f32>> {
        let mut values = Vec::with_capacity(rows.len() * self.width);
        for run in rows.chunk_by(|a, b| a + 1 == *b) {
            values.extend_from_slice(&self.slice(run[0]..run[0] + run.len())?.to_f32());
        }
        Ok(values)
    }

    /// The values as f32, row by row; borrowed if they already are.
    pub fn to_f32(&self) -> Cow<'a, [f32]> {
        let (len, size) = (self.rows * self.width, self.encoding.size());
        if self.layout == Layout::DENSE
            && self.encoding == Encoding::native(Scalar::F32)
            && let Ok(values) = bytemuck::try_cast_slice(&self.bytes[..len * size])
        {
            return Cow::Borrowed(values);
        }
        let mut values = vec![0.0; len];
        match self.layout {
            Layout::DENSE => self.encoding.decode(self.bytes, values.iter_mut()),
            Layout::Rows { lead } => {
                let rows = self.bytes.chunks((lead + self.width) * size);
                for (out, row) in values.chunks_mut(self.width).zip(rows) {
                    self.encoding.decode(&row[lead * size..], out.iter_mut());
                }
            }
            Layout::Columns { stride } => {
                for column in 0..self.width {
                    let out = values.iter_mut().skip(column).step_by(self.width);
                    self.encoding.decode(&self.bytes[column * stride * size..], out);
                }
            }
        }
        Cow::Owned(values)
    }
}

impl fmt::Debug for Matrix<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Matrix({}×{}, {:?})", self.rows, self.width, self.encoding.scalar)
    }
}
