use js_sys::Promise;
use wasm_bindgen::prelude::*;
use wgfuse::{KernelTime, wgpu};

use crate::{Result, arguments::parse, error::invalid, fetch, object};

#[wasm_bindgen]
pub struct Engine(pub(crate) wgfuse::Engine);

#[wasm_bindgen]
impl Engine {
    pub fn cpu() -> Engine {
        Self(wgfuse::Engine::cpu())
    }

    pub fn backend(&self) -> String {
        self.0.backend().to_string()
    }

    pub fn description(&self) -> String {
        self.0.to_string()
    }

    #[wasm_bindgen(unchecked_return_type = "GPUDevice | undefined")]
    pub fn device(&self) -> JsValue {
        self.0.wgpu().and_then(|(device, _)| device.as_webgpu()).cloned().into()
    }

    pub fn dispatches(&self) -> f64 {
        self.0.counters().dispatches as f64
    }

    #[wasm_bindgen(js_name = warmUp)]
    pub fn warm_up(&self) -> Result<()> {
        Ok(self.0.warm_up()?)
    }

    #[wasm_bindgen(js_name = startTiming)]
    pub fn start_timing(&self) -> Result<()> {
        Ok(self.0.start_timing()?)
    }

    #[wasm_bindgen(js_name = stopTiming)]
    pub fn stop_timing(&self) -> Promise {
        let each = |KernelTime { name, calls, time, .. }| {
            let (calls, ms) = (calls as f64, 1e3 * time.as_secs_f64());
            object([("name", name.into()), ("calls", calls.into()), ("ms", ms.into())])
        };
        fetch(self.0.stop_timing(), move |all| js_sys::Array::from_iter(all.into_iter().map(each)))
    }

    pub fn done(&self) -> Promise {
        fetch(self.0.done(), |()| JsValue::UNDEFINED)
    }

    pub fn buffer(&self, options: &str) -> Result<Buffer> {
        let (size, usage): (u64, u32) = parse(options)?;
        let (device, _) = self.0.wgpu().ok_or_else(|| invalid("a buffer needs WebGPU"))?;
        let most = device.limits().max_buffer_size;
        if size > most || size % 4 != 0 {
            return Err(invalid(format!("size must be a multiple of 4 up to {most}, not {size}")));
        }
        use wgpu::BufferUsages as Usages;
        let ours = Usages::STORAGE | Usages::COPY_SRC | Usages::COPY_DST;
        let others = Usages::INDEX | Usages::VERTEX | Usages::UNIFORM | Usages::INDIRECT;
        let usage = ours | Usages::from_bits_retain(usage);
        if !(ours | others | Usages::QUERY_RESOLVE).contains(usage) {
            return Err(invalid("usage must be one that a storage buffer can have"));
        }
        let descriptor =
            wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        Ok(Buffer(device.create_buffer(&descriptor)))
    }
}

#[wasm_bindgen]
pub struct Buffer(pub(crate) wgpu::Buffer);

#[wasm_bindgen]
impl Buffer {
    #[wasm_bindgen(unchecked_return_type = "GPUBuffer")]
    pub fn export(&self) -> JsValue {
        self.0.as_webgpu().cloned().into()
    }
}
