//! One back end's copy of a dictionary, and the searches of it.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicU64, Ordering},
};

use crate::{
    Engine, Result,
    backend::{Array, Atoms, Op, Readback, Results, Search, cpu::ScreenCache},
    data::{Matrix, Rank, Shortlists, split},
    plan::tiles::Tiling,
};

pub(super) struct Resident {
    pub engine: Engine,
    pub atoms: Atoms,
    cosine: bool,
    /// For cosine scores over a tensor: the tensor, of which `atoms` is a normalised copy.
    source: Option<Array>,
    /// One more than the version of `source` that the copy was last made from.
    copied: AtomicU64,
}

/// What a copy is like, whatever its values.
#[derive(Clone, Copy)]
pub(super) struct Form {
    pub count: usize,
    pub width: usize,
    pub cosine: bool,
    pub screen: bool,
}

impl Resident {
    /// Atoms in `viewed`, or else in new memory that has yet to be written.
    pub fn new(engine: &Engine, form: Form, viewed: Option<&Array>) -> Result<Self> {
        let Form { count, width, cosine, screen } = form;
        engine.as_backend().limits().rows_per_binding(width)?;
        let values = match viewed.filter(|_| !cosine) {
            Some(array) => array.clone(),
            None => Array::matrix(engine.as_backend(), "atoms", count, width)?,
        };
        let screen = screen.then(ScreenCache::default);
        let atoms = Atoms { values, count, width, bias: None, mask: None, screen };
        let source = viewed.filter(|_| cosine).cloned();
        Ok(Self { engine: engine.clone(), atoms, cosine, source, copied: AtomicU64::new(0) })
    }

    /// Overwrites atoms from `first` on.
    pub fn write(&self, first: usize, matrix: Matrix<'_>) -> Result<()> {
        /// Elements converted and sent at a time.
        const BATCH: usize = 1 << 22;
        let width = self.atoms.width;
        let batch = BATCH.div_ceil(width).min(matrix.rows()).max(1);
        let given = self.cosine.then(|| self.scratch(batch)).transpose()?;
        for rows in split(0..matrix.rows(), batch) {
            let to = self.atoms.values.slice_rows(first + rows.start..first + rows.end, width);
            self.upload(matrix.slice(rows)?, given.as_ref(), &to)?;
        }
        let changed = first..first + matrix.rows();
        self.engine.as_backend().run(&[Op::Refresh { atoms: &self.atoms, changed }], None)
    }

    /// New memory that holds a word for each atom.
    pub fn per_atom(&self, label: &str, words: &[u32]) -> Result<Array> {
        let array = Array::matrix(self.engine.as_backend(), label, words.len(), 1)?;
        array.write(self.engine.as_backend(), words).map(|()| array)
    }

    /// Memory for a batch of rows, if they must be normalised before they are scored.
    pub fn room_to_normalise(&self, rows: usize) -> Result<Option<Array>> {
        self.cosine.then(|| self.scratch(rows)).transpose()
    }

    fn scratch(&self, rows: usize) -> Result<Array> {
        Array::matrix(self.engine.as_backend(), "rows", rows, self.atoms.width)
    }

    /// Writes `matrix` to `to`; normalised, if there is room to put it first as given.
    fn upload(&self, matrix: Matrix<'_>, given: Option<&Array>, to: &Array) -> Result<()> {
        let (backend, values) = (self.engine.as_backend(), matrix.to_f32());
        let Some(given) = given else { return to.write(backend, bytemuck::cast_slice(&values)) };
        let from = given.slice(0..values.len());
        from.write(backend, bytemuck::cast_slice(&values))?;
        backend.run(&[Op::Normalise { from, to: to.clone(), width: matrix.width() }], None)
    }

    /// What brings a normalised copy up to date with the tensor that it is of.
    pub fn renormalise(&self) -> Option<Op<'_>> {
        let (from, to) = (self.source.clone()?, self.atoms.values.clone());
        Some(Op::Normalise { from, to, width: self.atoms.width })
    }

    /// Does that now, unless the back end can tell that the tensor has not changed.
    fn catch_up(&self) -> Result<()> {
        let stamp = self.source.as_ref().and_then(Array::version).map(|version| version + 1);
        if stamp != Some(self.copied.load(Ordering::Acquire))
            && let Some(op) = self.renormalise()
        {
            self.engine.as_backend().run(&[op], None)?;
            self.copied.store(stamp.unwrap_or(0), Ordering::Release);
        }
        Ok(())
    }

    /// Fills `found` a batch at a time, sending each while the one before is still being scored.
    pub async fn search(
        &self,
        rows: Matrix<'_>,
        (rank, tiling): (Rank, Tiling),
        found: &mut Shortlists,
        waiting: Waiting,
    ) -> Result<()> {
        let (backend, batch, stride) = (self.engine.as_backend(), tiling.batch, found.stride());
        self.catch_up()?;
        let (scored, given) = (self.scratch(batch)?, self.room_to_normalise(batch)?);
        let results = Results {
            atoms: Array::matrix(backend, "shortlists", batch, stride)?,
            scores: Array::matrix(backend, "shortlists", batch, stride)?,
            counts: Array::matrix(backend, "shortlists", batch, 1)?,
            stride,
        };

        let screened = AtomicU64::new(0);
        let start = |part: std::ops::Range<usize>| {
            let (batch, results) =
                (scored.slice_rows(0..part.len(), rows.width()), results.slice(0..part.len()));
            self.upload(rows.slice(part.clone())?, given.as_ref(), &batch)?;
            let views =
                [&results.atoms, &results.scores, &results.counts].map(Array::views).concat();
            let search = Search {
                atoms: &self.atoms,
                rows: batch,
                rank,
                tiling,
                results,
                screened: &screened,
            };
            backend.run(&[Op::Search(search)], None)?;
            backend.read(&views).map(|readback| (part.start, readback))
        };
        let mut batches = split(0..rows.rows(), batch).map(start);
        let ahead = if matches!(waiting, Waiting::YieldOnceSent) { usize::MAX } else { 1 };
        let mut sent = batches.by_ref().take(ahead).collect::<Result<VecDeque<_>>>()?;
        while let Some((first, readback)) = sent.pop_front() {
            sent.extend(batches.next().transpose()?);
            let words = waiting.finish(readback).await?;
            if self.engine.backend().is_device() {
                found.statistics.bytes_read_back += size_of_val(&*words) as u64;
            }
            found.fill(first, &words);
        }
        found.statistics.screened_scores = screened.load(Ordering::Relaxed);
        Ok(())
    }

    /// Bytes of the atoms, their bias and mask, and the screen's copy.
    pub fn bytes(&self) -> u64 {
        let Atoms { values, bias, mask, screen, .. } = &self.atoms;
        let words: usize = bias.iter().chain(mask).chain([values]).map(Array::len).sum();
        4 * words as u64 + screen.as_ref().map_or(0, ScreenCache::bytes)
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
    async fn finish<T>(self, readback: Readback<T>) -> Result<T> {
        match self {
            Self::Yield | Self::YieldOnceSent => readback.await,
            #[cfg(not(target_family = "wasm"))]
            Self::Block => readback.wait(),
        }
    }
}
