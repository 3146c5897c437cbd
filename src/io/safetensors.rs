//! The safetensors format. The data may start at any offset.

use std::collections::BTreeMap;

use safetensors::{Dtype, tensor::Metadata};

use super::{
    ReadAt,
    header::{Entry, Header, Parsed, truncated},
};
use crate::{
    Result,
    memory::element_count,
    numbers::{Encoding, Scalar},
};

/// The length of the header, which comes first.
const PREFIX: usize = 8;

pub(super) const PICKLE: &str = "is a pickle, as .pt files are. Convert it in Python: torch.load it, \
    and save the tensor with numpy.save(\"a.npy\", tensor.detach().float().cpu().numpy())";

impl Header {
    /// Reads no more of the file than its header.
    pub fn of_safetensors(origin: String, file: &dyn ReadAt) -> Result<Self> {
        let len = file.size();
        let parsed = match header_end(&file.read_at(0..len.min(PREFIX + 1))?, len) {
            Ok(end) => parse(&file.read_at(PREFIX..end)?, len),
            Err(problem) => Err(problem),
        };
        Self::new(origin, parsed)
    }
}

fn header_end(start: &[u8], file_len: usize) -> Result<usize, String> {
    // Text has white space there too, but not after so many zeros.
    let is_json = matches!(
        start,
        [_, _, _, _, _, _, _, _, b'{'] | [_, _, _, _, 0, 0, 0, 0, b' ' | b'\t' | b'\n' | b'\r']
    );
    let Some(len) = start.first_chunk::<PREFIX>().filter(|_| is_json) else {
        return Err(match start {
            [] => "is empty",
            [0x80, 2..=5, ..] => PICKLE,
            [b'P', b'K', ..] => {
                "is a zip archive, as .npz and .pt files are, where safetensors is needed"
            }
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => {
                "is an npy file, where safetensors is needed"
            }
            _ => "is neither an npy nor a safetensors file, nor npz or fvecs",
        }
        .into());
    };
    let end = u128::from(u64::from_le_bytes(*len)) + PREFIX as u128;
    if end <= file_len as u128 { Ok(end as usize) } else { Err(truncated(end, file_len)) }
}

fn parse(json: &[u8], file_len: usize) -> Parsed {
    let header: Metadata =
        serde_json::from_slice(json).map_err(|cause| format!("has a damaged header: {cause}"))?;

    let start = PREFIX + json.len();
    let held = file_len - start;
    if header.data_len() > held {
        return Err(truncated(start as u128 + header.data_len() as u128, file_len));
    }
    if header.data_len() < held {
        return Err(format!("holds {} bytes after its last tensor", held - header.data_len()));
    }

    let mut entries = BTreeMap::new();
    for (name, info) in header.tensors() {
        element_count(&info.shape).ok_or_else(|| format!("gives {name:?} an absurd shape"))?;
        let scalar = match info.dtype {
            Dtype::F16 => Some(Scalar::F16),
            Dtype::BF16 => Some(Scalar::Bf16),
            Dtype::F32 => Some(Scalar::F32),
            Dtype::F64 => Some(Scalar::F64),
            Dtype::I8 => Some(Scalar::Signed(1)),
            Dtype::U8 => Some(Scalar::Unsigned(1)),
            Dtype::I16 => Some(Scalar::Signed(2)),
            Dtype::U16 => Some(Scalar::Unsigned(2)),
            Dtype::I32 => Some(Scalar::Signed(4)),
            Dtype::U32 => Some(Scalar::Unsigned(4)),
            Dtype::I64 => Some(Scalar::Signed(8)),
            Dtype::U64 => Some(Scalar::Unsigned(8)),
            _ => None,
        };
        let entry = Entry {
            shape: info.shape.clone(),
            dtype: Some(info.dtype),
            encoding: scalar.map(|scalar| Encoding { scalar, big_endian: false }),
            bytes: start + info.data_offsets.0..start + info.data_offsets.1,
            ..Entry::default()
        };
        entries.insert(name, entry);
    }
    Ok((entries, header.metadata().clone().unwrap_or_default()))
}
