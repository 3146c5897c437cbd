//! `wgfuse search`

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    rc::Rc,
    time::Instant,
};

use clap::{Args, ValueEnum};
use wgfuse::{
    BackendKind, Dictionary, Engine, Error, Limit, Metric, Route, Scorer, Statistics,
    io::ArrayReader,
};

use crate::{
    arrays,
    options::{ARRAY_HELP, Options},
    output::{Failure, Outcome, failed, note},
    progress::Progress,
    queries::{Filters, Narrowing, Queries, Room},
    results::{Lists, Results},
};

/// Fewer than this do not repay opening a GPU and copying a saved dictionary to it.
const FEW_ROWS: usize = 200;
/// The most matches that a batch of several rows may have.
const BATCH_MATCHES: usize = 1 << 22;

#[derive(Args)]
#[command(after_help = ARRAY_HELP)]
pub struct Search {
    /// The dictionary: an array with an atom to a row, or a file that index saved
    #[arg(long, value_name = "ARRAY")]
    atoms: PathBuf,
    /// Map a saved dictionary instead of reading and checking it, to start sooner; damage then goes unseen, and the file must not change
    #[arg(long)]
    mmap: bool,
    /// The rows to search for: an array, which is one row if it is 1-D, or the vectors in a file that index saved
    #[arg(long, value_name = "ARRAY")]
    rows: PathBuf,
    /// How many atoms to keep for each row, at most
    #[arg(long, value_name = "S", required_unless_present = "threshold")]
    top: Option<NonZeroUsize>,
    #[command(flatten)]
    narrowing: Narrowing,
    /// What makes a score better [default: value, or distance for a dictionary saved with it]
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

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum By {
    /// The larger absolute value
    Magnitude,
    /// The larger signed value
    Value,
    /// The nearer atom; scores are squared distances
    Distance,
}

impl Search {
    pub fn run(self, options: &Options) -> Outcome {
        let metric = match (self.cosine, self.by == Some(By::Distance)) {
            (false, false) => Metric::Dot,
            (true, false) => Metric::Cosine,
            (false, true) => Metric::Distance,
            (true, true) => {
                return Err(Failure::Message("--cosine conflicts with --by distance".into()));
            }
        };
        let is_saved = Dictionary::is_saved_in(&self.atoms);
        let atoms = (!is_saved).then(|| ArrayReader::open(&self.atoms)).transpose()?;
        let (rows, row_paths) = self.queries()?;
        let (count, filters) =
            (rows.len().min(self.limit.unwrap_or(usize::MAX)), self.narrowing.read(&rows)?);
        let engine = match is_saved && count < FEW_ROWS && options.backend.is_none() {
            true => options.builder().prefer(BackendKind::Cpu).build()?,
            false => options.engine()?,
        };
        let paths = atoms.as_ref().map_or(std::slice::from_ref(&self.atoms), ArrayReader::paths);
        let inputs =
            [paths, &row_paths, &Vec::from_iter(filters.paths().map(Path::to_owned))].concat();
        let top = self.top.map(usize::from);
        let start = |atoms, width| match rows.width() {
            ours if ours != width => Err(Failure::Message(format!(
                "the rows have width {ours}, but the atoms have width {width}"
            ))),
            _ => Results::start(self.out.as_deref(), options.json, &inputs, atoms, top),
        };

        let (mut results, dictionary) = match (atoms, &rows) {
            (None, Queries::Saved(saved, _))
                if self.atoms == self.rows && engine.backend() == BackendKind::Cpu =>
            {
                (start(saved.atoms(), saved.width())?, saved.clone())
            }
            (None, _) => {
                let saved = self.open(&engine, &self.atoms)?;
                (start(saved.atoms(), saved.width())?, saved)
            }
            (Some(_), Queries::Array(_)) if self.mmap => {
                let problem = "it is not a saved dictionary, which --mmap is for";
                return Err(failed(&self.atoms, problem));
            }
            (Some(atoms), _) => {
                let (results, precision) = (start(atoms.rows(), atoms.width())?, atoms.precision());
                let built = arrays::dictionary(&engine, (&[atoms], None), |builder| {
                    builder.metric(metric).precision(precision).for_rows(count)
                });
                (results, built?.into())
            }
        };
        self.stream(&dictionary, (&rows, count), &filters, &mut results)?;
        results.finish()
    }

    /// The rows, and the files that they are in.
    fn queries(&self) -> wgfuse::Result<(Queries, Vec<PathBuf>)> {
        if Dictionary::is_saved_in(&self.rows) {
            let saved = self.open(&Engine::cpu(), &self.rows)?;
            return Ok((Queries::saved(saved), vec![self.rows.clone()]));
        }
        let array = ArrayReader::open(&self.rows)?;
        let paths = array.paths().into();
        Ok((Queries::Array(array), paths))
    }

    fn open(&self, engine: &Engine, path: &Path) -> wgfuse::Result<Rc<Dictionary>> {
        let open = if self.mmap { Dictionary::map } else { Dictionary::open };
        open(engine, path).map(Rc::new)
    }

    /// The dictionary's own, unless the flags ask for another.
    fn scorer(&self, dictionary: &Dictionary) -> Outcome<Scorer> {
        let (top, metric) = (self.top.map_or(usize::MAX, usize::from), dictionary.metric());
        let flag = match (self.by, metric == Metric::Distance) {
            _ if self.cosine && metric != Metric::Cosine => "--cosine",
            (Some(By::Distance), false) => "--by distance",
            (Some(By::Magnitude), true) => "--by magnitude",
            (Some(By::Value), true) => "--by value",
            (Some(By::Magnitude), false) => return Ok(Scorer::by_magnitude(top)),
            _ => return Ok(dictionary.scorer(top)),
        };
        Err(Failure::Message(format!(
            "{flag} conflicts with the dictionary's metric, which is {metric}"
        )))
    }

    /// Searches for the first `count` rows.
    fn stream(
        &self,
        dictionary: &Dictionary,
        (queries, count): (&Queries, usize),
        filters: &Filters<'_>,
        results: &mut Results,
    ) -> Outcome {
        let (scorer, mut room) = (self.scorer(dictionary)?, Room::default());
        let (mut first, mut batch) = (0, dictionary.batch_rows(self.top.map_or(1, usize::from)));
        let mut progress = Progress::new();
        progress.start(count as u64, "rows");
        let (mut statistics, mut route, started) = (Statistics::default(), None, Instant::now());
        while first < count {
            let part = first..count.min(first + batch);
            let (dictionary, rows) =
                (filters.of(dictionary, part.clone())?, queries.read(part.clone(), &mut room)?);
            let mut write = |found: Lists<'_, '_>, on: &Route, work| {
                statistics += work;
                route.get_or_insert_with(|| on.clone());
                let id = |atom| dictionary.id(atom).expect("a search finds only live atoms");
                progress
                    .bar
                    .suspend(|| results.write(part.clone().map(|row| queries.id(row)), found, id))
            };
            if self.narrowing.threshold.is_none() {
                let found = scorer.search(&dictionary, rows)?;
                write(&mut found.iter(), found.route(), found.statistics())?;
            } else {
                let cap = if rows.rows() > 1 { BATCH_MATCHES } else { usize::MAX };
                match scorer.range_search(&dictionary, rows, cap) {
                    Err(Error::Limit(Limit::Matches { .. })) => {
                        batch = rows.rows().div_ceil(4);
                        continue;
                    }
                    Err(error) => return Err(error.into()),
                    Ok(found) => write(&mut found.iter(), found.route(), found.statistics())?,
                }
            }
            progress.bar.inc(rows.rows() as u64);
            first += rows.rows();
        }
        drop(progress);

        if let Some(route) = route {
            let (rows, atoms, seconds) =
                (count, dictionary.entries(), started.elapsed().as_secs_f64());
            let path = match (statistics.device_batches, statistics.host_batches) {
                (0, _) | (_, 0) => route.to_string(),
                (device, host) => format!("the GPU for {device} batches and the CPU for {host}"),
            };
            note(format_args!("searched {rows}×{atoms} in {seconds:.2} s on {path}"));
        }
        Ok(())
    }
}
