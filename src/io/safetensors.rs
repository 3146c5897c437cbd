//! The safetensors format. The data may start at any offset.

use safetensors::{
    Dtype,
    tensor::{Metadata, TensorView},
};

use super::{Entry, Header, Parsed, truncated};
use crate::{
    Error, Result,
    memory::element_count,
    numbers::{Encoding, Float},
};

/// The length of the header, which comes first.
const PREFIX: usize = 8;

/// A tensor's name, type, shape and little-endian bytes.
pub(crate) type Stored<'a> = (&'a str, Dtype, &'a [usize], &'a [u8]);

/// The bytes of a file with one key of metadata.
pub(crate) fn serialise<'a>(
    tensors: impl Iterator<Item = Stored<'a>>,
    (key, value): (&str, &str),
) -> Result<Vec<u8>> {
    let views = tensors.map(|(name, dtype, shape, data)| {
        Ok((name, TensorView::new(dtype, shape.to_vec(), data)?))
    });
    let metadata = [(key.to_owned(), value.to_owned())].into();
    let views = views.collect::<Result<Vec<_>, _>>();
    views
        .and_then(|views| safetensors::serialize(views, Some(metadata)))
        .map_err(|cause| Error::Limit(format!("the file cannot be written: {cause}")))
}

pub(super) fn parse(bytes: &[u8]) -> Parsed {
    let Some((len, rest @ [b'{', ..])) = bytes.split_first_chunk::<PREFIX>() else {
        return Err(match bytes {
            [] => "is empty",
            [b'P', b'K', ..] => {
                "is a zip archive, as .npz and .pt files are: save it as npy or safetensors"
            }
            _ => "is neither an npy nor a safetensors file",
        }
        .into());
    };
    let len = u64::from_le_bytes(*len);
    let json = usize::try_from(len).ok().and_then(|len| rest.get(..len));
    let json = json.ok_or_else(|| truncated(u128::from(len) + PREFIX as u128, bytes.len()))?;
    let header: Metadata =
        serde_json::from_slice(json).map_err(|cause| format!("has a damaged header: {cause}"))?;

    let (start, held) = (PREFIX + json.len(), rest.len() - json.len());
    if header.data_len() > held {
        return Err(truncated(start as u128 + header.data_len() as u128, bytes.len()));
    }
    if header.data_len() < held {
        return Err(format!("holds {} bytes after its last tensor", held - header.data_len()));
    }

    let entries = header.tensors().into_iter().map(|(name, info)| {
        element_count(&info.shape).ok_or_else(|| format!("gives {name:?} an absurd shape"))?;
        let float = match info.dtype {
            Dtype::F16 => Some(Float::F16),
            Dtype::BF16 => Some(Float::Bf16),
            Dtype::F32 => Some(Float::F32),
            Dtype::F64 => Some(Float::F64),
            _ => None,
        };
        let entry = Entry {
            shape: info.shape.clone(),
            dtype: info.dtype.to_string(),
            stored_as: Some(info.dtype),
            encoding: float.map(|float| Encoding { float, big_endian: false }),
            fortran_order: false,
            bytes: start + info.data_offsets.0..start + info.data_offsets.1,
        };
        Ok((name, entry))
    });
    let entries = entries.collect::<Result<_, String>>()?;
    Ok(Header { entries, metadata: header.metadata().clone().unwrap_or_default() })
}
