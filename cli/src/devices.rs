//! `wgfuse devices`

use serde_json::json;
use wgfuse::{BackendKind, Engine, InstructionSet, wgpu};

use crate::{
    options::Options,
    output::{Outcome, print_line},
};

pub fn run(options: &Options) -> Outcome {
    let adapters = Engine::adapters();
    let sets: Vec<_> = InstructionSet::available().iter().map(ToString::to_string).collect();
    let threads = rayon::current_num_threads();
    let cuda =
        Engine::builder().backend(BackendKind::Cuda).build().map(|engine| engine.to_string());
    // A choice that fails is reported after the list, which is what helps to mend it.
    let chosen = options.engine();

    if options.json {
        print_line(json!({
            "backend": chosen.as_ref().ok().map(|engine| engine.backend().to_string()),
            "engine": chosen.as_ref().ok().map(ToString::to_string),
            "passed_over": chosen.as_ref().map_or(&[][..], Engine::passed_over),
            "cpu": { "instruction_sets": sets, "threads": threads },
            "cuda": cuda.ok(),
            "adapters": adapters.iter().map(as_json).collect::<Vec<_>>(),
        }))?;
        return Ok(chosen.map(drop)?);
    }
    print_line(format_args!("cpu        {}; {threads} threads", sets.join(", ")))?;
    print_line("reference  scalar")?;
    print_line(format_args!("cuda       {}", cuda.unwrap_or_else(|error| error.to_string())))?;
    if adapters.is_empty() {
        print_line("wgpu       no adapter")?;
    }
    adapters.iter().try_for_each(|adapter| print_line(as_text(adapter)))?;
    print_line(format_args!("\nchosen: {}", chosen?))
}

fn kind(info: &wgpu::AdapterInfo) -> &'static str {
    match info.device_type {
        wgpu::DeviceType::DiscreteGpu => "discrete",
        wgpu::DeviceType::IntegratedGpu => "integrated",
        wgpu::DeviceType::VirtualGpu => "virtual",
        wgpu::DeviceType::Cpu => "software",
        wgpu::DeviceType::Other => "other",
    }
}

fn as_text(adapter: &wgpu::Adapter) -> String {
    let (info, limits) = (adapter.get_info(), adapter.limits());
    format!(
        "wgpu       {}: {}, {}, {}\n           \
         buffer {} MiB, binding {} MiB, offsets of {} bytes, workgroup memory {} KiB",
        info.name,
        info.backend,
        kind(&info),
        info.driver_info,
        limits.max_buffer_size >> 20,
        limits.max_storage_buffer_binding_size >> 20,
        limits.min_storage_buffer_offset_alignment,
        limits.max_compute_workgroup_storage_size >> 10,
    )
}

fn as_json(adapter: &wgpu::Adapter) -> serde_json::Value {
    let (info, limits) = (adapter.get_info(), adapter.limits());
    json!({
        "name": info.name,
        "api": info.backend.to_string(),
        "kind": kind(&info),
        "driver": info.driver_info,
        "max_buffer_size": limits.max_buffer_size,
        "max_storage_buffer_binding_size": limits.max_storage_buffer_binding_size,
        "min_storage_buffer_offset_alignment": limits.min_storage_buffer_offset_alignment,
        "max_compute_workgroup_storage_size": limits.max_compute_workgroup_storage_size,
    })
}
