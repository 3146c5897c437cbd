use std::{fmt, str::FromStr};

use crate::Error;

/// How numbers are stored. All arithmetic is in f32, whatever this is. It prints and parses as
/// `f32`, `f16`, `bf16`, `int8` or `i32`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "io", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "io", serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum Precision {
    /// 4 bytes.
    #[default]
    F32,
    /// 2 bytes, with 11 bits of precision up to 65,504. For gradients, copies of weights,
    /// and atoms.
    F16,
    /// 2 bytes, with 8 bits of precision over the range of f32. For any array but an average.
    Bf16,
    /// 1.125 bytes: logarithmic codes in blocks of 32, each with a scale. For moments.
    Int8,
    /// 4 bytes: whole numbers, for gradients that a shader [scatters](crate::scatter_wgsl) with
    /// `atomicAdd`. Their unit is one over the loss scale. `i32::MIN` marks a sum that has
    /// overflowed, and reads as infinity.
    I32,
}

impl Precision {
    fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::Int8 => "int8",
            Self::I32 => "i32",
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let all = [Self::F32, Self::F16, Self::Bf16, Self::Int8, Self::I32];
        all.into_iter().find(|precision| precision.name() == name).ok_or_else(|| {
            Error::setting(
                "precision",
                format!("must be f32, f16, bf16, int8 or i32, not {name:?}"),
            )
        })
    }
}
