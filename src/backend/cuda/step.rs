//! A step on a card: one launch of each stage covers all tensors, through a table of pointers.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use parking_lot::Mutex;

use super::{Cuda, driver::THREADS, memory};
use crate::{
    Error, Result,
    backend::{
        Array, Backend, Buffer, StepJob, StepTensor, Stepper, Subset, Target, View,
        device::{
            muon::{self, Wave},
            rows::{MarkArgs, RowsTable},
            step::{self, Launch, Stage},
            table,
        },
    },
    hardware::Profile,
    memory::Shape,
    numbers::BLOCK,
    plan::step::{Chunk, GuardConstants, Settings, slot},
    shader::{Shared, layout},
};

/// Elements in a chunk at most: eight vectors for each thread of its block.
const CHUNK: usize = 8192;

layout! {
    #[derive(Pod, Zeroable)]
    pub(super) struct ChunkRecord {
        /// In bytes from its tensor's bases, wrapping around.
        offsets: [u64; slot::COUNT],
        tensor: u32,
        len: u32,
        first_scale: u32,
        first_block: u32,
        first_row: u32,
        first_column: u32,
        packings: [u8; slot::COUNT.next_multiple_of(8)],
    }

    pub(super) struct StepArgs {
        guard: u64 as "const GuardConstants*",
        groups: u64 as "const GroupConstants*",
        scales: u64 as "const float*",
        tensors: u64 as "TensorRecord*",
        chunks: u64 as "const ChunkRecord*",
        /// Where each of each tensor's arrays begins, or 0 for one that it lacks.
        bases: u64 as "const u64*",
        /// Null if all are active.
        rows: u64 as "const RowsRecord*",
        /// Two sums of squares for each chunk.
        partials: u64 as "double*",
        state: u64 as "GuardState*",
        /// Each tensor's updates so far, and the epoch of its group in which they were counted.
        counts: u64 as "u32*",
        excluded: u64 as "const u32*",
        /// Of the tensors or chunks that the launch covers.
        count: u64,
        /// Whether those are the chunks of one of Muon's waves.
        is_wave: u64,
    }

    pub(super) struct MarkingArgs: MarkArgs {
        gradient: u64 as "const u32*",
        marks: u64 as "u32*",
    }
}

pub(super) struct Steps {
    cuda: Arc<Cuda>,
    head: View,
    /// What it will hold once the stream gets there.
    staged: Mutex<Vec<u32>>,
    tensors: View,
    excluded: View,
    bases: View,
    /// Grows to fit.
    rows: Mutex<Option<View>>,
    shapes: Vec<Shape>,
    /// The tensors' memory, which the bases point into.
    arrays: Vec<StepTensor>,
    args: StepArgs,
    launches: Vec<Launch>,
    /// Each with the records of its own chunks.
    waves: Vec<(Wave, View)>,
    /// All else that the arguments point into.
    _buffers: [Buffer; 4],
}

impl Steps {
    pub fn new(cuda: Arc<Cuda>, mut job: StepJob<'_>) -> Result<Self> {
        let waves = muon::plan((&*cuda, Profile::Hardware), &mut job)?;
        let ((plan, buffers), tensors) = (job.chunks(CHUNK), job.tensors.len());
        let chunks = plan.chunks.len();
        if i32::try_from(chunks.max(tensors)).is_err() {
            return Err(Error::limit(format!("{chunks} chunks do not fit one launch")));
        }
        let bases = bases(&job.tensors);
        let record = |chunk: &Chunk| ChunkRecord {
            offsets: std::array::from_fn(|slot| {
                chunk.places[slot].map_or(0, |(buffer, offset)| {
                    let address = buffers[buffer].cuda().address() + 4 * offset as u64;
                    address.wrapping_sub(bases[chunk.tensor][slot])
                })
            }),
            tensor: chunk.tensor as u32,
            len: chunk.len as u32,
            first_scale: table::first_scale(&job, chunk),
            first_block: (chunk.first / BLOCK) as u32,
            first_row: table::first_cell(&job, chunk).0,
            first_column: table::first_cell(&job, chunk).1,
            packings: std::array::from_fn(|slot| chunk.packings.get(slot).map_or(0, |&p| p as u8)),
        };
        let records_of = |tensors: &[usize]| {
            let chunks =
                tensors.iter().flat_map(|&tensor| &plan.chunks[plan.tensors[tensor].clone()]);
            cuda.filled(bytemuck::cast_slice(&Vec::from_iter(chunks.map(record))))
        };
        let records = records_of(&job.order)?;
        let waves = waves.into_iter().map(|wave| records_of(&wave.tensors).map(|it| (wave, it)));
        let waves = waves.collect::<Result<Vec<_>>>()?;
        let (words, scales_at) = table::head(job.settings);
        let (head, excluded) = (cuda.storage(words.len())?, cuda.storage(tensors)?);
        let tensors = cuda.filled(bytemuck::cast_slice(&table::tensors(&job, &plan)))?;
        let partials = cuda.storage(2 * chunks * size_of::<f64>() / 4)?;
        let bases = cuda.filled(bytemuck::cast_slice(&bases))?;
        let args = StepArgs {
            guard: head.address(),
            groups: head.slice(GuardConstants::WORDS..head.len).address(),
            scales: head.slice(scales_at..head.len).address(),
            tensors: tensors.address(),
            chunks: records.address(),
            bases: bases.address(),
            rows: 0,
            partials: partials.address(),
            state: job.guard.address(),
            counts: job.counts.address(),
            excluded: excluded.address(),
            count: 0,
            is_wave: 0,
        };

        let launches = step::plan(&job, chunks);
        cuda.driver.function(Stage::Exclude.name())?;
        for launch in &launches {
            if let Launch::Run(stage, _) = launch {
                cuda.driver.function(stage.name())?;
            }
        }
        if !waves.is_empty() {
            // A driver may load each kernel at its first use, and find no room in the middle of a step.
            cuda.warm_up()?;
        }
        let _buffers = [records, partials, job.guard, job.counts].map(|view| view.buffer);
        let (staged, rows) = Default::default();
        let (shapes, arrays) =
            (job.tensors.iter().map(|tensor| tensor.shape).collect(), job.tensors);
        Ok(Self {
            cuda,
            head,
            staged,
            tensors,
            excluded,
            bases,
            rows,
            shapes,
            arrays,
            args,
            launches,
            waves,
            _buffers,
        })
    }

    /// Puts the active rows in their table, and gives its address.
    fn select(&self, subset: &Subset<'_>) -> Result<u64> {
        if subset.selections.is_empty() {
            return Ok(0);
        }
        let (table, mut kept) =
            (RowsTable::new(&self.shapes, subset, u32::MAX as usize)?, self.rows.lock());
        let place = kept.take().filter(|place| place.len >= table.len);
        let place =
            kept.insert(place.map_or_else(|| self.cuda.storage(table.len + table.len / 2), Ok)?);
        self.cuda.upload(&place.slice(0..table.words.len()), &table.words)?;
        let driver = &self.cuda.driver;
        table.unmarked(place).iter().try_for_each(|marks| driver.clear(marks))?;
        for mark in table.marks(place, usize::MAX) {
            let [gradient, marks] = [&mark.gradient, &mark.marks].map(View::address);
            let args = MarkingArgs { base: mark.args, gradient, marks };
            driver.launch_threads("mark", args, mark.threads())?;
        }
        table.converts(place).try_for_each(|op| memory::convert(driver, &op))?;
        Ok(place.address())
    }

    fn launch(&self, stage: Stage, count: usize, args: StepArgs) -> Result<()> {
        let (driver, args) = (&self.cuda.driver, StepArgs { count: count as u64, ..args });
        driver.launch(stage.name(), args, stage.workgroups(count, THREADS))?;
        driver.counters.lock().update_dispatches += u64::from(stage == Stage::Update && count > 0);
        Ok(())
    }
}

impl Stepper for Steps {
    fn step(&self, settings: &Settings, subset: &Subset<'_>, _: Target<'_>) -> Result<()> {
        let ((words, _), mut staged) = (table::head(settings), self.staged.lock());
        if *staged != words {
            staged.clear();
            self.cuda.stage(&self.head, &words)?;
            *staged = words;
        }
        let args = StepArgs { rows: self.select(subset)?, ..self.args };
        self.cuda.stage(&self.excluded, &subset.excluded)?;
        self.launch(Stage::Exclude, subset.excluded.len(), args)?;
        self.launches.iter().try_for_each(|launch| match launch {
            Launch::Run(Stage::Measure, _) if settings.guard.norm_is_given => Ok(()),
            &Launch::Run(stage, count) => self.launch(stage, count, args),
            Launch::CopyNorms(words, to) => {
                self.cuda.driver.copy(&self.tensors.slice(words.clone()), to)
            }
        })?;
        self.waves.iter().try_for_each(|(wave, chunks)| {
            let args = StepArgs { chunks: chunks.address(), is_wave: 1, ..args };
            let count = chunks.len / ChunkRecord::WORDS;
            self.launch(Stage::MuonMomentum, count, args)?;
            wave.launches.iter().try_for_each(|it| super::muon::launch(&self.cuda.driver, it))?;
            self.launch(Stage::Update, count, args)
        })
    }

    fn warm_up(&self) -> Result<()> {
        ["convert", "mark"]
            .into_iter()
            .try_for_each(|name| self.cuda.driver.function(name).map(drop))
    }

    fn readdress(&mut self, tensors: &[StepTensor]) -> Result<bool> {
        let mut tensors = tensors.to_vec();
        for &tensor in self.waves.iter().flat_map(|(wave, _)| &wave.tensors) {
            let direction = &self.arrays[tensor].arrays[slot::DIRECTION];
            tensors[tensor].arrays[slot::DIRECTION].clone_from(direction);
        }
        let pieces = |tensor: &StepTensor| {
            tensor.arrays.each_ref().map(|array| array.as_ref().map(|array| array.views().len()))
        };
        // The chunks' offsets hold for any arrays that are in one piece.
        let is_alike = |(old, new): (&StepTensor, &StepTensor)| {
            (old.group, &old.norms, pieces(old)) == (new.group, &new.norms, pieces(new))
                && pieces(new).into_iter().flatten().all(|pieces| pieces <= 1)
        };
        if !self.arrays.iter().zip(&tensors).all(is_alike) {
            return Ok(false);
        }
        self.cuda.stage(&self.bases, bytemuck::cast_slice(&bases(&tensors)))?;
        self.arrays = tensors;
        Ok(true)
    }
}

fn bases(tensors: &[StepTensor]) -> Vec<[u64; slot::COUNT]> {
    let base = |array: &Option<Array>| Some(array.as_ref()?.views().first()?.address());
    let of_tensor =
        |tensor: &StepTensor| tensor.arrays.each_ref().map(|array| base(array).unwrap_or(0));
    tensors.iter().map(of_tensor).collect()
}
