use half::{bf16, f16};

/// A type of number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "io"), expect(dead_code, reason = "only files hold most of these"))]
pub(crate) enum Scalar {
    F16,
    Bf16,
    F32,
    F64,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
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
            Scalar::I8 | Scalar::U8 => 1,
            Scalar::F16 | Scalar::Bf16 | Scalar::I16 | Scalar::U16 => 2,
            Scalar::F32 | Scalar::I32 | Scalar::U32 => 4,
            Scalar::F64 | Scalar::I64 | Scalar::U64 => 8,
        }
    }

    #[cfg(feature = "io")]
    pub fn is_float(self) -> bool {
        matches!(self.scalar, Scalar::F16 | Scalar::Bf16 | Scalar::F32 | Scalar::F64)
    }

    /// Fills `out` with the first numbers of `bytes`, each rounded to the nearest f32.
    pub fn decode<'a>(self, bytes: &[u8], out: impl Iterator<Item = &'a mut f32>) {
        match self.scalar {
            Scalar::F16 => self.convert(bytes, out, |b| f16::from_le_bytes(b).to_f32()),
            Scalar::Bf16 => self.convert(bytes, out, |b| bf16::from_le_bytes(b).to_f32()),
            Scalar::F32 => self.convert(bytes, out, f32::from_le_bytes),
            Scalar::F64 => self.convert(bytes, out, |b| f64::from_le_bytes(b) as f32),
            Scalar::I8 => self.convert(bytes, out, |b| i8::from_le_bytes(b).into()),
            Scalar::U8 => self.convert(bytes, out, |b| u8::from_le_bytes(b).into()),
            Scalar::I16 => self.convert(bytes, out, |b| i16::from_le_bytes(b).into()),
            Scalar::U16 => self.convert(bytes, out, |b| u16::from_le_bytes(b).into()),
            Scalar::I32 => self.convert(bytes, out, |b| i32::from_le_bytes(b) as f32),
            Scalar::U32 => self.convert(bytes, out, |b| u32::from_le_bytes(b) as f32),
            Scalar::I64 => self.convert(bytes, out, |b| i64::from_le_bytes(b) as f32),
            Scalar::U64 => self.convert(bytes, out, |b| u64::from_le_bytes(b) as f32),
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
