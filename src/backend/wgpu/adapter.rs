//! Finding an adapter and opening a device on it.

use std::sync::{
    LazyLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use wgpu::{Adapter, DeviceType, PowerPreference};

use crate::{
    Error, Result,
    hardware::{Limits, Profile},
    plan::search::DeviceKind,
    sort::order_by_key,
};

/// Some drivers crash when several threads start them at once.
static STARTING: LazyLock<futures::lock::Mutex<()>> = LazyLock::new(Default::default);

/// Whether this process was forked from one that had started the drivers. Their threads stayed behind,
/// so any work for them would hang.
pub(crate) fn is_forked() -> bool {
    #[cfg(unix)]
    {
        static STARTER: LazyLock<u32> = LazyLock::new(std::process::id);
        *STARTER != std::process::id()
    }
    #[cfg(not(unix))]
    false
}

static HAS_SEEN_A_GPU: AtomicBool = AtomicBool::new(false);

/// Whether this process, or one that it was forked from, has listed a hardware adapter.
pub(crate) fn has_seen_a_gpu() -> bool {
    HAS_SEEN_A_GPU.load(Relaxed)
}

/// The adapters that can run the kernels, best first, among those that `WGPU_BACKEND` allows.
pub(crate) async fn list() -> Vec<Adapter> {
    if wgpu::Instance::enabled_backend_features().is_empty() || is_forked() {
        return Vec::new();
    }
    // OpenGL is opened only by name. Mesa's puts its LLVM among the process's global symbols, and a
    // library that brings another, as PyTorch does, then crashes.
    let descriptor = wgpu::InstanceDescriptor {
        backends: wgpu::Backends::PRIMARY,
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    };
    let mut adapters = find(descriptor.with_env()).await;
    adapters.retain(|adapter| {
        let flags = adapter.get_downlevel_capabilities().flags;
        flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS) && usable(&adapter.limits()).is_ok()
    });

    let is_a_gpu = |adapter: &Adapter| profile(&adapter.get_info()) == Profile::Hardware;
    HAS_SEEN_A_GPU.fetch_or(adapters.iter().any(is_a_gpu), Relaxed);

    let saves_power = PowerPreference::from_env() == Some(PowerPreference::LowPower);
    let ranks = Vec::from_iter(adapters.iter().map(|adapter| {
        let info = adapter.get_info();
        let place = match info.device_type {
            DeviceType::DiscreteGpu => u8::from(saves_power),
            DeviceType::IntegratedGpu => u8::from(!saves_power),
            DeviceType::VirtualGpu | DeviceType::Other => 2,
            DeviceType::Cpu => 3,
        };
        (place, info.backend == wgpu::Backend::Gl)
    }));
    let order = order_by_key(ranks.len(), |index| ranks[index]);
    order.into_iter().map(|index| adapters[index].clone()).collect()
}

/// All engines share one instance, since wgpu tells another device's buffer only within one. They
/// share OpenGL's adapter too: each search for it would put another lock on the same context.
#[cfg(not(target_family = "wasm"))]
async fn find(descriptor: wgpu::InstanceDescriptor) -> Vec<Adapter> {
    static SHARED: std::sync::OnceLock<(wgpu::Instance, Vec<Adapter>)> = std::sync::OnceLock::new();
    let _starting = STARTING.lock().await;
    let (instance, gl) = SHARED.get_or_init(|| {
        let instance = wgpu::Instance::new(descriptor);
        let gl = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::GL));
        (instance, gl)
    });
    [instance.enumerate_adapters(!wgpu::Backends::GL).await, gl.clone()].concat()
}

/// A browser shows only one, which unless it is asked is often the weaker.
#[cfg(target_family = "wasm")]
async fn find(descriptor: wgpu::InstanceDescriptor) -> Vec<Adapter> {
    let instance = wgpu::util::new_instance_with_webgpu_detection(descriptor).await;
    let power_preference = PowerPreference::HighPerformance;
    let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
    instance.request_adapter(&options).await.into_iter().collect()
}

/// The part of an adapter's name that `WGPU_ADAPTER_NAME` asks for.
pub(crate) fn wanted_name() -> Option<String> {
    std::env::var("WGPU_ADAPTER_NAME").ok().filter(|name| !name.is_empty())
}

/// The best adapter, or the best whose name is wanted.
pub(crate) async fn choose() -> Result<Adapter> {
    let adapters = list().await;
    let names: Vec<_> = adapters.iter().map(|adapter| adapter.get_info().name).collect();
    let wanted = wanted_name().unwrap_or_default();
    let found = names
        .iter()
        .position(|name| name.to_ascii_lowercase().contains(&wanted.to_ascii_lowercase()));
    found.map(|index| adapters[index].clone()).ok_or_else(|| {
        Error::Unavailable(if is_forked() {
            "wgpu cannot be used in a process that was forked after it started".into()
        } else if adapters.is_empty() {
            "wgpu found no adapter that runs compute shaders".into()
        } else {
            format!("WGPU_ADAPTER_NAME is {wanted:?}, but the adapters are {names:?}")
        })
    })
}

pub(crate) async fn open(
    adapter: &Adapter,
    limits: wgpu::Limits,
    features: wgpu::Features,
) -> Result<(wgpu::Device, wgpu::Queue)> {
    let missing = features - adapter.features();
    if !missing.is_empty() {
        return Err(Error::Unavailable(format!("the adapter lacks {missing}")));
    }
    let _starting = STARTING.lock().await;
    let descriptor = wgpu::DeviceDescriptor {
        label: Some("wgfuse"),
        required_limits: limits,
        required_features: features,
        ..Default::default()
    };
    adapter.request_device(&descriptor).await.map_err(|cause| {
        Error::Unavailable(format!("{} did not open: {cause}", adapter.get_info().name))
    })
}

pub(crate) fn describe(info: &wgpu::AdapterInfo) -> String {
    let parts = [&info.name, info.backend.to_str(), &info.driver_info];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(", ")
}

pub(crate) fn profile(info: &wgpu::AdapterInfo) -> Profile {
    if info.device_type == DeviceType::Cpu { Profile::Software } else { Profile::Hardware }
}

/// Whether shaders may use `dot4I8Packed`. Natively, wgpu supplies it where a driver does not.
pub(crate) fn has_packed_products() -> bool {
    let language = || {
        let descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
        wgpu::Instance::new(descriptor).wgsl_language_features()
    };
    !cfg!(target_family = "wasm")
        || language().contains(wgpu::WgslLanguageFeatures::Packed4x8IntegerDotProduct)
}

/// Whether that is likely to be one instruction. It is not on Apple's GPUs, OpenGL or SwiftShader, nor on
/// DX12 with the compiler that comes with Windows. wgpu does not say whose GPU a browser has.
pub(crate) fn gains_by_packing(info: Option<&wgpu::AdapterInfo>) -> bool {
    let gains = |info: &wgpu::AdapterInfo| {
        let is_slow = ["Apple", "SwiftShader"].iter().any(|name| info.name.contains(name));
        info.backend == wgpu::Backend::Vulkan && !is_slow
    };
    cfg!(not(any(target_vendor = "apple", target_family = "wasm"))) && info.is_none_or(gains)
}

/// Other integrated GPUs may have memory set aside, which the host's total leaves out. A browser's
/// adapter is in another process.
pub(crate) fn is_on_host(info: &wgpu::AdapterInfo) -> bool {
    match (info.backend, info.device_type) {
        (wgpu::Backend::BrowserWebGpu, _) => false,
        (_, DeviceType::Cpu) | (wgpu::Backend::Metal, DeviceType::IntegratedGpu) => true,
        _ => false,
    }
}

pub(crate) fn kind(info: Option<&wgpu::AdapterInfo>, profile: Profile) -> DeviceKind {
    match (profile, info.map(|info| info.device_type)) {
        (Profile::Software, _) => DeviceKind::Software,
        (_, Some(DeviceType::DiscreteGpu)) => DeviceKind::Discrete,
        _ => DeviceKind::Integrated,
    }
}

/// What plans may assume under wgpu's limits.
pub(crate) fn planning_limits(limits: &wgpu::Limits) -> Result<Limits> {
    Limits::new(
        limits.max_storage_buffer_binding_size.min(limits.max_buffer_size),
        limits.min_storage_buffer_offset_alignment,
        limits.max_compute_workgroups_per_dimension,
    )
}

/// The same, for a device, which must also be able to run every kernel.
pub(crate) fn usable(limits: &wgpu::Limits) -> Result<Limits> {
    let needs = [
        ("max_storage_buffers_per_shader_stage", limits.max_storage_buffers_per_shader_stage, 8),
        (
            "max_compute_invocations_per_workgroup",
            limits.max_compute_invocations_per_workgroup,
            256,
        ),
        ("max_compute_workgroup_size_x", limits.max_compute_workgroup_size_x, 256),
        ("max_compute_workgroup_storage_size", limits.max_compute_workgroup_storage_size, 12_288),
    ];
    match needs.iter().find(|(_, has, needs)| has < needs) {
        Some((name, has, needs)) => {
            Err(Error::limit(format!("the device's {name} is {has}, and wgfuse needs {needs}")))
        }
        None => planning_limits(limits),
    }
}
