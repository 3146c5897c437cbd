//! `wgfuse search`

use std::{num::NonZeroUsize, ops::Range, path::PathBuf, time::Instant};

use clap::Args;
use wgfuse::{
    BackendKind, Dictionary, Error, Filter, Filtered, Matrix, Rank, Route, Scorer, Statistics,
};

use crate::{
    Options,
    array_name::{self, NamedArray},
    metric::Scoring,
    output::{Failure, Outcome, note},
    progress,
    results::{Lists, Results},
};

/// Fewer than this repay neither quantising the atoms nor copying a saved dictionary to a GPU.
const FEW_ROWS: usize = 200;
/// The most results that a batch of several rows may have.
const BATCH_RESULTS: usize = 1 << 22;

#[derive(Args)]
#[command(after_help = array_name::HELP)]
pub struct Search {
    /// The dictionary: an array with an atom to a row, or a file that index saved
    #[arg(long, value_name = "ARRAY")]
    atoms: PathBuf,
    /// Map a saved dictionary instead of reading and checking it, to start at once; damage then goes unseen
    #[arg(long)]
    mmap: bool,
    /// The rows to search for; a 1-D array is one row
    #[arg(long, value_name = "ARRAY")]
    rows: PathBuf,
    /// How many atoms to keep for each row, at most
    #[arg(long, value_name = "S", required_unless_present = "threshold")]
    top: Option<NonZeroUsize>,
    /// Keep the atoms whose value or magnitude (see --by) is above T, or whose squared distance is below it
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    threshold: Option<f32>,
    #[command(flatten)]
    scoring: Scoring,
    /// Never give row i the atom i
    #[arg(long)]
    exclude_self: bool,
    /// Search for only the first N rows
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Write the results here, as arrays in FILE.npz or else as lines of JSON; the file appears only when it is complete
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Search {
    pub fn run(self, options: &Options) -> Outcome {
        let metric = self.scoring.metric()?;
        let files = [NamedArray::open(&self.atoms)?, NamedArray::open(&self.rows)?];
        let rows = files[1].matrix()?;
        let rows = rows.slice(0..rows.rows().min(self.limit.unwrap_or(usize::MAX)))?;
        let is_brief = rows.rows() < FEW_ROWS;
        let engine = match files[0].is_dictionary() && is_brief && options.backend.is_none() {
            true => options.builder().prefer(BackendKind::Cpu).build()?,
            false => options.engine()?,
        };
        let inputs = Vec::from_iter(files.iter().flat_map(NamedArray::paths));
        let start = |atoms, width| {
            if rows.width() != width {
                let ours = rows.width();
                return Err(Failure::Message(format!(
                    "the rows have width {ours}, but the atoms have width {width}"
                )));
            }
            Results::start(
                self.out.as_deref(),
                options.json,
                &inputs,
                atoms,
                self.top.map(usize::from),
            )
        };

        let (mut results, dictionary, watched) = match files[0].dictionary(&engine, self.mmap)? {
            Some(saved) => {
                // One that is mapped is read all through the search.
                let watched = if self.mmap { &files[..] } else { &files[1..] };
                (start(saved.atoms(), saved.width())?, saved, watched)
            }
            None => {
                let atoms = files[0].matrix()?;
                let results = start(atoms.rows(), atoms.width())?;
                let builder =
                    Dictionary::builder(atoms).metric(metric).precision(atoms.precision());
                let dictionary = builder.screen(!is_brief).build(&engine)?;
                files[0].require_unchanged()?;
                (results, dictionary, &files[1..])
            }
        };
        self.stream(&dictionary, (rows, watched), &mut results)?;
        results.finish()
    }

    fn scorer(&self, rank: Rank, atoms: usize) -> Scorer {
        let top = self.top.map_or(usize::MAX, usize::from);
        // A shortlist too long for the usual budget still has to be found.
        Scorer::new(rank, top).memory_budget((256 << 20).max(256 * top.min(atoms) as u64))
    }

    /// The dictionary as these rows are to see it.
    fn filtered<'a>(
        &self,
        dictionary: &'a Dictionary,
        rows: Range<usize>,
    ) -> Outcome<Filtered<'a>> {
        let own = |row| if row < dictionary.atoms() { row as u32 } else { Filter::NONE };
        let selves = self.exclude_self.then(|| Vec::from_iter(rows.map(own)));
        let filter = selves.as_deref().into_iter().fold(Filter::new(), Filter::exclude);
        Ok(dictionary.filtered(self.threshold.into_iter().fold(filter, Filter::threshold))?)
    }

    fn stream(
        &self,
        dictionary: &Dictionary,
        (rows, files): (Matrix<'_>, &[NamedArray]),
        results: &mut Results,
    ) -> Outcome {
        let scorer = self.scorer(self.scoring.rank(dictionary.metric())?, dictionary.atoms());
        let places = self.top.map_or(1, usize::from).min(dictionary.atoms()).max(1);
        let (mut first, mut batch) = (0, (BATCH_RESULTS / places).clamp(1, 1024));

        let bar = progress::bar(rows.rows() as u64, "rows");
        let (mut statistics, mut route, started) = (Statistics::default(), None, Instant::now());
        while first < rows.rows() {
            let part = first..rows.rows().min(first + batch);
            let (dictionary, rows) = (self.filtered(dictionary, part.clone())?, rows.slice(part)?);
            let mut write = |found: Lists<'_, '_>, on: &Route, work| {
                files.iter().try_for_each(NamedArray::require_unchanged)?;
                statistics += work;
                route.get_or_insert_with(|| on.clone());
                bar.suspend(|| results.write(first, found))
            };
            if self.threshold.is_none() {
                let found = scorer.search(&dictionary, rows)?;
                write(&mut found.iter(), found.route(), found.statistics())?;
            } else {
                let cap = if batch > 1 { BATCH_RESULTS } else { usize::MAX };
                match scorer.range_search(&dictionary, rows, cap) {
                    Err(Error::Limit(_)) if batch > 1 => {
                        batch = batch.div_ceil(4);
                        continue;
                    }
                    Err(error) => return Err(error.into()),
                    Ok(found) => write(&mut found.iter(), found.route(), found.statistics())?,
                }
            }
            bar.inc(rows.rows() as u64);
            first += rows.rows();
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
