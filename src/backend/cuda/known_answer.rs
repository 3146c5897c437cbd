//! The test that a card's tensor cores must pass before any search relies on them.

use half::f16;

use super::{
    Cuda,
    estimate::{ATOMS, TALLEST as ROWS},
    search,
};
use crate::{
    Result,
    backend::device::search::{Form, Launch, Lists, Operands, Plan, ProductArgs, Quantise},
    numbers::Random,
    search::{Screen, screen, tiles::ROW_STATE},
};

const WIDTH: usize = 2 * Screen::SLICE;

impl Cuda {
    /// Whether each upper bound of a whole block is where the proof says that it must be.
    ///
    /// The elements are exact in f16, so that all error comes from the sums, and positive, so that
    /// no error there cancels.
    pub(super) fn gives_the_known_answer(&self) -> Result<bool> {
        let [rows, atoms] = [ROWS, ATOMS].map(|count| {
            let values = Random::new(count as u64).normal(count * WIDTH);
            Vec::from_iter(values.into_iter().map(|x| f16::from_f32(x.abs()).to_f32()))
        });
        let entries = self.estimate(&rows, &atoms)?;

        let dot =
            |x: &[f32], d: &[f32]| x.iter().zip(d).map(|(&x, &d)| f64::from(x * d)).sum::<f64>();
        let [rows, atoms] = [&rows, &atoms]
            .map(|all| Vec::from_iter(all.chunks(WIDTH).map(|one| (one, dot(one, one).sqrt()))));
        let pairs = rows.iter().flat_map(|row| atoms.iter().map(move |atom| (row, atom)));
        Ok(pairs.zip(entries.chunks(2)).all(|((&(x, x_norm), &(d, d_norm)), entry)| {
            let slack = f64::from(screen::rounding(WIDTH)) * x_norm * d_norm;
            let excess = f64::from(f32::from_bits(entry[0])) - dot(x, d);
            // A sixth of the slack is for the f32 kernel's rounding, which this sum does not have.
            (slack / 6.0..=slack * 11.0 / 6.0).contains(&excess)
        }))
    }

    /// Each row's entry for each atom.
    fn estimate(&self, rows: &[f32], atoms: &[f32]) -> Result<Vec<u32>> {
        let quantise = |form, values: &[f32]| {
            let codes = self.storage(Screen::Halves.words(values.len() / WIDTH, WIDTH))?;
            let values = self.filled(bytemuck::cast_slice(values))?;
            search::quantise(&self.driver, &Quantise::new(form, WIDTH, values, codes.clone()))?;
            Result::<_>::Ok(codes)
        };
        let args = ProductArgs {
            rows: ROWS as u32,
            atoms: ATOMS as u32,
            width: WIDTH as u32,
            capacity: ATOMS as u32,
            first_tile: 1,
            ..ProductArgs::default()
        };
        let (rows, atoms) = (quantise(Form::RowHalves, rows)?, quantise(Form::AtomHalves, atoms)?);
        let operands = Operands { args, rows, atoms, bias: None, mask: None };
        let [states, counts, candidates] =
            [ROW_STATE, 1, 2 * ATOMS].map(|words| self.storage(ROWS * words));
        let (states, counts, candidates) = (states?, counts?, candidates?);
        let lists =
            Lists { states, counts, candidates: candidates.clone(), subset: None, screening: None };
        search::launch(&self.driver, &Plan { lists, launches: vec![Launch::Estimate(operands)] })?;
        self.download(&[candidates])?.wait()
    }
}
