use super::rules::{self, Tensor};
use crate::{
    Result,
    backend::{StepTensor, Stepper, Target, View, host},
    shader::Shared,
    step::{Guard, GuardState, LossScale, NO_AVERAGE, Settings, slot},
};

/// The memory of a [`StepJob`](crate::backend::StepJob). Each step reads it, and writes it back.
pub(super) struct Steps {
    pub tensors: Vec<StepTensor>,
    pub order: Vec<usize>,
    pub guard: View,
    pub counts: View,
}

impl Stepper for Steps {
    fn step(&self, settings: &Settings, excluded: &[u32], _: Target<'_>) -> Result<()> {
        let mut active = Vec::new();
        for &index in self.order.iter().filter(|&&i| excluded.binary_search(&(i as u32)).is_err()) {
            if let Some(group) = self.tensors[index].group {
                let mut values: [Vec<f32>; slot::COUNT] = Default::default();
                let StepTensor { arrays, shape, .. } = &self.tensors[index];
                for (values, array) in values.iter_mut().zip(arrays) {
                    if let Some(array) = array {
                        *values = array.packing.unpack(&host::read(array.views())?, shape.len());
                    }
                }
                active.push((index, group, values));
            }
        }

        let mut state = host::guard_state(&self.guard)?;
        let gradients = active.iter().flat_map(|(_, _, values)| &values[slot::GRADIENT]);
        guard(&settings.guard, &mut state, rules::norm(gradients));
        host::write(&self.guard, state.words())?;

        for (index, group, values) in active {
            if state.skip == 0 {
                self.update(index, settings, group, state.factor, values)?;
            }
            if settings.zero_gradients
                && let Some(gradient) = &self.tensors[index].arrays[slot::GRADIENT]
            {
                host::write_array(gradient, &vec![0_u32; gradient.len()])?;
            }
        }
        Ok(())
    }
}

impl Steps {
    fn update(
        &self,
        index: usize,
        settings: &Settings,
        group: usize,
        factor: f32,
        mut values: [Vec<f32>; slot::COUNT],
    ) -> Result<()> {
        let (rule, group) = (settings.rule(group), &settings.groups[group]);
        let counted = self.counts.slice(2 * index..2 * index + 2);
        let count = host::read(std::slice::from_ref(&counted))?;
        let t = group.count([count[0], count[1]]).saturating_add(1);
        host::write(&counted, &[t, group.epoch])?;

        let arrays = &self.tensors[index].arrays;
        let packings =
            std::array::from_fn(|moment| group.packing(moment, values[slot::WEIGHTS].len()));
        let [p, g, first, second, third, average, copy] = &mut values;
        let before = p.clone();
        g.iter_mut().for_each(|g| *g *= if rule.maximizes() { -factor } else { factor });
        let moments = [first, second, third].map(Vec::as_mut_slice);
        let mut tensor = Tensor { t, column_scales: &group.column_scales, packings, p, g, moments };
        match &self.tensors[index].norms {
            Some(norms) => host::write(norms, &tensor.raw_update(rule).map(f32::to_bits))?,
            None => tensor.update(rule),
        }
        copy.clone_from(p);
        if let Some(decay) = settings.average_decay {
            for ((average, before), p) in average.iter_mut().zip(before).zip(p) {
                let last = if average.to_bits() == NO_AVERAGE { before } else { *average };
                *average = last + (1.0 - decay) as f32 * (*p - last);
            }
        }

        for (slot, array) in arrays.iter().enumerate() {
            if let Some(array) = array.as_ref().filter(|_| slot != slot::GRADIENT) {
                let step = slot::MOMENTS.contains(&slot).then_some(t);
                host::write_array(array, &array.packing.pack(&values[slot], step))?;
            }
        }
        Ok(())
    }
}

/// Decides the step's fate from the norm of its gradients as given, and moves the loss scale.
fn guard(guard: &Guard, state: &mut GuardState, scaled_norm: f64) {
    let unscale = 1.0 / f64::from(state.scale);
    let norm = scaled_norm * unscale;
    let clip = guard.clip_norm.map_or(1.0, |limit| (limit / (norm + 1e-6)).clamp(0.0, 1.0));
    state.factor = (unscale * clip) as f32;
    state.measured = guard.measures().into();
    state.norm = if guard.measures() { norm as f32 } else { 0.0 };
    state.skip = (guard.skips() && !norm.is_finite()).into();

    let policy = guard.loss_scale;
    if state.skip != 0 {
        state.skipped = state.skipped.saturating_add(1);
        state.streak = 0;
        state.scale = (state.scale * policy.backoff_factor as f32).max(LossScale::MIN);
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
