use js_sys::Promise;
use serde::Deserialize;
use wasm_bindgen::prelude::*;
use wgfuse::{Checkpoint, Report, RowSet, RowSource};

use super::{
    options::{Change, OptimizerOptions},
    params::{Declarations, Params, Places},
    rows::Rows,
};
use crate::{
    Result, arguments::parse, bytes, engine::Buffer, fetch, floats, object, tensor::Tensor,
};

#[wasm_bindgen]
pub struct Optimizer(wgfuse::Optimizer);

#[wasm_bindgen]
impl Optimizer {
    #[wasm_bindgen(constructor)]
    pub fn new(params: &Params, options: &str) -> Result<Optimizer> {
        Ok(Self(parse::<OptimizerOptions>(options)?.builder()?.build(&params.0)?))
    }

    pub fn resume(params: &mut Params, file: Vec<u8>) -> Result<Optimizer> {
        Ok(Self(wgfuse::Optimizer::from_checkpoint(&mut params.0, &Checkpoint::from_bytes(file)?)?))
    }

    pub fn load(&mut self, params: &mut Params, file: Vec<u8>) -> Result<()> {
        Ok(self.0.load(&mut params.0, &Checkpoint::from_bytes(file)?)?)
    }

    pub fn step(&mut self, params: &mut Params, except: Vec<String>, rows: &Rows) -> Result<()> {
        Ok(self.0.step_rows(&mut params.0, &rows.active().except(except))?)
    }

    #[wasm_bindgen(js_name = warmUp)]
    pub fn warm_up(&self) -> Result<()> {
        Ok(self.0.warm_up()?)
    }

    pub fn change(&mut self, change: &str) -> Result<()> {
        Change::parse(change)?.apply(&mut self.0)
    }

    pub fn edit(&mut self, params: &mut Params, edit: &mut Edit) -> Result<()> {
        Ok(self.0.edit(&mut params.0, std::mem::take(&mut edit.0))?)
    }

    pub fn report(&self) -> Promise {
        fetch(self.0.report(), report)
    }

    pub fn checkpoint(&self, params: &Params) -> Promise {
        fetch(self.0.checkpoint(&params.0), |saved| bytes(saved.as_bytes()))
    }

    #[wasm_bindgen(js_name = lossScale)]
    pub fn loss_scale(&self) -> Tensor {
        Tensor(self.0.loss_scale())
    }

    #[wasm_bindgen(js_name = halfCopy)]
    pub fn half_copy(&self, tensor: &str) -> Result<Tensor> {
        Ok(Tensor(self.0.half_copy(tensor)?))
    }

    #[wasm_bindgen(js_name = refreshHalfCopies)]
    pub fn refresh_half_copies(&self) -> Result<()> {
        Ok(self.0.refresh_half_copies()?)
    }

    pub fn average(&self, tensor: &str) -> Result<Tensor> {
        Ok(Tensor(self.0.average(tensor)?))
    }

    #[wasm_bindgen(js_name = readMoment)]
    pub fn read_moment(&self, tensor: &str, moment: &str) -> Promise {
        fetch(self.0.read_moment(tensor, moment), |values| floats(&values))
    }

    #[wasm_bindgen(js_name = writeMoment)]
    pub fn write_moment(&mut self, tensor: &str, moment: &str, values: &[f32]) -> Result<()> {
        Ok(self.0.write_moment(tensor, moment, values)?)
    }

    #[wasm_bindgen(js_name = readStepCount)]
    pub fn read_step_count(&self, tensor: &str) -> Promise {
        fetch(self.0.read_step_count(tensor), |count| count as f64)
    }

    #[wasm_bindgen(js_name = writeStepCount)]
    pub fn write_step_count(&mut self, tensor: &str, count: &str) -> Result<()> {
        Ok(self.0.write_step_count(tensor, parse(count)?)?)
    }

    #[wasm_bindgen(js_name = readAverage)]
    pub fn read_average(&self, tensor: &str) -> Promise {
        fetch(self.0.read_average(tensor), |values| floats(&values))
    }
}

pub fn report(report: Report) -> JsValue {
    object([
        ("gradientNorm", report.gradient_norm.into()),
        ("lastSkipped", report.last_skipped.into()),
        ("lossScale", report.loss_scale.into()),
        ("applied", (report.applied as f64).into()),
        ("skipped", (report.skipped as f64).into()),
    ])
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a row must be an index, { copy: index } or null")]
enum Row {
    Keep(usize),
    Copy { copy: usize },
    Zero,
}

impl From<Row> for RowSource {
    fn from(row: Row) -> Self {
        match row {
            Row::Keep(row) => Self::Keep(row),
            Row::Copy { copy } => Self::Copy(copy),
            Row::Zero => Self::Zero,
        }
    }
}

#[wasm_bindgen]
#[derive(Default)]
pub struct Edit(wgfuse::Edit);

#[wasm_bindgen]
impl Edit {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    pub fn add(&mut self, group: &str, tensors: Declarations) {
        self.0 = std::mem::take(&mut self.0).add(group, tensors.0);
    }

    pub fn remove(&mut self, tensor: &str) {
        self.0 = std::mem::take(&mut self.0).remove(tensor);
    }

    pub fn reset(&mut self, tensor: &str) {
        self.0 = std::mem::take(&mut self.0).reset(tensor);
    }

    /// Of all rows, if none are listed.
    #[wasm_bindgen(js_name = resetRows)]
    pub fn reset_rows(&mut self, tensor: &str, rows: Option<Vec<usize>>, only_moments: bool) {
        self.reset_some(tensor, rows.map_or((..).into(), RowSet::from), only_moments);
    }

    #[wasm_bindgen(js_name = resetMasked)]
    pub fn reset_masked(&mut self, tensor: &str, mask: &Tensor, only_moments: bool) {
        self.reset_some(tensor, (&mask.0).into(), only_moments);
    }

    fn reset_some(&mut self, tensor: &str, rows: RowSet, only_moments: bool) {
        let edit = std::mem::take(&mut self.0);
        self.0 = match only_moments {
            true => edit.reset_moments(tensor, rows),
            false => edit.reset_rows(tensor, rows),
        };
    }

    #[wasm_bindgen(js_name = rebuildFrom)]
    pub fn rebuild_from(&mut self, tensor: &str, sources: &Tensor) {
        self.0 = std::mem::take(&mut self.0).rebuild_from(tensor, &sources.0);
    }

    pub fn rebuild(&mut self, tensor: &str, rows: &str) -> Result<()> {
        self.0 = std::mem::take(&mut self.0).rebuild(tensor, parse::<Vec<Row>>(rows)?);
        Ok(())
    }

    #[wasm_bindgen(js_name = rebuildColumns)]
    pub fn rebuild_columns(&mut self, tensor: &str, columns: &str) -> Result<()> {
        self.0 = std::mem::take(&mut self.0).rebuild_columns(tensor, parse::<Vec<Row>>(columns)?);
        Ok(())
    }

    #[wasm_bindgen(js_name = rebuildColumnsFrom)]
    pub fn rebuild_columns_from(&mut self, tensor: &str, sources: &Tensor) {
        self.0 = std::mem::take(&mut self.0).rebuild_columns_from(tensor, &sources.0);
    }

    #[wasm_bindgen(js_name = rebuildBuffers)]
    pub fn rebuild_buffers(
        &mut self,
        tensor: &str,
        places: &str,
        weights: &Buffer,
        gradient: &Buffer,
    ) -> Result<()> {
        let (rows, places): (Vec<Row>, Places) = parse(places)?;
        let [weights, gradient] = places.ranges(weights, gradient);
        self.0 = std::mem::take(&mut self.0).rebuild_buffers(tensor, rows, weights, gradient);
        Ok(())
    }

    #[wasm_bindgen(js_name = rebuildBuffersFrom)]
    pub fn rebuild_buffers_from(
        &mut self,
        tensor: &str,
        sources: &Tensor,
        places: &str,
        weights: &Buffer,
        gradient: &Buffer,
    ) -> Result<()> {
        let [weights, gradient] = parse::<Places>(places)?.ranges(weights, gradient);
        let edit = std::mem::take(&mut self.0);
        self.0 = edit.rebuild_buffers_from(tensor, &sources.0, weights, gradient);
        Ok(())
    }
}
