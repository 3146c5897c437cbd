//! A prepared step that is planned again whenever its tensors change their kind.

use parking_lot::Mutex;
use pyo3::prelude::*;
use wgfuse::{
    BufferRange, Optimizer, Params, Precision,
    half::{bf16, f16},
    stateless::{Call, Memory, Prepared},
};

use crate::{
    aside::Aside,
    dlpack::{CPU, DataType},
    engine::Engine,
    error::{Result, invalid},
    operands::{Declaration, Operands, Span},
    pool,
    rule::Rule,
};

/// Its lock is only ever waited for with the GIL released.
#[pyclass(frozen)]
pub struct Step {
    engine: wgfuse::Engine,
    plan: Aside<Mutex<Option<Plan>>>,
}

struct Plan {
    prepared: Prepared,
    rules: Vec<Rule>,
    /// A tensor with no gradient keeps the last that it had.
    declared: Vec<Option<Declaration>>,
    /// The library's groups: each of PyTorch's with a precision of moments.
    groups: Vec<(usize, Precision)>,
}

#[pymethods]
impl Step {
    #[new]
    fn new(engine: &Engine) -> Result<Self> {
        let engine = engine.engine()?;
        Ok(Self { engine: engine.clone(), plan: Aside::new(engine, Mutex::default()) })
    }

    /// The norm of the gradients as they are. Nothing changes.
    fn measure(&self, py: Python<'_>, operands: &Operands) -> Result<f32> {
        pool::run_for_torch(py, self.engine.backend(), || {
            self.with_plan(operands, Some(1.0), |prepared, mut call| {
                call.skip(1.0);
                prepared.step(call)?;
                Ok(prepared.report().wait()?.gradient_norm.unwrap_or_default())
            })
        })
    }

    /// That which the last step measured, once it was unscaled.
    fn last_norm(&self, py: Python<'_>) -> Result<Option<f32>> {
        pool::run_for_torch(py, self.engine.backend(), || match &*self.plan.get()?.lock() {
            Some(plan) => Ok(plan.prepared.report().wait()?.gradient_norm),
            None => Ok(None),
        })
    }

    /// `norm`, if given, stands for that of the gradients as they are.
    fn take(
        &self,
        py: Python<'_>,
        operands: &Operands,
        clip: Option<f64>,
        scale: f32,
        norm: Option<f32>,
    ) -> Result<()> {
        pool::run_for_torch(py, self.engine.backend(), || {
            self.with_plan(operands, clip, |prepared, mut call| {
                call.scale(scale);
                if let Some(norm) = norm {
                    call.norm(norm);
                }
                Ok(prepared.step(call)?)
            })
        })?;
        operands.count_update(py);
        Ok(())
    }
}

impl Step {
    fn with_plan<T>(
        &self,
        operands: &Operands,
        clip: Option<f64>,
        act: impl FnOnce(&mut Prepared, Call<'_>) -> Result<T>,
    ) -> Result<T> {
        if (operands.device == CPU) != self.engine.cuda().is_none() {
            return Err(invalid("the tensors are not on the engine's device"));
        }
        let mut slot = self.plan.get()?.lock();
        let plan = Plan::renew(slot.take(), &self.engine, operands)?;
        let Plan { prepared, .. } = slot.insert(plan);
        prepared.set_clip_norm(clip)?;
        prepared.set_average(operands.decay)?;

        let counts =
            Vec::from_iter(operands.tensors.iter().map(|it| it.as_ref().map_or(0, |it| it.count)));
        let (mut call, lender) =
            (Call::new(&counts), Lender { engine: &self.engine, _operands: operands });
        for operand in &operands.tensors {
            let Some(it) = operand else {
                call.absent();
                continue;
            };
            let (weights, moments) = (
                lender.written(it.weights),
                it.moments.iter().flatten().map(|&span| lender.written(span)),
            );
            match it.indices {
                Some(indices) => call.indexed(
                    weights,
                    (lender.slice(indices), lender.slice(it.gradient)),
                    moments,
                ),
                None => call.tensor(weights, lender.read(it.gradient), moments),
            };
            if let Some(average) = it.average {
                call.average(lender.written(average));
            }
            if let Some([update, norms]) = it.raw {
                call.raw_update(lender.written(update), lender.written(norms));
            }
        }
        act(prepared, call)
    }
}

impl Plan {
    /// The old one with the present settings, if it still serves.
    fn renew(old: Option<Self>, engine: &wgfuse::Engine, operands: &Operands) -> Result<Self> {
        let (rules, tensors) = (&operands.rules, &operands.tensors);
        let moments = |rule: &Rule| rule.rule.moments();
        let is_alike = |old: &Self| {
            old.declared.len() == tensors.len()
                && old.rules.iter().map(moments).eq(rules.iter().map(moments))
        };
        let old = old.filter(is_alike);
        let declared = tensors.iter().enumerate().map(|(index, tensor)| match tensor {
            Some(tensor) => Some(&tensor.declaration),
            None => old.as_ref()?.declared[index].as_ref(),
        });
        if !old.iter().any(|old| declared.clone().eq(old.declared.iter().map(Option::as_ref))) {
            return Self::new(engine, rules, declared.map(|it| it.cloned()).collect());
        }
        let mut old = old.expect("it was found to serve");
        for &(group, state) in old.groups.iter().filter(|it| old.rules[it.0] != rules[it.0]) {
            old.prepared.set_rule(&group_name(group, state), rules[group].rule)?;
        }
        old.rules.clone_from(rules);
        Ok(old)
    }

    fn new(
        engine: &wgfuse::Engine,
        rules: &[Rule],
        declared: Vec<Option<Declaration>>,
    ) -> Result<Self> {
        let (mut tensors, mut members) = (Params::builder(), vec![Vec::new(); rules.len()]);
        for (index, declaration) in declared.iter().enumerate() {
            let name = format!("parameter {index}");
            let Some(it) = declaration else {
                tensors = tensors.add(name, [0]);
                continue;
            };
            members[it.group].push((it.state, name.clone()));
            let shape = it.shape.clone().unwrap_or(vec![it.len]);
            tensors = tensors
                .weight_precision(it.weights)
                .gradient_precision(it.gradient)
                .add(name, shape);
        }
        let (mut builder, mut groups) = (Optimizer::builder(wgfuse::Sgd::new(0.0)), Vec::new());
        for (group, members) in members.iter().enumerate() {
            for state in [Precision::F32, Precision::Bf16, Precision::Int8] {
                let names =
                    Vec::from_iter(members.iter().filter(|it| it.0 == state).map(|it| &it.1));
                if !names.is_empty() {
                    let name = group_name(group, state);
                    builder = builder.group(&name, names, rules[group].rule).state(&name, state);
                    groups.push((group, state));
                }
            }
        }
        Ok(Self {
            prepared: builder.prepare(engine, tensors)?,
            rules: rules.into(),
            declared,
            groups,
        })
    }
}

fn group_name(group: usize, state: Precision) -> String {
    format!("{group} in {state}")
}

/// Turns the spans of some [`Operands`] into memory for one call. Each may be written only once.
struct Lender<'a> {
    engine: &'a wgfuse::Engine,
    _operands: &'a Operands,
}

#[expect(unsafe_code, reason = "PyTorch lends memory as addresses")]
impl<'a> Lender<'a> {
    fn written(&self, span: Span) -> Memory<'a> {
        self.on_card(span).unwrap_or_else(|| match span.dtype {
            DataType::F32 => self.slice_mut::<f32>(span).into(),
            DataType::BF16 => self.slice_mut::<bf16>(span).into(),
            DataType::F16 => self.slice_mut::<f16>(span).into(),
            _ => self.slice_mut::<u8>(span).into(),
        })
    }

    fn read(&self, span: Span) -> Memory<'a> {
        self.on_card(span).unwrap_or_else(|| match span.dtype {
            DataType::F32 => self.slice::<f32>(span).into(),
            DataType::BF16 => self.slice::<bf16>(span).into(),
            _ => self.slice::<f16>(span).into(),
        })
    }

    fn on_card(&self, span: Span) -> Option<Memory<'a>> {
        // SAFETY: the operands are apart, and PyTorch frees memory in the order of this stream.
        Some(
            unsafe {
                BufferRange::from_cuda_address(
                    self.engine.cuda()?,
                    span.address as u64,
                    span.bytes as u64,
                )
            }
            .into(),
        )
    }

    fn slice<T>(&self, span: Span) -> &'a [T] {
        let len @ 1.. = span.bytes / size_of::<T>() else { return &[] };
        // SAFETY: the operands keep this aligned memory alive, and write none of it.
        unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(span.address), len) }
    }

    fn slice_mut<T>(&self, span: Span) -> &'a mut [T] {
        let len @ 1.. = span.bytes / size_of::<T>() else { return &mut [] };
        // SAFETY: the operands keep this aligned memory alive, and no other of them overlaps it.
        unsafe {
            std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(span.address), len)
        }
    }
}
