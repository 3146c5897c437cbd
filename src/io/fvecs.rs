//! The format of the TEXMEX benchmarks and of FAISS's: each row is its length and then its f32s.
//! ivecs is the same, with i32s.

use super::header::{Entry, Order, Parsed, unnamed};
use crate::numbers::{Encoding, Scalar};

/// It has no signature, so every row's length is checked.
pub(super) fn parse(bytes: &[u8], scalar: Scalar) -> Parsed {
    let length = |row: &[u8]| row.first_chunk().map(|&length| i32::from_le_bytes(length));
    let Some(width @ 1..) = length(bytes) else {
        return Err("does not begin with a row's length, as an fvecs file does".into());
    };
    let row_bytes = (width as usize + 1).saturating_mul(4);
    if let Some(row) = bytes.chunks_exact(row_bytes).position(|row| length(row) != Some(width)) {
        return Err(format!("has a row {row} that is not of length {width}, as its first is"));
    }
    let rows = bytes.len() / row_bytes;
    if !bytes.len().is_multiple_of(row_bytes) {
        return Err(format!("is truncated within its row {rows}, of length {width}"));
    }
    unnamed(Entry {
        shape: vec![rows, width as usize],
        encoding: Some(Encoding { scalar, big_endian: false }),
        order: Order::Fvecs,
        bytes: 0..bytes.len(),
        ..Entry::default()
    })
}
