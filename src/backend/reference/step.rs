use super::rules::{self, Tensor};
use crate::{
    Result,
    backend::{Selection, StepTensor, Stepper, Subset, Target, View, host},
    numbers::{BLOCK, SLIGHT, noise},
    plan::step::{Guard, GuardState, LossScale, Settings, slot},
    shader::Shared,
};

/// The memory of a [`StepJob`](crate::backend::StepJob). Each step reads it, and writes it back.
pub(super) struct Steps {
    pub tensors: Vec<StepTensor>,
    pub order: Vec<usize>,
    pub guard: View,
    pub counts: View,
}

/// One tensor's numbers in one step.
struct Loaded {
    index: usize,
    group: usize,
    values: [Vec<f32>; slot::COUNT],
    /// What the step sees in place of `values[GRADIENT]`: 0 in idle rows.
    gradient: Vec<f32>,
    /// For each element, whether its row is.
    active: Vec<bool>,
    has_own_gradient: bool,
}

impl Stepper for Steps {
    fn step(&self, settings: &Settings, subset: &Subset<'_>, _: Target<'_>) -> Result<()> {
        let mut tensors = Vec::new();
        for &index in &self.order {
            let is_excluded = subset.excluded.binary_search(&(index as u32)).is_ok();
            if let Some(group) = self.tensors[index].group.filter(|_| !is_excluded) {
                let rows = subset.selections.iter().find(|(_, served)| served.contains(&index));
                tensors.push(self.load(index, group, rows.map(|(selection, _)| selection))?);
            }
        }

        let mut state = host::guard_state(&self.guard)?;
        guard(&settings.guard, &mut state, tensors.iter().flat_map(|tensor| &tensor.gradient));
        host::write(&self.guard, state.words())?;

        for tensor in &tensors {
            if state.skip == 0 {
                self.update(tensor, settings, state.factor)?;
            }
            if settings.zero_gradients && tensor.has_own_gradient {
                self.store(tensor, slot::GRADIENT, &vec![0.0; tensor.active.len()], None)?;
            }
        }
        Ok(())
    }
}

impl Steps {
    fn load(&self, index: usize, group: usize, rows: Option<&Selection<'_>>) -> Result<Loaded> {
        let StepTensor { arrays, shape, .. } = &self.tensors[index];
        let mut values: [Vec<f32>; slot::COUNT] = Default::default();
        for (values, array) in values.iter_mut().zip(arrays) {
            if let Some(array) = array {
                *values = array.packing.unpack(&host::read(array.views())?, shape.len());
            }
        }

        let (mut gradient, mut active) = (vec![0.0; shape.len()], vec![false; shape.len()]);
        match rows {
            None => (gradient, active) = (values[slot::GRADIENT].clone(), vec![true; shape.len()]),
            Some(Selection::Mask(mask)) => {
                let mask = host::read_floats(mask)?;
                for i in (0..shape.len()).filter(|i| mask[i / shape.width].abs().to_bits() != 0) {
                    (gradient[i], active[i]) = (values[slot::GRADIENT][i], true);
                }
            }
            Some(Selection::Nonzero(_)) => {
                gradient.clone_from(&values[slot::GRADIENT]);
                for (row, active) in
                    gradient.chunks(shape.width).zip(active.chunks_mut(shape.width))
                {
                    active.fill(row.iter().any(|&g| g != 0.0));
                }
            }
            Some(Selection::Lookup(lookup)) => {
                for &[row, place] in &lookup.pairs {
                    for (i, &g) in (row as usize * shape.width..).zip(lookup.gradient_at(place)) {
                        (gradient[i], active[i]) =
                            (if active[i] { gradient[i] + g } else { g }, true);
                    }
                }
            }
        }
        let has_own_gradient = !matches!(rows, Some(Selection::Lookup(_)));
        Ok(Loaded { index, group, values, gradient, active, has_own_gradient })
    }

    fn update(&self, loaded: &Loaded, settings: &Settings, factor: f32) -> Result<()> {
        let &Loaded { index, group, .. } = loaded;
        let (rule, group) = (settings.rule(group), &settings.groups[group]);
        let counted = self.counts.slice(2 * index..2 * index + 2);
        let count = host::read(std::slice::from_ref(&counted))?;
        let t = group.count([count[0], count[1]]).saturating_add(1);
        host::write(&counted, &[t, group.epoch])?;

        let packings = std::array::from_fn(|moment| group.packing(moment, loaded.active.len()));
        let mut values = loaded.values.clone();
        let [p, _, first, second, third, average, copy, begun] = &mut values;
        let factor = if rule.maximizes() { -factor } else { factor };
        let g = &Vec::from_iter(loaded.gradient.iter().map(|g| g * factor));
        let moments = [first, second, third].map(Vec::as_mut_slice);
        let matrix = self.tensors[index].matrices.map_or([0; 2], |it| [it.rows, it.columns]);
        let mut tensor =
            Tensor { t, column_scales: &group.column_scales, matrix, packings, p, g, moments };
        match &self.tensors[index].norms {
            Some(norms) => {
                host::write(norms, &tensor.raw_update(rule).map(f32::to_bits))?;
                average.clear();
            }
            None => tensor.update(rule),
        }
        copy.clone_from(p);

        let mut decay = settings.average_decay.unwrap_or(1.0);
        if settings.average_warm_up {
            decay = decay.min((1.0 + f64::from(t)) / (10.0 + f64::from(t)));
        }
        for (i, average) in average.iter_mut().enumerate() {
            let (is_active, before) = (loaded.active[i], loaded.values[slot::WEIGHTS][i]);
            let flag = begun.get_mut(i).filter(|_| is_active);
            if flag.is_some_and(|flag| std::mem::replace(flag, 1.0).to_bits() == 0) {
                *average = before;
            }
            let weight = if is_active { p[i] } else { before };
            *average += unbiased((1.0 - decay) as f32 * (weight - *average), *average, noise(t, i));
        }

        if let (Some(array), false) =
            (&self.tensors[index].arrays[slot::AVERAGE], average.is_empty())
        {
            host::write_array(array, average)?;
        }
        (0..slot::COUNT)
            .filter(|slot| ![slot::GRADIENT, slot::AVERAGE].contains(slot))
            .try_for_each(|slot| {
                self.store(loaded, slot, &values[slot], (slot != slot::COPY).then_some(t))
            })
    }

    /// Stores the active elements of an array, if the tensor has it. With a `step`, they round at random.
    fn store(&self, tensor: &Loaded, slot: usize, new: &[f32], step: Option<u32>) -> Result<()> {
        let Some(array) = &self.tensors[tensor.index].arrays[slot] else { return Ok(()) };
        let (old, packing) = (&tensor.values[slot], array.packing);
        let merged = (0..new.len()).map(|i| if tensor.active[i] { new[i] } else { old[i] });
        let (packed, mut words) =
            (packing.pack(&Vec::from_iter(merged), step), host::read(array.views())?);
        let blocks =
            words.chunks_mut(packing.words(BLOCK)).zip(packed.chunks(packing.words(BLOCK)));
        for ((words, packed), active) in blocks.zip(tensor.active.chunks(BLOCK)) {
            if active.contains(&true) {
                words.copy_from_slice(packed);
            }
        }
        host::write_array(array, &words)
    }
}

/// A change to `average`. One so slight that the sum could lose it is first rounded at random to a
/// whole number of the average's last place.
fn unbiased(change: f32, average: f32, noise: u16) -> f32 {
    if change.abs().to_bits() + SLIGHT >= average.abs().to_bits() {
        return change;
    }
    let power = f32::from_bits(average.to_bits() & f32::INFINITY.to_bits());
    let places = libm::floorf(change / power / f32::EPSILON + f32::from(noise) / 65536.0);
    places * f32::EPSILON * power
}

/// Decides the step's fate from its gradients as given, and moves the loss scale.
fn guard<'a>(guard: &Guard, state: &mut GuardState, given: impl Iterator<Item = &'a f32> + Clone) {
    let unscale = 1.0 / f64::from(state.scale);
    let overflows = |g: &f32| !(g * unscale as f32).is_finite();
    let (norm, is_finite) = match guard.norm_is_given {
        true => (f64::from(state.given_norm) * unscale, !overflows(&state.given_norm)),
        false => (rules::norm(given.clone()) * unscale, !given.into_iter().any(overflows)),
    };
    let clip = guard.clip_norm.map_or(1.0, |limit| (limit / (norm + 1e-6)).clamp(0.0, 1.0));
    state.factor = (unscale * clip) as f32;
    state.measured = guard.measures().into();
    state.norm = if guard.measures() { norm as f32 } else { 0.0 };
    state.skip = (guard.skips() && !is_finite || state.given_skip.abs().to_bits() != 0).into();

    let policy = guard.loss_scale;
    if state.skip != 0 {
        state.skipped = state.skipped.saturating_add(1);
        state.streak = 0;
        state.scale = (state.scale * policy.backoff_factor as f32).max(policy.least());
        return;
    }
    state.applied = state.applied.saturating_add(1);
    state.streak += 1;
    if state.streak >= policy.growth_interval {
        state.streak = 0;
        let grown = state.scale * policy.growth_factor as f32;
        if grown <= 1.0 / LossScale::MIN {
            state.scale = grown;
        }
    }
}
