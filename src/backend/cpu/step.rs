//! A step: lock the memory, cut it into tasks, then reduce, prepare and update.

use fearless_simd::{Level, dispatch};
use parking_lot::Mutex;

use super::{
    active::{self, Rows},
    lanes::Squares,
    muon::Waves,
    parallel,
    prepare::{self, Progress},
    task::Task,
    update::{self, GroupStep},
};
use crate::{
    Result,
    backend::{
        Buffer, Selection, StepJob, Stepper, Subset, Target, View,
        host::{self, Words},
    },
    memory::Shape,
    numbers::largest_bits,
    plan::step::{Chunk, Chunks, Settings, slot},
    rules::{Lamb, Rule},
    shader::Shared,
    sort::{order_by_key, sort_by_key},
};

/// Elements in a task at most, and the fewest that repay handing work to another thread.
const CHUNK: usize = 1 << 15;

pub(super) struct Steps {
    level: Level,
    plan: Chunks,
    buffers: Vec<Buffer>,
    /// Indices into `buffers`, by address.
    lock_order: Vec<usize>,
    /// Each chunk with each of its slots, in an order in which the words of any one buffer ascend.
    takes: Vec<(u32, u8)>,
    /// The fewest tasks to give a thread.
    grain: usize,
    groups: Vec<Option<usize>>,
    shapes: Vec<Shape>,
    /// For each chunk, where the piece of the gradient that holds it ends in its buffer.
    gradient_ends: Vec<usize>,
    norms: Vec<Option<View>>,
    order: Vec<usize>,
    guard: View,
    counts: View,
    muon: Mutex<Waves>,
}

impl Steps {
    pub fn new(level: Level, job: StepJob<'_>) -> Result<Self> {
        let ((plan, buffers), muon) = (job.chunks(CHUNK), Waves::new(&job)?.into());
        let lock_order = order_by_key(buffers.len(), |index| buffers[index].host().address());
        let elements: usize = plan.chunks.iter().map(|chunk| chunk.len).sum();
        let grain = CHUNK.div_ceil(elements.div_ceil(plan.chunks.len().max(1)).max(32));
        let (takes, shapes) = (takes(&plan, buffers.len()), job.tensors.iter().map(|t| t.shape));
        let gradient_end = |chunk: &Chunk| {
            let gradient = job.tensors[chunk.tensor].arrays[slot::GRADIENT].as_ref()?;
            Some(gradient.run_from(gradient.packing.words(chunk.first)).range().end)
        };
        let gradient_ends = plan.chunks.iter().map(|it| gradient_end(it).unwrap_or(0)).collect();
        let shapes = shapes.collect();
        let (groups, norms) = job.tensors.into_iter().map(|t| (t.group, t.norms)).unzip();
        let StepJob { order, guard, counts, .. } = job;
        Ok(Self {
            level,
            plan,
            buffers,
            lock_order,
            takes,
            grain,
            groups,
            shapes,
            gradient_ends,
            norms,
            order,
            guard,
            counts,
            muon,
        })
    }

    /// Hands each chunk of a tensor that has a group its own part of the buffers.
    fn tasks<'a>(
        &self,
        buffers: &mut [Option<Remainder<'a>>],
        groups: &[Option<usize>],
        zeroes_gradients: bool,
    ) -> Result<Vec<Task<'a>>> {
        let mut tasks = Vec::from_iter(self.plan.chunks.iter().map(Task::new));
        for (index, slot) in self.takes.iter().map(|&(index, slot)| (index as usize, slot as usize))
        {
            let chunk = &self.plan.chunks[index];
            if let Some(((buffer, offset), _)) = chunk.places[slot].zip(groups[chunk.tensor]) {
                let buffer = buffers[buffer].as_mut().ok_or_else(host::away)?;
                let len = chunk.packings[slot].words(chunk.len);
                let words = match slot == slot::GRADIENT && !zeroes_gradients {
                    true => buffer.share(offset, len, self.gradient_ends[index]),
                    false => buffer.take(offset, len),
                };
                tasks[index].give(slot, words);
            }
        }
        Ok(tasks)
    }

    fn in_parallel<'a, T: Send>(
        &self,
        tasks: &mut [Task<'a>],
        pass: impl Fn(&mut Task<'a>) -> T + Sync,
    ) -> Vec<T> {
        let of_run = |run: &mut [Task<'a>]| run.iter_mut().map(&pass).collect::<Vec<_>>();
        parallel::map(tasks.chunks_mut(self.grain), of_run).into_iter().flatten().collect()
    }

    /// Folds the active gradients of each task into a number, and then those numbers in the job's order.
    fn reduce<'a>(
        &self,
        tasks: &mut [Task<'a>],
        (groups, rows): (&[Option<usize>], &[Option<Rows<'a>>]),
        of_part: &(dyn Fn(&[f32]) -> f64 + Sync),
        join: fn(f64, f64) -> f64,
    ) -> f64 {
        let level = self.level;
        let partials = self.in_parallel(tasks, |task| {
            let mut partial = 0.0;
            if groups[task.tensor].is_some() {
                task.within(level, rows.get(task.tensor).copied().flatten(), |task| {
                    update::gradients(level, task, &mut |part| {
                        partial = join(partial, of_part(part))
                    });
                });
            }
            partial
        });
        let in_order =
            self.order.iter().flat_map(|&tensor| &partials[self.plan.tensors[tensor].clone()]);
        in_order.copied().fold(0.0, join)
    }

    /// LAMB's first pass. A tensor that wants only its raw update is done after it.
    fn find_trust(
        &self,
        tasks: &mut [Task<'_>],
        settings: &Settings,
        updates: &mut [Option<Progress>],
    ) -> Result<()> {
        let level = self.level;
        let lamb = |update: Option<Progress>| match settings.groups[update?.group].settings {
            Rule::Lamb(lamb) => update.zip(Some(Lamb { lr: lamb.lr * settings.lr_factor, ..lamb })),
            _ => None,
        };
        let sums = self.in_parallel(tasks, |task| match lamb(updates[task.tensor]) {
            Some((progress, lamb)) => update::lamb_moments(level, task, lamb, progress),
            None => [0.0; 2],
        });
        for (tensor, slot) in updates.iter_mut().enumerate() {
            let Some((mut progress, lamb)) = lamb(*slot) else { continue };
            let sums = &sums[self.plan.tensors[tensor].clone()];
            let norms =
                [0, 1].map(|i| libm::sqrt(sums.iter().fold(0.0, |total, sum| total + sum[i])));
            progress.trust(lamb, norms);
            *slot = Some(progress);
            if let Some(view) = &self.norms[tensor] {
                host::write(view, &norms.map(|norm| (norm as f32).to_bits()))?;
                *slot = None;
            }
        }
        Ok(())
    }
}

impl Stepper for Steps {
    fn step(&self, settings: &Settings, subset: &Subset<'_>, _: Target<'_>) -> Result<()> {
        // A mask may share a buffer with a tensor, so it is read before that is locked.
        let marks = subset.selections.iter().map(|(selection, tensors)| match selection {
            Selection::Mask(mask) => active::marks(self.level, mask),
            Selection::Nonzero(gradient) => {
                active::nonzero_rows(self.level, gradient, self.shapes[tensors[0]])
            }
            Selection::Lookup(_) => Ok(Vec::new()),
        });
        let marks = marks.collect::<Result<Vec<_>>>()?;
        let mut rows = vec![None; if marks.is_empty() { 0 } else { self.groups.len() }];
        for ((selection, tensors), marks) in subset.selections.iter().zip(&marks) {
            for &tensor in tensors {
                rows[tensor] = Some(match selection {
                    Selection::Mask(_) | Selection::Nonzero(_) => {
                        Rows::Marked(marks, self.shapes[tensor].width)
                    }
                    Selection::Lookup(lookup) => Rows::LookedUp(lookup),
                });
            }
        }
        let mut groups = self.groups.clone();
        subset.excluded.iter().for_each(|&tensor| groups[tensor as usize] = None);

        let mut locks: Vec<_> =
            self.lock_order.iter().map(|&i| (i, self.buffers[i].host().write())).collect();
        let mut buffers: Vec<_> = self.buffers.iter().map(|_| None).collect();
        for (index, memory) in &mut locks {
            buffers[*index] =
                memory.access().ok().map(|words| Remainder { start: 0, words, shared: &[] });
        }
        let (mut tasks, level) =
            (self.tasks(&mut buffers, &groups, settings.zero_gradients)?, self.level);

        let squares = |part: &[f32]| dispatch!(level, simd => Squares::of(simd, part));
        let largest = |part: &[f32]| f32::from_bits(largest_bits(part)).into();
        let mut guard = host::guard_state(&self.guard)?;
        prepare::guard(
            settings,
            &mut guard,
            &mut tasks[..],
            [
                &|tasks| libm::sqrt(self.reduce(tasks, (&groups, &rows), &squares, |a, b| a + b)),
                &|tasks| self.reduce(tasks, (&groups, &rows), &largest, f64::max),
            ],
        );
        host::write(&self.guard, guard.words())?;

        let mut updates = vec![None; groups.len()];
        if guard.skip == 0 {
            let mut counts = self.counts.buffer.host().write();
            let counts = counts.words_mut()?[self.counts.range()].as_chunks_mut().0;
            prepare::count(settings, guard.factor, &groups, counts, &mut updates);
        }
        if settings.has_lamb() {
            self.find_trust(&mut tasks, settings, &mut updates)?;
        }

        let of_group = |group| GroupStep::new(settings, group);
        let steps = Vec::from_iter((0..settings.groups.len()).map(of_group));
        self.muon.lock().step(level, &mut tasks, &steps, &mut updates);
        self.in_parallel(&mut tasks, |task| {
            if groups[task.tensor].is_some() {
                task.within(level, rows.get(task.tensor).copied().flatten(), |task| {
                    if let Some(progress) = updates[task.tensor] {
                        update::update(level, task, &steps[progress.group], progress);
                    }
                    if settings.zero_gradients {
                        task.zero_gradient();
                    }
                });
            }
        });
        Ok(())
    }
}

/// Chunk by chunk, which is kindest to the cache, unless that would go back in one of the `buffers`.
fn takes(plan: &Chunks, buffers: usize) -> Vec<(u32, u8)> {
    let place = |&(chunk, slot): &(u32, u8)| plan.chunks[chunk as usize].places[slot as usize];
    let all =
        (0..plan.chunks.len() as u32).flat_map(|c| (0..slot::COUNT as u8).map(move |s| (c, s)));
    let (mut takes, mut last) =
        (Vec::from_iter(all.filter(|take| place(take).is_some())), vec![0; buffers]);
    let ascends =
        |(buffer, offset): (usize, usize)| std::mem::replace(&mut last[buffer], offset) <= offset;
    if !takes.iter().filter_map(place).all(ascends) {
        sort_by_key(&mut takes, place);
    }
    takes
}

/// The part of a buffer that no task has taken yet.
struct Remainder<'a> {
    start: usize,
    words: Words<'a>,
    /// The last piece that was shared.
    shared: &'a [u32],
}

impl<'a> Remainder<'a> {
    /// Words of a piece that ends at `end`, and that other tensors may read too. On the host, pieces
    /// that overlap are the same piece.
    fn share(&mut self, offset: usize, len: usize, end: usize) -> Words<'a> {
        if offset >= self.start {
            self.shared = self.take(offset, end - offset).into_shared();
        }
        Words::Shared(&self.shared[self.shared.len() - (self.start - offset)..][..len])
    }

    /// Splits off `len` words at `offset`, which must be past all that were taken before.
    fn take(&mut self, offset: usize, len: usize) -> Words<'a> {
        let skipped = offset - std::mem::replace(&mut self.start, offset + len);
        match &mut self.words {
            Words::Shared(words) => {
                let (taken, rest) = words[skipped..].split_at(len);
                *words = rest;
                Words::Shared(taken)
            }
            Words::Unique(words) => {
                let (taken, rest) = std::mem::take(words)[skipped..].split_at_mut(len);
                *words = rest;
                Words::Unique(taken)
            }
        }
    }
}
