use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use wgfuse::{
    Dictionary, Engine, Filter, Matrix, Metric, Precision, Rank, Scorer, Tensor, check::Random,
};

use super::{Clock, Measurement, random_share, random_values, routing, share};
use crate::{
    options::up_to,
    output::{Failure, Outcome},
};

#[derive(Args, Default)]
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
    /// Find the nearest atoms instead
    #[arg(long)]
    distance: bool,
    /// How the atoms are stored: f32, f16 or bf16
    #[arg(long, default_value_t)]
    precision: Precision,
    /// Give each search a filter that allows this share of the atoms, chosen at random
    #[arg(long, value_name = "SHARE", value_parser = share)]
    allow: Option<f64>,
    /// Open the dictionary from a file for each search
    #[arg(long)]
    open: bool,
    /// Map that file instead of reading it
    #[arg(long, requires = "open")]
    mmap: bool,
}

impl Search {
    pub fn sized([rows, atoms, width, top]: [usize; 4]) -> Self {
        Self { rows, atoms, width, top, data: "random".into(), ..Self::default() }
    }

    pub(super) fn measure(&self, engine: &Engine, clock: Clock) -> Outcome<Measurement> {
        let Self { rows, atoms, width, top, .. } = *self;
        let [row_cells, cells] = [rows, atoms].map(|count| count as u128 * width as u128);
        // The dictionary is a copy of the atoms, with another in 16 bits.
        let (given, copied) =
            (cells.saturating_add(row_cells).saturating_mul(4), cells.saturating_mul(6));
        engine.require_room(&format!("a search of {rows}×{atoms}×{width}"), given, copied)?;
        let [row_values, atom_values] = self.values()?;
        let (metric, rank) = match self.distance {
            true => (Metric::Distance, Rank::Distance),
            false => (Metric::Dot, Rank::Value),
        };
        let builder =
            Dictionary::builder(Matrix::new(&atom_values, width)?).routing(routing(engine));
        let dictionary = builder
            .metric(metric)
            .precision(self.precision)
            .screen(!self.no_screen)
            .build(engine)?;
        let failed = |cause| Failure::Message(format!("there is no temporary folder: {cause}"));
        let folder = self.open.then(tempfile::tempdir).transpose().map_err(failed)?;
        let file = folder.as_ref().map(|folder| folder.path().join("dictionary.safetensors"));
        file.iter().try_for_each(|file| dictionary.save(file))?;
        let open = if self.mmap { Dictionary::map } else { Dictionary::open };
        let allowed = self.allow.map(|share| random_bits(atoms, share)).transpose()?;
        let filter = allowed.as_deref().map(|bits| Filter::new().allow_bits(bits));

        let (scorer, matrix) = (Scorer::new(rank, top), Matrix::new(&row_values, width)?);
        let resident =
            self.resident.then(|| Tensor::zeros(engine, "rows", [rows, width])).transpose()?;
        resident.iter().try_for_each(|tensor| tensor.write(&row_values))?;
        if engine.backend() == wgfuse::BackendKind::Cpu && !self.open {
            // This has the screen's codes made now, where few rows would take some runs to earn them.
            Scorer::new(rank, 1).tile(1, atoms).search(&dictionary, matrix.slice(0..1)?)?;
        }
        let mut statistics = wgfuse::Statistics::default();
        let timing = clock.time(engine, || {
            let opened = file.as_ref().map(|file| open(engine, file)).transpose()?;
            let whole = opened.as_ref().unwrap_or(&dictionary);
            let filtered = filter.map(|filter| whole.filtered(filter)).transpose()?;
            let dictionary = filtered.as_deref().unwrap_or(whole);
            let found = match &resident {
                Some(tensor) => scorer.search_tensor(dictionary, tensor),
                None => scorer.search(dictionary, matrix),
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
                "dictionary_bytes": dictionary.bytes(),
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
        let (array, mut room) = (wgfuse::io::ArrayReader::open(path)?, Vec::new());
        let matrix = array.read(0..self.rows.max(self.atoms), &mut room)?;
        if matrix.width() != self.width {
            return Err(Failure::Message(format!(
                "{path:?} has width {}, not {}",
                matrix.width(),
                self.width
            )));
        }
        let first = |count| matrix.slice(0..count).map(|rows| rows.to_f32().into_owned());
        let values = [first(self.rows)?, first(self.atoms)?];
        Ok(values)
    }
}

/// A bit for each atom, of which this share are set.
fn random_bits(atoms: usize, share: f64) -> Outcome<Vec<u8>> {
    let mut bits = vec![0; atoms.div_ceil(8)];
    for atom in random_share(&mut Random::new(1), atoms, share)? {
        bits[atom as usize / 8] |= 1 << (atom % 8);
    }
    Ok(bits)
}
