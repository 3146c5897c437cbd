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
    /// `None` until they have been uploaded.
    args: HashMap<Box<[u32]>, Used<Option<View>>>,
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

        let mut missing = Vec::new();
        for &args in all {
            let used = self.args.entry(args.into()).or_insert(Used { value: None, last_run: 0 });
            if std::mem::replace(&mut used.last_run, run) != run && used.value.is_none() {
                missing.push(args);
            }
        }
        for together in missing.chunks(gpu.limits.binding / ARGS_STRIDE) {
            let mut words = vec![0; together.len() * ARGS_STRIDE];
            for (place, args) in words.chunks_mut(ARGS_STRIDE).zip(together) {
                place[..args.len()].copy_from_slice(args);
            }
            let buffer = gpu.filled("arguments", &words, wgpu::BufferUsages::UNIFORM)?;
            for (at, &args) in (0..).step_by(ARGS_STRIDE).zip(together) {
                let value = Some(buffer.slice(at..at + ARGS_STRIDE));
                self.args.insert(args.into(), Used { value, last_run: run });
            }
        }
        Ok(all.iter().map(|&args| self.args[args].value.clone().expect("just placed")).collect())
    }

    pub(super) fn bind_group(
        &mut self,
        key: (Kernel, Arc<[View]>),
        create: impl FnOnce() -> wgpu::BindGroup,
    ) -> wgpu::BindGroup {
        let used =
            self.bind_groups.entry(key).or_insert_with(|| Used { value: create(), last_run: 0 });
        used.last_run = self.run;
        used.value.clone()
    }
}
