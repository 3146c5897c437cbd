use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use wgfuse::{BackendKind, Dictionary, Engine, Matrix, Routing, Scorer, Tensor, check::Random};

use super::{Clock, Measurement, random_values};
use crate::{
    array_name::NamedArray,
    output::{Failure, Outcome},
    up_to,
};

#[derive(Args)]
pub struct Search {
    /// The number of rows
    #[arg(long, value_name = "B", value_parser = up_to(u64::MAX))]
    rows: usize,
    /// The number of atoms
    #[arg(long, value_name = "K", value_parser = up_to(u64::MAX))]
    atoms: usize,
    /// The numbers in each
    #[arg(long, value_name = "P", value_parser = up_to(u64::MAX))]
    width: usize,
    /// The atoms kept for each row, by value
    #[arg(long, value_name = "S", value_parser = up_to(u64::MAX))]
    top: usize,
    /// random; equal or ascending, for such scores; or an ARRAY whose first K rows are the atoms
    /// and whose first B are the rows
    #[arg(long, default_value = "random")]
    data: PathBuf,
    /// Use only the plain f32 kernel
    #[arg(long)]
    no_screen: bool,
    /// Start from rows that are already in the engine's memory
    #[arg(long)]
    resident: bool,
}

impl Search {
    pub fn sized([rows, atoms, width, top]: [usize; 4]) -> Self {
        Self { rows, atoms, width, top, data: "random".into(), no_screen: false, resident: false }
    }

    pub(super) fn measure(&self, engine: &Engine, clock: Clock) -> Outcome<Measurement> {
        let Self { rows, atoms, width, top, .. } = *self;
        let [row_cells, cells] = [rows, atoms].map(|count| count as u128 * width as u128);
        // The dictionary is a copy of the atoms, with another in 16 bits.
        let (given, copied) =
            (cells.saturating_add(row_cells).saturating_mul(4), cells.saturating_mul(6));
        engine.require_room(&format!("a search of {rows}×{atoms}×{width}"), given, copied)?;
        let [row_values, atom_values] = self.values()?;
        let routing = match engine.backend() {
            BackendKind::Cpu | BackendKind::Reference => Routing::Off,
            _ => Routing::Required,
        };
        let builder = Dictionary::builder(Matrix::new(&atom_values, width)?).routing(routing);
        let dictionary = builder.screen(!self.no_screen).build(engine)?;

        let (scorer, matrix) = (Scorer::by_value(top), Matrix::new(&row_values, width)?);
        let resident =
            self.resident.then(|| Tensor::zeros(engine, "rows", [rows, width])).transpose()?;
        resident.iter().try_for_each(|tensor| tensor.write(&row_values))?;
        let mut statistics = wgfuse::Statistics::default();
        let timing = clock.time(engine, || {
            let found = match &resident {
                Some(tensor) => scorer.search_tensor(&dictionary, tensor),
                None => scorer.search(&dictionary, matrix),
            };
            statistics = found?.statistics();
            Ok(())
        })?;
        let gflops = statistics.flops as f64 / timing.median_ms / 1e6;
        Ok(Measurement {
            title: format!("search B={rows} K={atoms} P={width} s={top}"),
            timing,
            rate: format!("{gflops:.1} GFLOP/s"),
            fields: json!({
                "workload": "search", "rows": rows, "atoms": atoms, "width": width, "top": top,
                "gflops": gflops, "peak_bytes": statistics.peak_bytes,
                "computed_per_row": (statistics.scores - statistics.screened_scores) / rows as u64,
                "certified_rows": statistics.certified_rows,
                "rescored_per_row": statistics.rescored_atoms as f64 / rows as f64,
            }),
        })
    }

    /// The rows and the atoms.
    fn values(&self) -> Outcome<[Vec<f32>; 2]> {
        let (width, name) = (self.width, self.data.to_str());
        if !matches!(name, Some("random" | "equal" | "ascending")) {
            return self.read(&self.data);
        }
        let mut random = Random::new(0);
        let mut rows = random_values(&mut random, self.rows, width)?;
        let mut atoms = random_values(&mut random, self.atoms, width)?;
        if name != Some("random") {
            // Every atom is a multiple of one that scores above 0 against every row.
            rows.iter_mut().for_each(|x| *x = x.abs());
            let (first, rise) = (rows[..width].to_vec(), f32::from(name == Some("ascending")));
            for (index, atom) in atoms.chunks_mut(width).enumerate() {
                atom.iter_mut()
                    .zip(&first)
                    .for_each(|(x, first)| *x = first * (1.0 + rise * index as f32));
            }
        }
        Ok([rows, atoms])
    }

    fn read(&self, path: &Path) -> Outcome<[Vec<f32>; 2]> {
        let array = NamedArray::open(path)?;
        let matrix = array.matrix()?;
        if matrix.width() != self.width {
            return Err(Failure::Message(format!(
                "{path:?} has width {}, not {}",
                matrix.width(),
                self.width
            )));
        }
        let first = |count| matrix.slice(0..count).map(|rows| rows.to_f32().into_owned());
        let values = [first(self.rows)?, first(self.atoms)?];
        array.require_unchanged().map(|()| values)
    }
}
