use std::ops::Range;

use wgpu::BufferUsages;

use super::{
    Contents,
    manifest::{self, NO_AVERAGE, Progress, WEIGHT},
};
use crate::{
    Engine, Error, Matrix, Optimizer, Params, Result,
    backend::{Array, View},
    memory::split,
    numbers::Packing,
    optimizer::{
        model::{Entry, Model},
        state::{self, STATE_SLOTS, TensorState, kept_in},
    },
    plan::step::{GroupIndex, GuardState, Settings, slot},
    shader::Shared,
    tensor::require_usage,
};

impl Contents {
    /// Writes the weights into `params`, and builds the optimizer that made the checkpoint.
    pub(crate) fn resume(&self, params: &mut Params) -> Result<Optimizer> {
        self.require_tensors_of(&params.model)?;
        let guard = state::new_guard(params.engine().as_backend(), &self.manifest.settings)?;
        self.restore(params, &self.manifest.settings, guard, &[])
    }

    /// The same in place.
    pub(super) fn reload(&self, optimizer: &mut Optimizer, params: &mut Params) -> Result<()> {
        optimizer.require_own(params)?;
        self.require_tensors_of(&optimizer.model)?;
        let manifest = &self.manifest;
        let mut settings = manifest.settings.clone();
        for group in &mut settings.groups {
            if let Ok(ours) = optimizer.groups.find(&group.name) {
                let ours = &optimizer.settings.groups[ours];
                (group.state, group.half_copy) = (ours.state, ours.half_copy);
            }
        }
        let groups = GroupIndex::of(&settings);
        for (entry, state) in optimizer.model.entries.iter().zip(&optimizer.states) {
            let group = groups.find(&manifest.tensors[&entry.name].group)?;
            let (theirs, ours) =
                (settings.rule(group).name(), optimizer.settings.rule(state.group).name());
            if theirs != ours {
                return Err(Error::Mismatch(format!(
                    "it steps {:?} by {theirs}, not {ours}",
                    entry.name
                )));
            }
            if let Some(ours) = optimizer.settings.groups[state.group].half_copy
                && settings.groups[group].half_copy != Some(ours)
            {
                return Err(Error::Mismatch(format!(
                    "it has {:?} in a group with no {ours} copy",
                    entry.name
                )));
            }
        }
        let next = self.restore(params, &settings, optimizer.guard.clone(), &optimizer.states)?;
        optimizer.replace_with(next);
        Ok(())
    }

    fn require_tensors_of(&self, model: &Model) -> Result<()> {
        for (name, shape) in self.tensors() {
            let index = model
                .find(name)
                .map_err(|_| Error::Mismatch(format!("the model has no {name:?}")))?;
            let ours = &model.entries[index].shape;
            if shape != ours {
                return Err(Error::Mismatch(format!(
                    "its {name:?} has shape {shape:?}, not {ours:?}"
                )));
            }
        }
        match model.entries.iter().find(|entry| !self.manifest.tensors.contains_key(&entry.name)) {
            Some(entry) => Err(Error::Mismatch(format!("it has no {:?}", entry.name))),
            None => Ok(()),
        }
    }

    /// Fills a new optimizer, and only when that has worked overwrites the weights and the guard.
    /// It takes over the half copies of the `earlier` states.
    fn restore(
        &self,
        params: &Params,
        settings: &Settings,
        guard: View,
        earlier: &[TensorState],
    ) -> Result<Optimizer> {
        let model = &params.model;
        let backend = model.engine.as_backend();
        let (groups, mut states, mut counts) = (GroupIndex::of(settings), Vec::new(), Vec::new());
        for entry in &model.entries {
            require_usage(&entry.weights, &entry.name, BufferUsages::COPY_DST)?;
            // Writing nothing finds slices that are not lent, and buffers that are mapped or gone.
            entry
                .weights
                .views()
                .iter()
                .try_for_each(|view| backend.write(&view.slice(0..0), &[]))?;
            let saved = &self.manifest.tensors[&entry.name];
            let (group, frozen, allocated) =
                (groups.find(&saved.group)?, saved.frozen, saved.has_state);
            states.push(TensorState { group, frozen, allocated, ..TensorState::default() });
            counts.push(self.step_count(&entry.name)?);
        }
        for (state, earlier) in states.iter_mut().zip(earlier) {
            state.arrays[slot::COPY] = earlier.arrays[slot::COPY].clone();
        }
        let counts = state::new_counts(backend, counts.into_iter())?;
        let optimizer =
            Optimizer::assemble(model.clone(), settings.clone(), states, [guard, counts])?;

        let mut loader = Loader { checkpoint: self, engine: &model.engine, unfinished: 0 };
        for (entry, state) in model.entries.iter().zip(&optimizer.states) {
            let family = settings.groups[state.group].settings.family();
            for slot in STATE_SLOTS {
                if let Some((array, (kind, _))) =
                    state.arrays[slot].as_ref().zip(kept_in(settings, state.group, slot))
                {
                    match &state.arrays[slot::BEGUN] {
                        Some(begun) if slot == slot::AVERAGE => {
                            loader.fill_average([array, begun], entry, kind)?
                        }
                        _ => loader.fill(
                            array,
                            entry,
                            kind,
                            family.bytes(slot - slot::MOMENTS.start),
                        )?,
                    }
                }
            }
        }
        for entry in &model.entries {
            loader.fill(&entry.weights, entry, WEIGHT, Packing::F32)?;
        }
        let Progress { loss_scale, growth_tracker: streak, applied, skipped } =
            self.manifest.progress;
        let state = GuardState {
            scale: loss_scale as f32,
            streak,
            applied,
            skipped,
            ..GuardState::default()
        };
        backend.write(&optimizer.guard, state.words())?;
        optimizer.refresh_half_copies().map(|()| optimizer)
    }
}

/// Moves arrays from a checkpoint to an engine, a batch at a time.
struct Loader<'a> {
    checkpoint: &'a Contents,
    engine: &'a Engine,
    /// Words of which a device may still hold a second copy.
    unfinished: usize,
}

impl Loader<'_> {
    const BATCH: usize = 1 << 20;

    /// Fills one of a tensor's arrays. If the file has it in 8 bits, `bytes` says how.
    fn fill(&mut self, to: &Array, tensor: &Entry, kind: &str, bytes: Packing) -> Result<()> {
        split(0..tensor.len(), Self::BATCH).try_for_each(|part| {
            let words =
                self.read(&manifest::key(kind, &tensor.name), part.clone(), [bytes, to.packing])?;
            self.write(to, part, &words)
        })
    }

    /// Fills an average and its flags.
    fn fill_average(&mut self, [to, begun]: [&Array; 2], tensor: &Entry, kind: &str) -> Result<()> {
        for part in split(0..tensor.len(), Self::BATCH) {
            let mut words =
                self.read(&manifest::key(kind, &tensor.name), part.clone(), [Packing::F32; 2])?;
            let flags = Vec::from_iter(words.iter().map(|&word| f32::from(word != NO_AVERAGE)));
            words.iter_mut().filter(|word| **word == NO_AVERAGE).for_each(|word| *word = 0);
            self.write(to, part.clone(), &words)?;
            self.write(begun, part, &begun.packing.pack(&flags, None))?;
        }
        Ok(())
    }

    /// Some numbers of one of the file's tensors, in the `wanted` packing.
    fn read(
        &self,
        key: &str,
        part: Range<usize>,
        [bytes, wanted]: [Packing; 2],
    ) -> Result<Vec<u32>> {
        let Contents { header, file, .. } = self.checkpoint;
        let (_, stored) = header.entry(Some(key))?;
        let byte = |at: usize| {
            stored.bytes.start
                + stored.float_encoding().map_or(4 * bytes.words(at), |each| at * each.size())
        };
        let data = file.read_at(byte(part.start)..byte(part.end))?;
        Ok(match stored.float_encoding() {
            Some(encoding) => Matrix::encoded(&data, encoding, 1, false)?.packed(wanted).into(),
            None => repack(&data, part.len(), [bytes, wanted]),
        })
    }

    fn write(&mut self, to: &Array, part: Range<usize>, words: &[u32]) -> Result<()> {
        let to = to.slice(to.packing.words(part.start)..to.packing.words(part.end));
        to.write(self.engine.as_backend(), words)?;
        self.unfinished += words.len();
        if self.unfinished >= 4 * Self::BATCH {
            self.unfinished = 0;
            #[cfg(not(target_family = "wasm"))]
            self.engine.wait()?;
        }
        Ok(())
    }
}

fn repack(bytes: &[u8], len: usize, [stored, wanted]: [Packing; 2]) -> Vec<u32> {
    let words = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes));
    if stored == wanted { words } else { wanted.pack(&stored.unpack(&words, len), None) }
}
