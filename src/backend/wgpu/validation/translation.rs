//! A variant in the languages of Vulkan, Metal, Direct3D and OpenGL.

use std::collections::HashSet;

use naga::{
    Module, ShaderStage,
    back::{glsl, hlsl, msl, pipeline_constants::process_overrides, spv},
    proc::{BoundsCheckPolicies, BoundsCheckPolicy},
    valid::ModuleInfo,
};

use super::variants::Variant;

type Translation = Result<Vec<u8>, Box<dyn std::error::Error>>;

/// As wgpu has them for a driver that checks no bounds itself.
const CHECKED: BoundsCheckPolicies = BoundsCheckPolicies {
    index: BoundsCheckPolicy::Restrict,
    buffer: BoundsCheckPolicy::Restrict,
    image_load: BoundsCheckPolicy::Restrict,
    binding_array: BoundsCheckPolicy::Unchecked,
};

/// Each file's extension and bytes. Panics if any language refuses it.
pub fn translate(variant: &Variant) -> [(&'static str, Vec<u8>); 4] {
    let (module, info) = variant.validate();
    // wgpu does this first.
    let entry = Some((ShaderStage::Compute, "main"));
    let (module, info) = process_overrides(&module, &info, entry, &Default::default()).unwrap();
    [
        ("spv", to_spirv(&module, &info)),
        ("metal", to_msl(&module, &info)),
        ("hlsl", to_hlsl(&module, &info)),
        ("comp", to_glsl(&module, &info)),
    ]
    .map(|(extension, bytes)| {
        (
            extension,
            bytes.unwrap_or_else(|error| panic!("{:?} as {extension}: {error}", variant.kernel)),
        )
    })
}

fn to_spirv(module: &Module, info: &ModuleInfo) -> Translation {
    let options = spv::Options {
        flags: spv::WriterFlags::empty(),
        bounds_check_policies: CHECKED,
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        ..Default::default()
    };
    let entry =
        spv::PipelineOptions { shader_stage: ShaderStage::Compute, entry_point: "main".into() };
    Ok(bytemuck::pod_collect_to_vec(&spv::write_vec(module, info, &options, Some(&entry))?))
}

fn to_msl(module: &Module, info: &ModuleInfo) -> Translation {
    let options = msl::Options {
        lang_version: (2, 0),
        bounds_check_policies: CHECKED,
        zero_initialize_workgroup_memory: false,
        ..Default::default()
    };
    let (source, written) = msl::write_string(module, info, &options, &Default::default())?;
    written.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
    Ok(source.into())
}

/// In shader model 5.1, which is all that FXC has. naga makes two mistakes here without an error.
fn to_hlsl(module: &Module, info: &ModuleInfo) -> Translation {
    let options = hlsl::Options {
        special_constants_binding: Some(hlsl::BindTarget { space: 1, ..Default::default() }),
        zero_initialize_workgroup_memory: false,
        ..Default::default()
    };
    let (mut source, entry) = (String::new(), Default::default());
    let written = hlsl::Writer::new(&mut source, &options, &entry).write(module, info, None)?;
    written.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
    let mut functions = HashSet::new();
    let mut heads = source.lines().filter(|line| line.ends_with(") {") && !line.starts_with(' '));
    if let Some(again) = heads.find(|&head| !functions.insert(head)) {
        return Err(format!("this is defined twice: {again}").into());
    }
    if source.contains(".grid") {
        return Err("the grid is read from a field that holds the workgroup's id".into());
    }
    Ok(source.into())
}

/// In GLSL ES 3.1, the first with compute shaders.
fn to_glsl(module: &Module, info: &ModuleInfo) -> Translation {
    let places = module.global_variables.iter().filter_map(|(_, global)| global.binding);
    let options = glsl::Options {
        binding_map: places.map(|place| (place, place.binding as u8)).collect(),
        zero_initialize_workgroup_memory: false,
        ..Default::default()
    };
    let entry = glsl::PipelineOptions {
        shader_stage: ShaderStage::Compute,
        entry_point: "main".into(),
        multiview: None,
    };
    let mut source = String::new();
    glsl::Writer::new(&mut source, module, info, &options, &entry, Default::default())?.write()?;
    Ok(source.into())
}
