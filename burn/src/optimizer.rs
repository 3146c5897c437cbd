//! The optimizer of a burn model.

use std::{fmt, path::Path};

use burn::{module::Module, optim::GradientsParams};
use wgfuse::{CheckpointFile, Edit, Optimizer, OptimizerBuilder, Params, Readback, Tensor};

use crate::{
    Gpu, Result,
    parameters::{self, Paired},
    replace::replace,
    transfer::Transfer,
};

/// Steps a burn model with a wgfuse [`Optimizer`].
///
/// The model alone says what the weights are. Each call copies them to wgfuse's memory and copies
/// any results to new tensors, so a clone of the model keeps its values, and a weight that was
/// replaced is the one that is stepped. Parameters are matched by [name](crate::names), not by id.
pub struct FusedOptimizer {
    gpu: Gpu,
    params: Params,
    optimizer: Optimizer,
    /// Arrives when the last step has run.
    last_step: Option<Readback<()>>,
}

impl FusedOptimizer {
    /// Builds an optimizer for the parameters of `model` that require a gradient.
    ///
    /// # Errors
    /// [`NothingToTrain`](crate::Error::NothingToTrain); [`Precision`](crate::Error::Precision),
    /// [`OtherDevice`](crate::Error::OtherDevice) or [`Untied`](crate::Error::Untied) for one of
    /// those parameters; and those of [`OptimizerBuilder::build`].
    pub fn new(gpu: &Gpu, model: &impl Module, settings: OptimizerBuilder) -> Result<Self> {
        let params = parameters::declare(gpu, model)?;
        Ok(Self { gpu: gpu.clone(), optimizer: settings.build(&params)?, params, last_step: None })
    }

    /// Takes one step. A parameter with no gradient is left alone, with its state.
    ///
    /// It waits for the step before, but not for this one.
    ///
    /// # Errors
    /// An [`Error`](crate::Error) that says how the model or its gradients do not suit the
    /// optimizer, or that the device failed. The model is unchanged then.
    pub fn step<M: Module>(&mut self, model: &mut M, gradients: &GradientsParams) -> Result<()> {
        let paired = parameters::pair(&self.gpu, &self.params, model, gradients)?;
        // A step holds on to burn's memory until it has run, so steps must not pile up.
        if let Some(last_step) = self.last_step.take() {
            last_step.wait()?;
        }

        let (mut transfer, mut stepped, mut idle) = (Transfer::default(), Vec::new(), Vec::new());
        for Paired { name, id, weights, gradient } in paired {
            let Some(gradient) = gradient else {
                idle.push(name);
                continue;
            };
            transfer.inputs.push((weights, self.params.weights(&name)?));
            transfer.inputs.push((gradient, self.params.gradient(&name)?));
            transfer.outputs.push(self.params.weights(&name)?);
            stepped.push(id);
        }
        let weights = transfer.submit(&self.gpu, |encoder| {
            self.optimizer.record_except(encoder, &mut self.params, idle)
        })?;
        *model = replace(model, stepped.into_iter().zip(weights));
        self.last_step = Some(self.gpu.engine().done());
        Ok(())
    }

    /// A copy of `model` whose weights are their [averages](OptimizerBuilder::average).
    ///
    /// # Errors
    /// As [`Self::step`], and [`Optimizer::average`].
    pub fn averaged<M: Module>(&mut self, model: &M) -> Result<M> {
        // A weight that has had no update is its own average.
        let paired = self.pair(model)?;
        self.copy_in(&paired)?;
        self.copy_out(model, &paired, |name| self.optimizer.average(name))
    }

    /// Writes a checkpoint of the optimizer's state and settings, and of the weights that it trains.
    /// The model's other tensors, such as running statistics, are not in it.
    ///
    /// # Errors
    /// As [`Self::step`], and [`Optimizer::save`].
    pub fn save(&mut self, model: &impl Module, path: impl AsRef<Path>) -> Result<()> {
        self.copy_in(&self.pair(model)?)?;
        Ok(self.optimizer.save(&self.params, path)?)
    }

    /// Resumes from a checkpoint: replaces the optimizer's state and settings, and the model's weights.
    ///
    /// # Errors
    /// As [`Self::step`], [`CheckpointFile::open`] and [`Optimizer::load_file`].
    pub fn load<M: Module>(&mut self, model: &mut M, path: impl AsRef<Path>) -> Result<()> {
        let paired = self.pair(model)?;
        self.optimizer.load_file(&mut self.params, &CheckpointFile::open(path)?)?;
        *model = self.copy_out(model, &paired, |name| self.params.weights(name))?;
        Ok(())
    }

    /// Adds, removes, resets or rebuilds tensors, to follow a change that you make to the model.
    /// An edit arranges the optimizer's state. The weights still come from the model.
    ///
    /// # Errors
    /// As [`Optimizer::edit`].
    pub fn edit(&mut self, edit: Edit) -> Result<()> {
        Ok(self.optimizer.edit(&mut self.params, edit)?)
    }

    /// wgfuse's optimizer, for its report and its state.
    pub fn inner(&self) -> &Optimizer {
        &self.optimizer
    }

    /// wgfuse's optimizer, to change its learning rate and other settings.
    pub fn inner_mut(&mut self) -> &mut Optimizer {
        &mut self.optimizer
    }

    fn pair(&self, model: &impl Module) -> Result<Vec<Paired>> {
        parameters::pair(&self.gpu, &self.params, model, &GradientsParams::new())
    }

    /// Copies the parameters' weights to wgfuse's memory.
    fn copy_in(&self, paired: &[Paired]) -> Result<()> {
        let input = |it: &Paired| Ok((it.weights.clone(), self.params.weights(&it.name)?));
        let inputs = paired.iter().map(input).collect::<Result<_>>()?;
        Transfer { inputs, outputs: Vec::new() }.submit(&self.gpu, |_| Ok(())).map(drop)
    }

    /// A copy of `model` in which each parameter has the values of its `source`.
    fn copy_out<M: Module>(
        &self,
        model: &M,
        paired: &[Paired],
        source: impl Fn(&str) -> wgfuse::Result<Tensor>,
    ) -> Result<M> {
        let outputs = paired.iter().map(|it| source(&it.name)).collect::<Result<_, _>>()?;
        let weights = Transfer { inputs: Vec::new(), outputs }.submit(&self.gpu, |_| Ok(()))?;
        Ok(replace(model, paired.iter().map(|it| it.id).zip(weights)))
    }
}

impl fmt::Debug for FusedOptimizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut f = f.debug_struct("FusedOptimizer");
        f.field("params", &self.params).field("optimizer", &self.optimizer).finish_non_exhaustive()
    }
}
