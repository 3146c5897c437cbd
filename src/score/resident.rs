//! One back end's copy of a dictionary, and the searches of it.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicU64, Ordering},
};

use parking_lot::Mutex;

use crate::{
    Engine, Result,
    backend::{
        Array, Atoms, BindingCache, Op, Readback, Results, Scratch, Search, cpu::ScreenCache,
    },
    memory::split,
    numbers::Matrix,
    search::{Rank, Shortlists, tiles::Tiling},
};

pub(super) struct Resident {
    pub engine: Engine,
    pub atoms: Atoms,
    cosine: bool,
    /// For cosine scores over a tensor: the tensor, of which `atoms` is a normalised copy.
    source: Option<Array>,
    /// One more than the version of `source` that the copy was last made from.
    copied: AtomicU64,
    /// What earlier searches have left for the next.
    idle: Mutex<Vec<Workspace>>,
}

/// A batch's rows and results, and the bind groups that reach them. One search has it at a time.
#[derive(Default)]
pub(super) struct Workspace {
    scratch: Scratch,
    pub bindings: BindingCache,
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
        let atoms = Atoms { values, count, width, bias: None, mask: None, subset: None, screen };
        let source = viewed.filter(|_| cosine).cloned();
        let (copied, idle) = Default::default();
        Ok(Self { engine: engine.clone(), atoms, cosine, source, copied, idle })
    }

    /// Overwrites atoms from `first` on.
    pub fn write(&self, first: usize, matrix: Matrix<'_>) -> Result<()> {
        /// Elements converted and sent at a time.
        const BATCH: usize = 1 << 22;
        let width = self.atoms.width;
        let batch = BATCH.div_ceil(width).min(matrix.rows()).max(1);
        let (backend, mut workspace) = (self.engine.as_backend(), Workspace::default());
        let given = self.room_to_normalise(&mut workspace, batch, false)?;
        for rows in split(0..matrix.rows(), batch) {
            let to = self.atoms.values.slice_rows(first + rows.start..first + rows.end, width);
            if let Some(normalise) = self.upload(matrix.slice(rows)?, given.as_ref(), &to)? {
                backend.run(&[normalise], None)?;
            }
        }
        let changed = first..first + matrix.rows();
        backend.run(&[Op::Refresh { atoms: &self.atoms, changed }], None)
    }

    /// New memory that holds a word for each atom.
    pub fn per_atom(&self, label: &str, words: &[u32]) -> Result<Array> {
        let array = Array::matrix(self.engine.as_backend(), label, words.len(), 1)?;
        array.write(self.engine.as_backend(), words).map(|()| array)
    }

    pub fn take_workspace(&self) -> Workspace {
        self.idle.lock().pop().unwrap_or_default()
    }

    pub fn return_workspace(&self, workspace: Workspace) {
        /// As many threads as this can search a device again and again without allocating.
        const MOST: usize = 4;
        let mut idle = self.idle.lock();
        if self.engine.backend().is_device() && idle.len() < MOST {
            idle.push(workspace);
        }
    }

    /// Memory for a batch of rows, if they must be normalised before they are scored.
    pub fn room_to_normalise(
        &self,
        workspace: &mut Workspace,
        rows: usize,
        recorded: bool,
    ) -> Result<Option<Array>> {
        let (backend, shape) = (self.engine.as_backend(), (rows, self.atoms.width));
        // The caller's encoder may be submitted in the middle of a later search.
        let name = if recorded { "recorded cosine rows" } else { "cosine rows" };
        self.cosine.then(|| workspace.scratch.matrix(backend, name, shape)).transpose()
    }

    /// Writes `matrix` to `to`; or else to `given`, and returns what will normalise it into `to`.
    fn upload(
        &self,
        matrix: Matrix<'_>,
        given: Option<&Array>,
        to: &Array,
    ) -> Result<Option<Op<'_>>> {
        let values = matrix.to_f32();
        let given = given.map(|given| given.slice(0..values.len()));
        given
            .as_ref()
            .unwrap_or(to)
            .write(self.engine.as_backend(), bytemuck::cast_slice(&values))?;
        Ok(given.map(|from| Op::Normalise { from, to: to.clone(), width: matrix.width() }))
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
        let mut workspace = self.take_workspace();
        let given = self.room_to_normalise(&mut workspace, batch, false)?;
        let mut each_row = |name, width| workspace.scratch.matrix(backend, name, (batch, width));
        let scored = each_row("rows", rows.width())?;
        let results = Results {
            atoms: each_row("shortlists' atoms", stride)?,
            scores: each_row("shortlists' scores", stride)?,
            counts: each_row("shortlists' counts", 1)?,
            stride,
        };

        let screened = AtomicU64::new(0);
        let start = |part: std::ops::Range<usize>| {
            let (batch, results) =
                (scored.slice_rows(0..part.len(), rows.width()), results.slice(0..part.len()));
            let normalise = self.upload(rows.slice(part.clone())?, given.as_ref(), &batch)?;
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
            let ops = Vec::from_iter(normalise.into_iter().chain([Op::Search(search)]));
            let readback = backend.run_and_read(&ops, &mut workspace.bindings, &views)?;
            Result::<_>::Ok((part.start, readback))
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
        self.return_workspace(workspace);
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
