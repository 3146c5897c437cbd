//! The same kernels, for frameworks that keep their own moments and step counts.
//!
//! A [`Prepared`] step is planned once, and has an optimizer's groups, precisions and guard. [`step`]
//! is the short way to take one step of one [`Rule`] on f32 tensors, and plans anew at each call.
//!
//! ```
//! use wgfuse::{AdamW, Engine, stateless::{self, Operands}};
//!
//! let (mut w, gradient, mut m, mut v) = ([1.0_f32], [1.0], [0.0], [0.0]);
//! let tensor = Operands::slices(1, &mut w, &gradient, [&mut m[..], &mut v[..]]);
//! stateless::step(&Engine::cpu(), AdamW::new(0.1).weight_decay(0.5), [tensor])?;
//! assert!((w[0] - 0.85).abs() < 1e-6);
//! # Ok::<(), wgfuse::Error>(())
//! ```

mod addresses;
mod call;
mod int8;
mod memory;
mod outside;
mod prepared;

pub use call::Call;
pub use int8::{from_int8, to_int8};
pub use memory::Memory;
pub use prepared::Prepared;

use crate::{BufferRange, Engine, Error, Optimizer, Params, Result, Rule, backend::Target};

/// One tensor's memory for one step. Errors name it by its position in the call: `"#0"`, `"#1"`.
#[must_use]
pub struct Operands<'a> {
    step: u64,
    weights: Memory<'a>,
    gradient: Memory<'a>,
    moments: Vec<Memory<'a>>,
    /// For LAMB's raw update, and its two norms.
    raw: Option<[Memory<'a>; 2]>,
}

impl<'a> Operands<'a> {
    /// A tensor in slices, at its update number `step`, counted from 1. `moments` are those of
    /// [`Rule::moments`], in order. At step 1, SGD and AdaGrad set theirs without reading them.
    pub fn slices(
        step: u64,
        weights: &'a mut [f32],
        gradient: &'a [f32],
        moments: impl IntoIterator<Item = &'a mut [f32]>,
    ) -> Self {
        let moments = moments.into_iter().map(Memory::from).collect();
        Self { step, weights: weights.into(), gradient: gradient.into(), moments, raw: None }
    }

    /// As [`Self::slices`], in buffers. Any of the ranges may share a buffer, but none may overlap.
    /// For a rule with no moments, pass `None::<BufferRange>`.
    pub fn buffers(
        step: u64,
        weights: impl Into<BufferRange>,
        gradient: impl Into<BufferRange>,
        moments: impl IntoIterator<Item = impl Into<BufferRange>>,
    ) -> Self {
        let [weights, gradient] = [weights.into(), gradient.into()].map(Memory::from);
        let moments = moments.into_iter().map(|range| Memory::from(range.into())).collect();
        Self { step, weights, gradient, moments, raw: None }
    }

    /// Has [`Lamb`](crate::Lamb) move the moments but not the weights, and hand over its raw update
    /// `u` and the norms `[‖p‖, ‖u‖]`, for a framework that forms the trust ratio itself.
    pub fn raw_update_slices(self, update: &'a mut [f32], norms: &'a mut [f32; 2]) -> Self {
        Self { raw: Some([update, norms].map(Memory::from)), ..self }
    }

    /// As [`Self::raw_update_slices`], in buffers. That of the norms also needs `COPY_DST`.
    pub fn raw_update_buffers(
        self,
        update: impl Into<BufferRange>,
        norms: impl Into<BufferRange>,
    ) -> Self {
        Self { raw: Some([update.into(), norms.into()].map(Memory::from)), ..self }
    }
}

impl std::fmt::Debug for Operands<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Operands({} elements at step {})", self.weights.len(), self.step)
    }
}

/// Takes one step of `rule` on each of `tensors`. It does not wait for a device.
///
/// # Errors
/// [`Error::Setting`]; [`Error::Tensor`] for memory that overlaps, has the wrong length or lacks a
/// usage; [`Error::Unsupported`] for memory that this back end cannot use. Nothing has changed then.
pub fn step<'a>(
    engine: &Engine,
    rule: impl Into<Rule>,
    tensors: impl IntoIterator<Item = Operands<'a>>,
) -> Result<()> {
    run(engine, rule.into(), tensors.into_iter().collect(), None)
}

/// Records what [`step`] does into an encoder of the engine's device.
///
/// # Errors
/// As [`step`].
pub fn record<'a>(
    engine: &Engine,
    encoder: &mut wgpu::CommandEncoder,
    rule: impl Into<Rule>,
    tensors: impl IntoIterator<Item = Operands<'a>>,
) -> Result<()> {
    run(engine, rule.into(), tensors.into_iter().collect(), engine.recording(encoder)?)
}

fn run(engine: &Engine, rule: Rule, operands: Vec<Operands<'_>>, target: Target<'_>) -> Result<()> {
    let (mut declared, mut counts) = (Params::builder(), Vec::new());
    for (index, Operands { step, weights, .. }) in operands.iter().enumerate() {
        let name = format!("#{index}");
        if !(1..=u32::MAX.into()).contains(step) {
            let problem = format!("is at step {step}, but steps count from 1 to 2³² − 1");
            return Err(Error::tensor(&name, problem));
        }
        declared = declared.add(name, [weights.len()]);
        counts.push(step - 1);
    }
    let mut call = Call::new(&counts);
    for Operands { weights, gradient, moments, raw, .. } in operands {
        call.tensor(weights, gradient, moments);
        if let Some([update, norms]) = raw {
            call.raw_update(update, norms);
        }
    }
    Optimizer::builder(rule).prepare(engine, declared)?.run(call, target)
}
