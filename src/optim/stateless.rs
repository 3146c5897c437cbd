//! The same kernels, for frameworks that keep their own moments and step counts.
//!
//! One call takes any [`Rule`] over any number of tensors, in the caller's slices on the host or
//! the caller's buffers on a GPU. Nothing is kept between calls, so each plans its dispatches anew.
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

use wgpu::BufferUsages;

use super::{model::refuse_overlaps, state};
use crate::{
    Engine, Error, Result,
    backend::{
        Array, Buffer, StepJob, StepTensor, Target,
        host::{HostBuffer, Loan, Words, lend},
    },
    memory::Shape,
    rules::{Family, Rule},
    step::{Settings, slot},
    tensor::{BufferRange, require_usage},
};

/// One tensor's memory for one step. Errors name it by its position in the call: `"#0"`, `"#1"`.
#[must_use]
pub struct Operands<'a> {
    step: u64,
    /// The weights, the gradient, then the moments.
    arrays: Vec<Memory<'a>>,
    /// For LAMB's raw update, and its two norms.
    raw: Option<[Memory<'a>; 2]>,
}

enum Memory<'a> {
    Slice(Words<'a>),
    Buffer(BufferRange),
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
        let gradient = Memory::Slice(Words::Shared(bytemuck::cast_slice(gradient)));
        let arrays = [Memory::unique(weights), gradient].into_iter();
        Self {
            step,
            arrays: arrays.chain(moments.into_iter().map(Memory::unique)).collect(),
            raw: None,
        }
    }

    /// As [`Self::slices`], in buffers. Any of the ranges may share a buffer, but none may overlap.
    /// For a rule with no moments, pass `None::<BufferRange>`.
    pub fn buffers(
        step: u64,
        weights: impl Into<BufferRange>,
        gradient: impl Into<BufferRange>,
        moments: impl IntoIterator<Item = impl Into<BufferRange>>,
    ) -> Self {
        let ranges = [weights.into(), gradient.into()]
            .into_iter()
            .chain(moments.into_iter().map(Into::into));
        Self { step, arrays: ranges.map(Memory::Buffer).collect(), raw: None }
    }

    /// Has [`Lamb`](crate::Lamb) move the moments but not the weights, and hand over its raw update
    /// `u` and the norms `[‖p‖, ‖u‖]`, for a framework that forms the trust ratio itself.
    pub fn raw_update_slices(self, update: &'a mut [f32], norms: &'a mut [f32; 2]) -> Self {
        Self { raw: Some([Memory::unique(update), Memory::unique(norms)]), ..self }
    }

    /// As [`Self::raw_update_slices`], in buffers. That of the norms also needs `COPY_DST`.
    pub fn raw_update_buffers(
        self,
        update: impl Into<BufferRange>,
        norms: impl Into<BufferRange>,
    ) -> Self {
        Self { raw: Some([update.into(), norms.into()].map(Memory::Buffer)), ..self }
    }

    fn resolve(
        self,
        engine: &Engine,
        rule: Rule,
        name: &str,
        loans: &mut Vec<Loan<'a>>,
    ) -> Result<StepTensor> {
        let (moments, given) = (rule.moments(), self.arrays.len() - slot::MOMENTS.start);
        if !(1..=u32::MAX.into()).contains(&self.step) {
            let problem = format!("is at step {}, but steps count from 1 to 2³² − 1", self.step);
            return Err(Error::tensor(name, problem));
        }
        if given != moments.len() {
            return Err(Error::tensor(
                name,
                format!("has {given} moments, but its rule keeps {moments:?}"),
            ));
        }
        let len = self.arrays[slot::WEIGHTS].len();
        let shape = Shape::of(&[len]);
        let mut tensor = StepTensor { group: Some(0), shape, ..StepTensor::default() };
        for (slot, memory) in self.arrays.into_iter().enumerate() {
            tensor.arrays[slot] =
                Some(memory.array(engine, (name, role(rule, slot)), len, loans)?);
        }
        if let Some([update, norms]) = self.raw {
            if rule.family() != Family::Lamb {
                return Err(Error::tensor(name, "asks for a raw update, which only LAMB has"));
            }
            let role = role(rule, slot::RAW_UPDATE);
            tensor.arrays[slot::RAW_UPDATE] =
                Some(update.array(engine, (name, role), len, loans)?);
            let norms = norms.array(engine, (name, "norms"), 2, loans)?;
            require_usage(&norms, name, BufferUsages::COPY_DST)?;
            tensor.norms = norms.views().first().cloned();
        }
        Ok(tensor)
    }
}

impl std::fmt::Debug for Operands<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Operands({} elements at step {})", self.arrays[slot::WEIGHTS].len(), self.step)
    }
}

fn role(rule: Rule, slot: usize) -> &'static str {
    ["weights", "gradient"].iter().chain(rule.moments()).nth(slot).unwrap_or(&"raw update")
}

impl<'a> Memory<'a> {
    fn unique(slice: &'a mut [f32]) -> Self {
        Self::Slice(Words::Unique(bytemuck::cast_slice_mut(slice)))
    }

    fn len(&self) -> usize {
        match self {
            Self::Slice(words) => words.as_slice().len(),
            Self::Buffer(range) => range.words(),
        }
    }

    fn array(
        self,
        engine: &Engine,
        (name, role): (&str, &str),
        len: usize,
        loans: &mut Vec<Loan<'a>>,
    ) -> Result<Array> {
        let given = self.len();
        match self {
            Self::Buffer(range) => range.array(engine, name, role, len),
            Self::Slice(_) if given != len => Err(Error::tensor(
                name,
                format!("has {len} elements, but its {role} slice {given}"),
            )),
            Self::Slice(words) => {
                engine.require_host("a tensor in the caller's slices")?;
                let buffer = HostBuffer::vacant(len);
                loans.push(Loan { buffer: buffer.clone(), words });
                Ok(Buffer::Host(buffer).whole().into())
            }
        }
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
    let settings = Settings::new(rule);
    settings.validate()?;
    let names: Vec<_> = (0..operands.len()).map(|index| format!("#{index}")).collect();
    let steps: Vec<_> = operands.iter().map(|tensor| tensor.step).collect();
    let mut loans = Vec::new();
    let tensors = operands
        .into_iter()
        .zip(&names)
        .map(|(tensor, name)| tensor.resolve(engine, rule, name, &mut loans));
    let tensors = tensors.collect::<Result<Vec<_>>>()?;

    // Rust has already proved that slices do not overlap, and gradients that are shared do no harm.
    if loans.is_empty() {
        let norms: Vec<_> =
            tensors.iter().map(|t| t.norms.clone().map(Array::from).unwrap_or_default()).collect();
        refuse_overlaps(tensors.iter().zip(&names).zip(&norms).flat_map(
            |((tensor, name), norms)| {
                let arrays = tensor.arrays.iter().enumerate();
                let arrays = arrays.filter_map(move |(slot, array)| {
                    Some((&**name, role(rule, slot), array.as_ref()?))
                });
                arrays.chain([(&**name, "norms", norms)])
            },
        ))?;
    }

    let guard = state::new_guard(engine.as_backend(), &settings)?;
    let counts = state::new_counts(engine.as_backend(), steps.iter().map(|&step| step as u32 - 1))?;
    let job = StepJob {
        settings: &settings,
        order: (0..tensors.len()).collect(),
        tensors,
        guard,
        counts,
    };
    let stepper = engine.shared_backend().stepper(job)?;
    lend(loans, || stepper.step(&settings, &[], target))
}
