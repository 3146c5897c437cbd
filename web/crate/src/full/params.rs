use serde::Deserialize;
use wasm_bindgen::prelude::*;
use wgfuse::{BufferRange, Checkpoint, ParamsBuilder, Precision};

use crate::{
    Result,
    arguments::parse,
    engine::{Buffer, Engine},
    object,
    tensor::{Tensor, piece, range, size},
};

/// A tensor's shape, and the precisions of its weights and its gradient.
#[derive(Deserialize)]
pub struct Form(Vec<usize>, Precision, Precision);

impl Form {
    /// The bytes of its weights and of its gradient.
    pub fn sizes(&self) -> [u64; 2] {
        [size(&self.0, self.1), size(&self.0, self.2)]
    }

    pub fn add_to(self, tensors: ParamsBuilder, name: &str) -> ParamsBuilder {
        self.precisions(tensors).add(name, self.0)
    }

    fn precisions(&self, tensors: ParamsBuilder) -> ParamsBuilder {
        tensors.weight_precision(self.1).gradient_precision(self.2)
    }
}

/// A tensor's form, and the offsets of its weights and its gradient.
#[derive(Deserialize)]
pub struct Places(Form, u64, u64);

impl Places {
    pub fn ranges(&self, weights: &Buffer, gradient: &Buffer) -> [BufferRange; 2] {
        let sizes = self.0.sizes();
        [range(&weights.0, self.1, sizes[0]), range(&gradient.0, self.2, sizes[1])]
    }
}

/// Tensors that have been declared, and not yet built.
#[wasm_bindgen]
#[derive(Default)]
pub struct Declarations(pub(crate) ParamsBuilder);

#[wasm_bindgen]
impl Declarations {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    #[wasm_bindgen(js_name = forCheckpoint)]
    pub fn for_checkpoint(file: Vec<u8>) -> Result<Declarations> {
        Ok(Self(Checkpoint::from_bytes(file)?.params()))
    }

    pub fn add(&mut self, name: &str, form: &str) -> Result<()> {
        self.0 = parse::<Form>(form)?.add_to(std::mem::take(&mut self.0), name);
        Ok(())
    }

    #[wasm_bindgen(js_name = addBuffers)]
    pub fn add_buffers(
        &mut self,
        name: &str,
        places: &str,
        weights: &Buffer,
        gradient: &Buffer,
    ) -> Result<()> {
        let places: Places = parse(places)?;
        let [weights, gradient] = places.ranges(weights, gradient);
        let Places(form, ..) = places;
        let tensors = form.precisions(std::mem::take(&mut self.0));
        self.0 = tensors.add_buffers(name, form.0, weights, gradient);
        Ok(())
    }
}

#[wasm_bindgen]
pub struct Params(pub(crate) wgfuse::Params);

#[wasm_bindgen]
impl Params {
    #[wasm_bindgen(constructor)]
    pub fn new(engine: &Engine, tensors: Declarations) -> Result<Params> {
        Ok(Self(tensors.0.build(&engine.0)?))
    }

    pub fn names(&self) -> Vec<String> {
        self.0.tensors().map(|(name, _)| name.into()).collect()
    }

    pub fn weights(&self, name: &str) -> Result<Tensor> {
        Ok(Tensor(self.0.weights(name)?))
    }

    pub fn gradient(&self, name: &str) -> Result<Tensor> {
        Ok(Tensor(self.0.gradient(name)?))
    }

    pub fn whole(&self) -> Result<JsValue> {
        let whole = self.0.whole()?;
        let entries = self.0.tensors().map(|(name, _)| {
            let wgfuse::Offsets { weights, gradient, .. } = whole.offsets(name)?;
            let offsets = object([("weights", weights.into()), ("gradient", gradient.into())]);
            Ok(js_sys::Array::of2(&name.into(), &offsets))
        });
        let entries: js_sys::Array = entries.collect::<Result<_>>()?;
        let offsets = js_sys::Object::from_entries(&entries)?;
        let [weights, gradients] = [whole.weights()?, whole.gradients()?].map(|it| piece(&it));
        Ok(object([("weights", weights), ("gradients", gradients), ("offsets", offsets.into())]))
    }
}
