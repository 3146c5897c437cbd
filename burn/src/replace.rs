//! Gives a model's parameters new weights.

use std::collections::HashMap;

use burn::{
    backend::{DispatchTensor, Wgpu},
    module::{Module, ModuleMapper, Param, ParamId},
    tensor::Tensor,
};

use crate::array::Primitive;

/// A copy of `model` that has `weights`, and shares all its other tensors.
pub(crate) fn replace<M: Module>(
    model: &M,
    weights: impl Iterator<Item = (ParamId, Primitive)>,
) -> M {
    model.clone().map(&mut Replacer { weights: weights.collect(), placed: HashMap::new() })
}

struct Replacer {
    weights: HashMap<ParamId, Primitive>,
    /// Tied parameters must get the same leaf, for their gradients to add up.
    placed: HashMap<ParamId, DispatchTensor>,
}

impl ModuleMapper for Replacer {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        if let Some(weights) = self.weights.remove(&param.id) {
            let leaf = tracked_like(&param, Tensor::from_primitive::<Wgpu>(weights));
            self.placed.insert(param.id, leaf.into_dispatch());
        }
        match self.placed.get(&param.id) {
            Some(leaf) => param.map(|_| Tensor::from_dispatch(leaf.clone())),
            None => param,
        }
    }
}

/// Gives `new` the autodiff settings of `old`, as burn's own optimizers do.
fn tracked_like<const D: usize>(old: &Param<Tensor<D>>, new: Tensor<D>) -> Tensor<D> {
    let Some(strategy) = old.gradient_checkpointing_strategy() else { return new };
    let new = new.autodiff().with_gradient_checkpointing_strategy(strategy);
    let new = new.set_require_grad(old.is_require_grad());
    if old.is_distributed() { new.set_distributed(old.id) } else { new }
}
