//! Memory that the caller owns, in the forms that a prepared step takes.

use std::fmt;

use crate::{
    BufferRange, Element, Engine, Error, Precision, Result, Tensor,
    backend::{Array, host::Words},
    numbers::{Packing, precision_of},
};

/// One array for a [`Call`](super::Call). It converts from:
///
/// | Memory | Back ends |
/// |---|---|
/// | `&mut [f32]`, `&mut [f16]`, `&mut [bf16]` or `&mut [i32]`; `&[_]` too if it is only read; `&mut [u8]` for int8 state | cpu, reference |
/// | a [`BufferRange`], in whole words | wgpu, cuda |
/// | a `&Tensor` | all |
/// | an `f32`, where one number is only read | all |
///
/// A slice that does not start and end at multiples of 4 bytes is copied, and copied back.
pub struct Memory<'a>(pub(super) Kind<'a>);

pub(super) enum Kind<'a> {
    Slice(Bytes<'a>, Precision),
    Buffer(BufferRange),
    Tensor(Box<Tensor>),
    Number(f32),
}

pub(super) enum Bytes<'a> {
    Shared(&'a [u8]),
    Unique(&'a mut [u8]),
}

impl<'a> Bytes<'a> {
    pub fn as_slice(&self) -> &[u8] {
        match self {
            Self::Shared(bytes) => bytes,
            Self::Unique(bytes) => bytes,
        }
    }

    /// Gives itself back unless it is whole, aligned words.
    pub fn into_words(self) -> Result<Words<'a>, Self> {
        match self {
            _ if bytemuck::try_cast_slice::<_, u32>(self.as_slice()).is_err() => Err(self),
            Self::Shared(bytes) => Ok(Words::Shared(bytemuck::cast_slice(bytes))),
            Self::Unique(bytes) => Ok(Words::Unique(bytemuck::cast_slice_mut(bytes))),
        }
    }
}

/// What one of a tensor's arrays must be.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    pub tensor: &'a str,
    pub role: &'a str,
    pub len: usize,
    pub packing: Packing,
    pub is_written: bool,
}

/// Memory that has been found to be as wanted.
pub(super) enum Checked<'a> {
    Slice(Bytes<'a>),
    Array(Array),
}

impl<'a> Memory<'a> {
    /// The number of its elements, if they are f32.
    pub(super) fn len(&self) -> usize {
        match &self.0 {
            Kind::Slice(bytes, _) => bytes.as_slice().len() / 4,
            Kind::Buffer(range) => range.words(),
            Kind::Tensor(tensor) => tensor.len(),
            Kind::Number(_) => 1,
        }
    }

    pub(super) fn check(self, engine: &Engine, wanted: Wanted<'_>) -> Result<Checked<'a>> {
        let Wanted { tensor: name, role, len, packing, is_written } = wanted;
        let refuse = |problem: String| Err(Error::tensor(name, problem));
        let precision = packing.precision();
        match self.0 {
            Kind::Buffer(range) => Ok(Checked::Array(
                range.array(engine, name, role, packing.words(len))?.packed(packing),
            )),
            Kind::Tensor(tensor) if tensor.len() != len => {
                refuse(format!("has {len} elements, but its {role} tensor {}", tensor.len()))
            }
            Kind::Tensor(tensor) => {
                Ok(Checked::Array(tensor.in_precision_on(engine, precision)?.clone()))
            }
            Kind::Number(_) => refuse(format!("needs memory for its {role}, not a number")),
            Kind::Slice(_, given) if given != precision => {
                refuse(format!("has its {role} in {given}, but was prepared for {precision}"))
            }
            Kind::Slice(Bytes::Shared(_), _) if is_written => {
                refuse(format!("needs its {role} in a mutable slice"))
            }
            Kind::Slice(bytes, _) => match bytes.as_slice().len() * 8 / packing.bits() {
                given if packing.is_bytes() && given != 4 * packing.words(len) => refuse(format!(
                    "takes {} bytes for its {role}, not {given}",
                    4 * packing.words(len)
                )),
                given if !packing.is_bytes() && given != len => {
                    refuse(format!("has {len} elements, but its {role} slice {given}"))
                }
                _ => engine
                    .require_host("a tensor in the caller's slices")
                    .map(|()| Checked::Slice(bytes)),
            },
        }
    }
}

impl<'a, T: Element> From<&'a mut [T]> for Memory<'a> {
    fn from(slice: &'a mut [T]) -> Self {
        Self(Kind::Slice(Bytes::Unique(bytemuck::cast_slice_mut(slice)), precision_of::<T>()))
    }
}

impl<'a, T: Element> From<&'a [T]> for Memory<'a> {
    fn from(slice: &'a [T]) -> Self {
        Self(Kind::Slice(Bytes::Shared(bytemuck::cast_slice(slice)), precision_of::<T>()))
    }
}

impl<'a> From<&'a mut [u8]> for Memory<'a> {
    fn from(blocks: &'a mut [u8]) -> Self {
        Self(Kind::Slice(Bytes::Unique(blocks), Precision::Int8))
    }
}

impl<'a> From<&'a mut [i32]> for Memory<'a> {
    fn from(sums: &'a mut [i32]) -> Self {
        Self(Kind::Slice(Bytes::Unique(bytemuck::cast_slice_mut(sums)), Precision::I32))
    }
}

impl<'a> From<&'a [i32]> for Memory<'a> {
    fn from(sums: &'a [i32]) -> Self {
        Self(Kind::Slice(Bytes::Shared(bytemuck::cast_slice(sums)), Precision::I32))
    }
}

impl From<BufferRange> for Memory<'_> {
    fn from(range: BufferRange) -> Self {
        Self(Kind::Buffer(range))
    }
}

impl From<&Tensor> for Memory<'_> {
    fn from(tensor: &Tensor) -> Self {
        Self(Kind::Tensor(tensor.clone().into()))
    }
}

impl From<f32> for Memory<'_> {
    fn from(number: f32) -> Self {
        Self(Kind::Number(number))
    }
}

impl fmt::Debug for Memory<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Slice(bytes, precision) => {
                write!(f, "{} bytes of {precision}", bytes.as_slice().len())
            }
            Kind::Buffer(range) => range.fmt(f),
            Kind::Tensor(tensor) => tensor.fmt(f),
            Kind::Number(number) => number.fmt(f),
        }
    }
}
