use js_sys::Promise;
use serde::Deserialize;
use wasm_bindgen::prelude::*;
use wgfuse::{BufferRange, Checkpoint, ParamsBuilder, Precision, wgpu};

use crate::{
    Result,
    engine::{Buffer, Engine},
    fetch, floats, object,
    options::parse,
};

/// The bytes of the whole words that hold a tensor of this shape.
fn size(shape: &[usize], precision: Precision) -> u64 {
    let len = shape.iter().fold(1_u64, |all, &len| all.saturating_mul(len as u64));
    let words =
        if matches!(precision, Precision::F16 | Precision::Bf16) { len.div_ceil(2) } else { len };
    words.saturating_mul(4)
}

pub fn range(buffer: &wgpu::Buffer, offset: u64, size: u64) -> BufferRange {
    BufferRange::new(buffer, offset..offset.saturating_add(size))
}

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

fn piece(piece: &wgfuse::Piece) -> JsValue {
    object([
        ("buffer", piece.buffer().as_webgpu().cloned().into()),
        ("offset", (piece.offset() as f64).into()),
        ("size", (piece.size() as f64).into()),
        ("first", piece.elements().start.into()),
    ])
}
