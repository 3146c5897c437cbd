use js_sys::Promise;
use wasm_bindgen::prelude::*;
use wgfuse::{BufferRange, Precision, wgpu};

use crate::{
    Result,
    arguments::parse,
    engine::{Buffer, Engine},
    fetch, floats, object,
};

/// The bytes of the whole words that hold a tensor of this shape.
pub fn size(shape: &[usize], precision: Precision) -> u64 {
    let len = shape.iter().fold(1_u64, |all, &len| all.saturating_mul(len as u64));
    let words =
        if matches!(precision, Precision::F16 | Precision::Bf16) { len.div_ceil(2) } else { len };
    words.saturating_mul(4)
}

pub fn range(buffer: &wgpu::Buffer, offset: u64, size: u64) -> BufferRange {
    BufferRange::new(buffer, offset..offset.saturating_add(size))
}

#[wasm_bindgen]
pub struct Tensor(pub(crate) wgfuse::Tensor);

#[wasm_bindgen]
impl Tensor {
    #[wasm_bindgen(constructor)]
    pub fn new(engine: &Engine, buffer: &Buffer, place: &str) -> Result<Tensor> {
        let (shape, offset): (Vec<usize>, u64) = parse(place)?;
        let range = range(&buffer.0, offset, size(&shape, Precision::F32));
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

    #[wasm_bindgen(js_name = writeRows)]
    pub fn write_rows(&self, rows: &str, values: &[f32]) -> Result<()> {
        let (start, end) = parse(rows)?;
        Ok(self.0.write_rows(start..end, values)?)
    }

    pub fn clear(&self) -> Result<()> {
        Ok(self.0.clear()?)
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

pub fn piece(piece: &wgfuse::Piece) -> JsValue {
    object([
        ("buffer", piece.buffer().as_webgpu().cloned().into()),
        ("offset", (piece.offset() as f64).into()),
        ("size", (piece.size() as f64).into()),
        ("first", piece.elements().start.into()),
    ])
}
