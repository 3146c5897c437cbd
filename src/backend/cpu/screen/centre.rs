//! What is taken out of the vectors before they are quantised.
//!
//! Codes should resolve how vectors differ. A network's activations mostly share a few huge columns,
//! which would leave the others only a few bits.

use fearless_simd::prelude::*;

use super::{candidates::nth_largest, quantise::largest_in_range};
use crate::{
    backend::cpu::{lanes::Squares, source::Source},
    plan::search::{Metric, tiles::PANEL},
};

const SAMPLE: usize = 127;
/// An axis must hold this share of the sample's squares. Less would hardly shorten the rest.
const LEAST_SHARE: f64 = 0.15;

/// A new [`Codes::centre`](crate::backend::host::Codes::centre), from a sample of the unmasked atoms.
/// No outlier can drag it away.
#[inline(always)]
pub(super) fn choose<S: Simd>(simd: S, source: &Source<'_>) -> Vec<f32> {
    let (mut sample, mut room) = (Vec::new(), vec![0.0; source.format.width]);
    let live = || (0..source.count).filter(|&atom| source.is_live(atom));
    let (count, mut ranked) = (live().count() as u64, (0..).zip(live()).peekable());
    for index in 0..SAMPLE {
        while ranked.next_if(|&(rank, _)| rank < index as u64 * count / SAMPLE as u64).is_some() {}
        let Some(&(_, atom)) = ranked.peek() else { break };
        sample.push(source.values(simd, source.record(atom), &mut room).to_vec());
    }
    match source.format.metric {
        Metric::Distance => medians(simd, &sample, room.len()),
        _ => main_axis(simd, sample),
    }
}

#[inline(always)]
fn medians<S: Simd>(simd: S, sample: &[Vec<f32>], width: usize) -> Vec<f32> {
    let mut medians = Vec::with_capacity(width);
    for column in 0..width {
        let finite = |at: usize| sample.get(at).map(|atom| atom[column]).filter(|x| x.is_finite());
        let mut values = [f32::NAN; SAMPLE.next_multiple_of(PANEL)];
        values[..SAMPLE].iter_mut().enumerate().for_each(|(at, x)| *x = finite(at).unwrap_or(0.0));
        medians.push(nth_largest(simd, values.as_chunks().0, SAMPLE.div_ceil(2)));
    }
    medians
}

/// The unit vector along which the sample's directions lie most, by the power method; or nothing.
#[inline(always)]
fn main_axis<S: Simd>(simd: S, mut sample: Vec<Vec<f32>>) -> Vec<f32> {
    const ROUNDS: usize = 4;
    sample.retain(|atom| largest_in_range(atom).is_some_and(|largest| largest > 0.0));
    for atom in &mut sample {
        normalise(simd, atom);
    }
    let (mut axis, mut squares) = (sample.first().cloned().unwrap_or_default(), 0.0);
    for _ in 0..ROUNDS {
        let mut next = vec![0.0; axis.len()];
        for atom in &sample {
            let along = Squares::dot(simd, atom, &axis) as f32;
            next.iter_mut().zip(atom).for_each(|(sum, x)| *sum += along * x);
        }
        squares = normalise(simd, &mut next);
        axis = next;
    }
    if squares > LEAST_SHARE * sample.len() as f64 { axis } else { Vec::new() }
}

/// Returns the length that it had.
#[inline(always)]
fn normalise<S: Simd>(simd: S, vector: &mut [f32]) -> f64 {
    let length = Squares::of(simd, vector).sqrt();
    vector.iter_mut().for_each(|x| *x = (f64::from(*x) * length.recip()) as f32);
    length
}

/// A vector that is in range, less the centre or its part along the axis.
pub(super) struct Rest<'a> {
    pub values: &'a [f32],
    pub largest: f32,
    pub squares: f64,
    /// With an axis: how far the whole vector goes along that, and its length. Otherwise they are 0.
    pub along: f32,
    pub whole_norm: f64,
}

impl<'a> Rest<'a> {
    /// There is none unless it is in range. `room` is as long as `centre`.
    #[inline(always)]
    pub fn of<S: Simd>(
        simd: S,
        metric: Metric,
        [mut values, centre]: [&'a [f32]; 2],
        room: &'a mut [f32],
    ) -> Option<Self> {
        let (mut along, mut whole_norm) = (0.0, 0.0);
        if !centre.is_empty() {
            if metric != Metric::Distance {
                largest_in_range(values)?;
                along = Squares::dot(simd, values, centre) as f32;
                whole_norm = Squares::of(simd, values).sqrt();
            }
            let times = if metric == Metric::Distance { 1.0 } else { along };
            for (to, (x, centre)) in room.iter_mut().zip(values.iter().zip(centre)) {
                *to = x - times * centre;
            }
            values = room;
        }
        let (largest, squares) = (largest_in_range(values)?, Squares::of(simd, values));
        Some(Self { values, largest, squares, along, whole_norm })
    }
}
