//! Searches that stay on the device.

use std::sync::atomic::AtomicU64;

use super::{Dictionary, Scorer};
use crate::{
    BufferRange, Error, Result, Tensor,
    backend::{Array, Op, Results, Search, Target, find_overlap},
    memory::{Size, split},
    search::{Reason, Route, Statistics},
    tensor::checked_len,
};

/// Where a search on the device leaves its results, in the caller's buffers. Row `b`'s shortlist starts
/// at index `b·s`, and the slots past its count are set to 0.
///
/// ```
/// use wgfuse::{BufferRange, Dictionary, Scorer, ShortlistBuffers, Tensor, wgpu};
///
/// /// Leaves the best 4 atoms of each of 10 rows in `out`: 40 atoms, 40 scores, then 10 counts.
/// fn record(
///     encoder: &mut wgpu::CommandEncoder,
///     dictionary: &Dictionary,
///     rows: &Tensor,
///     out: &wgpu::Buffer,
/// ) -> wgfuse::Result<()> {
///     let [atoms, scores, counts] = [0..160, 160..320, 320..360].map(|at| BufferRange::new(out, at));
///     let results = ShortlistBuffers::new(atoms, scores, counts);
///     Scorer::by_value(4).record(encoder, dictionary, rows, &results)?;
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug)]
pub struct ShortlistBuffers {
    atoms: BufferRange,
    scores: BufferRange,
    counts: BufferRange,
}

impl ShortlistBuffers {
    /// Ranges of exactly `u32[B×s]`, `f32[B×s]` and `u32[B]`. They may share a buffer.
    pub fn new(
        atoms: impl Into<BufferRange>,
        scores: impl Into<BufferRange>,
        counts: impl Into<BufferRange>,
    ) -> Self {
        Self { atoms: atoms.into(), scores: scores.into(), counts: counts.into() }
    }
}

impl Scorer {
    /// Records a search into an encoder of the engine's device. `rows` has a row for each first
    /// index, or is one row. It always runs on the device, and nothing is read back.
    ///
    /// The whole search goes into the one encoder, so split a very large one over several submits
    /// where a driver resets a GPU that stays busy. On Metal, submit at least every 1,000 searches,
    /// [as for steps](crate::Optimizer::record).
    ///
    /// # Errors
    /// [`Error::Shape`] if the widths differ; [`Error::Tensor`] for results of the wrong size or
    /// that overlap anything; [`Error::Unsupported`] unless the dictionary is on a device;
    /// [`Error::Budget`]. Nothing has been recorded then.
    pub fn record(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        dictionary: &Dictionary,
        rows: &Tensor,
        results: &ShortlistBuffers,
    ) -> Result<Statistics> {
        self.on_device(dictionary, rows, results, dictionary.engine.recording(encoder)?)
    }

    /// Submits what [`Self::record`] records, on wgpu or on cuda, and does not wait.
    ///
    /// # Errors
    /// As there.
    pub fn search_into(
        &self,
        dictionary: &Dictionary,
        rows: &Tensor,
        results: &ShortlistBuffers,
    ) -> Result<Statistics> {
        self.on_device(dictionary, rows, results, None)
    }

    fn on_device(
        &self,
        dictionary: &Dictionary,
        rows: &Tensor,
        results: &ShortlistBuffers,
        target: Target<'_>,
    ) -> Result<Statistics> {
        let (engine, width) = (&dictionary.engine, dictionary.width);
        let copy = dictionary.on_device.as_ref().ok_or_else(|| dictionary.missing_device_copy())?;
        let size = Size::of(rows.shape());
        dictionary
            .require_width("rows", if rows.shape().len() < 2 { size.len } else { size.width })?;
        let (array, count) = (rows.on(engine)?, size.len / width);
        let route = Route { backend: engine.backend(), reason: Reason::Required };
        let plan = self.plan_on(copy, route, self.workload(dictionary, count)?)?.admit()?;
        let results = self.resolve(results, dictionary, rows, count)?;

        let (mut workspace, screened) = (copy.take_workspace(), AtomicU64::new(0));
        let normalised =
            copy.room_to_normalise(&mut workspace, plan.tiling.batch, target.is_some())?;
        let mut ops = Vec::from_iter(copy.renormalise());
        for (held, _) in array.pieces() {
            for batch in split(held.start / width..held.end / width, plan.tiling.batch) {
                let mut rows = array.slice_rows(batch.clone(), width);
                if let Some(normalised) = &normalised {
                    let to = normalised.slice(0..rows.len());
                    ops.push(Op::Normalise {
                        from: std::mem::replace(&mut rows, to.clone()),
                        to,
                        width,
                    });
                }
                let (atoms, rank, tiling, results) =
                    (&copy.atoms, self.rank, plan.tiling, results.slice(batch));
                ops.push(Op::Search(Search {
                    atoms,
                    rows,
                    rank,
                    tiling,
                    results,
                    screened: &screened,
                }));
            }
        }
        let callers = [array, &results.atoms, &results.scores, &results.counts].map(Array::views);
        engine.as_backend().run_cached(&ops, &mut workspace.bindings, &callers.concat(), target)?;
        copy.return_workspace(workspace);
        Ok(plan.statistics())
    }

    fn resolve(
        &self,
        buffers: &ShortlistBuffers,
        dictionary: &Dictionary,
        rows: &Tensor,
        count: usize,
    ) -> Result<Results> {
        const NAME: &str = "results";
        if i32::try_from(self.top).is_err() {
            return Err(Error::setting("top", "must be below 2³¹ for results on the device"));
        }
        let (engine, slots) = (&dictionary.engine, checked_len(NAME, &[count, self.top])?);
        let results = Results {
            atoms: buffers.atoms.array(engine, NAME, "atoms", slots)?,
            scores: buffers.scores.array(engine, NAME, "scores", slots)?,
            counts: buffers.counts.array(engine, NAME, "counts", count)?,
            stride: self.top,
        };
        // The inputs may overlap one another, so each is set against the results alone.
        for input in dictionary.viewed()?.into_iter().chain([rows]) {
            let arrays = [
                ("atoms", &results.atoms),
                ("scores", &results.scores),
                ("counts", &results.counts),
                (input.name.as_str(), &input.array),
            ];
            let views = arrays
                .into_iter()
                .flat_map(|(label, array)| array.views().iter().map(move |v| (label, v)));
            if let Some([a, b]) = find_overlap(views) {
                return Err(Error::tensor(
                    NAME,
                    format!("cannot be written: {a:?} overlaps {b:?}"),
                ));
            }
        }
        Ok(results)
    }
}
