//! What an optimizer keeps for each tensor, and the memory that all share.

use std::sync::Arc;

use super::model::{Home, Model};
use crate::{
    Error, Result,
    backend::{Array, Backend, Placement, StepJob, StepTensor, Stepper, View},
    memory::Shape,
    numbers::Packing,
    plan::step::{Group, GuardState, Settings, Slots, slot},
    shader::Shared,
    sort::order_by_key,
    tensor::{Average, Averages},
};

#[derive(Clone, Default)]
pub(super) struct TensorState {
    pub group: usize,
    pub frozen: bool,
    /// Whether it has state. A tensor that has always been frozen does not.
    pub allocated: bool,
    /// The moments, the average with its flags, and the half copy. The model has the first two slots.
    pub arrays: Slots<Array>,
}

impl TensorState {
    /// What it should keep in a slot, as [`kept_in`].
    fn wants(&self, settings: &Settings, slot: usize) -> Option<(&'static str, u32)> {
        kept_in(settings, self.group, slot).filter(|_| self.allocated || slot == slot::COPY)
    }

    /// For a tensor of `len` elements, the bytes of the arrays that it has and of those that it lacks.
    pub fn bytes(&self, settings: &Settings, len: usize) -> [u128; 2] {
        let mut bytes = [0; 2];
        for slot in OWN_SLOTS.filter(|&slot| self.wants(settings, slot).is_some()) {
            let words = packing_in(&settings.groups[self.group], slot, len).words(len);
            bytes[usize::from(self.arrays[slot].is_none())] += 4 * words as u128;
        }
        bytes
    }
}

/// The slots that the optimizer owns.
pub(super) const OWN_SLOTS: std::ops::Range<usize> = slot::MOMENTS.start..slot::COUNT;
/// Those of them that a checkpoint has an array for.
pub(super) const STATE_SLOTS: std::ops::Range<usize> = slot::MOMENTS.start..slot::COPY;

/// The name of what a group keeps in a slot, if anything, and the word that it starts as.
pub(super) fn kept_in(
    settings: &Settings,
    group: usize,
    slot: usize,
) -> Option<(&'static str, u32)> {
    let Group { settings: rule, half_copy, .. } = &settings.groups[group];
    match slot {
        slot::AVERAGE | slot::BEGUN => settings.average_decay.map(|_| ("average", 0)),
        slot::COPY => half_copy.map(|_| ("half copy", 0)),
        _ => {
            Some((rule.moments().get(slot - slot::MOMENTS.start)?, rule.initial_moment().to_bits()))
        }
    }
}

/// How a tensor of `len` elements stores that.
pub(super) fn packing_in(group: &Group, slot: usize, len: usize) -> Packing {
    match slot {
        slot::AVERAGE => Packing::F32,
        slot::BEGUN => Packing::Bits,
        slot::COPY => group.half_copy.unwrap_or_default().into(),
        _ => group.packing(slot - slot::MOMENTS.start, len),
    }
}

/// Gives each tensor just the arrays that its group needs. Those that it has already stay where
/// they are, so steps that are recorded but not yet submitted remain right.
pub(super) fn allocate(
    model: &Model,
    settings: &Settings,
    states: &mut [TensorState],
) -> Result<()> {
    let backend = model.engine.as_backend();
    states.iter_mut().for_each(|state| state.allocated |= !state.frozen);
    require_room(model, settings, states)?;
    for slot in OWN_SLOTS {
        let (mut lacking, mut sizes) = (Vec::new(), Vec::new());
        for (state, entry) in states.iter_mut().zip(&model.entries) {
            match state.wants(settings, slot) {
                Some((_, fresh)) if state.arrays[slot].is_none() => {
                    let (size, group) = (entry.size(), &settings.groups[state.group]);
                    // Chunks that end inside a block could not each have their own words of bits.
                    let is_cut =
                        |average: &Array| slot == slot::BEGUN && !average.has_whole_blocks();
                    sizes.push(match state.arrays[slot::AVERAGE].as_ref().is_some_and(is_cut) {
                        true => size,
                        false => size.packed(packing_in(group, slot, size.len)),
                    });
                    lacking.push((&mut state.arrays[slot], fresh));
                }
                Some(_) => {}
                None => state.arrays[slot] = None,
            }
        }
        let arrays = Array::arena(backend, "optimizer state", &sizes, model.placement)?;
        for ((place, fresh), array) in lacking.into_iter().zip(arrays) {
            place.insert(array).initialise(backend, fresh)?;
        }
    }
    states.iter().zip(&model.entries).try_for_each(|(state, entry)| {
        let unsuited = match entry.home {
            Home::Slices => Some("is in slices"),
            _ => entry.weights.packing.is_packed().then_some("has bf16 weights"),
        };
        if let Some((problem, _)) = unsuited.zip(state.arrays[slot::COPY].as_ref()) {
            return Err(Error::tensor(
                &entry.name,
                format!("{problem}, so it cannot have a half_copy"),
            ));
        }
        require_whole_blocks(
            &entry.name,
            state.arrays.iter().flatten().chain([&entry.weights, &entry.gradient]),
        )
    })
}

/// Checks the total that steps will touch, which leaves out the gradients of frozen tensors.
fn require_room(model: &Model, settings: &Settings, states: &[TensorState]) -> Result<()> {
    let (mut held, mut more) = (0, 0);
    for (state, entry) in states.iter().zip(&model.entries) {
        let [has, lacks] = state.bytes(settings, entry.len());
        let gradient = if state.frozen { 0 } else { entry.gradient.len() };
        // The caller's slices may be a mapped file.
        let own =
            if matches!(entry.home, Home::Slices) { 0 } else { entry.weights.len() + gradient };
        (held, more) = (held + has + 4 * own as u128, more + lacks);
    }
    model.engine.as_backend().require_room(&"the model and its optimizer", held, more)
}

pub(super) fn require_whole_blocks<'a>(
    tensor: &str,
    mut arrays: impl Iterator<Item = &'a Array> + Clone,
) -> Result<()> {
    if !arrays.clone().all(Array::has_whole_blocks) && arrays.any(|array| array.packing.is_packed())
    {
        let problem = "must be all f32, since 32 of its rows do not fit a binding: flatten it";
        return Err(Error::tensor(tensor, problem));
    }
    Ok(())
}

/// Memory for `words`, in one piece.
pub(super) fn holding(backend: &dyn Backend, label: &str, words: &[u32]) -> Result<View> {
    let view =
        backend.allocate(label, words.len(), Placement::default())?.whole().slice(0..words.len());
    backend.write(&view, words).map(|()| view)
}

pub(super) fn new_guard(backend: &dyn Backend, settings: &Settings) -> Result<View> {
    let state =
        GuardState { scale: settings.guard.loss_scale.initial as f32, ..GuardState::default() };
    holding(backend, "the guard", state.words())
}

/// Memory for each tensor's step count, stamped with epoch 0.
pub(super) fn new_counts(backend: &dyn Backend, counts: impl Iterator<Item = u32>) -> Result<View> {
    holding(backend, "the step counts", &counts.flat_map(|count| [count, 0]).collect::<Vec<_>>())
}

pub(super) fn require_columns(group: &Group, tensor: &str, shape: &[usize]) -> Result<()> {
    let scales = group.column_scales.len();
    let mut trailing = (0..shape.len()).map(|axis| shape[axis..].iter().product::<usize>());
    if scales > 0 && !trailing.any(|len| len == scales) {
        let problem = format!("of shape {shape:?} does not have its group's {scales} columns");
        return Err(Error::tensor(tensor, problem));
    }
    Ok(())
}

/// The averages among `states`, which follow the writes to the model's weights from now on.
pub(super) fn averages(model: &Model, states: &[TensorState]) -> Arc<Averages> {
    let average = |state: &TensorState| {
        let [values, begun] = [slot::AVERAGE, slot::BEGUN].map(|slot| state.arrays[slot].clone());
        Some(Average { values: values?, begun: begun? })
    };
    let averages = states.iter().map(average).collect();
    model.followers.add(&averages);
    averages
}

/// Plans the steps over a model and its state.
pub(super) fn stepper(
    model: &Model,
    settings: &Settings,
    states: &[TensorState],
    [guard, counts]: [&View; 2],
) -> Result<Box<dyn Stepper>> {
    let tensors = states.iter().zip(&model.entries).map(|(state, entry)| {
        require_columns(&settings.groups[state.group], &entry.name, &entry.shape)?;
        if state.frozen {
            return Ok(StepTensor::default());
        }
        let mut arrays = state.arrays.clone();
        arrays[slot::WEIGHTS] = Some(entry.weights.clone());
        arrays[slot::GRADIENT] = Some(entry.gradient.clone());
        Ok(StepTensor {
            group: Some(state.group),
            shape: Shape::of(&entry.shape),
            matrices: settings.groups[state.group].matrices(&entry.name, &entry.shape)?,
            arrays,
            norms: None,
        })
    });
    let tensors = tensors.collect::<Result<_>>()?;

    // Summing by name makes a norm's rounding independent of the order of declaration.
    let order = order_by_key(states.len(), |index| &model.entries[index].name);
    let (guard, counts) = (guard.clone(), counts.clone());
    model.engine.trains().stepper(StepJob { settings, tensors, order, guard, counts })
}
