use std::collections::BTreeMap;

use safetensors::Dtype;
use wgpu::BufferUsages;

use super::{
    Checkpoint,
    manifest::{self, Manifest, Membership, Progress, STEP, VERSION, WEIGHT},
};
use crate::{
    Optimizer, Params, Result,
    backend::Readback,
    numbers::Packing,
    optim::state::{STATE_SLOTS, kept_in},
    shader::Shared,
    step::GuardState,
    tensor::require_usage,
};

/// What is to be saved of one tensor.
struct Saved {
    name: String,
    shape: Vec<usize>,
    group: usize,
    /// The name and packing of each array, starting with the weights.
    kinds: Vec<(&'static str, Packing)>,
}

impl Optimizer {
    /// Fetches a checkpoint of all that has been submitted so far. Later steps need not wait for it.
    ///
    /// Weights in the caller's buffers need `COPY_SRC` for this, and those in slices must be lent.
    pub fn checkpoint(&self, params: &Params) -> Readback<Checkpoint> {
        Readback::start(|| {
            self.require_own(params)?;
            let mut views = vec![self.guard.clone(), self.counts.clone()];
            let (mut saved, mut tensors) = (Vec::new(), BTreeMap::new());
            for (entry, state) in self.model.entries.iter().zip(&self.states) {
                require_usage(&entry.weights, &entry.name, BufferUsages::COPY_SRC)?;
                let arrays =
                    [&entry.weights].into_iter().chain(state.arrays[STATE_SLOTS].iter().flatten());
                views.extend(arrays.flat_map(|array| array.views()).cloned());

                let (name, group) =
                    (entry.name.clone(), self.settings.groups[state.group].name.clone());
                tensors.insert(
                    name.clone(),
                    Membership {
                        group,
                        frozen: state.frozen,
                        has_state: state.allocated,
                        gradient: entry.gradient.packing.precision(),
                    },
                );
                let kept = STATE_SLOTS.filter_map(|slot| {
                    Some((
                        kept_in(&self.settings, state.group, slot)?.0,
                        state.arrays[slot].as_ref()?.packing,
                    ))
                });
                saved.push(Saved {
                    name,
                    shape: entry.shape.clone(),
                    group: state.group,
                    kinds: [(WEIGHT, Packing::F32)].into_iter().chain(kept).collect(),
                });
            }
            let settings = self.settings.clone();
            let manifest = Manifest {
                version: VERSION,
                settings,
                progress: Progress::default(),
                tensors,
                notes: BTreeMap::new(),
            };
            let words = self.model.engine.as_backend().read(&views)?;
            Ok(words.map(move |words| assemble(manifest, &saved, words)))
        })
    }

    /// Waits for a checkpoint, and writes it to `path` atomically.
    ///
    /// # Errors
    /// As [`Self::checkpoint`] and [`Checkpoint::save`].
    #[cfg(not(target_family = "wasm"))]
    pub fn save(&self, params: &Params, path: impl AsRef<std::path::Path>) -> Result<()> {
        self.checkpoint(params).wait()?.save(path)
    }
}

/// Makes a checkpoint of the guard, the counts, then each tensor's arrays.
fn assemble(mut manifest: Manifest, saved: &[Saved], mut words: Vec<u32>) -> Result<Checkpoint> {
    let GuardState { scale, streak, applied, skipped, .. } = GuardState::from_words(&words);
    manifest.progress =
        Progress { loss_scale: scale.into(), growth_tracker: streak, applied, skipped };
    let (counts, mut rest) = words[GuardState::WORDS..].split_at_mut(2 * saved.len());
    let steps = saved.iter().zip(counts.as_chunks().0).map(|(tensor, &count)| {
        i64::from(manifest.settings.groups[tensor.group].count(count)).to_le_bytes()
    });
    let steps: Vec<_> = steps.collect();

    let mut tensors: BTreeMap<String, (Dtype, Vec<usize>, &[u8])> = BTreeMap::new();
    for (Saved { name, shape, kinds, .. }, step) in saved.iter().zip(&steps) {
        let len = shape.iter().product();
        for &(kind, packing) in kinds {
            let array = rest.split_off_mut(..packing.words(len)).unwrap_or_default();
            array.iter_mut().for_each(|word| *word = word.to_le());
            let bytes: &[u8] = bytemuck::cast_slice(array);
            let stored = match packing {
                Packing::F32 => (Dtype::F32, shape.clone(), bytes),
                Packing::Bf16 => (Dtype::BF16, shape.clone(), &bytes[..2 * len]),
                _ => (Dtype::U8, manifest::blocks_shape(shape).into(), bytes),
            };
            tensors.insert(manifest::key(kind, name), stored);
        }
        tensors.insert(manifest::key(STEP, name), (Dtype::I64, Vec::new(), step));
    }

    manifest.settings.groups.iter_mut().for_each(|group| group.epoch = 0);
    let tensors =
        tensors.iter().map(|(key, (dtype, shape, data))| (&**key, *dtype, &**shape, *data));
    Checkpoint::write(manifest, tensors)
}
