use crate::{
    Result,
    backend::{
        Search,
        host::{self, Reading},
    },
    search::Rank,
};

pub(super) fn search(op: &Search<'_>) -> Result<()> {
    let atoms = op.atoms;
    let reading = Reading::lock(atoms.arrays().chain([&op.rows.array]));
    let (rows, values) = (reading.matrix(&op.rows)?, reading.matrix(&atoms.values)?);
    let bias = atoms.bias.as_ref().map(|bias| reading.rows::<f32>(bias, 1)).transpose()?;
    let mask = atoms.mask.as_ref().map(|mask| reading.rows::<u32>(mask, 1)).transpose()?;
    let merit = |score: f32| if op.rank == Rank::Magnitude { score.abs() } else { score };

    let shortlists = (0..op.rows.rows()).map(|row| {
        let mut best: Vec<(u32, f32)> = Vec::new();
        for atom in 0..atoms.count() {
            let mut score = 0.0;
            for (x, d) in rows.get(row).iter().zip(values.get(atom)) {
                score += x * d;
            }
            if let Some(bias) = &bias {
                score += bias.get(atom)[0];
            }
            if score.is_nan() || mask.as_ref().is_some_and(|mask| mask.get(atom)[0] != 0) {
                continue;
            }
            let place = best.partition_point(|&(_, earlier)| merit(earlier) >= merit(score));
            best.insert(place, (atom as u32, score));
            best.truncate(op.top());
        }
        best
    });
    host::write_results(&op.results, shortlists)
}
