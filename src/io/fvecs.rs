//! The format of the TEXMEX benchmarks and of FAISS's: each row is its length and then its f32s.
//! ivecs is the same, with i32s.

use super::{
    ReadAt,
    bytes::Bytes,
    header::{Entry, Order, Parsed, unnamed},
};
use crate::{
    Result,
    memory::split,
    numbers::{Encoding, Scalar},
};

/// It has no signature, so every row's length is checked.
pub(super) fn parse(file: &Bytes, scalar: Scalar) -> Result<Parsed> {
    let length = |row: &[u8]| row.first_chunk().map(|&length| i32::from_le_bytes(length));
    let Some(width @ 1..) = length(&file.head(4)?) else {
        return Ok(Err("does not begin with a row's length, as an fvecs file does".into()));
    };
    let row_bytes = (width as usize + 1).saturating_mul(4);
    let rows = file.size() / row_bytes;
    for part in split(0..rows, (1_usize << 20).div_ceil(row_bytes)) {
        let bytes = file.read_at(part.start * row_bytes..(part.end - 1) * row_bytes + 4)?;
        let mut lengths = part.zip(bytes.chunks(row_bytes).map(length));
        if let Some((row, _)) = lengths.find(|&(_, length)| length != Some(width)) {
            return Ok(Err(format!(
                "has a row {row} that is not of length {width}, as its first is"
            )));
        }
    }
    if !file.size().is_multiple_of(row_bytes) {
        return Ok(Err(format!("is truncated within its row {rows}, of length {width}")));
    }
    Ok(unnamed(Entry {
        shape: vec![rows, width as usize],
        encoding: Some(Encoding { scalar, big_endian: false }),
        order: Order::Fvecs,
        bytes: 0..file.size(),
        ..Entry::default()
    }))
}
