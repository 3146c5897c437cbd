//! Opening a card, and putting work on its stream.
#![expect(unsafe_code, reason = "the driver takes addresses, and kernels are foreign code")]

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use cudarc::{
    driver::{
        CudaContext, CudaEvent, CudaFunction, CudaModule, CudaStream, DeviceRepr, DriverError,
        LaunchConfig, PushKernelArg, result,
        sys::{self, CUresult},
    },
    nvrtc::Ptx,
};
use parking_lot::Mutex;

use super::{CudaBuffer, estimate::shared_bytes};
use crate::{
    Error, Result,
    backend::View,
    hardware::Counters,
    plan::search::{DeviceKind, Rates},
    shader::Shared,
};

/// In every block.
pub(super) const THREADS: usize = 256;
/// The CUDA version that compiled the PTX, which an older driver would refuse.
const OLDEST: i32 = 12_000;

/// The first compute capability that has the screen's tensor cores.
const AMPERE: i32 = 8;

/// A module for each family of kernels, with the one that needs those last. `scripts/ptx.py` writes them.
const MODULES: [&str; 14] = {
    macro_rules! ptx {
        ($($name:literal)*) => {
            [$(include_str!(concat!("../../../shaders/cuda/generated/", $name, ".ptx"))),*]
        };
    }
    ptx!("backward" "batch_top" "matmul" "memory" "muon" "product" "quantise" "rescore" "select" "sift" "step" "train" "update" "estimate")
};

/// Each kernel's name, after the index of its module.
pub(super) fn kernels(with_tensor_cores: bool) -> impl Iterator<Item = (usize, &'static str)> {
    let modules = MODULES.into_iter().take(MODULES.len() - usize::from(!with_tensor_cores));
    modules.enumerate().flat_map(|(module, ptx)| {
        ptx.split(".entry ").skip(1).filter_map(move |rest| Some((module, rest.split_once('(')?.0)))
    })
}

/// A stream of its own on one of the cards.
pub(crate) fn open(card: usize) -> Result<Arc<CudaStream>> {
    if !has_driver() {
        return Err(Error::Unavailable("there is no CUDA driver".into()));
    }
    require_recent_driver()?;
    // cudarc would cut a larger number to 32 bits.
    let context = CudaContext::new(card.min(i32::MAX as usize));
    context.and_then(|context| context.new_stream()).map_err(|cause| match fault(cause) {
        Error::Device(cause) => {
            Error::Unavailable(format!("CUDA found no card to use as number {card}: {cause}"))
        }
        error => error,
    })
}

/// Whether there may be a card, even one that cannot be opened.
pub(crate) fn has_card() -> bool {
    use CUresult::{CUDA_ERROR_NO_DEVICE, CUDA_ERROR_STUB_LIBRARY};
    has_driver()
        && !matches!(
            result::init(),
            Err(DriverError(CUDA_ERROR_NO_DEVICE | CUDA_ERROR_STUB_LIBRARY))
        )
}

/// cudarc panics if it cannot load the driver, and its own test for that is absent from a build in
/// which another crate has chosen linking.
fn has_driver() -> bool {
    let names: &[&str] =
        if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so", "libcuda.so.1"] };
    // SAFETY: this loads the system's CUDA library, whose initialisers are as trusted as it is.
    names.iter().any(|&name| unsafe { libloading::Library::new(name) }.is_ok())
}

fn require_recent_driver() -> Result<()> {
    let mut version = 0;
    // SAFETY: it writes one integer, and the library is known to be there.
    unsafe { sys::cuDriverGetVersion(&raw mut version) }.result().map_err(fault)?;
    if version < OLDEST {
        let (major, minor) = (version / 1000, version % 1000 / 10);
        let problem = format!("the driver supports CUDA {major}.{minor}, and wgfuse needs 12.0");
        return Err(Error::Unavailable(problem));
    }
    Ok(())
}

pub(super) fn fault(DriverError(code): DriverError) -> Error {
    match code {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
            Error::OutOfMemory("the card refused an allocation".into())
        }
        code => Error::Device(format!("{code:?}")),
    }
}

/// A kernel's one argument.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Argument<T>(T);

// SAFETY: it is `repr(C)` and holds only numbers, so it has the same layout on a card.
unsafe impl<T: Shared> DeviceRepr for Argument<T> {}

/// The kernels, and the stream that they run on.
///
/// Every address that it is given comes from a live [`View`]. Memory is freed in the stream's
/// order, so it outlasts the work that was queued while it lived.
pub(super) struct Driver {
    pub stream: Arc<CudaStream>,
    pub has_tensor_cores: bool,
    /// The last is loaded only when it is asked for.
    modules: [OnceLock<Result<Arc<CudaModule>, DriverError>>; MODULES.len()],
    functions: Mutex<HashMap<&'static str, CudaFunction>>,
    pub counters: Mutex<Counters>,
    /// `Some` while kernels are being timed.
    timed: Mutex<Option<Vec<TimedLaunch>>>,
}

/// A kernel, and the events just before and just after it.
pub(super) type TimedLaunch = (&'static str, [CudaEvent; 2]);

impl Driver {
    pub fn new(stream: Arc<CudaStream>) -> Result<Self> {
        require_recent_driver()?;
        let generation = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
        let has_tensor_cores = stream.context().attribute(generation).map_err(fault)? >= AMPERE;
        let (modules, functions, counters, timed) = Default::default();
        let driver = Self { stream, has_tensor_cores, modules, functions, counters, timed };
        (0..MODULES.len() - 1).try_for_each(|index| driver.module(index).map(drop))?;
        Ok(driver)
    }

    fn module(&self, index: usize) -> Result<Arc<CudaModule>> {
        let load = || self.stream.context().load_module(Ptx::from_src(MODULES[index]));
        self.modules[index].get_or_init(load).clone().map_err(fault)
    }

    /// Zeros.
    pub fn allocate(&self, len: usize) -> Result<CudaBuffer> {
        let slice = self.stream.alloc_zeros::<u32>(len.max(1)).map_err(fault)?;
        self.counters.lock().buffer_bytes += 4 * len as u64;
        Ok(CudaBuffer::of(&Arc::new(slice)))
    }

    pub fn function(&self, name: &'static str) -> Result<CudaFunction> {
        let mut functions = self.functions.lock();
        if let Some(function) = functions.get(name) {
            self.counters.lock().pipeline_hits += 1;
            return Ok(function.clone());
        }
        self.bind()?;
        let (module, _) =
            kernels(true).find(|&(_, kernel)| kernel == name).expect("a kernel's name");
        let function = self.module(module)?.load_function(name).map_err(fault)?;
        if let bytes @ 1.. = shared_bytes(name) {
            let most = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            function.set_attribute(most, bytes as i32).map_err(fault)?;
        }
        self.counters.lock().pipeline_misses += 1;
        Ok(functions.entry(name).or_insert(function).clone())
    }

    /// Launches `blocks` blocks, if that is any. `args` must be the struct that the kernel declares.
    pub fn launch(&self, name: &'static str, args: impl Shared, blocks: usize) -> Result<()> {
        let Ok(blocks @ 1..) = i32::try_from(blocks) else {
            let too_many = || Error::limit(format!("{blocks} blocks do not fit one launch"));
            return if blocks == 0 { Ok(()) } else { Err(too_many()) };
        };
        let (function, args) = (self.function(name)?, Argument(args));
        let (grid_dim, block_dim) = ((blocks as u32, 1, 1), (THREADS as u32, 1, 1));
        let config = LaunchConfig { grid_dim, block_dim, shared_mem_bytes: shared_bytes(name) };
        let mark = || self.stream.record_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT));
        let mut timed = self.timed.lock();
        let before = timed.is_some().then(mark).transpose().map_err(fault)?;
        // SAFETY: each caller passes its kernel's struct, with sizes that keep it within the views.
        // The tests run every kernel on memory whose bounds are checked.
        unsafe { self.stream.launch_builder(&function).arg(&args).launch(config) }
            .map_err(fault)?;
        self.counters.lock().dispatches += 1;
        if let Some((timed, before)) = timed.as_mut().zip(before) {
            timed.push((name, [before, mark().map_err(fault)?]));
        }
        Ok(())
    }

    /// Launches at least `threads` threads.
    pub fn launch_threads(
        &self,
        name: &'static str,
        args: impl Shared,
        threads: usize,
    ) -> Result<()> {
        self.launch(name, args, threads.div_ceil(THREADS))
    }

    pub fn clear(&self, view: &View) -> Result<()> {
        self.bind()?;
        // SAFETY: the bytes are a live view's.
        unsafe { result::memset_d8_async(view.address(), 0, 4 * view.len, self.stream.cu_stream()) }
            .map_err(fault)
    }

    pub fn copy(&self, from: &View, to: &View) -> Result<()> {
        let (bytes, stream) = (4 * from.len.min(to.len), self.stream.cu_stream());
        self.bind()?;
        // SAFETY: the bytes are within both live views.
        unsafe { result::memcpy_dtod_async(to.address(), from.address(), bytes, stream) }
            .map_err(fault)
    }

    pub fn start_timing(&self) {
        *self.timed.lock() = Some(Vec::new());
    }

    pub fn stop_timing(&self) -> Vec<TimedLaunch> {
        self.timed.lock().take().unwrap_or_default()
    }

    fn bind(&self) -> Result<()> {
        self.stream.context().bind_to_thread().map_err(fault)
    }
}

/// What the card's own description says of its speed.
pub(crate) fn rates(context: &CudaContext) -> Result<Rates> {
    use sys::CUdevice_attribute as Attribute;
    let get = |attribute| context.attribute(attribute).map(f64::from).map_err(fault);
    let kind = match get(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? > 0.0 {
        true => DeviceKind::Integrated,
        false => DeviceKind::Discrete,
    };
    // Every multiprocessor has at least 64 lanes that multiply and add. Clocks are in kHz.
    let flops = 128e3
        * get(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?
        * get(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?;
    // Memory moves twice a tick, and three quarters of that can be had.
    let memory = 1.5e3
        * get(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?
        * get(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?
        / 8.0;
    let typical = Rates::typical(kind);
    Ok(if flops * memory > 0.0 { Rates { flops, memory, ..typical } } else { typical })
}
