use std::path::{Path, PathBuf};

use super::{ArrayFile, Header, ReadAt, Spill, header::Order, split_name};
use crate::Result;

/// A list or a table of ids, from an array of integers in a file. Unlike an [`ArrayReader`](super::ArrayReader)'s
/// numbers, none is rounded.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct IdArray {
    /// Row by row. −1 stands for none, as in padding, and is read as [`Filter::NO_ID`](crate::Filter::NO_ID).
    pub ids: Vec<u64>,
    /// The rows and the columns, if it is a table.
    pub table: Option<[usize; 2]>,
    /// Its file.
    pub path: PathBuf,
}

impl IdArray {
    /// Reads `FILE`, or `FILE:NAME` if that holds several arrays.
    ///
    /// # Errors
    /// As [`ArrayFile::open`], and [`Error::Format`](crate::Error::Format) for fractions, numbers below −1
    /// or more than two dimensions.
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        let (path, tensor) = split_name(name.as_ref());
        let file = ArrayFile::on_disk(&path, &Spill::default())?;
        let array = file.array(tensor.as_deref(), Header::numbers)?;
        let table = match *array.shape() {
            [] | [_] => None,
            [rows, columns] => Some([rows, columns]),
            _ => return Err(array.refuse("is not a list or a table of ids")),
        };
        let (encoding, len) = (array.encoding, array.shape().iter().product());
        // NumPy gives an empty list the type float64.
        if encoding.is_float() && len > 0 {
            return Err(array.refuse("holds floating-point numbers, and ids must be integers"));
        }

        let (bytes, [rows, columns]) = (array.bytes(), table.unwrap_or([1, len]));
        let bytes = bytes.read_at(0..bytes.size())?;
        let id = |index: usize| {
            let place = match array.entry.order {
                Order::C => index,
                Order::Fortran => index % columns * rows + index / columns,
                Order::Fvecs => index + index / columns + 1,
            };
            match encoding.integer(&bytes[place * encoding.size()..][..encoding.size()]) {
                -1 => Ok(u64::MAX),
                id @ 0..0x20_0000_0000_0000 => Ok(id as u64),
                id => Err(array.refuse(&format!("holds {id}, and ids are from 0 to 2⁵³ − 1"))),
            }
        };
        Ok(Self { ids: (0..len).map(id).collect::<Result<_>>()?, table, path })
    }
}
