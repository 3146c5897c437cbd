//! An optimizer's step through wgpu.
//!
//! Its dispatches and bind groups are made once. Each step only copies its settings into the table.

use std::sync::Arc;

use wgpu::BufferUsages;

use super::{
    Gpu,
    commands::{Command, Commands},
    kernel::Kernel,
    memory::Memory,
    table::{self, StepArgs},
};
use crate::{
    Error, Result,
    backend::{
        Buffer, StepJob, Stepper, Target, View,
        device::{
            step::{self, Launch, Stage},
            table::head,
        },
    },
    memory::Extent,
    rules::Family,
    step::{
        Settings,
        segments::{self, Segment},
        slot,
    },
};

/// Words in a partial norm.
pub(super) const NORM: usize = 4;
/// The most partial norms that one workgroup sums within any driver's loop cap.
const MAX_CHUNKS: usize = 1 << 21;

pub(super) struct Steps {
    gpu: Arc<Gpu>,
    table: View,
    args: StepArgs,
    commands: Vec<Command>,
}

impl Steps {
    pub fn new(gpu: Arc<Gpu>, job: &StepJob<'_>) -> Result<Self> {
        let (plan, buffers) = job.chunks(segments::max_chunk_len(&gpu.limits));
        let chunks = plan.chunks.len();
        if chunks > MAX_CHUNKS {
            return Err(Error::Limit(format!("a step takes {MAX_CHUNKS} chunks, not {chunks}")));
        }
        let group_of =
            |tensor: usize| job.tensors[tensor].group.expect("frozen tensors have no chunks");
        let family = |tensor| job.settings.groups[group_of(tensor)].settings.family();
        let lens: Vec<_> = buffers.iter().map(Buffer::len).collect();
        let segments = segments::plan(&plan.chunks, family, &lens, &gpu.limits);

        let (words, args) = table::build(job, &plan, &segments);
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let table = gpu.filled("the table of tensors", &words, usage)?;
        let measures = job.settings.guard.measures();
        let partials_per_chunk = if job.settings.has_lamb() { 2 } else { measures.into() };
        let partials = gpu.storage("partial norms", NORM * partials_per_chunk * chunks)?;

        let mut commands = Commands::new(&gpu);
        let memory = Bindings { job, table: &table, partials, segments, buffers, args };
        for launch in step::plan(job, chunks) {
            match launch {
                Launch::Run(stage, count) => memory.launch(&mut commands, stage, count)?,
                Launch::CopyNorms(words, to) => {
                    let records = table.slice(args.tensors_at as usize..table.len);
                    commands.copy(records.slice(words), to);
                }
            }
        }
        gpu.pipeline(Kernel::Exclude)?;
        let commands = commands.finish()?;
        Ok(Self { gpu, table, args, commands })
    }
}

impl Stepper for Steps {
    fn step(&self, settings: &Settings, excluded: &[u32], target: Target<'_>) -> Result<()> {
        let gpu = &*self.gpu;
        let mut commands = gpu.guarded(|| {
            let mut commands = Commands::new(gpu);
            let (head, _) = head(settings);
            let staged = gpu.filled("settings", &head, BufferUsages::COPY_SRC)?;
            commands.copy(staged.slice(0..head.len()), self.table.slice(0..head.len()));
            if !excluded.is_empty() {
                let list = gpu.filled("excluded tensors", excluded, BufferUsages::STORAGE)?;
                let (args, bindings) =
                    (self.args.covering(0, excluded.len()), vec![self.table.clone(), list]);
                commands.launch_threads(Kernel::Exclude, args, bindings, excluded.len())?;
            }
            commands.finish()
        })?;
        commands.extend_from_slice(&self.commands);
        gpu.execute(&commands, target)
    }
}

/// All that a step's stages bind.
struct Bindings<'a> {
    job: &'a StepJob<'a>,
    table: &'a View,
    partials: View,
    segments: Vec<Segment>,
    buffers: Vec<Buffer>,
    args: StepArgs,
}

impl Bindings<'_> {
    fn launch(&self, commands: &mut Commands<'_>, stage: Stage, count: usize) -> Result<()> {
        let (Self { table, partials, .. }, StepJob { guard, counts, .. }) = (self, self.job);
        let is_lamb = |segment: &Segment| segment.family == Family::Lamb;
        let (kernel, bindings) = match stage {
            Stage::Exclude => unreachable!("its list is known only at each step"),
            Stage::Guard => (Kernel::Guard, vec![*table, partials, guard]),
            Stage::Prepare => (Kernel::Prepare, vec![*table, guard, counts]),
            Stage::LambTrust => (Kernel::LambTrust, vec![*table, partials]),
            Stage::Measure => {
                let slots = slot::GRADIENT..slot::GRADIENT + 1;
                let kernel = |_: &Segment, memory| Some(Kernel::Measure(memory));
                return self.by_segment(commands, slots, &[table, partials], &kernel);
            }
            Stage::LambMoments => {
                let kernel =
                    |segment: &_, memory| is_lamb(segment).then_some(Kernel::LambMoments(memory));
                return self.by_segment(commands, 0..slot::AVERAGE, &[table, partials], &kernel);
            }
            Stage::Update => {
                let kernel = |segment: &Segment, memory| {
                    let raw = is_lamb(segment) && segment.windows[slot::RAW_UPDATE].is_some();
                    (!raw).then_some(Kernel::Update(segment.family, memory))
                };
                return self.by_segment(commands, 0..slot::COUNT, &[table], &kernel);
            }
        };
        let workgroups = stage.workgroups(count, kernel.threads(commands.gpu.profile));
        let bindings = bindings.into_iter().cloned().collect();
        commands.launch(kernel, self.args.covering(0, count), bindings, workgroups)
    }

    /// One dispatch for each segment that has a kernel, binding `fixed` and the arrays in `slots`.
    fn by_segment(
        &self,
        commands: &mut Commands<'_>,
        slots: std::ops::Range<usize>,
        fixed: &[&View],
        kernel: &dyn Fn(&Segment, Memory) -> Option<Kernel>,
    ) -> Result<()> {
        let mut first = 0;
        for segment in &self.segments {
            let mut windows: Vec<Extent> = Vec::new();
            let bindings = std::array::from_fn(|slot| {
                let window = segment.windows[slot].filter(|_| slots.contains(&slot))?;
                if !windows.contains(&window) {
                    windows.push(window);
                }
                windows.iter().position(|&other| other == window).map(|index| index as u8)
            });
            let count = segment.chunks.len();
            let bound = |slot| slots.contains(&slot).then_some(segment.packings[slot]);
            let packings = std::array::from_fn(|slot| bound(slot).unwrap_or_default());
            if let Some(kernel) =
                kernel(segment, Memory { vector: segment.vector, bindings, packings })
            {
                let views = windows.iter().map(|&Extent { buffer, offset, len }| View {
                    buffer: self.buffers[buffer].clone(),
                    offset,
                    len,
                });
                let bindings = fixed.iter().copied().cloned().chain(views).collect();
                commands.launch(kernel, self.args.covering(first, count), bindings, count)?;
            }
            first += count;
        }
        Ok(())
    }
}
