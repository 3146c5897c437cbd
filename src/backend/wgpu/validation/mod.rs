//! What can be known of the shaders without running them.

mod hazards;
mod layouts;
mod sample;
mod translation;
mod variants;

use std::{fs, path::Path};

use rayon::prelude::*;

use super::{
    Gpu, adapter,
    kernel::{Access, Kernel},
};
use crate::{Profile, rules::Family};

#[test]
fn every_variant_is_valid_within_the_default_limits() {
    let variants = variants::sampled();
    assert!(
        variants.iter().any(|variant| matches!(variant.kernel, Kernel::Update(Family::Lamb, _)))
    );
    variants.into_par_iter().for_each(|variant| {
        let (kernel, (module, _)) = (variant.kernel, variant.validate());
        let (mut declared, mut workgroup_bytes) = (Vec::new(), 0);
        for (_, global) in module.global_variables.iter() {
            match (global.space, global.binding) {
                (naga::AddressSpace::Storage { access }, Some(place)) => {
                    declared.push((place.binding, access.contains(naga::StorageAccess::STORE)));
                }
                (naga::AddressSpace::WorkGroup, _) => {
                    workgroup_bytes += module.types[global.ty].inner.size(module.to_ctx());
                }
                _ => {}
            }
        }
        declared.sort_unstable();
        let listed = (1..)
            .zip(kernel.bindings())
            .map(|(binding, access)| (binding, access == Access::Write));
        assert_eq!(declared, listed.collect::<Vec<_>>(), "{kernel:?}");
        assert!(declared.len() <= 8 && workgroup_bytes <= 12_288, "{kernel:?}");
    });
}

/// Leaves the variants in `target/shaders`, in each language, for the compilers that run outside
/// this suite. The names of those that any device may need begin with `common`.
#[test]
#[ignore = "scripts/test-shaders runs it"]
fn export_variants() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/shaders");
    _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    let common = Vec::from_iter(variants::common());
    variants::sampled().into_par_iter().enumerate().for_each(|(number, variant)| {
        let kind = if common.contains(&variant.kernel) { "common" } else { "other" };
        let wgsl = format!("// {:?}\n{}", variant.kernel, variant.source).into_bytes();
        for (extension, bytes) in
            translation::translate(&variant).into_iter().chain([("wgsl", wgsl)])
        {
            fs::write(folder.join(format!("{kind}_{number:04}.{extension}")), bytes).unwrap();
        }
    });
}

/// Has the adapter's driver compile the kernels for real GPUs: all the common ones, and the
/// optimizer's with every array that they can have, in each precision.
#[test]
#[ignore = "scripts/test-drivers runs it"]
fn compile_variants() {
    // An `Engine` would reach the CPU's kernels, and so have this build compile them all again.
    let found = pollster::block_on(adapter::choose()).unwrap();
    let opening = adapter::open(&found, found.limits(), wgpu::Features::empty());
    let (device, queue) = pollster::block_on(opening).unwrap();
    let limits = adapter::usable(&device.limits()).unwrap();
    let gpu = Gpu::new(device, queue, limits, Profile::Hardware);
    for kernel in variants::common().chain(variants::largest()) {
        gpu.pipeline(kernel).unwrap();
    }
}
