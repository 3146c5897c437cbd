use std::{collections::HashMap, fmt};

use wgpu::BufferUsages;

use super::{
    Call,
    addresses::{Addresses, NORMS, Slices},
    call::Counts,
    memory::Wanted,
};
use crate::{
    Engine, Error, OptimizerBuilder, ParamsBuilder, Precision, Readback, Report, Result, Rule,
    backend::{Array, Op, Placement, StepJob, Stepper, Subset, Target, View},
    numbers::Packing,
    optimizer::{
        active_rows::Chosen,
        model::{Declaration, Home, refuse_overlaps},
        state,
    },
    plan::step::{Group, GroupIndex, Guard, Settings, slot},
    rules::Family,
    sort::order_by_key,
    tensor::require_usage,
    validate::below_one,
};

/// A step that is planned once, for a framework that owns the weights, the moments and the counts and
/// may move them between steps. It comes from [`OptimizerBuilder::prepare`], and gives the same
/// results as an [`Optimizer`](crate::Optimizer).
///
/// A call allocates only lists of tensors, chunks and active rows, and a copy of any gradient that
/// comes with indices. New slices or CUDA addresses cost no new plan. On wgpu they do, since bind
/// groups name their buffers, and the last call's buffers are kept alive.
///
/// ```
/// use wgfuse::{AdamW, Engine, Optimizer, Params, stateless::Call};
///
/// let tensors = Params::builder().add("w", [2]);
/// let mut adamw = Optimizer::builder(AdamW::new(0.1)).clip_norm(1.0).prepare(&Engine::cpu(), tensors)?;
///
/// let (mut w, mut m, mut v, mut counts) = ([1.0_f32; 2], [0.0_f32; 2], [0.0_f32; 2], [0]);
/// for gradient in [[3.0_f32, 4.0], [1.0, 2.0]] {
///     let mut call = Call::new(&counts);
///     call.tensor(&mut w[..], &gradient[..], [&mut m[..], &mut v[..]]);
///     adamw.step(call)?;
///     counts[0] += 1;
/// }
/// assert!(w[0] < 0.81);
/// # Ok::<(), wgfuse::Error>(())
/// ```
pub struct Prepared {
    engine: Engine,
    settings: Settings,
    groups: GroupIndex,
    /// Each with its group.
    declared: Vec<(Declaration, usize)>,
    addresses: Addresses,
    /// Whether the last call's memory was all there, and found to be apart.
    is_apart: bool,
    guard: View,
    counts: View,
    stepper: Option<Box<dyn Stepper>>,
}

impl OptimizerBuilder {
    /// Prepares steps over memory that is given anew at each. `tensors` declares their shapes and
    /// precisions, with [`add`](ParamsBuilder::add), and nothing is allocated for them.
    ///
    /// # Errors
    /// As [`Self::build`]. [`Error::Setting`] also for what would need state of wgfuse's own: a
    /// half copy, a dynamic loss scale or frozen tensors.
    pub fn prepare(self, engine: &Engine, tensors: ParamsBuilder) -> Result<Prepared> {
        let (mut settings, mut index) = (self.settings()?, HashMap::new());
        for (number, tensor) in tensors.declarations.iter().enumerate() {
            tensor.checked_len()?;
            if index.insert(&*tensor.name, number).is_some() {
                return Err(Error::tensor(&tensor.name, "is declared twice"));
            }
            if !matches!(tensor.home, Home::Arena) {
                return Err(Error::tensor(
                    &tensor.name,
                    "gets its memory at each call, so declare it with add",
                ));
            }
        }
        let find =
            |name: &str| index.get(name).copied().ok_or_else(|| Error::UnknownTensor(name.into()));
        let states = self.states(index.len(), &find)?;
        settings.guard.has_fixed_point =
            tensors.declarations.iter().any(|tensor| tensor.gradient == Precision::I32);
        let scale = settings.guard.loss_scale;
        let unsuited = [
            ("half_copy", settings.groups.iter().any(|group| group.half_copy.is_some())),
            ("loss_scale", (scale.growth_factor, scale.backoff_factor) != (1.0, 1.0)),
            ("freeze", states.iter().any(|state| state.frozen)),
            ("alignment", tensors.placement != Placement::default()),
        ];
        if let Some(&(name, _)) = unsuited.iter().find(|(_, is_set)| *is_set) {
            return Err(Error::setting(name, "is the caller's to manage under a prepared step"));
        }

        let declared =
            Vec::from_iter(tensors.declarations.into_iter().zip(states.iter().map(|s| s.group)));
        for (tensor, group) in &declared {
            state::require_columns(&settings.groups[*group], &tensor.name, &tensor.shape)?;
            settings.groups[*group].matrices(&tensor.name, &tensor.shape)?;
        }
        Ok(Prepared {
            engine: engine.clone(),
            groups: GroupIndex::of(&settings),
            addresses: Addresses::new(&declared),
            is_apart: false,
            guard: state::new_guard(engine.as_backend(), &settings)?,
            counts: state::new_counts(engine.as_backend(), declared.iter().map(|_| 0))?,
            stepper: None,
            settings,
            declared,
        })
    }
}

impl Prepared {
    /// Takes one step. It does not wait for a device.
    ///
    /// # Errors
    /// [`Error::Shape`] unless the call has as many tensors and counts as were declared; [`Error::Tensor`]
    /// for memory that is written and overlaps any other, that lacks a usage, or has the wrong length or precision;
    /// [`Error::Unsupported`] for memory that this back end cannot use. Nothing has changed then.
    pub fn step(&mut self, call: Call<'_>) -> Result<()> {
        self.run(call, None)
    }

    /// Records one step into an encoder of the engine's device.
    ///
    /// # Errors
    /// As [`Self::step`].
    pub fn record(&mut self, encoder: &mut wgpu::CommandEncoder, call: Call<'_>) -> Result<()> {
        self.run(call, self.engine.recording(encoder)?)
    }

    /// Replaces one group's rule, such as for a new learning rate.
    ///
    /// # Errors
    /// [`Error::UnknownGroup`] or [`Error::Setting`]; [`Error::Tensor`] for one that is no matrix for Muon.
    pub fn set_rule(&mut self, group: &str, rule: impl Into<Rule>) -> Result<()> {
        let index = self.groups.find(group)?;
        let old = &mut self.settings.groups[index];
        let new = Group { settings: rule.into(), ..old.clone() };
        new.validate(1.0)?;
        let structure = |group: &Group| (group.settings.family(), group.settings.iteration());
        if structure(&new) != structure(old) {
            for (tensor, _) in self.declared.iter().filter(|(_, group)| *group == index) {
                new.matrices(&tensor.name, &tensor.shape)?;
            }
            // 8-bit moments may be of another kind now.
            self.addresses = Addresses::new(&self.declared);
            self.stepper = None;
        }
        *old = new;
        Ok(())
    }

    /// Sets the decay of the [averages](Call::average), or does without them.
    ///
    /// # Errors
    /// [`Error::Setting`].
    pub fn set_average(&mut self, decay: Option<f64>) -> Result<()> {
        decay.map_or(Ok(()), |decay| below_one("average", decay))?;
        self.settings.average_decay = decay;
        self.settings.average_warm_up &= decay.is_some();
        Ok(())
    }

    /// Sets or removes the limit on the gradients' norm.
    ///
    /// # Errors
    /// [`Error::Setting`].
    pub fn set_clip_norm(&mut self, limit: Option<f64>) -> Result<()> {
        let guard = Guard { clip_norm: limit, ..self.settings.guard };
        guard.validate()?;
        if std::mem::replace(&mut self.settings.guard, guard).measures() != guard.measures() {
            self.stepper = None;
        }
        Ok(())
    }

    /// Fetches the last step's norm, and whether it was skipped.
    pub fn report(&self) -> Readback<Report> {
        let words =
            Readback::start(|| self.engine.as_backend().read(std::slice::from_ref(&self.guard)));
        words.map(|words| Ok(Report::from_words(&words)))
    }

    /// The precision of a tensor's moments, and the bytes that each takes. Fresh ones are all zeros,
    /// but for AdaGrad's.
    ///
    /// # Errors
    /// [`Error::UnknownTensor`].
    pub fn moment_format(&self, tensor: &str) -> Result<(Precision, usize)> {
        let index = self.declared.iter().position(|(declared, _)| declared.name == tensor);
        let index = index.ok_or_else(|| Error::UnknownTensor(tensor.into()))?;
        let Wanted { len, packing, .. } =
            wanted(&self.settings, &self.declared[index], slot::MOMENTS.start);
        let bytes =
            if packing.is_bytes() { 4 * packing.words(len) } else { len * packing.bits() / 8 };
        Ok((packing.precision(), bytes))
    }

    pub(super) fn run(&mut self, mut call: Call<'_>, target: Target<'_>) -> Result<()> {
        let (subset, slices) = self.place(&mut call)?;
        self.settings.guard.norm_is_given = call.outside.norm.is_some();
        let (mut before, mut after) =
            (call.outside.into_ops(&self.engine, &self.settings.guard, &self.guard)?, Vec::new());
        match call.counts {
            Counts::OnHost(counts) => before.push(self.count_from(counts)?),
            Counts::OnDevice(range) => {
                let given = range.array(&self.engine, "counts", "values", self.counts.len)?;
                require_usage(&given, "counts", BufferUsages::COPY_SRC | BufferUsages::COPY_DST)?;
                before.push(Op::Copy { from: given.clone(), to: self.counts.clone().into() });
                after.push(Op::Copy { from: self.counts.clone().into(), to: given });
            }
        }
        self.plan(&subset, slices.may_overlap)?;

        let (backend, stepper) =
            (self.engine.trains(), self.stepper.as_ref().expect("just planned"));
        let step = (&**stepper, &self.settings, &subset);
        self.addresses.with(slices, || backend.run_around([&before, &after], step, target))
    }

    /// Checks the tensors' memory and rows, and notes where they now are.
    fn place<'a>(&mut self, call: &mut Call<'a>) -> Result<(Subset<'a>, Slices<'a>)> {
        let Self { engine, settings, declared, addresses, .. } = self;
        if call.tensors.len() != declared.len() {
            let (declared, given) = (declared.len(), call.tensors.len());
            return Err(Error::Shape(format!(
                "{declared} tensors were declared, but the call has {given}"
            )));
        }
        let (mut subset, mut slices) = (Subset::default(), Slices::default());
        let mut arrays = std::mem::take(&mut call.arrays).into_iter().peekable();
        for (index, (&given, each @ (tensor, group))) in
            call.tensors.iter().zip(&*declared).enumerate()
        {
            let Some(given) = given else {
                subset.excluded.push(index as u32);
                // It stays in the plan, unless that would bind a buffer which may since have been destroyed.
                if engine.wgpu().is_some() || addresses.tensors[index].group.is_none() {
                    addresses.retain(index, |_| false);
                    addresses.set_group(index, None);
                }
                continue;
            };
            let moments = settings.groups[*group].settings.moments();
            if given != moments.len() {
                let problem = format!("has {given} moments, but its rule keeps {moments:?}");
                return Err(Error::tensor(&tensor.name, problem));
            }
            let mut slots = 0_u32;
            while let Some((_, slot, memory)) = arrays.next_if(|&(tensor, ..)| tensor == index) {
                let wanted = wanted(settings, each, slot);
                addresses.place(
                    (index, slot),
                    (memory.check(engine, wanted)?, wanted.packing),
                    &mut slices,
                )?;
                slots |= 1 << slot;
            }
            let has_average = slots >> slot::AVERAGE & 1 == 1;
            if has_average != settings.average_decay.is_some() {
                let problem =
                    "must be given an average if, and only if, the step has a decay for one";
                return Err(Error::tensor(&tensor.name, problem));
            }
            addresses.retain(index, |slot| slots >> slot & 1 == 1);
            addresses.set_group(index, Some(*group));
        }

        for (index, raw) in call.raw.drain(..) {
            let (tensor, group) = &declared[index];
            if settings.rule(*group).family() != Family::Lamb {
                return Err(Error::tensor(
                    &tensor.name,
                    "asks for a raw update, which only LAMB has",
                ));
            }
            for (slot, memory) in [slot::RAW_UPDATE, NORMS].into_iter().zip(raw) {
                let checked = memory.check(engine, wanted(settings, &declared[index], slot))?;
                addresses.place((index, slot), (checked, Packing::F32), &mut slices)?;
            }
        }
        for &(index, ref choice) in &call.rows {
            let (Declaration { name, shape, .. }, group) = &declared[index];
            let gradient = addresses.tensors[index].arrays[slot::GRADIENT].as_ref();
            let rule = Some(settings.rule(*group));
            choice.add_to(&mut subset, engine, Chosen { index, name, shape, gradient, rule })?;
        }
        Ok((subset, slices))
    }

    fn count_from(&self, counts: &[u64]) -> Result<Op> {
        if counts.len() != self.declared.len() {
            let (declared, given) = (self.declared.len(), counts.len());
            return Err(Error::Shape(format!(
                "{declared} tensors were declared, but the call has {given} counts"
            )));
        }
        if let Some(index) = counts.iter().position(|&count| count >= u32::MAX.into()) {
            let problem =
                format!("can count up to {} updates, not past {}", u32::MAX, counts[index]);
            return Err(Error::tensor(&self.declared[index].0.name, problem));
        }
        let words = counts.iter().flat_map(|&count| [count as u32, 0]).collect();
        Ok(Op::Write { to: self.counts.clone(), words })
    }

    /// Checks memory that has moved, and has the stepper follow it.
    fn plan(&mut self, subset: &Subset<'_>, may_overlap: bool) -> Result<()> {
        let Addresses { tensors, moved, .. } = &self.addresses;
        if may_overlap && (*moved || !self.is_apart) {
            self.is_apart = false;
            self.require_apart(subset)?;
        }
        self.is_apart = subset.excluded.is_empty();
        if let Some(mut stepper) = self.stepper.take()
            && (!moved || stepper.readdress(tensors)?)
        {
            self.stepper = Some(stepper);
        } else {
            let (mut tensors, guard, counts) =
                (tensors.clone(), self.guard.clone(), self.counts.clone());
            for (tensor, (Declaration { name, shape, .. }, group)) in
                tensors.iter_mut().zip(&self.declared)
            {
                tensor.matrices = self.settings.groups[*group].matrices(name, shape)?;
            }
            let order = order_by_key(tensors.len(), |index| &self.declared[index].0.name);
            let job = StepJob { settings: &self.settings, tensors, order, guard, counts };
            self.stepper = Some(self.engine.trains().stepper(job)?);
        }
        self.addresses.moved = false;
        Ok(())
    }

    fn require_apart(&self, subset: &Subset<'_>) -> Result<()> {
        let tensors = self.addresses.tensors.iter().zip(&self.declared).enumerate();
        let tensors =
            tensors.filter(|&(index, _)| subset.excluded.binary_search(&(index as u32)).is_err());
        let mut all = Vec::new();
        for (_, (tensor, declared)) in tensors {
            let arrays =
                tensor.arrays.iter().cloned().chain([tensor.norms.clone().map(Array::from)]);
            for (slot, array) in arrays.enumerate().filter_map(|(slot, array)| Some((slot, array?)))
            {
                all.push((wanted(&self.settings, declared, slot), array));
            }
            state::require_whole_blocks(&declared.0.name, tensor.arrays.iter().flatten())?;
        }
        refuse_overlaps(all.iter().map(|(it, array)| ((it.tensor, it.role), array, it.is_written)))
    }
}

fn wanted<'a>(
    settings: &Settings,
    (tensor, group): &'a (Declaration, usize),
    slot: usize,
) -> Wanted<'a> {
    let (group, len) = (&settings.groups[*group], tensor.shape.iter().product());
    let (role, len, packing) = match slot {
        slot::WEIGHTS => ("weights", len, tensor.weights.into()),
        slot::GRADIENT => ("gradient", len, tensor.gradient.into()),
        slot::AVERAGE => ("average", len, Packing::F32),
        NORMS => ("norms", 2, Packing::F32),
        _ => match (slot - slot::MOMENTS.start, group.settings.moments()) {
            (moment, names) if moment < names.len() => {
                (names[moment], len, group.packing(moment, len))
            }
            _ => ("raw update", len, Packing::F32),
        },
    };
    let is_written = slot != slot::GRADIENT || settings.zero_gradients;
    Wanted { tensor: &tensor.name, role, len, packing, is_written }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prepared").field("settings", &self.settings).finish_non_exhaustive()
    }
}
