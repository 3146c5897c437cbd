//! NumPy's format, versions 1 to 3.

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

use super::{Entry, Header, Parsed, truncated};
use crate::data::{Encoding, Float, element_count};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

/// The text of a header has begun by here, in any version.
const TEXT: usize = 12;

/// The one array of an npy file has the empty name.
pub(super) fn parse(bytes: &[u8]) -> Parsed {
    let start = header_end(bytes)?;
    // Python 2 wrote an L after each dimension.
    let mut text = bytes[..start].to_vec();
    let suffixes = (TEXT..start).filter(|&at| bytes[at] == b'L' && bytes[at - 1].is_ascii_digit());
    suffixes.for_each(|at| text[at] = b' ');
    let header = NpyHeader::from_reader(&*text).map_err(|cause| {
        let cause = cause.to_string();
        format!("has a damaged npy header: {}", cause.lines().next().unwrap_or_default())
    })?;
    let DType::Plain(dtype) = header.dtype() else { return Err(NOT_PLAIN.into()) };
    let float = match (dtype.type_char(), dtype.size_field()) {
        (TypeChar::Float, 2) => Float::F16,
        (TypeChar::Float, 4) => Float::F32,
        (TypeChar::Float, 8) => Float::F64,
        _ => return Err(format!("holds the type {dtype}, not float16, float32 or float64")),
    };
    let encoding = Encoding { float, big_endian: dtype.endianness() == Endianness::Big };

    let shape: Vec<_> =
        header.shape().iter().map(|&len| usize::try_from(len).unwrap_or(usize::MAX)).collect();
    let promised = element_count(&shape).and_then(|len| start.checked_add(len * encoding.size()));
    let end = promised.ok_or(ABSURD)?;
    if end > bytes.len() {
        return Err(truncated(end, bytes.len()));
    }
    if end < bytes.len() {
        return Err(format!("holds {} bytes after its array, perhaps another", bytes.len() - end));
    }
    let (dtype, fortran_order) = (dtype.to_string(), header.order() == Order::Fortran);
    let entry = Entry {
        shape,
        dtype,
        stored_as: None,
        encoding: Some(encoding),
        fortran_order,
        bytes: start..end,
    };
    Ok(Header { entries: [(String::new(), entry)].into(), ..Header::default() })
}

const NOT_PLAIN: &str = "holds records, not plain numbers";
const ABSURD: &str = "has a header that promises more bytes than any file holds";

/// Where the header ends, once it is known to be safe to parse: npyz trusts its length, recurses
/// into its brackets and multiplies its numbers unchecked.
fn header_end(bytes: &[u8]) -> Result<usize, String> {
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

    if text.iter().filter(|byte| b"([{".contains(byte)).count() > 2 {
        return Err(NOT_PLAIN.into());
    }
    let number = |digits: &[u8]| {
        digits.iter().try_fold(0_u64, |n, d| n.checked_mul(10)?.checked_add((d - b'0').into()))
    };
    let mut numbers = text.split(|byte| !byte.is_ascii_digit()).map(number);
    numbers.try_fold(1_u64, |product, n| product.checked_mul(n?.max(1))).ok_or(ABSURD)?;
    Ok(start + text.len())
}
