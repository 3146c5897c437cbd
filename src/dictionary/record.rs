//! Searches that stay on the device.

use super::{Dictionary, Scorer, resident::Rows};
use crate::{
    BufferRange, Error, Result, Tensor,
    backend::{Results, Target, find_overlap},
    results::{Reason, Route, Statistics},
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
    /// The first search of a large dictionary also makes the
    /// [screen's](crate::DictionaryBuilder::screen) copy, in a submit of its own.
    ///
    /// The whole search goes into the one encoder, so split a very large one over several submits
    /// where a driver resets a GPU that stays busy. On Metal, submit at least every 1,000 searches,
    /// [as for steps](crate::Optimizer::record).
    ///
    /// # Errors
    /// [`Error::Shape`] if the widths differ; [`Error::Tensor`] for results of the wrong size or
    /// that overlap anything; [`Error::Unsupported`] unless the dictionary is on a device, or if its
    /// filter allows or [excludes](crate::Filter::exclude) atoms for each row; [`Error::Budget`]. Nothing has been recorded then.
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
        let copy = dictionary.on_device.as_ref().ok_or_else(|| dictionary.missing_device_copy())?;
        if dictionary.row_lists().is_some() {
            return Err(Error::Unsupported(
                "a search that stays on the device cannot allow or exclude atoms for each row"
                    .into(),
            ));
        }
        let matrix = dictionary.rows_of(rows)?;
        let route = Route { backend: dictionary.engine.backend(), reason: Reason::Required };
        let plan = self.plan_on(copy, route, self.workload(dictionary, matrix.rows())?)?.admit()?;
        let results = self.resolve(results, dictionary, rows, matrix.rows())?;

        let (mut scratch, how) = (copy.searcher.take_scratch(), plan.method);
        let room = copy.room_to_normalise(&mut scratch, how.tiling.batch, target.is_some())?;
        let mut batches = Vec::from_iter(
            Rows::Resident(&matrix).batches(how.tiling.batch).into_iter().map(|rows| {
                copy.batch(matrix.slice(rows.clone()), room.as_ref(), how, results.slice(rows))
            }),
        );
        if let Some(first) = batches.first_mut() {
            first.before.extend(copy.renormalise());
        }
        let callers = [matrix.array.views(), &results.views()].concat();
        copy.searcher.search(&batches, &callers, target)?;
        copy.searcher.return_scratch(scratch);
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
                .flat_map(|(label, array)| array.views().iter().map(move |v| (label, v, true)));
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
