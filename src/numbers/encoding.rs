use half::{bf16, f16};

/// A floating-point format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Float {
    F16,
    Bf16,
    F32,
    #[cfg_attr(not(feature = "io"), expect(dead_code, reason = "only files hold f64"))]
    F64,
}

/// How numbers lie in bytes that may have any alignment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Encoding {
    pub float: Float,
    pub big_endian: bool,
}

impl Encoding {
    pub const fn native(float: Float) -> Self {
        Self { float, big_endian: cfg!(target_endian = "big") }
    }

    /// Bytes per number.
    pub fn size(self) -> usize {
        match self.float {
            Float::F16 | Float::Bf16 => 2,
            Float::F32 => 4,
            Float::F64 => 8,
        }
    }

    /// Fills `out` with the first numbers of `bytes`, each rounded to the nearest f32.
    pub fn decode<'a>(self, bytes: &[u8], out: impl Iterator<Item = &'a mut f32>) {
        match self.float {
            Float::F16 => self.convert(bytes, out, |b| f16::from_le_bytes(b).to_f32()),
            Float::Bf16 => self.convert(bytes, out, |b| bf16::from_le_bytes(b).to_f32()),
            Float::F32 => self.convert(bytes, out, f32::from_le_bytes),
            Float::F64 => self.convert(bytes, out, |b| f64::from_le_bytes(b) as f32),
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
