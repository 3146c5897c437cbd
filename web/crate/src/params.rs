use js_sys::Promise;
use wasm_bindgen::prelude::*;
use wgfuse::{BufferRange, ParamsBuilder};

use crate::{
    Result,
    engine::{Buffer, Engine},
    fetch, floats, object,
    options::parse,
};

/// The bytes from `offset` on that hold a tensor of this shape.
pub fn range(buffer: &Buffer, offset: u64, shape: &[usize]) -> BufferRange {
    let bytes = shape.iter().fold(4_u64, |bytes, &len| bytes.saturating_mul(len as u64));
    BufferRange::new(&buffer.0, offset..offset.saturating_add(bytes))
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

    pub fn add(&mut self, name: &str, shape: &str) -> Result<()> {
        self.0 = std::mem::take(&mut self.0).add(name, parse::<Vec<usize>>(shape)?);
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
        let (shape, weights_at, gradient_at): (Vec<usize>, u64, u64) = parse(places)?;
        let (weights, gradient) =
            (range(weights, weights_at, &shape), range(gradient, gradient_at, &shape));
        self.0 = std::mem::take(&mut self.0).add_buffers(name, shape, weights, gradient);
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
}

#[wasm_bindgen]
pub struct Tensor(pub(crate) wgfuse::Tensor);

#[wasm_bindgen]
impl Tensor {
    #[wasm_bindgen(constructor)]
    pub fn new(engine: &Engine, buffer: &Buffer, place: &str) -> Result<Tensor> {
        let (shape, offset): (Vec<usize>, u64) = parse(place)?;
        let range = range(buffer, offset, &shape);
        Ok(Self(wgfuse::Tensor::from_buffer(&engine.0, "in a buffer", shape, range)?))
    }

    pub fn shape(&self) -> Vec<usize> {
        self.0.shape().to_vec()
    }

    pub fn stale(&self) -> bool {
        self.0.is_stale()
    }

    pub fn write(&self, values: &[f32]) -> Result<()> {
        Ok(self.0.write(values)?)
    }

    pub fn read(&self) -> Promise {
        fetch(self.0.read(), |values| floats(&values))
    }

    pub fn pieces(&self) -> Result<Vec<JsValue>> {
        Ok(self.0.pieces()?.iter().map(piece).collect())
    }
}

pub fn piece(piece: &wgfuse::Piece) -> JsValue {
    object([
        ("buffer", piece.buffer().as_webgpu().cloned().into()),
        ("offset", (piece.offset() as f64).into()),
        ("size", (4.0 * piece.elements().len() as f64).into()),
        ("first", piece.elements().start.into()),
    ])
}
