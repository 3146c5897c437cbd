//! A step on a card: one launch of each stage covers all tensors, through a table of pointers.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use parking_lot::Mutex;

use super::Cuda;
use crate::{
    Error, Result,
    backend::{
        Buffer, StepJob, Stepper, Target, View,
        device::table::{self, TensorRecord},
    },
    numbers::BLOCK,
    rules::Family,
    step::{Chunk, GuardConstants, Settings, slot},
};

pub(super) const KERNELS: [&str; 7] =
    ["exclude", "measure", "guard", "prepare", "lamb_moments", "lamb_trust", "update"];
/// Elements in a chunk at most: eight vectors for each thread of its block.
const CHUNK: usize = 8192;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ChunkRecord {
    arrays: [u64; slot::COUNT],
    tensor: u32,
    len: u32,
    first_scale: u32,
    first_block: u32,
    packings: [u8; 8],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct StepArgs {
    /// The guard's constants, the groups', and the column scales.
    head: [u64; 3],
    /// The tensors, the chunks, the partial norms, the guard's state, the counts, the excluded.
    arrays: [u64; 6],
    count: u64,
}

pub(super) struct Steps {
    cuda: Arc<Cuda>,
    head: View,
    /// What it will hold once the stream gets there.
    staged: Mutex<Vec<u32>>,
    /// In the order of [`StepArgs::arrays`].
    arrays: [View; 6],
    tensors: usize,
    chunks: usize,
    /// From the table to the caller's memory, for LAMB's raw updates.
    norms: Vec<[View; 2]>,
    /// Those that the table points into.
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
        let arrays = [
            cuda.filled(bytemuck::cast_slice(&table::tensors(&job, &plan)))?,
            cuda.filled(bytemuck::cast_slice(&Vec::from_iter(in_order.map(record))))?,
            cuda.storage(2 * chunks * size_of::<f64>() / 4)?,
            job.guard.clone(),
            job.counts.clone(),
            cuda.storage(tensors)?,
        ];
        let norms = job.tensors.iter().enumerate().filter_map(|(index, tensor)| {
            Some([arrays[0].slice(TensorRecord::norms(index)), tensor.norms.clone()?])
        });
        let (norms, head) = (norms.collect(), cuda.storage(table::head(job.settings).0.len())?);
        KERNELS.into_iter().try_for_each(|name| cuda.driver.function(name).map(drop))?;
        Ok(Self {
            cuda,
            head,
            staged: Mutex::default(),
            arrays,
            tensors,
            chunks,
            norms,
            _buffers: buffers,
        })
    }
}

impl Stepper for Steps {
    fn step(&self, settings: &Settings, excluded: &[u32], _: Target<'_>) -> Result<()> {
        let (driver, (words, scales_at)) = (&self.cuda.driver, table::head(settings));
        let head = [0, size_of::<GuardConstants>(), 4 * scales_at]
            .map(|at| self.head.address() + at as u64);
        let args = |count: usize| StepArgs {
            head,
            arrays: self.arrays.each_ref().map(View::address),
            count: count as u64,
        };
        let measured = if settings.guard.measures() { self.chunks } else { 0 };

        let mut staged = self.staged.lock();
        if *staged != words {
            staged.clear();
            self.cuda.stage(&self.head, &words)?;
            *staged = words;
        }
        self.cuda.stage(&self.arrays[5], excluded)?;
        driver.launch_threads("exclude", args(excluded.len()), excluded.len())?;
        driver.launch("measure", args(measured), measured)?;
        driver.launch("guard", args(measured), 1)?;
        driver.launch_threads("prepare", args(self.tensors), self.tensors)?;
        if settings.groups.iter().any(|group| group.settings.family() == Family::Lamb) {
            driver.launch("lamb_moments", args(self.chunks), self.chunks)?;
            driver.launch("lamb_trust", args(self.tensors), self.tensors)?;
            self.norms.iter().try_for_each(|[from, to]| driver.copy(from, to))?;
        }
        driver.launch("update", args(self.chunks), self.chunks)?;
        driver.counters.lock().update_dispatches += u64::from(self.chunks > 0);
        Ok(())
    }
}
