//! What each atom of a model responds to.

use std::{cmp::Reverse, collections::BinaryHeap, ops::ControlFlow};

use serde::Serialize;

use super::{
    data::Data,
    evaluation::{rows_for, stream_codes},
    event::{Event, Observer},
};
use crate::{Autoencoder, Engine, Error, Result};

/// How one atom fires on some data.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Feature {
    /// The atom's number.
    pub atom: usize,
    /// The share of the rows on which it fires.
    pub firing_rate: f64,
    /// Its mean over those rows, or 0.
    pub mean_activation: f32,
    /// Its largest, or 0.
    pub max_activation: f32,
    /// The rows that excite it most: the best first, and in a tie the earlier.
    pub rows: Vec<usize>,
    /// Its activation on each of those.
    pub activations: Vec<f32>,
}

impl Autoencoder {
    /// Each atom's firing on the data, with its `top` rows. With `drop_outliers`, the rows whose norm is
    /// above that many times the median are left out, and the others keep their numbers.
    ///
    /// # Errors
    /// [`Error::Setting`] unless `top` is from 1 to 1,000 and `drop_outliers` at least 1;
    /// [`Error::Data`] if there are no rows; and as [`Self::evaluate`].
    pub fn features(
        &self,
        engine: &Engine,
        data: Data<'_>,
        top: usize,
        drop_outliers: Option<f64>,
        mut observe: impl FnMut(Event<'_>) -> ControlFlow<()>,
    ) -> Result<Vec<Feature>> {
        if !(1..=1000).contains(&top) {
            return Err(Error::setting("top", format!("must be from 1 to 1000, not {top}")));
        }
        let observer = &mut Observer::new(&mut observe);
        let rows = rows_for(self, data, None, drop_outliers, observer)?;
        if rows.count() == 0 {
            return Err(Error::Data("the data has no rows".into()));
        }

        let mut atoms = vec![Firings::default(); self.atoms()];
        stream_codes(engine, self, &rows, observer, |first, _, codes, _| {
            for row in 0..codes.rows() {
                let number = rows.number(first + row);
                codes
                    .row(row)
                    .for_each(|(atom, value)| atoms[atom as usize].add(number, value, top));
            }
            Ok(())
        })?;
        let atoms = atoms.into_iter().enumerate();
        Ok(atoms.map(|(atom, firings)| firings.into_feature(atom, rows.count())).collect())
    }
}

/// An atom's firings so far.
#[derive(Clone, Default)]
struct Firings {
    count: u64,
    sum: f64,
    /// The best rows, with the worst of them on top. An activation is above 0, so its bits order it.
    best: BinaryHeap<(Reverse<u32>, usize)>,
}

impl Firings {
    fn add(&mut self, row: usize, activation: f32, most: usize) {
        (self.count, self.sum) = (self.count + 1, self.sum + f64::from(activation));
        let entry = (Reverse(activation.to_bits()), row);
        if self.best.len() < most {
            self.best.push(entry);
        } else if let Some(mut worst) = self.best.peek_mut().filter(|worst| entry < **worst) {
            *worst = entry;
        }
    }

    fn into_feature(self, atom: usize, all_rows: usize) -> Feature {
        let best = self.best.into_sorted_vec().into_iter();
        let (activations, rows): (Vec<_>, _) =
            best.map(|(Reverse(bits), row)| (f32::from_bits(bits), row)).unzip();
        Feature {
            atom,
            firing_rate: self.count as f64 / all_rows as f64,
            mean_activation: (self.sum / self.count.max(1) as f64) as f32,
            max_activation: activations.first().copied().unwrap_or(0.0),
            rows,
            activations,
        }
    }
}
