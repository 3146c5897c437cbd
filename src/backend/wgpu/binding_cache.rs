use std::{collections::HashMap, sync::Arc};

use super::{Gpu, kernel::Kernel};
use crate::{Result, backend::View};

/// Words between two dispatches' arguments: the strictest alignment that a device may ask for.
const ARGS_STRIDE: usize = 64;
/// What has not been used in so many runs is forgotten.
const PATIENCE: u64 = 8;

/// The arguments and bind groups of recent dispatches, for work that repeats.
///
/// A bind group keeps its buffers alive, so the cache belongs to whatever owns those.
#[derive(Default)]
pub(crate) struct BindingCache {
    run: u64,
    /// The device's count of faults when these were made.
    faults: u64,
    args: HashMap<Box<[u32]>, Used<View>>,
    bind_groups: HashMap<(Kernel, Arc<[View]>), Used<wgpu::BindGroup>>,
}

struct Used<T> {
    value: T,
    last_run: u64,
}

impl BindingCache {
    /// Starts a run, and gives each of its dispatches' arguments a place in a uniform buffer.
    pub(super) fn place_args(&mut self, gpu: &Gpu, all: &[&[u32]]) -> Result<Vec<View>> {
        // A browser refuses an allocation only later, so after any fault none can be trusted.
        if self.faults != gpu.faults.count() {
            *self = Self { faults: gpu.faults.count(), ..Self::default() };
        }
        self.run += 1;
        let run = self.run;
        self.args.retain(|_, used| used.last_run + PATIENCE >= run);
        self.bind_groups.retain(|_, used| used.last_run + PATIENCE >= run);

        let missing = Vec::from_iter(all.iter().filter(|&&args| !self.args.contains_key(args)));
        for together in missing.chunks(gpu.limits.binding / ARGS_STRIDE) {
            let mut words = vec![0; together.len() * ARGS_STRIDE];
            for (place, args) in words.chunks_mut(ARGS_STRIDE).zip(together) {
                place[..args.len()].copy_from_slice(args);
            }
            let buffer = gpu.filled("arguments", &words, wgpu::BufferUsages::UNIFORM)?;
            for (at, &&args) in (0..).step_by(ARGS_STRIDE).zip(together) {
                let value = buffer.slice(at..at + ARGS_STRIDE);
                self.args.insert(args.into(), Used { value, last_run: run });
            }
        }
        let place = |&args: &&[u32]| self.args.get_mut(args).expect("just placed").take(run);
        Ok(all.iter().map(place).collect())
    }

    pub(super) fn bind_group(
        &mut self,
        key: (Kernel, Arc<[View]>),
        create: impl FnOnce() -> wgpu::BindGroup,
    ) -> wgpu::BindGroup {
        let used = self.bind_groups.entry(key);
        used.or_insert_with(|| Used { value: create(), last_run: 0 }).take(self.run)
    }
}

impl<T: Clone> Used<T> {
    fn take(&mut self, run: u64) -> T {
        self.last_run = run;
        self.value.clone()
    }
}
