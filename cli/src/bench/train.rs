use clap::Args;
use serde_json::json;
use wgfuse::{Engine, Matrix, Trainer, check::Random};

use super::{Clock, Measurement, random_values};
use crate::{
    options::up_to,
    output::{Failure, Outcome},
};

#[derive(Args)]
pub struct Train {
    /// The rows in a batch
    #[arg(long, value_name = "B", value_parser = up_to(u64::MAX))]
    rows: usize,
    /// The number of atoms
    #[arg(long, value_name = "K", value_parser = up_to(u64::MAX))]
    atoms: usize,
    /// The numbers in each
    #[arg(long, value_name = "P", value_parser = up_to(u64::MAX))]
    width: usize,
    /// The atoms in a row's code
    #[arg(long, value_name = "S", value_parser = up_to(u64::MAX))]
    top: usize,
    /// Add the auxiliary loss, with this many atoms dead at every step
    #[arg(long, value_name = "N")]
    dead: Option<usize>,
}

impl Train {
    pub(super) fn measure(&self, engine: &Engine, clock: Clock) -> Outcome<Measurement> {
        let Self { rows, atoms, width, top, dead } = *self;
        if let Some(dead) = dead.filter(|&dead| dead > atoms) {
            return Err(Failure::Message(format!("{dead} of {atoms} atoms cannot be dead")));
        }
        let builder = Trainer::builder().atoms(atoms).width(width).top(top);
        let builder = builder.auxiliary_weight(dead.map_or(0.0, |_| 1.0 / 32.0));
        builder.require_fit(engine, rows)?;
        let values = random_values(&mut Random::new(1), rows, width)?;
        let (batch, mut trainer) = (Matrix::new(&values, width)?, builder.build(engine)?);

        // The rows that each atom may yet go unfired. The dead are spread evenly.
        let patience = trainer.params().weights("patience")?;
        let left = dead.map(|dead| {
            let is_dead = |atom: usize| (atom as u64 * dead as u64) % (atoms as u64) < dead as u64;
            Vec::from_iter((0..atoms).map(|atom| if is_dead(atom) { 0.0 } else { 1e6_f32 }))
        });
        let timing = clock.time(engine, || {
            left.as_ref().map_or(Ok(()), |left| patience.write(left))?;
            trainer.step(batch)?;
            Ok(engine.wait()?)
        })?;

        let rows_per_s = 1e3 * rows as f64 / timing.median_ms;
        let with = dead.map(|dead| format!(" dead={dead}")).unwrap_or_default();
        Ok(Measurement {
            title: format!("train B={rows} K={atoms} P={width} s={top}{with}"),
            timing,
            rate: format!("{rows_per_s:.0} rows/s"),
            fields: json!({
                "workload": "train", "rows": rows, "atoms": atoms, "width": width, "top": top,
                "dead": dead, "rows_per_s": rows_per_s,
            }),
        })
    }
}
