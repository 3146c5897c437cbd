use half::{bf16, f16};

use super::normalise::normalise;
use crate::{
    Result,
    backend::{
        Array, Chosen, Search,
        host::{Found, Reading},
    },
    numbers::Packing,
    plan::search::{Format, Metric},
    results::Rank,
};

pub(super) fn search(op: &Search<'_>) -> Result<Found> {
    let (atoms, format) = (op.atoms, op.atoms.format);
    let reading = Reading::lock(atoms.arrays().chain([&op.rows.array]));
    let rows = reading.matrix(&op.rows)?;
    let records = reading.rows(&atoms.records.array, format.words())?;
    let words = |array: &Option<Array>| array.as_ref().map(|it| reading.rows(it, 1)).transpose();
    let (bias, mask, thresholds) =
        (words(&atoms.bias)?, words(&atoms.mask)?, words(&atoms.thresholds)?);
    let is_masked = |atom: usize| match (&mask, atoms.mask.as_ref().map(|mask| mask.packing)) {
        (Some(bits), Some(Packing::Bits)) => bits.get(atom / 32)[0] & 1_u32 << (atom % 32) != 0,
        (Some(words), _) => words.get(atom)[0] != 0,
        (None, _) => false,
    };
    let merit = |score: f32| match op.rank {
        Rank::Value => score,
        Rank::Magnitude => score.abs(),
        Rank::Distance => -score,
    };

    let mut shortlists: Vec<Vec<(u32, f32)>> = vec![Vec::new(); op.rows.rows()];
    let list = atoms.subset.as_ref().and_then(Chosen::numbers);
    let numbers = (0..atoms.scored()).map(|place| list.map_or(place, |it| it[place] as usize));
    for atom in numbers.filter(|&atom| !is_masked(atom)) {
        let values = values(format, records.get(atom));
        let own = thresholds.as_ref().map(|all| f32::from_bits(all.get(atom)[0]));
        for (row, best) in shortlists.iter_mut().enumerate() {
            let mut score = score(format.metric, rows.get(row), &values);
            if let Some(bias) = &bias {
                score += f32::from_bits(bias.get(atom)[0]);
            }
            if score.is_nan() || own.iter().chain(&atoms.threshold).any(|&t| merit(score) <= t) {
                continue;
            }
            let place = best.partition_point(|&(_, earlier)| merit(earlier) >= merit(score));
            best.insert(place, (atom as u32, score));
            best.truncate(op.top());
        }
    }
    let mut found = Found::new(&op.results)?;
    for (row, (mut slots, shortlist)) in found.blocks(1).zip(shortlists).enumerate() {
        slots.set(row, shortlist);
    }
    Ok(found)
}

/// An atom in f32. Cosine atoms were normalised when they were stored, unless they are halves.
fn values(format: Format, record: &[u32]) -> Vec<f32> {
    let half = |i: usize| (record[i / 2] >> (i % 2 * 16)) as u16;
    let mut values = Vec::from_iter((0..format.width).map(|i| match format.packing {
        Packing::F16 => f16::from_bits(half(i)).to_f32(),
        Packing::Bf16 => bf16::from_bits(half(i)).to_f32(),
        _ => f32::from_bits(record[i]),
    }));
    if format.packing.is_packed() && format.metric == Metric::Cosine {
        normalise(&mut values);
    }
    values
}

fn score(metric: Metric, row: &[f32], atom: &[f32]) -> f32 {
    let mut sum = 0.0_f32;
    for (x, d) in row.iter().zip(atom) {
        sum += if metric == Metric::Distance { (x - d) * (x - d) } else { x * d };
    }
    if metric == Metric::Cosine { sum.clamp(-1.0, 1.0) } else { sum }
}
