use js_sys::Promise;
use serde::Deserialize;
use wasm_bindgen::prelude::*;
use wgfuse::{BufferRange, Checkpoint, ParamsBuilder, Precision};

use crate::{
    Result,
    engine::{Buffer, Engine},
    fetch, floats, object,
    options::parse,
};

/// The bytes from `offset` on that hold a tensor of this shape.
fn range(buffer: &Buffer, offset: u64, shape: &[usize], precision: Precision) -> BufferRange {
    let len = shape.iter().fold(1_u64, |all, &len| all.saturating_mul(len as u64));
    let words = if precision == Precision::F32 { len } else { len.div_ceil(2) };
    BufferRange::new(&buffer.0, offset..offset.saturating_add(words.saturating_mul(4)))
}

/// A tensor's shape, its gradient's precision, and the offsets of its weights and its gradient.
#[derive(Deserialize)]
pub struct Places(Vec<usize>, Precision, u64, u64);

impl Places {
    pub fn ranges(&self, weights: &Buffer, gradient: &Buffer) -> [BufferRange; 2] {
        [range(weights, self.2, &self.0, Precision::F32), range(gradient, self.3, &self.0, self.1)]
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
        let (shape, precision): (Vec<usize>, _) = parse(form)?;
        self.0 = std::mem::take(&mut self.0).gradient_precision(precision).add(name, shape);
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
        self.0 = std::mem::take(&mut self.0)
            .gradient_precision(places.1)
            .add_buffers(name, places.0, weights, gradient);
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
        let range = range(buffer, offset, &shape, Precision::F32);
        Ok(Self(wgfuse::Tensor::from_buffer(&engine.0, "in a buffer", shape, range)?))
    }

    pub fn zeros(engine: &Engine, shape: &str) -> Result<Tensor> {
        Ok(Self(wgfuse::Tensor::zeros(&engine.0, "of zeros", parse::<Vec<usize>>(shape)?)?))
    }

    pub fn shape(&self) -> Vec<usize> {
        self.0.shape().to_vec()
    }

    pub fn precision(&self) -> String {
        self.0.precision().to_string()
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

    #[wasm_bindgen(js_name = readRows)]
    pub fn read_rows(&self, rows: &str) -> Result<Promise> {
        let (start, end) = parse(rows)?;
        Ok(fetch(self.0.read_rows(start..end), |values| floats(&values)))
    }

    pub fn pieces(&self) -> Result<Vec<JsValue>> {
        Ok(self.0.pieces()?.iter().map(piece).collect())
    }
}

fn piece(piece: &wgfuse::Piece) -> JsValue {
    object([
        ("buffer", piece.buffer().as_webgpu().cloned().into()),
        ("offset", (piece.offset() as f64).into()),
        ("size", (piece.size() as f64).into()),
        ("first", piece.elements().start.into()),
    ])
}
