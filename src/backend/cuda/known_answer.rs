//! The test that a card's tensor cores must pass before any search relies on them.

use half::f16;

use super::{
    Cuda,
    estimate::{ATOMS, KERNELS, STAGES},
    search,
};
use crate::{
    Error, Result,
    backend::device::search::{Form, Launch, Lists, Operands, Plan, ProductArgs, Quantise},
    numbers::Random,
    plan::search::{Format, Screen, screen, tiles::ROW_STATE},
};

/// Enough that a stage of shared memory is used again.
const WIDTH: usize = (STAGES + 1) * Screen::SLICE;

impl Cuda {
    /// Fails unless each upper bound, in a whole block of each kernel, is where the proof says that
    /// it must be.
    pub(super) fn test_tensor_cores(&self) -> Result<()> {
        let atoms = vectors(ATOMS);
        let norms = Vec::from_iter(atoms.chunks(WIDTH).map(|atom| dot(atom, atom).sqrt()));
        for (name, count) in KERNELS {
            let rows = vectors(count);
            let lists = self.estimate(&rows, &atoms)?;
            for (row, list) in rows.chunks(WIDTH).zip(lists.chunks(2 * ATOMS)) {
                let mut uppers = [f32::NAN; ATOMS];
                for &[upper, atom] in list.as_chunks().0 {
                    uppers[atom as usize % ATOMS] = f32::from_bits(upper);
                }
                let share =
                    f64::from(screen::rounding(Format::plain(WIDTH))) * dot(row, row).sqrt();
                for ((atom, norm), upper) in atoms.chunks(WIDTH).zip(&norms).zip(uppers) {
                    let (exact, slack) = (dot(row, atom), share * norm);
                    // A sixth of the slack is for the f32 kernel's rounding, which this sum lacks.
                    if !(slack / 6.0..=slack * 11.0 / 6.0).contains(&(f64::from(upper) - exact)) {
                        return Err(Error::Device(format!("{name} gave {upper} for {exact:.5}")));
                    }
                }
            }
        }
        Ok(())
    }

    /// Each row's list. Its floor is 0, so every atom enters it.
    fn estimate(&self, rows: &[f32], atoms: &[f32]) -> Result<Vec<u32>> {
        let format = Format::plain(WIDTH);
        let quantise = |form, values: &[f32]| {
            let codes = self.storage(Screen::Halves.words(values.len() / WIDTH, WIDTH))?;
            let values = self.filled(bytemuck::cast_slice(values))?;
            search::quantise(&self.driver, &Quantise::new(form, format, values, codes.clone()))?;
            Result::<_>::Ok(codes)
        };
        let count = rows.len() / WIDTH;
        let args = ProductArgs {
            rows: count as u32,
            atoms: ATOMS as u32,
            width: WIDTH as u32,
            capacity: ATOMS as u32,
            ..ProductArgs::default()
        };
        let (rows, atoms) = (quantise(Form::RowHalves, rows)?, quantise(Form::AtomHalves, atoms)?);
        let operands =
            Operands { args, format, rows, atoms, bias: None, mask: None, thresholds: None };
        let [states, counts, candidates] =
            [ROW_STATE, 1, 2 * ATOMS].map(|words| self.storage(count * words));
        let (states, counts, candidates) = (states?, counts?, candidates?);
        let lists =
            Lists { states, counts, candidates: candidates.clone(), subset: None, screening: None };
        search::launch(&self.driver, &Plan { lists, launches: vec![Launch::Estimate(operands)] })?;
        self.download(&[candidates])?.wait()
    }
}

/// The elements are exact in f16, so that all error comes from the sums, and positive, so that no
/// error there cancels.
fn vectors(count: usize) -> Vec<f32> {
    let values = Random::new(count as u64).normal(count * WIDTH);
    values.into_iter().map(|x| f16::from_f32(x.abs()).to_f32()).collect()
}

fn dot(x: &[f32], d: &[f32]) -> f64 {
    x.iter().zip(d).map(|(&x, &d)| f64::from(x * d)).sum()
}
