//! Picks and owns a back end.

mod builder;
#[cfg(feature = "cudarc")]
mod cuda;

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

pub use builder::EngineBuilder;
use parking_lot::Mutex;

use crate::{
    Error, Result,
    backend::{
        AnyBackend, Backend, Readback, Searcher, Target, Trains,
        cpu::{Cpu, InstructionSet},
        reference::Reference,
        wgpu::Gpu,
    },
    hardware::{BackendKind, Counters, KernelTime, Limits, ProductKernel},
    plan::search::Rates,
};

/// A back end, with its memory and compiled kernels. Clones are cheap and share all of it.
///
/// ```
/// use wgfuse::{BackendKind, Engine};
///
/// let best = Engine::auto()?;
/// println!("running on {best}");
/// assert_eq!(Engine::cpu().backend(), BackendKind::Cpu);
/// # Ok::<(), wgfuse::Error>(())
/// ```
#[derive(Clone)]
pub struct Engine(Arc<Inner>);

struct Inner {
    backend: AnyBackend,
    kind: BackendKind,
    name: String,
    device: Option<Device>,
    passed_over: OnceLock<Vec<String>>,
}

/// What only an engine with a device has.
pub(crate) struct Device {
    handles: Handles,
    /// What routing goes by. A tuning replaces round figures with measured ones.
    pub rates: Mutex<Rates>,
    /// Whether the caller asked for it, rather than leaving the choice to us.
    pub named: bool,
    /// Takes the searches that are routed away from the device.
    pub host: Engine,
}

enum Handles {
    Wgpu(Arc<Gpu>),
    #[cfg(feature = "cudarc")]
    Cuda(Arc<cudarc::driver::CudaStream>),
}

impl Engine {
    /// Starts choosing a back end and its options.
    pub fn builder() -> EngineBuilder {
        EngineBuilder::default()
    }

    /// A hardware GPU if there is one, else the CPU, which outruns any software adapter. With the
    /// `cuda` feature, CUDA is tried before wgpu.
    ///
    /// `WGFUSE_BACKEND` (`auto`, `wgpu`, `cuda`, `cpu` or `reference`) overrides the choice, and wgpu's
    /// `WGPU_BACKEND`, `WGPU_ADAPTER_NAME` and `WGPU_POWER_PREF` choose among adapters. OpenGL is
    /// tried only if `WGPU_BACKEND` names it. A GPU that fails to open is
    /// [passed over](Self::passed_over).
    ///
    /// # Errors
    /// [`Error::Unavailable`] if a variable names a back end or an adapter that is missing, and
    /// [`Error::Setting`] if it names nothing.
    #[cfg(not(target_family = "wasm"))]
    pub fn auto() -> Result<Self> {
        Self::builder().build()
    }

    /// As `auto`, without blocking.
    ///
    /// # Errors
    /// As `auto`.
    pub async fn auto_async() -> Result<Self> {
        Self::builder().build_async().await
    }

    /// Threaded SIMD, on the current rayon pool.
    pub fn cpu() -> Self {
        let (set, level) = InstructionSet::levels()[0];
        Self::on_cpu(set, Cpu::new(set, level, Limits::HOST))
    }

    /// The plain scalar code that defines the right answer.
    pub fn reference() -> Self {
        Self::on_reference(Limits::HOST)
    }

    /// Runs on the caller's device, with kernels for real GPUs. It reads only the device's limits,
    /// and installs no handler. [`EngineBuilder::build_on`] takes options.
    ///
    /// # Errors
    /// [`Error::Limit`] if the device allows less than WebGPU's defaults where that matters.
    pub fn from_wgpu(device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Self> {
        Self::builder().build_on(device, queue)
    }

    /// The adapters that the wgpu back end could use, best first.
    #[cfg(not(target_family = "wasm"))]
    pub fn adapters() -> Vec<wgpu::Adapter> {
        pollster::block_on(Self::adapters_async())
    }

    /// As `adapters`, without blocking.
    pub async fn adapters_async() -> Vec<wgpu::Adapter> {
        crate::backend::wgpu::adapter::list().await
    }

    fn new(backend: AnyBackend, kind: BackendKind, name: String, device: Option<Device>) -> Self {
        Self(Arc::new(Inner { backend, kind, name, device, passed_over: OnceLock::new() }))
    }

    fn on_cpu(set: InstructionSet, cpu: Cpu) -> Self {
        Self::new(Arc::new(cpu).into(), BackendKind::Cpu, set.to_string(), None)
    }

    fn on_reference(limits: Limits) -> Self {
        let backend = Arc::new(Reference { limits, timer: Default::default() });
        Self::new(backend.into(), BackendKind::Reference, "scalar".into(), None)
    }

    /// Which back end this is. Printing the engine adds the adapter or the instruction set, and any GPU
    /// that was passed over.
    pub fn backend(&self) -> BackendKind {
        self.0.kind
    }

    /// Each GPU that would have been chosen before this engine, with the reason that it failed to open.
    pub fn passed_over(&self) -> &[String] {
        self.0.passed_over.get().map_or(&[], Vec::as_slice)
    }

    /// The device and queue of a wgpu engine, for the caller's own shaders and encoders.
    pub fn wgpu(&self) -> Option<(&wgpu::Device, &wgpu::Queue)> {
        self.gpu().map(|gpu| (&gpu.device, &gpu.queue))
    }

    /// The variant that a wgpu engine uses to score many rows.
    pub fn product_kernel(&self) -> Option<ProductKernel> {
        self.gpu().map(Gpu::product)
    }

    /// Whether it is a wgpu engine that may [screen many rows](EngineBuilder::packed_screen).
    pub fn has_packed_screen(&self) -> bool {
        self.gpu().is_some_and(Gpu::packs)
    }

    /// Compiles now the kernels that would otherwise be compiled when first needed: every rule, with
    /// and without active rows, and every search and stage of the trainer. Variants for an average,
    /// for any precision but f32 or for the caller's buffers are compiled when their
    /// [`Optimizer`](crate::Optimizer) is built, and by its own [`warm_up`](crate::Optimizer::warm_up). Those for
    /// half atoms or distances are compiled at their first search, and a [`Matmul`](crate::Matmul)'s when it is built.
    ///
    /// # Errors
    /// [`Error::Device`] if the driver refuses a kernel.
    pub fn warm_up(&self) -> Result<()> {
        self.as_backend().warm_up()
    }

    /// Writes the compiled pipelines to the [cache folder](EngineBuilder::cache_folder), if there is
    /// one and the driver has any to give. That also happens, silently, when the engine and all that
    /// was built on it have been dropped.
    ///
    /// # Errors
    /// [`Error::Io`].
    #[cfg(all(feature = "io", not(target_family = "wasm")))]
    pub fn save_cache(&self) -> Result<()> {
        self.gpu().map_or(Ok(()), Gpu::save_pipelines)
    }

    /// Pipelines, dispatches and buffers so far.
    pub fn counters(&self) -> Counters {
        self.as_backend().counters()
    }

    /// Times each kernel that is submitted or recorded from now on, by the device's own clock, until
    /// [`Self::stop_timing`]. That slows the work a little, and keeps a few bytes for each dispatch.
    /// On the host, a whole step or search counts as one kernel. On Metal, submit an encoder before it
    /// holds 2,000 timed dispatches, [as for steps](crate::Optimizer::record).
    ///
    /// ```
    /// use wgfuse::{Engine, Optimizer, Params, Sgd};
    ///
    /// let engine = Engine::cpu();
    /// let mut params = Params::builder().add("w", [1000]).build(&engine)?;
    /// let mut sgd = Optimizer::builder(Sgd::new(0.1)).build(&params)?;
    /// engine.start_timing()?;
    /// sgd.step(&mut params)?;
    /// for kernel in engine.stop_timing().wait()? {
    ///     println!("{}: {} calls, {:?}", kernel.name, kernel.calls, kernel.time);
    /// }
    /// # Ok::<(), wgfuse::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::Unsupported`] if a wgpu device lacks `Features::TIMESTAMP_QUERY`, which wgfuse asks
    /// for whenever it opens one that has it.
    pub fn start_timing(&self) -> Result<()> {
        self.as_backend().start_timing()
    }

    /// Fetches the kernels' times since [`Self::start_timing`], longest first; none if it was not
    /// called. Submit your encoders first, since work that is still in one is left out. So are
    /// copies, and the searches that a device's [routing](crate::Routing) sent to the CPU.
    pub fn stop_timing(&self) -> Readback<Vec<KernelTime>> {
        Readback::start(|| self.as_backend().stop_timing())
    }

    /// Arrives when all that has been submitted so far is done, or with a late error.
    pub fn done(&self) -> Readback<()> {
        Readback::start(|| Ok(self.as_backend().read(&[])?.map(|_| Ok(()))))
    }

    /// Blocks until all that has been submitted is done. Steps never wait, so a loop that reads
    /// nothing back calls this now and then to keep the queue short.
    ///
    /// # Errors
    /// [`Error::Device`] if the device failed.
    #[cfg(not(target_family = "wasm"))]
    pub fn wait(&self) -> Result<()> {
        self.done().wait()
    }

    // For the command, which is a crate of its own. It is no part of the API.
    #[doc(hidden)]
    #[cfg(not(target_family = "wasm"))]
    pub fn require_room(&self, what: &str, on_host: u128, in_buffers: u128) -> Result<()> {
        let in_buffers = if self.as_backend().is_on_host() { in_buffers } else { 0 };
        crate::memory::require_room(&what, 0, on_host.saturating_add(in_buffers))
    }

    pub(crate) fn as_backend(&self) -> &dyn Backend {
        &**self.0.backend
    }

    pub(crate) fn searcher(&self) -> Box<dyn Searcher> {
        Arc::clone(&self.0.backend).searcher()
    }

    pub(crate) fn trains(&self) -> Arc<dyn Trains> {
        self.0.backend.trains()
    }

    pub(crate) fn device(&self) -> Option<&Device> {
        self.0.device.as_ref()
    }

    fn gpu(&self) -> Option<&Gpu> {
        match &self.device()?.handles {
            Handles::Wgpu(gpu) => Some(gpu),
            #[cfg(feature = "cudarc")]
            Handles::Cuda(_) => None,
        }
    }

    /// Whether memory of one engine is memory of the other.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Refuses `what` unless this is a wgpu engine.
    pub(crate) fn require_wgpu(&self, what: &str) -> Result<&Gpu> {
        let problem = || format!("{what} needs the wgpu back end, not {}", self.backend());
        self.gpu().ok_or_else(|| Error::Unsupported(problem()))
    }

    /// Refuses `what` unless this engine's memory is the host's.
    pub(crate) fn require_host(&self, what: &str) -> Result<()> {
        match self.backend() {
            kind if kind.is_device() => {
                Err(Error::Unsupported(format!("{what} needs a back end on the host, not {kind}")))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn recording<'a>(
        &self,
        encoder: &'a mut wgpu::CommandEncoder,
    ) -> Result<Target<'a>> {
        self.require_wgpu("recording into an encoder").map(|_| Some(encoder))
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}", self.0.kind, self.0.name)?;
        self.passed_over().iter().try_for_each(|gpu| write!(f, "; passed over {gpu}"))?;
        f.write_str(")")
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Engine({self})")
    }
}
