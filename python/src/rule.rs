//! A parameter group's settings, and the state that they call for.

use pyo3::prelude::*;
use wgfuse::{Engine, Optimizer, Params, Precision, stateless};

use crate::{
    buffers::{Buffer, Out},
    error::{Result, invalid},
    pool,
};

#[pyclass(frozen, from_py_object)]
#[derive(Clone, Copy, PartialEq)]
pub struct Rule {
    pub rule: wgfuse::Rule,
    /// That of the moments, if it was chosen.
    chosen: Option<Precision>,
    may_be_compact: bool,
}

impl Rule {
    /// The precision of a tensor's moments. As in PyTorch, the default is the weights' own.
    pub fn state(&self, weights: Precision, len: usize) -> Precision {
        /// The library keeps smaller tensors' moments in f32.
        const MIN_INT8: usize = 4096;
        match self.chosen {
            Some(Precision::Int8) if len < MIN_INT8 => Precision::F32,
            Some(chosen) => chosen,
            None if self.may_be_compact => weights,
            None => Precision::F32,
        }
    }

    /// Whether a tensor's updates must be counted. PyTorch counts none for SGD, Lion and Muon, but rounding at
    /// random needs them.
    pub fn counts(&self, weights: Precision, state: Precision) -> bool {
        !matches!(self.rule.name(), "sgd" | "lion" | "muon")
            || [weights, state] != [Precision::F32; 2]
    }
}

#[pymethods]
impl Rule {
    /// Takes JSON, as a checkpoint holds it.
    #[new]
    fn new(settings: &str, state: Option<&str>) -> Result<Self> {
        let rule: wgfuse::Rule = serde_json::from_str(settings).map_err(invalid)?;
        let check = |state| {
            let builder = Optimizer::builder(rule).state("default", state);
            builder.prepare(&Engine::reference(), Params::builder()).map(drop)
        };
        let chosen = state.map(str::parse).transpose()?;
        check(chosen.unwrap_or_default())?;
        Ok(Self { rule, chosen, may_be_compact: check(Precision::Bf16).is_ok() })
    }

    #[getter]
    fn moments(&self) -> &'static [&'static str] {
        self.rule.moments()
    }

    /// The precision of a tensor's moments, and whether its updates are counted.
    fn format(&self, weights: &str, len: usize) -> Result<(String, bool)> {
        let weights = weights.parse()?;
        let state = self.state(weights, len);
        Ok((state.to_string(), self.counts(weights, state)))
    }

    #[getter]
    fn is_muon(&self) -> bool {
        matches!(self.rule, wgfuse::Rule::Muon(_))
    }

    fn pack(&self, py: Python<'_>, moment: &str, values: Buffer) -> Result<Out<u8>> {
        pool::run(py, || Ok(Out(stateless::to_int8(self.rule, moment, values.of()?)?)))
    }

    fn unpack(&self, py: Python<'_>, moment: &str, blocks: Buffer, len: usize) -> Result<Out<f32>> {
        pool::run(py, || Ok(Out(stateless::from_int8(self.rule, moment, blocks.of()?, len)?)))
    }
}
