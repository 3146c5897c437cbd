//! Lists a model's parameters, and pairs them with an optimizer's tensors.

use std::collections::{HashMap, HashSet, hash_map::Entry};

use burn::{
    backend::{Autodiff, Wgpu, autodiff::NodeId, ir::TensorId},
    module::{Module, ModuleVisitor, Param, ParamId},
    optim::GradientsParams,
    tensor::{GradientCheckpointingStrategy, Tensor},
};
use wgfuse::Params;

use crate::{
    Error, Gpu, Result,
    array::{Array, Primitive},
};

/// The names of the parameters that require a gradient, for choosing groups. A name is a path of
/// fields and indices, such as `layers.0.bias`. Tied parameters go by their first path.
pub fn names(model: &impl Module) -> Vec<String> {
    let trained = list(model, &GradientsParams::new()).into_iter().filter(|it| it.is_trained);
    trained.map(|parameter| parameter.name).collect()
}

/// Declares a tensor for each parameter that requires a gradient.
pub(crate) fn declare(gpu: &Gpu, model: &impl Module) -> Result<Params> {
    let mut parameters = list(model, &GradientsParams::new());
    parameters.retain(|parameter| parameter.is_trained);
    if parameters.is_empty() {
        return Err(Error::NothingToTrain);
    }
    let mut builder = Params::builder();
    for parameter in parameters {
        let shape = parameter.weights.shape.clone();
        builder = builder.add(parameter.checked(gpu, &shape)?.name, shape);
    }
    Ok(builder.build(gpu.engine())?)
}

/// A parameter that suits the optimizer's tensor of its name.
pub(crate) struct Paired {
    pub name: String,
    pub id: ParamId,
    pub weights: Primitive,
    pub gradient: Option<Primitive>,
}

/// Finds the parameter for each of `params`, and makes sure that no gradient is left over.
pub(crate) fn pair(
    gpu: &Gpu,
    params: &Params,
    model: &impl Module,
    gradients: &GradientsParams,
) -> Result<Vec<Paired>> {
    let shapes: HashMap<_, _> = params.tensors().collect();
    let (mut paired, mut found) = (Vec::new(), HashSet::new());
    for parameter in list(model, gradients) {
        match shapes.get_key_value(&*parameter.name) {
            Some((&name, _)) if !found.insert(name) => return Err(Error::Ambiguous(name.into())),
            Some((_, shape)) => paired.push(parameter.checked(gpu, shape)?),
            None if parameter.gradient.is_some() => return Err(Error::Unknown(parameter.name)),
            None => {}
        }
    }
    if let Some((name, _)) = params.tensors().find(|(name, _)| !found.contains(name)) {
        return Err(Error::Missing(name.into()));
    }
    match gradients.len() - paired.iter().filter(|it| it.gradient.is_some()).count() {
        0 => Ok(paired),
        strays => Err(Error::StrayGradients(strays)),
    }
}

/// A float parameter, however many places it is tied to.
struct Parameter {
    name: String,
    id: ParamId,
    is_trained: bool,
    weights: Array,
    gradient: Option<Array>,
    /// The name of another parameter that has this id but not this tensor.
    untied: Option<String>,
}

impl Parameter {
    fn checked(self, gpu: &Gpu, shape: &[usize]) -> Result<Paired> {
        let Self { name, id, .. } = self;
        if let Some(other) = self.untied {
            return Err(Error::Untied(name, other));
        }
        let weights = self.weights.checked(gpu, &name, shape)?;
        let gradient = self.gradient.map(|it| it.checked(gpu, &name, shape)).transpose()?;
        Ok(Paired { name, id, weights, gradient })
    }
}

fn list(model: &impl Module, gradients: &GradientsParams) -> Vec<Parameter> {
    let mut lister = Lister { gradients, path: Vec::new(), seen: HashMap::new(), all: Vec::new() };
    model.visit(&mut lister);
    lister.all
}

struct Lister<'a> {
    gradients: &'a GradientsParams,
    path: Vec<String>,
    /// Each id's place in `all`, and the tensor that it first had.
    seen: HashMap<ParamId, (usize, Option<Identity>)>,
    all: Vec<Parameter>,
}

impl ModuleVisitor for Lister<'_> {
    fn enter_module(&mut self, name: &str, _: &str) {
        self.path.push(name.into());
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.path.pop();
    }

    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        let (name, identity) = (self.path.join("."), Identity::of(param.val()));
        match self.seen.entry(param.id) {
            Entry::Vacant(entry) => {
                entry.insert((self.all.len(), identity));
                self.all.push(Parameter {
                    name,
                    id: param.id,
                    is_trained: param.is_require_grad(),
                    weights: Array::new(param.val()),
                    gradient: self.gradients.get::<D>(param.id).map(Array::new),
                    untied: None,
                });
            }
            Entry::Occupied(entry) => {
                let (index, first) = entry.get();
                if *first != identity {
                    self.all[*index].untied = Some(name);
                }
            }
        }
    }
}

/// What tied parameters must share. An id is not enough: `fork` and `load_record` keep it but make
/// each place a leaf of its own, and `GradientsParams` then holds only the last leaf's gradient.
#[derive(PartialEq)]
enum Identity {
    Leaf(NodeId),
    Frozen(TensorId),
}

impl Identity {
    /// `None` if the tensor is quantized, or of another back end.
    fn of<const D: usize>(tensor: Tensor<D>) -> Option<Self> {
        Some(if tensor.is_require_grad() {
            // The strategy is part of the back end's type.
            let strategy = GradientCheckpointingStrategy::Disabled;
            let tensor = tensor.with_gradient_checkpointing_strategy(strategy);
            Self::Leaf(tensor.try_into_primitive::<Autodiff<Wgpu>>().ok()?.id())
        } else {
            Self::Frozen(tensor.without_autodiff().try_into_primitive::<Wgpu>().ok()?.id)
        })
    }
}
