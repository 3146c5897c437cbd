//! An optimizer's step through wgpu.
//!
//! Its dispatches and bind groups are made once. Each step only copies its settings into the table.
//! Steps with active rows have kernels of their own, and a longer copy of the table that ends in those
//! rows, since an update has no binding to spare.

use std::{ops::Range, sync::Arc};

use parking_lot::Mutex;
use wgpu::BufferUsages;

use super::{
    Gpu,
    commands::{Command, Commands, Recording},
    convert::convert,
    kernel::Kernel,
    memory::Memory,
    table::{self, StepArgs},
};
use crate::{
    Error, Result,
    backend::{
        Buffer, StepJob, Stepper, Subset, Target, View,
        device::{
            muon::{self, Wave},
            rows::{MarkArgs, RowsTable},
            step::{self, Launch, Stage},
            table::head,
        },
    },
    memory::{Extent, Shape},
    plan::step::{
        Settings,
        segments::{self, Segment},
        slot,
    },
    rules::Family,
};

/// Words in a partial norm.
pub(super) const NORM: usize = 4;
/// The most partial norms that one workgroup sums within any driver's loop cap.
const MAX_CHUNKS: usize = 1 << 21;

pub(super) struct Steps {
    gpu: Arc<Gpu>,
    plan: Plan,
    /// The table as it starts.
    words: Vec<u32>,
    dense: Bound,
    /// Made when first needed, and again when its table is too short.
    sparse: Mutex<Option<Bound>>,
}

/// A table, and a step's commands over it.
struct Bound {
    table: View,
    commands: Vec<Command>,
}

impl Steps {
    pub fn new(gpu: Arc<Gpu>, mut job: StepJob<'_>) -> Result<Self> {
        let waves = muon::plan((&*gpu, gpu.profile), &mut job)?;
        let (job, mut wave_of) = (&job, vec![None; job.tensors.len()]);
        for (index, wave) in waves.iter().enumerate() {
            wave.tensors.iter().for_each(|&tensor| wave_of[tensor] = Some(index));
        }
        let (plan, buffers) = job.chunks(segments::max_chunk_len(&gpu.limits));
        let chunks = plan.chunks.len();
        if chunks > MAX_CHUNKS {
            return Err(Error::limit(format!("a step takes {MAX_CHUNKS} chunks, not {chunks}")));
        }
        let group_of =
            |tensor: usize| job.tensors[tensor].group.expect("frozen tensors have no chunks");
        let family =
            |tensor| (job.settings.groups[group_of(tensor)].settings.family(), wave_of[tensor]);
        let lens: Vec<_> = buffers.iter().map(Buffer::len).collect();
        let segments = segments::plan(&plan.chunks, family, &lens, &gpu.limits);

        let (words, args) = table::build(job, &plan, &segments);
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let table = gpu.filled("the table of tensors", &words, usage)?;
        let measures = job.settings.guard.measures();
        let partials_per_chunk = if job.settings.has_lamb() { 2 } else { measures.into() };
        let partials = gpu.storage("partial norms", NORM * partials_per_chunk * chunks)?;

        let plan = Plan {
            launches: step::plan(job, chunks),
            waves,
            shapes: job.tensors.iter().map(|tensor| tensor.shape).collect(),
            guard: job.guard.clone(),
            counts: job.counts.clone(),
            partials,
            segments,
            buffers,
            args,
        };
        gpu.pipeline(Kernel::Exclude)?;
        let dense = Bindings { plan: &plan, table: &table, sparse: false }.bind(&gpu)?;
        Ok(Self { gpu, plan, words, dense, sparse: Mutex::default() })
    }

    /// Puts the active rows in their table, and gives that with its commands.
    fn select<'a>(
        &self,
        commands: &mut Commands<'_>,
        sparse: &'a mut Option<Bound>,
        subset: &Subset<'_>,
    ) -> Result<&'a Bound> {
        let (gpu, rows_at) = (&*self.gpu, self.plan.args.rows_at as usize);
        let rows = RowsTable::new(&self.plan.shapes, subset, gpu.limits.binding - rows_at)?;
        let bound = match sparse.take().filter(|bound| bound.table.len >= rows_at + rows.len) {
            Some(bound) => sparse.insert(bound),
            None => {
                let len = (rows_at + rows.len + rows.len / 2).min(gpu.limits.binding);
                let table = &gpu.storage("the table of tensors and rows", len)?;
                let bound = Bindings { plan: &self.plan, table, sparse: true }.bind(gpu)?;
                gpu.upload(table, &self.words)?;
                sparse.insert(bound)
            }
        };
        let place = bound.table.slice(rows_at..rows_at + rows.len);
        commands.write(&place, &rows.words)?;
        if let Some(marks) = rows.unmarked(&place) {
            commands.push(Command::Clear(marks));
        }
        for mark in rows.marks(&place, gpu.limits.reach()) {
            let [(gradient, gradient_at), (marks, marks_at)] =
                [&mark.gradient, &mark.marks].map(|view| commands.window(view));
            let args = MarkArgs { gradient_at, marks_at, ..mark.args };
            commands.launch_threads(Kernel::Mark, args, vec![gradient, marks], mark.threads())?;
        }
        rows.converts(&place).try_for_each(|op| convert(commands, &op))?;
        Ok(bound)
    }
}

impl Stepper for Steps {
    fn step(&self, settings: &Settings, subset: &Subset<'_>, target: Target<'_>) -> Result<()> {
        self.gpu.execute(&self.commands_for(settings, subset)?, target)
    }

    fn commands(&self, settings: &Settings, subset: &Subset<'_>) -> Result<Recording> {
        self.commands_for(settings, subset).map(Recording)
    }

    fn warm_up(&self) -> Result<()> {
        let Self { gpu, plan, dense, .. } = self;
        if plan.segments.iter().all(|segment| segment.family.needs_whole_tensors()) {
            return Ok(());
        }
        gpu.guarded(|| Bindings { plan, table: &dense.table, sparse: true }.bind(gpu))?;
        [Kernel::Convert, Kernel::Mark].into_iter().try_for_each(|it| gpu.pipeline(it).map(drop))
    }
}

impl Steps {
    fn commands_for(&self, settings: &Settings, subset: &Subset<'_>) -> Result<Vec<Command>> {
        let (gpu, excluded, mut sparse) = (&*self.gpu, &subset.excluded, self.sparse.lock());
        let commands = gpu.guarded(|| {
            let mut commands = Commands::new(gpu);
            let bound = match subset.selections.is_empty() {
                true => &self.dense,
                false => self.select(&mut commands, &mut sparse, subset)?,
            };
            commands.write(&bound.table, &head(settings).0)?;
            if !excluded.is_empty() {
                let list = gpu.filled("excluded tensors", excluded, BufferUsages::STORAGE)?;
                let (args, bindings) =
                    (self.plan.args.covering(0, excluded.len()), vec![bound.table.clone(), list]);
                commands.launch_threads(Kernel::Exclude, args, bindings, excluded.len())?;
            }
            let is_needed = |command: &&Command| {
                let measures = matches!(command, Command::Dispatch(each) if matches!(each.kernel, Kernel::Measure(_)));
                !(measures && settings.guard.norm_is_given)
            };
            let mut commands = commands.finish()?;
            commands.extend(bound.commands.iter().filter(is_needed).cloned());
            Ok(commands)
        });
        commands.inspect_err(|_| *sparse = None)
    }
}

/// A step's stages, and all that they bind but the table.
struct Plan {
    launches: Vec<Launch>,
    waves: Vec<Wave>,
    shapes: Vec<Shape>,
    guard: View,
    counts: View,
    partials: View,
    segments: Vec<Segment>,
    buffers: Vec<Buffer>,
    args: StepArgs,
}

struct Bindings<'a> {
    plan: &'a Plan,
    table: &'a View,
    sparse: bool,
}

impl Bindings<'_> {
    fn bind(&self, gpu: &Gpu) -> Result<Bound> {
        let (mut commands, table) = (Commands::new(gpu), self.table.clone());
        for launch in &self.plan.launches {
            match launch {
                &Launch::Run(stage, count) => self.launch(&mut commands, stage, count, None)?,
                Launch::CopyNorms(words, to) => {
                    let records = table.slice(self.plan.args.tensors_at as usize..table.len);
                    commands.copy(records.slice(words.clone()), to.clone());
                }
            }
        }
        for (index, wave) in self.plan.waves.iter().enumerate() {
            self.launch(&mut commands, Stage::MuonMomentum, 0, Some(index))?;
            wave.launches
                .iter()
                .try_for_each(|launch| super::muon::launch(&mut commands, launch))?;
            self.launch(&mut commands, Stage::Update, 0, Some(index))?;
        }
        Ok(Bound { table, commands: commands.finish()? })
    }

    fn launch(
        &self,
        commands: &mut Commands<'_>,
        stage: Stage,
        count: usize,
        wave: Option<usize>,
    ) -> Result<()> {
        let (table, Plan { partials, guard, counts, args, .. }) = (self.table, self.plan);
        let is_lamb = |segment: &Segment| segment.family == Family::Lamb;
        let (kernel, bindings) = match stage {
            Stage::Exclude => unreachable!("its list is known only at each step"),
            Stage::Guard => (Kernel::Guard, vec![table, partials, guard]),
            Stage::Prepare => (Kernel::Prepare, vec![table, guard, counts]),
            Stage::LambTrust => (Kernel::LambTrust, vec![table, partials]),
            Stage::Measure => {
                let kernel = |_: &Segment, memory| Some(Kernel::Measure(memory));
                return self.by_segment(commands, &[slot::GRADIENT], &[table, partials], &kernel);
            }
            Stage::LambMoments => {
                let kernel =
                    |segment: &_, memory| is_lamb(segment).then_some(Kernel::LambMoments(memory));
                let slots = Vec::from_iter(0..slot::AVERAGE);
                return self.by_segment(commands, &slots, &[table, partials], &kernel);
            }
            Stage::BeginAverage => {
                let kernel = |_: &Segment, memory| Some(Kernel::BeginAverage(memory));
                let slots = [slot::WEIGHTS, slot::AVERAGE, slot::BEGUN];
                return self.by_segment(commands, &slots, &[table], &kernel);
            }
            Stage::MuonMomentum => {
                let kernel = |it: &Segment, memory| {
                    (it.wave == wave).then_some(Kernel::MuonMomentum(memory))
                };
                let slots = [slot::GRADIENT, slot::MOMENTS.start, slot::DIRECTION];
                return self.by_segment(commands, &slots, &[table], &kernel);
            }
            Stage::Update => {
                let kernel = |segment: &Segment, memory| {
                    let raw = is_lamb(segment) && segment.windows[slot::RAW_UPDATE].is_some();
                    (!raw && segment.wave == wave).then_some(Kernel::Update(segment.family, memory))
                };
                return self.by_segment(
                    commands,
                    &Vec::from_iter(0..slot::BEGUN),
                    &[table],
                    &kernel,
                );
            }
        };
        let workgroups = stage.workgroups(count, kernel.threads(commands.gpu.profile));
        let bindings = bindings.into_iter().cloned().collect();
        commands.launch(kernel, args.covering(0, count), bindings, workgroups)
    }

    /// One dispatch for each run of segments that have the same kernel and bindings, which are
    /// `fixed` and the arrays in `slots`.
    fn by_segment(
        &self,
        commands: &mut Commands<'_>,
        slots: &[usize],
        fixed: &[&View],
        kernel: &dyn Fn(&Segment, Memory) -> Option<Kernel>,
    ) -> Result<()> {
        let (mut first, mut runs) = (0, Vec::<(_, Vec<Extent>, Range<usize>)>::new());
        for segment in &self.plan.segments {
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
            let (vector, sparse) =
                (segment.vector, self.sparse && !segment.family.needs_whole_tensors());
            let kernel = kernel(segment, Memory { vector, sparse, bindings, packings });
            match runs.last_mut() {
                Some((same, bound, chunks)) if (&*same, &*bound) == (&kernel, &windows) => {
                    chunks.end += count;
                }
                _ => runs.push((kernel, windows, first..first + count)),
            }
            first += count;
        }
        for (kernel, windows, chunks) in runs {
            let Some(kernel) = kernel else { continue };
            let views = windows.iter().map(|&Extent { buffer, offset, len }| View {
                buffer: self.plan.buffers[buffer].clone(),
                offset,
                len,
            });
            let bindings = fixed.iter().copied().cloned().chain(views).collect();
            let args = self.plan.args.covering(chunks.start, chunks.len());
            commands.launch(kernel, args, bindings, chunks.len())?;
        }
        Ok(())
    }
}
