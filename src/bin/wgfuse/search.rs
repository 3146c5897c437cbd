//! `wgfuse search`

use std::{
    num::NonZeroUsize,
    path::PathBuf,
    time::{Duration, Instant},
};

use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use wgfuse::{Dictionary, Matrix, Rank, Scorer, Shortlists, Statistics, io::AtomicFile};

use crate::{
    Options,
    array_name::NamedArray,
    output::{Failure, Outcome, note, print},
};

#[derive(Args)]
#[command(after_help = "An ARRAY is FILE.npy, FILE.safetensors or FILE.safetensors:TENSOR.")]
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
    /// Write the results here, as lines of JSON; the file appears only when it is complete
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
        let (atoms, rows) = (NamedArray::open(&self.atoms)?, NamedArray::open(&self.rows)?);
        let (atoms, rows) = (atoms.matrix()?, rows.matrix()?);
        let rows = rows.slice(0..rows.rows().min(self.limit.unwrap_or(usize::MAX)))?;
        if rows.width() != atoms.width() {
            let (ours, theirs) = (rows.width(), atoms.width());
            return Err(Failure::Message(format!(
                "the rows have width {ours}, but the atoms have width {theirs}"
            )));
        }
        let mut out = self.out.as_ref().map(AtomicFile::create).transpose()?;

        let builder = Dictionary::builder(atoms).cosine(self.cosine);
        // Quantising the atoms costs as much as a couple of hundred rows save by it.
        let dictionary = builder.screen(rows.rows() >= 200).build(&options.engine()?)?;
        let json = options.json || out.is_some();
        self.stream(&dictionary, rows, |first, found| {
            let lines = (first..).zip(found.iter()).map(|(row, (atoms, scores))| match json {
                true => json_line(row, atoms, scores),
                false => text_line(row, atoms, scores),
            });
            let lines: String = lines.collect();
            out.as_mut().map_or_else(|| print(&lines), |out| Ok(out.append(lines.as_bytes())?))
        })?;
        Ok(out.map_or(Ok(()), AtomicFile::commit)?)
    }

    /// Searches in batches, handing over each with the number of its first row.
    fn stream(
        &self,
        dictionary: &Dictionary,
        rows: Matrix<'_>,
        mut emit: impl FnMut(usize, &Shortlists) -> Outcome,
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

        let style =
            ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} rows, {eta} left");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(rows.rows() as u64)
            .with_style(style)
            .with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(250));

        let (mut statistics, mut route, started) = (Statistics::default(), None, Instant::now());
        for first in (0..rows.rows()).step_by(batch) {
            let found =
                scorer.search(dictionary, rows.slice(first..rows.rows().min(first + batch))?)?;
            bar.suspend(|| emit(first, &found))?;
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
                (device, host) => format!("wgpu for {device} batches and cpu for {host}"),
            };
            note(format_args!("searched {rows}×{atoms} in {seconds:.2} s on {path}"));
        }
        Ok(())
    }
}

fn text_line(row: usize, atoms: &[u32], scores: &[f32]) -> String {
    let entries = atoms.iter().zip(scores).map(|(atom, score)| format!("  {atom} ({score:?})"));
    format!("row {row}:{}\n", entries.collect::<String>())
}

/// Each score has the fewest digits that read back as the same f32. JSON has no infinity, so a
/// number that overflows to it stands in.
fn json_line(row: usize, atoms: &[u32], scores: &[f32]) -> String {
    let atoms: Vec<_> = atoms.iter().map(u32::to_string).collect();
    let scores: Vec<_> =
        scores.iter().map(|score| format!("{score:?}").replace("inf", "1e999")).collect();
    format!("{{\"row\":{row},\"atoms\":[{}],\"scores\":[{}]}}\n", atoms.join(","), scores.join(","))
}
