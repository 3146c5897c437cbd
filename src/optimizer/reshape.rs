//! Carries out an [`Edit`]. One that moves tensors builds the new model and state beside the old, and
//! then copies the values over.

use std::sync::Arc;

use super::{
    Edit, Optimizer, Params,
    edit::{Change, Sources},
    model::{Declaration, Home, Model},
    reset::Reset,
    sources::{Rebuild, uploaded},
    state::{self, STATE_SLOTS, TensorState},
};
use crate::{
    Error, Result,
    backend::{Array, Backend, Convert, Copies, Gather, Op},
    memory::Shape,
    numbers::BLOCK,
    plan::step::{Slots, slot},
};

/// What an edit does to a tensor, and to its columns.
type Changes = (Option<Change>, Option<Sources>);

/// A tensor as it will be after an edit.
struct Successor {
    declaration: Declaration,
    state: TensorState,
    /// The old tensor, unless it is new.
    origin: Option<usize>,
    rebuild: Option<Rebuild>,
    reset: Option<Reset>,
}

impl Optimizer {
    /// Adds, removes, resets and rebuilds tensors, on the device and with no readback.
    ///
    /// An edit that only resets works in place. Any other packs the arenas anew, which briefly takes
    /// twice their memory, and 8 bytes more for each weight that is rebuilt with int8 state. So make
    /// all of one moment's changes in one edit. Every [`Tensor`](crate::Tensor) handle then goes
    /// [stale](crate::Tensor::is_stale), as does any other optimizer of these `params`, and inside
    /// [`Params::lend`] the loans end. An empty edit packs only the optimizer's state.
    ///
    /// Submit recorded steps first. The old buffers are destroyed, so wgpu refuses an encoder that
    /// still uses them.
    ///
    /// # Errors
    /// [`Error::UnknownTensor`], [`Error::UnknownGroup`], [`Error::Tensor`] for a change that does
    /// not suit its tensor, and those of [`ParamsBuilder::build`](crate::ParamsBuilder::build).
    /// Nothing has changed then.
    pub fn edit(&mut self, params: &mut Params, edit: Edit) -> Result<()> {
        let planned = Planned::new(self, params, edit)?;
        self.carry_out(params, planned)
    }

    /// Makes an edit after all that is in an encoder of the engine's device, with no readback.
    ///
    /// An edit that only resets is recorded, like a step. Any other moves the tensors, and so cannot
    /// wait in an encoder that might be dropped: this submits the encoder and then the edit, and leaves
    /// an empty encoder in its place. Go on recording into that, with the tensors' new handles.
    ///
    /// ```
    /// use wgfuse::{Adam, Edit, Engine, Optimizer, Params};
    ///
    /// let engine = Engine::auto()?;
    /// let mut params = Params::builder().add("splats", [3, 8]).build(&engine)?;
    /// let mut adam = Optimizer::builder(Adam::new(0.01)).build(&params)?;
    /// if let Some((device, queue)) = engine.wgpu() {
    ///     let mut encoder = device.create_command_encoder(&Default::default());
    ///     adam.record(&mut encoder, &mut params)?;
    ///     adam.record_edit(&mut encoder, &mut params, Edit::new().rebuild("splats", [0, 2]))?;
    ///     adam.record(&mut encoder, &mut params)?;
    ///     queue.submit([encoder.finish()]);
    /// }
    /// # Ok::<(), wgfuse::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`Self::edit`], and [`Error::Unsupported`] unless the engine is wgpu's. If wgpu refuses the
    /// encoder, that is an [`Error::Device`], and the edit is not made. A browser tells of that only at
    /// the next readback, when it has been.
    pub fn record_edit(
        &mut self,
        encoder: &mut wgpu::CommandEncoder,
        params: &mut Params,
        edit: Edit,
    ) -> Result<()> {
        self.model.engine.require_wgpu("recording")?;
        let (planned, backend) =
            (Planned::new(self, params, edit)?, self.model.engine.as_backend());
        if planned.next.is_none() {
            return backend.run(&planned.ops, Some(encoder));
        }
        backend.flush(encoder)?;
        self.carry_out(params, planned)
    }

    fn carry_out(&mut self, params: &mut Params, Planned { ops, next }: Planned) -> Result<()> {
        self.model.run(&ops)?;
        if let Some(next) = next {
            params.model = next.model.clone();
            self.replace_with(next);
        }
        Ok(())
    }
}

/// An edit that has been checked and has its memory, but has changed nothing yet.
struct Planned {
    ops: Vec<Op>,
    /// The optimizer that those fill, unless they work in place.
    next: Option<Optimizer>,
}

impl Planned {
    fn new(old: &Optimizer, params: &Params, edit: Edit) -> Result<Self> {
        old.require_own(params)?;
        let Edit { changes: listed, columns, additions } = edit;
        let is_empty = listed.is_empty() && columns.is_empty() && additions.is_empty();
        let mut changes: Vec<Changes> = vec![(None, None); old.states.len()];
        let twice = |name: &str| Err(Error::tensor(name, "is changed twice in one edit"));
        for (name, change) in listed {
            if changes[old.model.find(&name)?].0.replace(change).is_some() {
                return twice(&name);
            }
        }
        for (name, sources) in columns {
            let (change, columns) = &mut changes[old.model.find(&name)?];
            if columns.replace(sources).is_some() || matches!(change, Some(Change::Remove)) {
                return twice(&name);
            }
        }

        let mut ops = Vec::new();
        let stays = |changes: &Changes| matches!(changes, (None | Some(Change::Reset(_)), None));
        if is_empty || !additions.is_empty() || !changes.iter().all(stays) {
            let mover = Mover(old);
            let next = mover.moved(&mover.successors(changes, additions)?, is_empty, &mut ops)?;
            return Ok(Self { ops, next: Some(next) });
        }
        for (index, (change, _)) in changes.iter().enumerate() {
            if let Some(Change::Reset(reset)) = change {
                reset.plan(old, index, &mut ops)?;
            }
        }
        Ok(Self { ops, next: None })
    }
}

/// Plans the move of an optimizer's tensors and state into new memory.
struct Mover<'a>(&'a Optimizer);

impl Mover<'_> {
    fn successors(
        &self,
        changes: Vec<Changes>,
        additions: Vec<(String, super::ParamsBuilder)>,
    ) -> Result<Vec<Successor>> {
        let mut all = Vec::new();
        let Model { engine, entries, .. } = &*self.0.model;
        for (index, (entry, (change, columns))) in entries.iter().zip(changes).enumerate() {
            let (mut declaration, mut rows, mut reset) = (entry.declaration(), None, None);
            match change {
                None => {}
                Some(Change::Remove) => continue,
                Some(Change::Reset(wanted)) => reset = Some(wanted),
                Some(Change::Rebuild(sources, home)) => rows = Some((sources, home)),
            }
            let rebuild = (rows.is_some() || columns.is_some())
                .then(|| Rebuild::new(engine, &mut declaration, rows, columns))
                .transpose()?;
            let state = TensorState { arrays: Slots::default(), ..self.0.states[index] };
            all.push(Successor { declaration, state, origin: Some(index), rebuild, reset });
        }
        for (group, added) in additions {
            let state =
                TensorState { group: self.0.groups.find(&group)?, ..TensorState::default() };
            for declaration in added.declarations {
                let (origin, rebuild, reset) = Default::default();
                all.push(Successor { declaration, state: state.clone(), origin, rebuild, reset });
            }
        }
        Ok(all)
    }

    /// The optimizer of the new model, which is the old one if that `stays`. It adds to `ops` what fills them.
    fn moved(&self, successors: &[Successor], stays: bool, ops: &mut Vec<Op>) -> Result<Optimizer> {
        let (old, backend) = (&self.0.model, self.0.model.engine.as_backend());
        let mut states = Vec::from_iter(successors.iter().map(|tensor| tensor.state.clone()));
        let model = if stays {
            for (state, old) in states.iter_mut().zip(&self.0.states) {
                state.arrays[slot::COPY] = old.arrays[slot::COPY].clone();
            }
            old.clone()
        } else {
            let declarations = successors.iter().map(|tensor| tensor.declaration.clone());
            Arc::new(Model::new(&old.engine, old.placement, declarations.collect())?)
        };
        let counts = state::new_counts(backend, states.iter().map(|_| 0))?;
        let next = Optimizer::assemble(
            model,
            self.0.settings.clone(),
            states,
            [self.0.guard.clone(), counts],
        )?;

        let mut copies = Copies::new(backend, old.placement);
        for (index, Successor { origin, rebuild, .. }) in successors.iter().enumerate() {
            let Some(origin) = *origin else { continue };
            let (from, to) = (&old.entries[origin], &next.model.entries[index]);
            let mut pairs = Vec::new();
            if !stays && matches!(to.home, Home::Arena) {
                pairs.push((&from.weights, &to.weights, !Sources::COPY));
                pairs.push((&from.gradient, &to.gradient, u32::MAX));
            }
            for slot in STATE_SLOTS.chain([slot::BEGUN]) {
                let [from, to] =
                    [&self.0.states[origin], &next.states[index]].map(|s| s.arrays[slot].as_ref());
                pairs.extend(from.zip(to).map(|(from, to)| (from, to, u32::MAX)));
            }
            let (from_rows, width) = (Shape::of(&from.shape).rows, Shape::of(&to.shape).width);
            let mut stand_ins = [None, None];
            for (from, to, source_mask) in pairs {
                let Some(Rebuild { rows, columns }) = rebuild else {
                    copies.add(from, to);
                    continue;
                };
                let (from, to, sources, columns) =
                    (from.clone(), to.clone(), rows.clone(), columns.clone());
                let gather = Gather { from, from_rows, to, width, sources, source_mask, columns };
                ops.extend(gathering(backend, gather, &mut stand_ins)?);
            }
        }
        ops.extend(copies.into_ops());

        let origins =
            successors.iter().map(|tensor| tensor.origin.map_or(u32::MAX, |old| old as u32));
        let sources = uploaded(backend, &Vec::from_iter(origins))?;
        let [from, to] = [self.0, &next].map(|optimizer| optimizer.counts.clone().into());
        let from_rows = self.0.states.len();
        ops.push(Op::Gather(Gather {
            from,
            from_rows,
            to,
            width: 2,
            sources,
            source_mask: u32::MAX,
            columns: None,
        }));

        for (index, tensor) in successors.iter().enumerate() {
            if let Some(reset) = &tensor.reset {
                reset.plan(&next, index, ops)?;
            }
        }
        ops.extend(next.half_copying());
        Ok(next)
    }
}

/// A gather, by way of f32 arrays if it is of bytes or between two packings. One tensor's arrays share
/// those: all skip the same numbers, which so stay 0.
fn gathering(
    backend: &dyn Backend,
    mut gather: Gather,
    [old, new]: &mut [Option<Array>; 2],
) -> Result<Vec<Op>> {
    if gather.from.packing == gather.to.packing && !gather.to.packing.is_bytes() {
        return Ok(vec![Op::Gather(gather)]);
    }
    let stand_in = |array: &mut Array, len: usize, shared: &mut Option<Array>| {
        let plain = match shared {
            Some(plain) => plain.clone(),
            None => Array::matrix(backend, "rows", len.div_ceil(BLOCK), BLOCK)?.slice(0..len),
        };
        *shared = Some(plain.clone());
        Result::<_>::Ok(std::mem::replace(array, plain))
    };
    let (mut before, mut after) = (None, None);
    if gather.from.packing.is_packed() {
        let len = gather.from_rows * gather.old_width();
        let packed = stand_in(&mut gather.from, len, old)?;
        before = Some(Op::Convert(Convert::new(&packed, &gather.from, len)));
    }
    if gather.to.packing.is_packed() {
        let len = gather.sources.len() * gather.width;
        let packed = stand_in(&mut gather.to, len, new)?;
        after = Some(Op::Convert(Convert::new(&gather.to, &packed, len)));
    }
    Ok([before, Some(Op::Gather(gather)), after].into_iter().flatten().collect())
}
