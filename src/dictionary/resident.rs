//! One back end's copy of a dictionary, and the searches of it.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use crate::{
    Engine, Result,
    backend::{Array, Atoms, MatrixView, Op, Readback, Results, Scratch, Search, Searcher},
    memory::split,
    numbers::{Matrix, Packing},
    plan::search::{Format, Metric, tiles::Tiling},
    results::{Rank, Shortlists},
};

/// A clone shares all its memory.
#[derive(Clone)]
pub(super) struct Resident {
    pub engine: Engine,
    pub atoms: Atoms,
    /// The same with only those that a strict filter allows, for searches that gain by it.
    pub listed: Option<Atoms>,
    pub searcher: Arc<dyn Searcher>,
    /// For cosine scores over a tensor: the tensor, of which `atoms` is a normalised copy.
    source: Option<MatrixView>,
    /// One more than the version of `source` that the copy was last made from.
    copied: Arc<AtomicU64>,
}

/// How a search goes on one copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Method {
    pub rank: Rank,
    pub tiling: Tiling,
    /// Whether it walks only the [listed](Resident::listed) atoms.
    pub is_listed: bool,
}

/// The rows of a search.
#[derive(Clone, Copy)]
pub(super) enum Rows<'a> {
    Host(Matrix<'a>),
    /// Already in the copy's engine.
    Resident(&'a MatrixView),
}

impl Rows<'_> {
    /// Runs of at most `most` rows that lie together.
    pub fn batches(self, most: usize) -> Vec<Range<usize>> {
        match self {
            Self::Host(matrix) => split(0..matrix.rows(), most).collect(),
            Self::Resident(matrix) => matrix.pieces().flat_map(|held| split(held, most)).collect(),
        }
    }
}

/// What a copy is like, whatever its values.
#[derive(Clone, Copy)]
pub(super) struct Form {
    pub count: usize,
    pub format: Format,
    pub screen: bool,
}

impl Resident {
    /// Words that are converted or sent at a time.
    pub const BATCH: usize = 1 << 22;

    /// Atoms in `viewed`, or else in new memory that has yet to be written.
    pub fn new(engine: &Engine, form: Form, viewed: Option<&Array>) -> Result<Self> {
        let Form { count, format, screen } = form;
        let (backend, cosine) = (engine.as_backend(), format.metric == Metric::Cosine);
        backend.limits().rows_per_binding(format.width.max(format.words()))?;
        let records = match viewed.filter(|_| !cosine) {
            Some(array) => array.clone(),
            None => Array::streamed(backend, "atoms", count, format.words())?,
        };
        let atoms =
            Atoms { screen, is_viewed: viewed.is_some(), ..Atoms::new(format, records, count) };
        let matrix = |array: &Array| MatrixView::new(array.clone(), count, format.width);
        Ok(Self { source: viewed.filter(|_| cosine).map(matrix), ..Self::of(engine, atoms) })
    }

    pub fn of(engine: &Engine, atoms: Atoms) -> Self {
        let (engine, searcher) = (engine.clone(), engine.searcher().into());
        Self { engine, atoms, listed: None, searcher, source: None, copied: Arc::default() }
    }

    /// Overwrites atoms from `first` on.
    pub fn write(&self, first: usize, matrix: Matrix<'_>) -> Result<()> {
        let (backend, format) = (self.engine.as_backend(), self.atoms.format);
        let batch = Self::BATCH.div_ceil(format.width).min(matrix.rows()).max(1);
        let room = match format.packing.is_packed() {
            true => None,
            false => self.room_to_normalise(&mut Scratch::default(), batch, false)?,
        };
        for rows in split(0..matrix.rows(), batch) {
            let to = self.atoms.records.slice(first + rows.start..first + rows.end);
            let written =
                room.as_ref().map_or_else(|| to.clone(), |room| room.slice(0..rows.len()));
            written.array.write(backend, &format.records(matrix.slice(rows)?))?;
            if room.is_some() {
                backend.run(&[Op::Normalise { from: written, to }], None)?;
            }
        }
        self.searcher.refresh(&self.atoms, first..first + matrix.rows())
    }

    /// Some atoms, as they are scored.
    pub fn read(&self, atoms: &[u32]) -> Result<Readback<Vec<f32>>> {
        self.catch_up()?;
        let (format, mut views) = (self.atoms.format, Vec::new());
        for run in atoms.chunk_by(|a, b| a + 1 == *b) {
            let first = run[0] as usize;
            views.extend_from_slice(
                self.atoms.records.slice(first..first + run.len()).array.views(),
            );
        }
        let records = self.engine.as_backend().read(&views)?.handling(atoms.len() * format.width);
        Ok(records.map(move |records| format.values(records)))
    }

    /// New memory that holds these words.
    pub fn array(&self, label: &str, words: &[u32]) -> Result<Array> {
        let array = Array::matrix(self.engine.as_backend(), label, words.len(), 1)?;
        array.write(self.engine.as_backend(), words).map(|()| array)
    }

    pub fn set_bias(&mut self, words: Option<&[u32]>) -> Result<()> {
        self.atoms.bias = words.map(|words| self.array("bias", words)).transpose()?;
        self.atoms.is_bias_viewed = false;
        Ok(())
    }

    /// Takes a bit for each atom.
    pub fn set_mask(&mut self, words: Option<&[u32]>) -> Result<()> {
        self.atoms.mask = words.map(|words| self.mask(words)).transpose()?;
        self.atoms.own_mask = self.atoms.mask.clone();
        Ok(())
    }

    pub fn mask(&self, words: &[u32]) -> Result<Array> {
        Ok(self.array("mask", words)?.packed(Packing::Bits))
    }

    /// Memory for a batch of rows, if they must be normalised before they are scored.
    pub fn room_to_normalise(
        &self,
        scratch: &mut Scratch,
        rows: usize,
        recorded: bool,
    ) -> Result<Option<MatrixView>> {
        let (backend, shape) = (self.engine.as_backend(), (rows, self.atoms.width()));
        // The caller's encoder may be submitted in the middle of a later search.
        let name = if recorded { "recorded cosine rows" } else { "cosine rows" };
        let cosine = self.atoms.format.metric == Metric::Cosine;
        cosine.then(|| scratch.matrix(backend, name, shape)).transpose()
    }

    /// Writes `matrix` to the first rows of `room`, and returns those.
    fn upload(&self, matrix: Matrix<'_>, room: &MatrixView) -> Result<MatrixView> {
        let to = room.slice(0..matrix.rows());
        to.array.write(self.engine.as_backend(), bytemuck::cast_slice(&matrix.to_f32()))?;
        Ok(to)
    }

    /// What brings a normalised copy up to date with the tensor that it is of.
    pub fn renormalise(&self) -> Option<Op> {
        Some(Op::Normalise { from: self.source.clone()?, to: self.atoms.records.clone() })
    }

    /// Does that now, unless the back end can tell that the tensor has not changed.
    pub fn catch_up(&self) -> Result<()> {
        let version = self.source.as_ref().and_then(|source| source.array.version());
        let stamp = version.map(|version| version + 1);
        if stamp != Some(self.copied.load(Ordering::Acquire))
            && let Some(op) = self.renormalise()
        {
            self.engine.as_backend().run(&[op], None)?;
            self.copied.store(stamp.unwrap_or(0), Ordering::Release);
        }
        Ok(())
    }

    /// The search of one batch. `room` is from [`Self::room_to_normalise`].
    pub fn batch(
        &self,
        mut rows: MatrixView,
        room: Option<&MatrixView>,
        Method { rank, tiling, is_listed }: Method,
        results: Results,
    ) -> Search<'_> {
        let before = Vec::from_iter(room.map(|room| {
            let to = room.slice(0..rows.rows());
            Op::Normalise { from: std::mem::replace(&mut rows, to.clone()), to }
        }));
        let atoms = self.listed.as_ref().filter(|_| is_listed).unwrap_or(&self.atoms);
        Search { before, atoms, rows, rank, tiling, results }
    }

    /// Fills `found` a batch at a time, sending each while the one before is still being scored.
    pub async fn search(
        &self,
        rows: Rows<'_>,
        how: Method,
        found: &mut Shortlists,
        waiting: Waiting,
    ) -> Result<()> {
        let (backend, batch, stride) = (self.engine.as_backend(), how.tiling.batch, found.stride());
        self.catch_up()?;
        let mut scratch = self.searcher.take_scratch();
        let normalised = self.room_to_normalise(&mut scratch, batch, false)?;
        let mut each_row = |name, width| scratch.matrix(backend, name, (batch, width));
        let results = Results {
            atoms: each_row("shortlists' atoms", stride)?.array,
            scores: each_row("shortlists' scores", stride)?.array,
            counts: each_row("shortlists' counts", 1)?.array,
            stride,
        };

        let start = |part: Range<usize>| {
            let (batch, passing) = match rows {
                Rows::Host(matrix) => {
                    let room = each_row("rows", matrix.width())?;
                    (self.upload(matrix.slice(part.clone())?, &room)?, &[][..])
                }
                Rows::Resident(matrix) => (matrix.slice(part.clone()), matrix.array.views()),
            };
            let search = self.batch(batch, normalised.as_ref(), how, results.slice(0..part.len()));
            Result::<_>::Ok((part.start, self.searcher.search_and_read(&search, passing)?))
        };
        let mut batches = rows.batches(batch).into_iter().map(start);
        let ahead = if matches!(waiting, Waiting::YieldOnceSent) { usize::MAX } else { 1 };
        let mut sent = batches.by_ref().take(ahead).collect::<Result<VecDeque<_>>>()?;
        while let Some((first, readback)) = sent.pop_front() {
            sent.extend(batches.next().transpose()?);
            let (words, statistics) = waiting.finish(readback).await?;
            found.statistics += statistics;
            found.fill(first, &words);
        }
        self.searcher.return_scratch(scratch);
        Ok(())
    }

    /// Bytes of the atoms, their bias and mask, and the screens' copies.
    pub fn bytes(&self) -> u64 {
        4 * self.atoms.arrays().map(Array::len).sum::<usize>() as u64 + self.searcher.bytes()
    }
}

/// How a search waits for each batch.
#[derive(Clone, Copy)]
pub(super) enum Waiting {
    Yield,
    /// Not until all are sent, so that the task cannot change a viewed tensor between two.
    YieldOnceSent,
    #[cfg(not(target_family = "wasm"))]
    Block,
}

impl Waiting {
    pub async fn finish<T>(self, readback: Readback<T>) -> Result<T> {
        match self {
            Self::Yield | Self::YieldOnceSent => readback.await,
            #[cfg(not(target_family = "wasm"))]
            Self::Block => readback.wait(),
        }
    }
}
