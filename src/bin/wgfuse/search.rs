//! `wgfuse search`

use std::{num::NonZeroUsize, path::PathBuf, time::Instant};

use clap::{Args, ValueEnum};
use wgfuse::{Dictionary, Matrix, Rank, Scorer, Statistics};

use crate::{
    Options,
    array_name::NamedArray,
    output::{Failure, Outcome, note},
    progress,
    results::Results,
};

#[derive(Args)]
#[command(
    after_help = "An ARRAY is FILE or FILE:NAME, in npy, npz, safetensors or fvecs. For a model in shards, name its index.json."
)]
pub struct Search {
    /// The dictionary, an atom to a row
    #[arg(long, value_name = "ARRAY")]
    atoms: PathBuf,
    /// The rows to search for; a 1-D array is one row
    #[arg(long, value_name = "ARRAY")]
    rows: PathBuf,
    /// How many atoms to keep for each row
    #[arg(long, value_name = "S")]
    top: NonZeroUsize,
    /// What makes a score better [default: magnitude, or value with --cosine]
    #[arg(long)]
    by: Option<By>,
    /// Scale rows and atoms to unit length first
    #[arg(long)]
    cosine: bool,
    /// Search for only the first N rows
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Write the results here, as arrays in FILE.npz or else as lines of JSON; the file appears only when it is complete
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum By {
    Magnitude,
    Value,
}

impl Search {
    pub fn run(self, options: &Options) -> Outcome {
        let files = [NamedArray::open(&self.atoms)?, NamedArray::open(&self.rows)?];
        let (atoms, rows) = (files[0].matrix()?, files[1].matrix()?);
        let rows = rows.slice(0..rows.rows().min(self.limit.unwrap_or(usize::MAX)))?;
        if rows.width() != atoms.width() {
            let (ours, theirs) = (rows.width(), atoms.width());
            return Err(Failure::Message(format!(
                "the rows have width {ours}, but the atoms have width {theirs}"
            )));
        }

        let inputs = Vec::from_iter(files.iter().flat_map(NamedArray::paths));
        let sizes = [rows.rows(), atoms.rows(), self.top.get()];
        let mut results = Results::start(self.out.as_deref(), options.json, &inputs, sizes)?;
        let builder = Dictionary::builder(atoms).cosine(self.cosine);
        // Quantising the atoms costs as much as a couple of hundred rows save by it.
        let dictionary = builder.screen(rows.rows() >= 200).build(&options.engine()?)?;
        files[0].require_unchanged()?;
        self.stream(&dictionary, (rows, &files[1]), &mut results)?;
        results.finish()
    }

    fn stream(
        &self,
        dictionary: &Dictionary,
        (rows, file): (Matrix<'_>, &NamedArray),
        results: &mut Results,
    ) -> Outcome {
        let rank = match self.by.unwrap_or(if self.cosine { By::Value } else { By::Magnitude }) {
            By::Magnitude => Rank::Magnitude,
            By::Value => Rank::Value,
        };
        // A shortlist too long for the usual budget still has to be found.
        let places = self.top.get().min(dictionary.atoms()).max(1);
        let scorer =
            Scorer::new(rank, self.top.get()).memory_budget((256 << 20).max(256 * places as u64));
        let batch = ((1 << 22) / places).clamp(1, 1024);

        let bar = progress::bar(rows.rows() as u64, "rows");
        let (mut statistics, mut route, started) = (Statistics::default(), None, Instant::now());
        for first in (0..rows.rows()).step_by(batch) {
            let found =
                scorer.search(dictionary, rows.slice(first..rows.rows().min(first + batch))?)?;
            file.require_unchanged()?;
            bar.suspend(|| results.write(first, &found))?;
            bar.inc(found.rows() as u64);
            statistics += found.statistics();
            route.get_or_insert_with(|| found.route().clone());
        }
        drop(bar);

        if let Some(route) = route {
            let (rows, atoms, seconds) =
                (rows.rows(), dictionary.atoms(), started.elapsed().as_secs_f64());
            let path = match (statistics.device_batches, statistics.host_batches) {
                (0, _) | (_, 0) => route.to_string(),
                (device, host) => format!("the GPU for {device} batches and the CPU for {host}"),
            };
            note(format_args!("searched {rows}×{atoms} in {seconds:.2} s on {path}"));
        }
        Ok(())
    }
}
