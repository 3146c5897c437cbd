//! A step on a card: one launch of each stage covers all tensors, through a table of pointers.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use parking_lot::Mutex;

use super::{Cuda, driver::THREADS};
use crate::{
    Error, Result,
    backend::{
        Buffer, StepJob, Stepper, Target, View,
        device::{
            step::{self, Launch, Stage},
            table,
        },
    },
    numbers::BLOCK,
    shader::{Shared, layout},
    step::{Chunk, GuardConstants, Settings, slot},
};

/// Elements in a chunk at most: eight vectors for each thread of its block.
const CHUNK: usize = 8192;

layout! {
    #[derive(Pod, Zeroable)]
    pub(super) struct ChunkRecord {
        /// Null for those that it lacks.
        arrays: [u64; slot::COUNT] as "u32*",
        tensor: u32,
        len: u32,
        first_scale: u32,
        first_block: u32,
        packings: [u8; slot::COUNT.next_multiple_of(8)],
    }

    pub(super) struct StepArgs {
        guard: u64 as "const GuardConstants*",
        groups: u64 as "const GroupConstants*",
        scales: u64 as "const float*",
        tensors: u64 as "TensorRecord*",
        chunks: u64 as "const ChunkRecord*",
        /// Two sums of squares for each chunk.
        partials: u64 as "double*",
        state: u64 as "GuardState*",
        /// Each tensor's updates so far, and the epoch of its group in which they were counted.
        counts: u64 as "u32*",
        excluded: u64 as "const u32*",
        /// Of the tensors or chunks that the launch covers.
        count: u64,
    }
}

pub(super) struct Steps {
    cuda: Arc<Cuda>,
    head: View,
    /// What it will hold once the stream gets there.
    staged: Mutex<Vec<u32>>,
    tensors: View,
    excluded: View,
    args: StepArgs,
    launches: Vec<Launch>,
    /// All else that the arguments and the table point into.
    _buffers: Vec<Buffer>,
}

impl Steps {
    pub fn new(cuda: Arc<Cuda>, job: StepJob<'_>) -> Result<Self> {
        let ((plan, buffers), tensors) = (job.chunks(CHUNK), job.tensors.len());
        let chunks = plan.chunks.len();
        if i32::try_from(chunks.max(tensors)).is_err() {
            return Err(Error::Limit(format!("{chunks} chunks do not fit one launch")));
        }
        let record = |chunk: &Chunk| ChunkRecord {
            arrays: chunk.places.map(|place| {
                place.map_or(0, |(buffer, offset)| {
                    buffers[buffer].cuda().address() + 4 * offset as u64
                })
            }),
            tensor: chunk.tensor as u32,
            len: chunk.len as u32,
            first_scale: table::first_scale(&job, chunk),
            first_block: (chunk.first / BLOCK) as u32,
            packings: std::array::from_fn(|slot| chunk.packings.get(slot).map_or(0, |&p| p as u8)),
        };
        let in_order =
            job.order.iter().flat_map(|&tensor| &plan.chunks[plan.tensors[tensor].clone()]);
        let records = cuda.filled(bytemuck::cast_slice(&Vec::from_iter(in_order.map(record))))?;
        let (words, scales_at) = table::head(job.settings);
        let (head, excluded) = (cuda.storage(words.len())?, cuda.storage(tensors)?);
        let tensors = cuda.filled(bytemuck::cast_slice(&table::tensors(&job, &plan)))?;
        let partials = cuda.storage(2 * chunks * size_of::<f64>() / 4)?;
        let args = StepArgs {
            guard: head.address(),
            groups: head.slice(GuardConstants::WORDS..head.len).address(),
            scales: head.slice(scales_at..head.len).address(),
            tensors: tensors.address(),
            chunks: records.address(),
            partials: partials.address(),
            state: job.guard.address(),
            counts: job.counts.address(),
            excluded: excluded.address(),
            count: 0,
        };

        let launches = step::plan(&job, chunks);
        cuda.driver.function(Stage::Exclude.name())?;
        for launch in &launches {
            if let Launch::Run(stage, _) = launch {
                cuda.driver.function(stage.name())?;
            }
        }
        let others = [records, partials, job.guard, job.counts].map(|view| view.buffer);
        let (staged, _buffers) = (Mutex::default(), buffers.into_iter().chain(others).collect());
        Ok(Self { cuda, head, staged, tensors, excluded, args, launches, _buffers })
    }

    fn launch(&self, stage: Stage, count: usize) -> Result<()> {
        let (driver, args) = (&self.cuda.driver, StepArgs { count: count as u64, ..self.args });
        driver.launch(stage.name(), args, stage.workgroups(count, THREADS))?;
        driver.counters.lock().update_dispatches += u64::from(stage == Stage::Update && count > 0);
        Ok(())
    }
}

impl Stepper for Steps {
    fn step(&self, settings: &Settings, excluded: &[u32], _: Target<'_>) -> Result<()> {
        let ((words, _), mut staged) = (table::head(settings), self.staged.lock());
        if *staged != words {
            staged.clear();
            self.cuda.stage(&self.head, &words)?;
            *staged = words;
        }
        self.cuda.stage(&self.excluded, excluded)?;
        self.launch(Stage::Exclude, excluded.len())?;
        self.launches.iter().try_for_each(|launch| match launch {
            &Launch::Run(stage, count) => self.launch(stage, count),
            Launch::CopyNorms(words, to) => {
                self.cuda.driver.copy(&self.tensors.slice(words.clone()), to)
            }
        })
    }
}
