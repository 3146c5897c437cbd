//! What can be known of the shaders without running them.

mod hazards;
mod layouts;
mod translation;
mod variants;

use std::{fs, path::Path};

use rayon::prelude::*;

use super::kernel::{Access, Kernel};
use crate::{BackendKind, Engine, Profile, rules::Family};

#[test]
fn every_variant_is_valid_within_the_default_limits() {
    let variants = variants::all();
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

/// Leaves every variant in `target/shaders`, in each language, for the compilers that run outside
/// this suite. The names of those that any device may need begin with `common`.
#[test]
#[ignore = "scripts/test-shaders runs it"]
fn export_variants() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/shaders");
    _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    let common = Vec::from_iter(variants::common());
    variants::all().into_par_iter().enumerate().for_each(|(number, variant)| {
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
    let builder = Engine::builder().backend(BackendKind::Wgpu).profile(Profile::Hardware);
    let engine = builder.build().unwrap();
    let gpu = engine.require_wgpu("this test").unwrap();
    for kernel in variants::common().chain(variants::largest()) {
        gpu.pipeline(kernel).unwrap();
    }
}
