//! A step: lock the memory, cut it into tasks, then reduce, prepare and update.

use fearless_simd::{Level, dispatch};

use super::{
    lanes::Squares,
    parallel,
    prepare::{self, Progress},
    task::Task,
    update::{self, GroupStep},
};
use crate::{
    Result,
    backend::{
        Buffer, StepJob, Stepper, Target, View,
        host::{self, Words},
    },
    rules::Rule,
    shader::Shared,
    sort::order_by,
    step::{Chunks, Settings, slot},
};

/// Elements in a task at most, and the fewest that repay handing work to another thread.
const CHUNK: usize = 1 << 15;

pub(super) struct Steps {
    level: Level,
    plan: Chunks,
    buffers: Vec<Buffer>,
    /// Indices into `buffers`, by address.
    lock_order: Vec<usize>,
    /// The fewest tasks to give a thread.
    grain: usize,
    groups: Vec<Option<usize>>,
    norms: Vec<Option<View>>,
    order: Vec<usize>,
    guard: View,
    counts: View,
}

impl Steps {
    pub fn new(level: Level, job: StepJob<'_>) -> Self {
        let (plan, buffers) = job.chunks(CHUNK);
        let lock_order = order_by(buffers.len(), |index| buffers[index].host().address());
        let elements: usize = plan.chunks.iter().map(|chunk| chunk.len).sum();
        let grain = CHUNK.div_ceil(elements.div_ceil(plan.chunks.len().max(1)).max(32));
        let (groups, norms) = job.tensors.into_iter().map(|t| (t.group, t.norms)).unzip();
        let StepJob { order, guard, counts, .. } = job;
        Self { level, plan, buffers, lock_order, grain, groups, norms, order, guard, counts }
    }

    /// Hands each chunk its own part of the buffers.
    fn tasks<'a>(&self, buffers: &mut [Remainder<'a>]) -> Vec<Task<'a>> {
        let tasks = self.plan.chunks.iter().map(|chunk| {
            let mut take = |slot: usize| match chunk.places[slot] {
                Some((buffer, offset)) => {
                    buffers[buffer].take(offset, chunk.packings[slot].words(chunk.len))
                }
                None => Words::Unique(&mut []),
            };
            Task {
                tensor: chunk.tensor,
                first: chunk.first,
                packings: chunk.packings,
                weights: take(slot::WEIGHTS).into_unique(),
                gradient: take(slot::GRADIENT),
                moments: [0, 1, 2].map(|moment| take(slot::MOMENTS.start + moment).into_unique()),
                average: take(slot::AVERAGE).into_unique(),
                copy: take(slot::COPY).into_unique(),
            }
        });
        tasks.collect()
    }

    fn in_parallel<'a, T: Send>(
        &self,
        tasks: &mut [Task<'a>],
        pass: impl Fn(&mut Task<'a>) -> T + Sync,
    ) -> Vec<T> {
        let of_run = |run: &mut [Task<'a>]| run.iter_mut().map(&pass).collect::<Vec<_>>();
        parallel::map(tasks.chunks_mut(self.grain), of_run).into_iter().flatten().collect()
    }

    /// The norm of the gradients of the tensors that have a group.
    fn measure(&self, tasks: &mut [Task<'_>], groups: &[Option<usize>]) -> f64 {
        let level = self.level;
        let sums = self.in_parallel(tasks, |task| {
            let mut sum = 0.0;
            if groups[task.tensor].is_some() {
                task.runs(level, false, &mut |run| {
                    sum += dispatch!(level, simd => Squares::of(simd, bytemuck::cast_slice(run.gradient)));
                });
            }
            sum
        });
        let in_order =
            self.order.iter().flat_map(|&tensor| &sums[self.plan.tensors[tensor].clone()]);
        libm::sqrt(in_order.fold(0.0, |total, sum| total + sum))
    }

    /// LAMB's first pass. A tensor that wants only its raw update is done after it.
    fn find_trust(
        &self,
        tasks: &mut [Task<'_>],
        settings: &Settings,
        updates: &mut [Option<Progress>],
    ) -> Result<()> {
        let level = self.level;
        let lamb = |update: Option<Progress>| match settings.rule(update?.group) {
            Rule::Lamb(lamb) => update.zip(Some(lamb)),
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
    fn step(&self, settings: &Settings, excluded: &[u32], _: Target<'_>) -> Result<()> {
        let mut locks: Vec<_> =
            self.lock_order.iter().map(|&i| (i, self.buffers[i].host().write())).collect();
        let mut buffers: Vec<_> = self.buffers.iter().map(|_| Remainder::EMPTY).collect();
        for (index, memory) in &mut locks {
            buffers[*index].words = memory.access()?;
        }
        let mut tasks = self.tasks(&mut buffers);
        let mut groups = self.groups.clone();
        excluded.iter().for_each(|&tensor| groups[tensor as usize] = None);

        let norm = settings.guard.measures().then(|| self.measure(&mut tasks, &groups));
        let mut guard = host::guard_state(&self.guard)?;
        prepare::guard(settings, &mut guard, norm);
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
        let (level, steps) = (self.level, Vec::from_iter((0..settings.groups.len()).map(of_group)));
        self.in_parallel(&mut tasks, |task| {
            if let Some(progress) = updates[task.tensor] {
                update::update(level, task, &steps[progress.group], progress);
            }
            if settings.zero_gradients && groups[task.tensor].is_some() {
                task.zero_gradient();
            }
        });
        Ok(())
    }
}

/// The part of a buffer that no task has taken yet.
struct Remainder<'a> {
    start: usize,
    words: Words<'a>,
}

impl<'a> Remainder<'a> {
    const EMPTY: Self = Self { start: 0, words: Words::Shared(&[]) };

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
