//! NumPy's format, versions 1 to 3.

use serde::Deserialize;

use super::header::{Entry, Parsed, truncated};
use crate::{
    memory::element_count,
    numbers::{Encoding, Float},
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

/// The one array of an npy file has the empty name.
pub(super) fn parse(bytes: &[u8]) -> Parsed {
    let (text, start) = header(bytes)?;
    let Description { descr, fortran_order, shape } = serde_json::from_str(&to_json(text))
        .map_err(|cause| format!("has a damaged npy header: {cause}"))?;
    let dtype = descr.as_str().ok_or("holds records, not plain numbers")?;
    let encoding = encoding(dtype)
        .ok_or_else(|| format!("holds the type {dtype:?}, not float16, float32 or float64"))?;

    if shape.len() > MAX_DIMENSIONS {
        return Err(format!("has {} dimensions, and npy allows {MAX_DIMENSIONS}", shape.len()));
    }
    let shape = Vec::from_iter(shape.iter().map(|&len| usize::try_from(len).unwrap_or(usize::MAX)));
    let end = element_count(&shape)
        .and_then(|len| start.checked_add(len.checked_mul(encoding.size())?))
        .ok_or("has a header that promises more bytes than any file holds")?;
    if end > bytes.len() {
        return Err(truncated(end, bytes.len()));
    }
    if end < bytes.len() {
        return Err(format!("holds {} bytes after its array, perhaps another", bytes.len() - end));
    }
    let encoding = Some(encoding);
    let entry = Entry { shape, dtype: None, encoding, fortran_order, bytes: start..end };
    Ok(([(String::new(), entry)].into(), Default::default()))
}

/// The header's text, and where it ends.
fn header(bytes: &[u8]) -> Result<(&[u8], usize), String> {
    let (start, len) = match bytes[MAGIC.len()..] {
        [1, 0, a, b, ..] => (10, u32::from(u16::from_le_bytes([a, b]))),
        [2 | 3, 0, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d])),
        [major @ (0 | 4..), minor, ..] | [major, minor @ (1..), ..] => {
            return Err(format!("has npy version {major}.{minor}, which is unknown"));
        }
        _ => return Err("is truncated within its header".into()),
    };
    let text = bytes[start..]
        .get(..len as usize)
        .ok_or_else(|| truncated(start as u64 + u64::from(len), bytes.len()))?;
    Ok((text, start + text.len()))
}

/// A header is a Python literal, and that of a plain array differs from JSON only in these ways.
fn to_json(text: &[u8]) -> String {
    let mut json = String::new();
    for c in String::from_utf8_lossy(text).chars() {
        match c {
            '\'' => json.push('"'),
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

fn encoding(dtype: &str) -> Option<Encoding> {
    let (order, kind) = dtype.split_at_checked(1)?;
    let float = [("f2", Float::F16), ("f4", Float::F32), ("f8", Float::F64)];
    let (_, float) = float.into_iter().find(|&(name, _)| name == kind)?;
    matches!(order, "<" | ">").then_some(Encoding { float, big_endian: order == ">" })
}
