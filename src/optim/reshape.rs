//! Carries out an [`Edit`]: builds the new model and state beside the old, then moves the values.

use std::sync::Arc;

use super::{
    Edit, Optimizer, Params, RowSource,
    edit::Change,
    model::{Declaration, Entry, Home, Model},
    state::{self, STATE_SLOTS, TensorState},
};
use crate::{
    Error, Result,
    backend::{Array, Backend, Convert, Copies, Gather, Op},
    numbers::BLOCK,
    step::{Slots, slot},
};

/// Rows and widths beyond this would overflow the arithmetic of a gather on a device.
const MAX_EXTENT: usize = 1 << 30;

/// What a tensor of the new model takes from the old.
enum Origin {
    Nothing,
    All(usize),
    WeightsAndGradient(usize),
    /// For each new row, the old row of its weights and of its state.
    Rows {
        tensor: usize,
        weights: Vec<u32>,
        state: Vec<u32>,
    },
}

impl Optimizer {
    /// Adds, removes, resets and rebuilds tensors, on the device and with no readback.
    ///
    /// The arenas are packed anew, so this briefly takes twice their memory, and 8 bytes more for
    /// each weight that is rebuilt with compact state or gradients. Make all of one moment's changes
    /// in one edit.
    ///
    /// Unless it only resets, every [`Tensor`](crate::Tensor) handle
    /// goes [stale](crate::Tensor::is_stale), as does any other optimizer of these `params`.
    ///
    /// It takes its place in the queue at once: **submit recorded steps first**, or they will update
    /// the memory that the tensors have left. Inside [`Params::lend`], it ends the loans.
    ///
    /// # Errors
    /// [`Error::UnknownTensor`], [`Error::UnknownGroup`], [`Error::Tensor`] for a change that does
    /// not suit its tensor, and those of [`ParamsBuilder::build`](crate::ParamsBuilder::build).
    /// Nothing has changed then.
    pub fn edit(&mut self, params: &mut Params, edit: Edit) -> Result<()> {
        self.require_own(params)?;
        let only_resets = edit.changes.iter().all(|(_, change)| matches!(change, Change::Reset));
        let moves = !only_resets || !edit.additions.is_empty();
        let (declarations, (states, origins)): (Vec<_>, (Vec<_>, Vec<_>)) = self
            .after(edit, moves)?
            .into_iter()
            .map(|(tensor, state, origin)| (tensor, (state, origin)))
            .unzip();

        let (old, backend) = (&self.model, self.model.engine.as_backend());
        let model = match moves {
            true => Arc::new(Model::new(&old.engine, old.placement, declarations)?),
            false => old.clone(),
        };
        let counts = state::new_counts(backend, states.iter().map(|_| 0))?;
        let next =
            Self::assemble(model, self.settings.clone(), states, [self.guard.clone(), counts])?;
        self.move_values(&next, &origins, moves)?;
        next.refresh_half_copies()?;

        if moves {
            self.model.lease.end();
            params.model = next.model.clone();
        }
        self.lease.end();
        *self = next;
        Ok(())
    }

    /// The tensors that there will be.
    fn after(&self, edit: Edit, moves: bool) -> Result<Vec<(Declaration, TensorState, Origin)>> {
        let mut changes = vec![None; self.states.len()];
        for (name, change) in edit.changes {
            if changes[self.model.find(&name)?].replace(change).is_some() {
                return Err(Error::tensor(&name, "is changed twice in one edit"));
            }
        }

        let mut tensors = Vec::new();
        for (index, (entry, change)) in self.model.entries.iter().zip(changes).enumerate() {
            let (name, shape, home) = (entry.name.clone(), entry.shape.clone(), entry.home.clone());
            let mut tensor =
                Declaration { name, shape, home, gradient: entry.gradient.packing.precision() };
            let origin = match change {
                None => Origin::All(index),
                Some(Change::Remove) => continue,
                Some(Change::Reset) => Origin::WeightsAndGradient(index),
                Some(Change::Rebuild(rows, home)) => {
                    let origin = rows_of(entry, index, &rows, home.is_some())?;
                    (tensor.shape[0], tensor.home) = (rows.len(), home.unwrap_or(tensor.home));
                    origin
                }
            };
            let mut state = TensorState { arrays: Slots::default(), ..self.states[index] };
            if !moves {
                state.arrays[slot::COPY] = self.states[index].arrays[slot::COPY].clone();
            }
            tensors.push((tensor, state, origin));
        }
        for (group, added) in edit.additions {
            let state = TensorState { group: self.groups.find(&group)?, ..TensorState::default() };
            tensors.extend(
                added.declarations.into_iter().map(|new| (new, state.clone(), Origin::Nothing)),
            );
        }
        Ok(tensors)
    }

    fn move_values(&self, next: &Self, origins: &[Origin], model_moves: bool) -> Result<()> {
        let backend = self.model.engine.as_backend();
        let mut copies = Copies::new(backend, self.model.placement);
        let (mut ops, mut counted) = (Vec::new(), vec![Gather::NONE; origins.len()]);
        for (index, origin) in origins.iter().enumerate() {
            let (tensor, rows) = match origin {
                Origin::Nothing => continue,
                Origin::All(tensor) | Origin::WeightsAndGradient(tensor) => (*tensor, None),
                Origin::Rows { tensor, weights, state } => {
                    (*tensor, Some((&weights[..], &state[..])))
                }
            };
            let (old, new) = (&self.model.entries[tensor], &next.model.entries[index]);
            let (weight_rows, state_rows) = rows.unzip();
            let mut stand_ins = [None, None];
            let mut carry = |from: &Array, to: &Array, rows| {
                match rows {
                    Some(sources) => {
                        let (from, to) = (from.clone(), to.clone());
                        let gather = Gather { from, to, width: new.size().width, sources };
                        ops.extend(through_f32(
                            backend,
                            gather,
                            old.weights.len(),
                            &mut stand_ins,
                        )?);
                    }
                    None => copies.add(from, to),
                }
                Result::<()>::Ok(())
            };

            if model_moves && matches!(new.home, Home::Arena) {
                carry(&old.weights, &new.weights, weight_rows)?;
                carry(&old.gradient, &new.gradient, state_rows)?;
            }
            if !matches!(origin, Origin::WeightsAndGradient(_)) {
                counted[index] = tensor as u32;
                let (old, new) = (&self.states[tensor].arrays, &next.states[index].arrays);
                for pair in old[STATE_SLOTS].iter().zip(&new[STATE_SLOTS]) {
                    if let (Some(from), Some(to)) = pair {
                        carry(from, to, state_rows)?;
                    }
                }
            }
        }
        ops.extend(copies.into_ops());
        let (from, to) = (self.counts.clone().into(), next.counts.clone().into());
        ops.push(Op::Gather(Gather { from, to, width: 2, sources: &counted }));
        backend.run(&ops, None)
    }
}

/// A gather from `old_len` elements, by way of f32 arrays on any side that is packed. One
/// tensor's arrays share those: all skip the same rows, which so stay 0.
fn through_f32<'a>(
    backend: &dyn Backend,
    mut gather: Gather<'a>,
    old_len: usize,
    [old, new]: &mut [Option<Array>; 2],
) -> Result<Vec<Op<'a>>> {
    let stand_in = |array: &mut Array, len: usize, shared: &mut Option<Array>| {
        let plain = match shared {
            Some(plain) => plain.clone(),
            None => Array::matrix(backend, "rows", len.div_ceil(BLOCK), BLOCK)?.slice(0..len),
        };
        *shared = Some(plain.clone());
        Result::<_>::Ok((std::mem::replace(array, plain.clone()), plain))
    };
    let (mut before, mut after) = (None, None);
    if gather.from.packing.is_packed() {
        let (from, to) = stand_in(&mut gather.from, old_len, old)?;
        before = Some(Op::Convert(Convert { from, to, len: old_len }));
    }
    if gather.to.packing.is_packed() {
        let len = gather.sources.len() * gather.width;
        let (to, from) = stand_in(&mut gather.to, len, new)?;
        after = Some(Op::Convert(Convert { from, to, len }));
    }
    Ok([before, Some(Op::Gather(gather)), after].into_iter().flatten().collect())
}

fn rows_of(
    entry: &Entry,
    tensor: usize,
    rows: &[RowSource],
    has_new_buffers: bool,
) -> Result<Origin> {
    let refuse = |problem: &str| Error::tensor(&entry.name, problem);
    let &old_rows = entry.shape.first().ok_or_else(|| refuse("is a scalar, which has no rows"))?;
    if old_rows.max(entry.size().width) > MAX_EXTENT {
        return Err(refuse("has over 2³⁰ rows or columns, too many to rebuild"));
    }
    match (matches!(entry.home, Home::Buffers(_)), has_new_buffers) {
        (true, false) => {
            return Err(refuse("is in the caller's buffers, so it needs rebuild_buffers"));
        }
        (false, true) => return Err(refuse("is not in the caller's buffers, so it needs rebuild")),
        _ => {}
    }
    let old = |row: usize| match row < old_rows {
        true => Ok(row as u32),
        false => Err(refuse(&format!("has {old_rows} rows, so no row {row}"))),
    };
    let sources = rows.iter().map(|&source| match source {
        RowSource::Keep(row) => old(row).map(|row| (row, row)),
        RowSource::Copy(row) => old(row).map(|row| (row, Gather::NONE)),
        RowSource::Zero => Ok((Gather::NONE, Gather::NONE)),
    });
    let (weights, state) = sources.collect::<Result<_>>()?;
    Ok(Origin::Rows { tensor, weights, state })
}
