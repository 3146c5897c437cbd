use half::{bf16, f16};

use super::Precision;

/// A type of number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "io"), expect(dead_code, reason = "only files hold most of these"))]
pub(crate) enum Scalar {
    F16,
    Bf16,
    F32,
    F64,
    /// Of so many bytes, up to 8.
    Signed(u8),
    Unsigned(u8),
}

impl Scalar {
    /// What it is read as.
    pub fn precision(self) -> Precision {
        match self {
            Self::F16 => Precision::F16,
            Self::Bf16 => Precision::Bf16,
            _ => Precision::F32,
        }
    }
}

/// How numbers lie in bytes that may have any alignment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Encoding {
    pub scalar: Scalar,
    pub big_endian: bool,
}

impl Encoding {
    pub const fn native(scalar: Scalar) -> Self {
        Self { scalar, big_endian: cfg!(target_endian = "big") }
    }

    /// Bytes per number.
    pub fn size(self) -> usize {
        match self.scalar {
            Scalar::F16 | Scalar::Bf16 => 2,
            Scalar::F32 => 4,
            Scalar::F64 => 8,
            Scalar::Signed(bytes) | Scalar::Unsigned(bytes) => bytes.into(),
        }
    }

    #[cfg(feature = "io")]
    pub fn is_float(self) -> bool {
        !matches!(self.scalar, Scalar::Signed(_) | Scalar::Unsigned(_))
    }

    /// Fills `out` with the first numbers of `bytes`, each rounded to the nearest f32.
    pub fn decode<'a>(self, bytes: &[u8], out: impl Iterator<Item = &'a mut f32>) {
        match self.scalar {
            Scalar::F16 => self.convert(bytes, out, |b| f16::from_le_bytes(b).to_f32()),
            Scalar::Bf16 => self.convert(bytes, out, |b| bf16::from_le_bytes(b).to_f32()),
            Scalar::F32 => self.convert(bytes, out, f32::from_le_bytes),
            Scalar::F64 => self.convert(bytes, out, |b| f64::from_le_bytes(b) as f32),
            Scalar::Signed(1) => self.convert(bytes, out, |b| i8::from_le_bytes(b).into()),
            Scalar::Signed(_) | Scalar::Unsigned(_) => {
                for (out, bytes) in out.zip(bytes.chunks_exact(self.size())) {
                    // Converting all 128 bits would be slow.
                    let number = self.integer(bytes);
                    *out = if number < 0 { number as i64 as f32 } else { number as u64 as f32 };
                }
            }
        }
    }

    /// The number in these bytes, if it is of integers.
    pub fn integer(self, bytes: &[u8]) -> i128 {
        let append = |word: u64, &byte: &u8| word << 8 | u64::from(byte);
        let word = match self.big_endian {
            true => bytes.iter().fold(0, append),
            false => bytes.iter().rfold(0, append),
        };
        let spare = 64 - 8 * bytes.len();
        match self.scalar {
            Scalar::Signed(_) => ((word << spare) as i64 >> spare).into(),
            _ => word.into(),
        }
    }

    fn convert<'a, const N: usize>(
        self,
        bytes: &[u8],
        out: impl Iterator<Item = &'a mut f32>,
        from_le_bytes: impl Fn([u8; N]) -> f32,
    ) {
        for (out, mut number) in out.zip(bytes.as_chunks::<N>().0.iter().copied()) {
            if self.big_endian {
                number.reverse();
            }
            *out = from_le_bytes(number);
        }
    }
}
