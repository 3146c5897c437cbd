//! Laying out a safetensors file before any of its data is at hand.

use std::{borrow::Cow, cmp::Reverse, fmt::Display, ops::Range};

use safetensors::{
    Dtype,
    tensor::{Metadata, TensorInfo},
};

use crate::{Error, Result, sort::order_by_key};

/// A tensor's name, type and shape.
type Declared<'a> = (&'a str, Dtype, &'a [usize]);

/// A file's first bytes, and where the rest go.
pub(crate) struct Outline {
    pub header: Vec<u8>,
    /// Each tensor's bytes, in the order declared.
    pub places: Vec<Range<usize>>,
    pub len: usize,
}

impl Outline {
    /// Wider types come first, so that each tensor is aligned. There is one key of metadata.
    pub fn new(tensors: &[Declared<'_>], metadata: (&str, &str)) -> Result<Self> {
        Self::in_order(tensors, |index| Reverse(tensors[index].1), metadata)
    }

    /// With the tensors' data in the order of `key`, and then as declared.
    pub fn in_order<K: Ord>(
        tensors: &[Declared<'_>],
        key: impl Fn(usize) -> K,
        metadata: (&str, &str),
    ) -> Result<Self> {
        let (mut places, mut infos, mut end) = (vec![0..0; tensors.len()], Vec::new(), 0_usize);
        let order = order_by_key(tensors.len(), key);
        for index in order {
            let (name, dtype, shape) = tensors[index];
            let (start, len) = (end, shape.iter().product::<usize>() * (dtype.bitsize() / 8));
            end = start.checked_add(len).ok_or_else(|| unwritable("it is too large"))?;
            places[index] = start..end;
            let info = TensorInfo { dtype, shape: shape.to_vec(), data_offsets: (start, end) };
            infos.push((name.to_owned(), info));
        }
        let header = header(infos, metadata)?;
        let shift = |place: Range<usize>| header.len() + place.start..header.len() + place.end;
        Ok(Self {
            places: places.into_iter().map(shift).collect(),
            len: header.len() + end,
            header,
        })
    }

    /// The same, with spaces after the header so that the data start at a multiple of `bytes`.
    pub fn aligned(mut self, bytes: usize) -> Self {
        let (old, new) = (self.header.len(), self.header.len().next_multiple_of(bytes));
        self.header.resize(new, b' ');
        self.header[..8].copy_from_slice(&(new as u64 - 8).to_le_bytes());
        self.places.iter_mut().for_each(|at| *at = at.start + new - old..at.end + new - old);
        Self { len: self.len + new - old, ..self }
    }
}

fn header(infos: Vec<(String, TensorInfo)>, (key, value): (&str, &str)) -> Result<Vec<u8>> {
    /// The most that other readers of the format accept.
    const LONGEST: usize = 100_000_000;
    let metadata = Metadata::new(Some([(key.into(), value.into())].into()), infos);
    let mut json = serde_json::to_vec(&metadata.map_err(unwritable)?).map_err(unwritable)?;
    json.resize(json.len().next_multiple_of(8), b' ');
    if json.len() > LONGEST {
        return Err(unwritable("its header is over 100 MB"));
    }
    Ok([&(json.len() as u64).to_le_bytes(), &json[..]].concat())
}

fn unwritable(cause: impl Display) -> Error {
    Error::limit(format!("the file cannot be written: {cause}"))
}

/// Words as a file holds them.
pub(crate) fn little_endian(words: &[u32]) -> Cow<'_, [u8]> {
    match cfg!(target_endian = "little") {
        true => bytemuck::cast_slice(words).into(),
        false => words.iter().flat_map(|word| word.to_le_bytes()).collect(),
    }
}
