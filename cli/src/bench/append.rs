use clap::Args;
use serde_json::json;
use wgfuse::{Dictionary, Engine, Matrix, Precision, check::Random};

use super::{Clock, Measurement, random_values, routing};
use crate::{options::up_to, output::Outcome};

#[derive(Args)]
pub struct Append {
    /// The number of atoms in the end
    #[arg(long, value_name = "K", value_parser = up_to(u64::MAX))]
    atoms: usize,
    /// The numbers in each
    #[arg(long, value_name = "P", value_parser = up_to(u64::MAX))]
    width: usize,
    /// The atoms that it is built with, and that are appended at a time
    #[arg(long, value_name = "N", value_parser = up_to(u64::MAX))]
    batch: usize,
    /// How the atoms are stored: f32, f16 or bf16
    #[arg(long, default_value_t)]
    precision: Precision,
}

impl Append {
    pub(super) fn measure(&self, engine: &Engine, clock: Clock) -> Outcome<Measurement> {
        let Self { atoms, width, batch, precision } = *self;
        let cells = atoms as u128 * width as u128;
        engine.require_room(
            &format!("a dictionary of {atoms}×{width}"),
            cells.saturating_mul(4),
            cells.saturating_mul(8),
        )?;
        let values = random_values(&mut Random::new(0), atoms, width)?;
        let (first, rest) = values.split_at(batch.min(atoms) * width);
        let timing = clock.time(engine, || {
            let builder = Dictionary::builder(Matrix::new(first, width)?).precision(precision);
            let mut dictionary = builder.routing(routing(engine)).build(engine)?;
            for more in rest.chunks(first.len()) {
                dictionary.append(Matrix::new(more, width)?)?;
            }
            Ok(engine.wait()?)
        })?;
        Ok(Measurement {
            title: format!("append K={atoms} P={width}, {batch} at a time"),
            rate: format!("{:.0} atoms/ms", atoms as f64 / timing.median_ms),
            timing,
            fields: json!({ "workload": "append", "atoms": atoms, "width": width, "batch": batch }),
        })
    }
}
