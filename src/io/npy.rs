//! NumPy's format, versions 1 to 3.

use std::ops::Range;

use serde::Deserialize;

use super::{
    ReadAt,
    bytes::Bytes,
    header::{Entry, Order, Parsed, truncated, unnamed},
};
use crate::{
    Result,
    memory::element_count,
    numbers::{Encoding, Scalar},
};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
/// As many as NumPy allows.
const MAX_DIMENSIONS: usize = 64;

#[derive(Deserialize)]
struct Description {
    /// The name of a type, or a list of a record's fields.
    descr: serde_json::Value,
    fortran_order: bool,
    shape: Vec<u64>,
}

pub(super) fn parse(file: &Bytes) -> Result<Parsed> {
    Ok(match header(&file.head(12)?, file.size()) {
        Ok(text) => describe(&file.read_at(text.clone())?, text.end, file.size()),
        Err(problem) => Err(problem),
    })
}

/// From its header's text, where its data starts, and its size.
fn describe(text: &[u8], start: usize, size: usize) -> Parsed {
    let Description { descr, fortran_order, shape } = serde_json::from_str(&to_json(text))
        .map_err(|cause| format!("has a damaged npy header: {cause}"))?;
    let dtype = descr.as_str().ok_or("holds records, not plain numbers")?;
    let encoding = encoding(dtype).ok_or_else(|| {
        format!("holds the type {dtype:?}, not float16, float32, float64 or an integer type")
    })?;

    if shape.len() > MAX_DIMENSIONS {
        return Err(format!("has {} dimensions, and npy allows {MAX_DIMENSIONS}", shape.len()));
    }
    let shape = Vec::from_iter(shape.iter().map(|&len| usize::try_from(len).unwrap_or(usize::MAX)));
    let end = element_count(&shape)
        .and_then(|len| start.checked_add(len.checked_mul(encoding.size())?))
        .ok_or("has a header that promises more bytes than any file holds")?;
    if end > size {
        return Err(truncated(end, size));
    }
    if end < size {
        return Err(format!("holds {} bytes after its array, perhaps another", size - end));
    }
    let (encoding, order) = (Some(encoding), if fortran_order { Order::Fortran } else { Order::C });
    unnamed(Entry { shape, encoding, order, bytes: start..end, ..Entry::default() })
}

/// Where the header's text is, given the file's first bytes.
fn header(head: &[u8], size: usize) -> Result<Range<usize>, String> {
    let (start, len) = match *head.strip_prefix(MAGIC).ok_or("is not an npy file")? {
        [1, 0, a, b, ..] => (10, u32::from(u16::from_le_bytes([a, b]))),
        [2 | 3, 0, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d])),
        [major @ (0 | 4..), minor, ..] | [major, minor @ (1..), ..] => {
            return Err(format!("has npy version {major}.{minor}, which is unknown"));
        }
        _ => return Err("is truncated within its header".into()),
    };
    let end = start as u64 + u64::from(len);
    if end <= size as u64 { Ok(start..end as usize) } else { Err(truncated(end, size)) }
}

/// A header is a Python literal, and that of a plain array differs from JSON only in these ways.
fn to_json(text: &[u8]) -> String {
    let mut json = String::new();
    for c in String::from_utf8_lossy(text).chars() {
        match c {
            '\'' | '"' => {
                // Python 2 wrote a `u` before a string.
                let before =
                    json.strip_suffix('u').filter(|rest| rest.ends_with([' ', '{', ':', ',']));
                json.truncate(before.unwrap_or(&json).len());
                json.push('"');
            }
            '(' => json.push('['),
            ')' | '}' => {
                json.truncate(json.trim_end().trim_end_matches(',').len());
                json.push(if c == ')' { ']' } else { c });
            }
            // Python 2 wrote one after each dimension.
            'L' if json.ends_with(|last: char| last.is_ascii_digit()) => {}
            c => json.push(c),
        }
    }
    json.replace("True", "true").replace("False", "false")
}

/// Each type, and the names that NumPy takes for it.
const TYPES: [(Scalar, &[&str]); 11] = [
    (Scalar::F16, &["f2", "e", "float16", "half"]),
    (Scalar::F32, &["f4", "f", "float32", "single"]),
    (Scalar::F64, &["f8", "d", "float64", "double", "float"]),
    (Scalar::Signed(1), &["i1", "b", "int8", "byte"]),
    (Scalar::Unsigned(1), &["u1", "B", "uint8", "ubyte"]),
    (Scalar::Signed(2), &["i2", "h", "int16", "short"]),
    (Scalar::Unsigned(2), &["u2", "H", "uint16", "ushort"]),
    (Scalar::Signed(4), &["i4", "i", "int32", "intc"]),
    (Scalar::Unsigned(4), &["u4", "I", "uint32", "uintc"]),
    (Scalar::Signed(8), &["i8", "q", "int64", "longlong"]),
    (Scalar::Unsigned(8), &["u8", "Q", "uint64", "ulonglong"]),
];

/// With no `<` or `>`, the order of the bytes is this machine's.
fn encoding(dtype: &str) -> Option<Encoding> {
    let name = dtype.strip_prefix(['<', '>', '=', '|']).unwrap_or(dtype);
    let (scalar, _) = TYPES.into_iter().find(|(_, names)| names.contains(&name))?;
    Some(match dtype.as_bytes()[0] {
        order @ (b'<' | b'>') => Encoding { scalar, big_endian: order == b'>' },
        _ => Encoding::native(scalar),
    })
}
