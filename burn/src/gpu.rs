//! A device that burn and wgfuse share.

use burn::tensor::{
    Device,
    wgpu::{WgpuOptions, WgpuSetup, wgpu},
};
use wgfuse::Engine;

use crate::Result;

/// One wgpu device, as both a burn [`Device`] and a wgfuse [`Engine`]. Clones share it.
///
/// The two are only ever made together, because wgpu cannot tell another instance's buffer from
/// its own.
#[derive(Clone, Debug)]
pub struct Gpu {
    device: Device,
    engine: Engine,
}

impl Gpu {
    /// Opens the device that `options` choose, such as `Device::wgpu_options()`. Call it once,
    /// before any tensor is made on that device.
    ///
    /// # Errors
    /// [`Error::Open`](crate::Error::Open) if there is no such device, or burn has opened it already.
    pub fn new(options: WgpuOptions) -> Result<Self> {
        let (device, setup) = options.init_with_setup()?;
        Self::pair(device, &setup)
    }

    /// Shares a device that the app already has. Call it in place of burn's `WgpuOptions::setup`.
    ///
    /// # Errors
    /// [`Error::Open`](crate::Error::Open) if burn cannot run on it.
    pub fn from_setup(setup: WgpuSetup) -> Result<Self> {
        Self::pair(Device::wgpu_options().setup(setup.clone()).init()?, &setup)
    }

    fn pair(device: Device, setup: &WgpuSetup) -> Result<Self> {
        let engine = Engine::builder().adapter_info(setup.adapter.get_info());
        Ok(Self { device, engine: engine.build_on(&setup.device, &setup.queue)? })
    }

    /// burn's device. Make a model to train on `gpu.device().autodiff()`.
    pub fn device(&self) -> Device {
        self.device.clone()
    }

    /// wgfuse's engine.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub(crate) fn wgpu(&self) -> (&wgpu::Device, &wgpu::Queue) {
        self.engine.wgpu().expect("the engine was built on a wgpu device")
    }
}
