use js_sys::Promise;
use wasm_bindgen::prelude::*;
use wgfuse::{
    BufferRange, ParamsBuilder,
    stateless::{self, Memory},
    wgpu,
};

use super::{
    optimizer::report,
    options::{OptimizerOptions, RuleOptions},
    params::Form,
    rows::{Choice, Rows},
};
use crate::{
    Result,
    arguments::parse,
    engine::{Buffer, Engine},
    error::invalid,
    fetch, object,
    tensor::{Tensor, range},
};

#[wasm_bindgen]
pub struct Prepared {
    step: stateless::Prepared,
    /// Each tensor's name, and the bytes of its weights, of its gradient and of each moment.
    tensors: Vec<(String, [u64; 3])>,
}

#[wasm_bindgen]
impl Prepared {
    #[wasm_bindgen(constructor)]
    pub fn new(
        engine: &Engine,
        names: Vec<String>,
        forms: Vec<String>,
        options: &str,
    ) -> Result<Prepared> {
        let (mut declared, mut tensors) = (ParamsBuilder::default(), Vec::new());
        for (name, form) in names.into_iter().zip(forms) {
            let form: Form = parse(&form)?;
            let [weights, gradient] = form.sizes();
            declared = form.add_to(declared, &name);
            tensors.push((name, [weights, gradient, 0]));
        }
        let options: OptimizerOptions = parse(options)?;
        if options.average.is_some() {
            return Err(invalid("average is the caller's to manage under a prepared step"));
        }
        let step = options.builder()?.prepare(&engine.0, declared)?;
        for (name, [.., moment]) in &mut tensors {
            *moment = in_whole_words(step.moment_format(name)?.1);
        }
        Ok(Self { step, tensors })
    }

    pub fn step(&mut self, given: &mut Call, counts: &str, rows: &Rows) -> Result<()> {
        let Call { tensors, outside, counts: on_device } = std::mem::take(given);
        let counts = parse::<Vec<u64>>(counts)?;
        let mut call = match on_device {
            Some(range) => stateless::Call::with_counts_in(range),
            None => stateless::Call::new(&counts),
        };
        for ((name, [weights, gradient, moment]), arrays) in self.tensors.iter().zip(&tensors) {
            let moments =
                |arrays: &[Array]| Vec::from_iter(arrays.iter().map(|m| m.memory(*moment)));
            match (&arrays[..], rows.of(name)) {
                ([], _) => call.absent(),
                ([w, rest @ ..], Some(Choice::Indices(rows, gradient))) => {
                    call.indexed(w.memory(*weights), (rows, gradient), moments(rest))
                }
                ([w, g, rest @ ..], Some(Choice::Mask(mask))) => {
                    call.masked(w.memory(*weights), (mask, g.memory(*gradient)), moments(rest))
                }
                ([w, g, rest @ ..], Some(Choice::WithGradient)) => {
                    call.with_gradient(w.memory(*weights), g.memory(*gradient), moments(rest))
                }
                ([w, g, rest @ ..], None) => {
                    call.tensor(w.memory(*weights), g.memory(*gradient), moments(rest))
                }
                ([_], _) => return Err(invalid(format!("{name} has no gradient"))),
            };
        }
        for (role, value) in outside {
            match &*role {
                "scale" => call.scale(value),
                "norm" => call.norm(value),
                _ => call.skip(value),
            };
        }
        Ok(self.step.step(call)?)
    }

    #[wasm_bindgen(js_name = setRule)]
    pub fn set_rule(&mut self, change: &str) -> Result<()> {
        let (group, rule): (String, RuleOptions) = parse(change)?;
        Ok(self.step.set_rule(&group, rule.rule()?)?)
    }

    #[wasm_bindgen(js_name = setClipNorm)]
    pub fn set_clip_norm(&mut self, limit: &str) -> Result<()> {
        Ok(self.step.set_clip_norm(parse(limit)?)?)
    }

    pub fn report(&self) -> Promise {
        fetch(self.step.report(), report)
    }

    #[wasm_bindgen(js_name = momentFormat)]
    pub fn moment_format(&self, tensor: &str) -> Result<JsValue> {
        let (precision, bytes) = self.step.moment_format(tensor)?;
        let bytes = in_whole_words(bytes) as f64;
        Ok(object([("precision", precision.to_string().into()), ("bytes", bytes.into())]))
    }
}

fn in_whole_words(bytes: usize) -> u64 {
    (bytes as u64).next_multiple_of(4)
}

enum Array {
    Tensor(wgfuse::Tensor),
    /// From an offset on.
    Place(wgpu::Buffer, u64),
}

impl Array {
    fn memory(&self, size: u64) -> Memory<'static> {
        match self {
            Self::Tensor(tensor) => tensor.into(),
            Self::Place(buffer, offset) => range(buffer, *offset, size).into(),
        }
    }
}

/// The memory for one prepared step.
#[wasm_bindgen]
#[derive(Default)]
pub struct Call {
    /// For each tensor as declared: its weights, its gradient unless that comes with indices, and its
    /// moments. An absent one has nothing.
    tensors: Vec<Vec<Array>>,
    /// The scale, the norm and the skip flag, each after its name.
    outside: Vec<(String, Memory<'static>)>,
    counts: Option<BufferRange>,
}

#[wasm_bindgen]
impl Call {
    #[wasm_bindgen(constructor)]
    pub fn new(tensors: usize) -> Self {
        Self { tensors: (0..tensors).map(|_| Vec::new()).collect(), ..Self::default() }
    }

    #[wasm_bindgen(js_name = addTensor)]
    pub fn add_tensor(&mut self, index: usize, array: &Tensor) {
        self.tensors[index].push(Array::Tensor(array.0.clone()));
    }

    #[wasm_bindgen(js_name = addPlace)]
    pub fn add_place(&mut self, index: usize, buffer: &Buffer, offset: &str) -> Result<()> {
        self.tensors[index].push(Array::Place(buffer.0.clone(), parse(offset)?));
        Ok(())
    }

    #[wasm_bindgen(js_name = setCounts)]
    pub fn set_counts(&mut self, buffer: &Buffer, offset: &str) -> Result<()> {
        self.counts = Some(range(&buffer.0, parse(offset)?, 8 * self.tensors.len() as u64));
        Ok(())
    }

    #[wasm_bindgen(js_name = setNumber)]
    pub fn set_number(&mut self, role: String, value: f32) {
        self.outside.push((role, value.into()));
    }

    #[wasm_bindgen(js_name = setTensor)]
    pub fn set_tensor(&mut self, role: String, value: &Tensor) {
        self.outside.push((role, (&value.0).into()));
    }
}
