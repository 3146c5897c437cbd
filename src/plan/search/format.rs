//! How a dictionary scores its atoms, and how each lies in memory.

use std::{borrow::Cow, fmt};

use half::{bf16, f16, slice::HalfFloatSliceExt};

use crate::{
    Error, Result,
    memory::{split, zeroed},
    numbers::{Matrix, Packing, largest_bits, unit_factors},
};

/// What a [`Dictionary`](crate::Dictionary) computes from a row and an atom. It prints as `dot`,
/// `cosine` or `distance`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "io", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "io", serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum Metric {
    /// Their dot product.
    #[default]
    Dot,
    /// The same at unit length, clamped to [−1, 1]. A zero vector scores 0.
    Cosine,
    /// Their squared Euclidean distance, summed from the differences.
    Distance,
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Dot => "dot",
            Self::Cosine => "cosine",
            Self::Distance => "distance",
        })
    }
}

/// The layout of an atom's *record*, which is the same on every back end and in a file.
///
/// In f32 a record is the atom, at unit length for the cosine. Halves are padded with zeros to a
/// multiple of four. Normalising would round them again, so for the cosine they stay as they were
/// given, and their two [`unit_factors`] follow them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Format {
    pub width: usize,
    /// f32, f16 or bf16.
    pub packing: Packing,
    pub metric: Metric,
}

impl Format {
    /// Elements that are converted at a time.
    const BATCH: usize = 1 << 18;

    /// Of rows, and of the trainer's atoms.
    pub fn plain(width: usize) -> Self {
        Self { width, packing: Packing::F32, metric: Metric::Dot }
    }

    pub fn has_factors(self) -> bool {
        self.packing.is_packed() && self.metric == Metric::Cosine
    }

    /// In a record.
    pub fn words(self) -> usize {
        match self.packing.is_packed() {
            true => 2 * (self.width.div_ceil(4) + usize::from(self.has_factors())),
            false => self.width,
        }
    }

    /// The records of some atoms, except that those in f32 have yet to be normalised.
    pub fn records<'a>(self, atoms: Matrix<'a>) -> Cow<'a, [u32]> {
        let dense = match self.packing {
            Packing::F32 => return atoms.packed(Packing::F32),
            packing if packing == atoms.precision().into() => atoms.packed(packing),
            _ => self.narrowed(&self.lengthened(atoms.to_f32())).into(),
        };
        if 2 * self.words() == self.width {
            return dense;
        }
        let (mut records, mut room) = (vec![0; atoms.rows() * self.words()], vec![0.0; self.width]);
        let halves = bytemuck::cast_slice::<u32, u16>(&dense).chunks_exact(self.width);
        for (record, atom) in records.chunks_mut(self.words()).zip(halves) {
            bytemuck::cast_slice_mut(record)[..self.width].copy_from_slice(atom);
            if self.has_factors() {
                self.widen(record, &mut room);
                record[self.words() - 2..].copy_from_slice(&unit_factors(&room).map(f32::to_bits));
            }
        }
        records.into()
    }

    /// The atoms of some records, as they are scored.
    pub fn values(self, records: Vec<u32>) -> Result<Vec<f32>> {
        if !self.packing.is_packed() {
            return Ok(bytemuck::cast_vec(records));
        }
        let mut values = zeroed(records.len() / self.words() * self.width)?;
        for (atom, record) in values.chunks_mut(self.width).zip(records.chunks(self.words())) {
            self.widen(record, atom);
            if let (true, Some(factors)) = (self.has_factors(), record.last_chunk()) {
                let [power, length] = factors.map(f32::from_bits);
                atom.iter_mut().for_each(|x| *x = *x * power / length);
            }
        }
        Ok(values)
    }

    /// For the cosine, scales up by a power of two any atom whose direction rounding would spoil.
    fn lengthened(self, mut atoms: Cow<'_, [f32]>) -> Cow<'_, [f32]> {
        /// Beside a number this large, f16's subnormal ones lose less than its normal ones do.
        const SHORT: f32 = 1.0 / 256.0;
        let is_short = |atom: &[f32]| (1..SHORT.to_bits()).contains(&largest_bits(atom));
        if self.metric == Metric::Cosine && atoms.chunks(self.width).any(is_short) {
            for atom in atoms.to_mut().chunks_mut(self.width) {
                // Once is too little only for f32's own subnormal numbers.
                while is_short(atom) {
                    let [power, _] = unit_factors(atom);
                    atom.iter_mut().for_each(|x| *x *= power);
                }
            }
        }
        atoms
    }

    fn narrowed(self, values: &[f32]) -> Vec<u32> {
        let mut words = vec![0; self.packing.words(values.len())];
        let halves = &mut bytemuck::cast_slice_mut::<u32, u16>(&mut words)[..values.len()];
        match self.packing {
            Packing::F16 => {
                bytemuck::cast_slice_mut::<_, f16>(halves).convert_from_f32_slice(values)
            }
            _ => bytemuck::cast_slice_mut::<_, bf16>(halves).convert_from_f32_slice(values),
        }
        words
    }

    /// Writes the halves of a record as f32, without its factors.
    #[inline(always)]
    pub fn widen(self, record: &[u32], to: &mut [f32]) {
        let halves = &bytemuck::cast_slice::<u32, u16>(record)[..to.len()];
        if self.packing == Packing::F16 {
            return bytemuck::cast_slice::<_, f16>(halves).convert_to_f32_slice(to);
        }
        to.iter_mut().zip(halves).for_each(|(x, &half)| *x = f32::from_bits(u32::from(half) << 16));
    }

    /// Refuses atoms with a finite number that rounding to halves would make infinite.
    pub fn require_in_range(self, atoms: Matrix<'_>) -> Result<()> {
        let overflows_from = match self.packing {
            packing if packing == atoms.precision().into() => return Ok(()),
            Packing::F16 => 65_520.0,
            Packing::Bf16 => f32::from_bits(0x7f7f_8000),
            _ => return Ok(()),
        };
        split(0..atoms.rows(), Self::BATCH.div_ceil(self.width)).try_for_each(|rows| {
            let values = atoms.slice(rows.clone())?.to_f32();
            let overflows = |x: &f32| (overflows_from..f32::INFINITY).contains(&x.abs());
            let Some(at) = values.iter().position(overflows) else { return Ok(()) };
            let (row, precision) = (rows.start + at / self.width, self.packing.precision());
            Err(Error::limit(format!("row {row} holds {}, too large for {precision}", values[at])))
        })
    }
}
