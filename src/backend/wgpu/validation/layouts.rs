//! naga vouches for the layouts that Rust and WGSL share.

use super::variants::{Variant, common};
use crate::{
    backend::{
        device::train::{LIST, Stage, TERM},
        wgpu::{kernel::Kernel, step::NORM},
    },
    hardware::Profile,
    plan::search::tiles::ROW_STATE,
};

fn module(kernel: Kernel) -> naga::Module {
    Variant { kernel, source: kernel.source(Profile::Hardware) }.validate().0
}

/// The size of a WGSL struct, and its members' offsets.
fn layout(module: &naga::Module, name: &str) -> Option<(usize, Vec<usize>)> {
    let (_, found) = module.types.iter().find(|(_, ty)| ty.name.as_deref() == Some(name))?;
    let naga::TypeInner::Struct { members, span } = &found.inner else { return None };
    Some((*span as usize, members.iter().map(|member| member.offset as usize).collect()))
}

#[test]
fn structs_are_laid_out_alike() {
    let modules = Vec::from_iter(common().map(|kernel| (kernel, module(kernel))));
    for (kernel, module) in &modules {
        let records = kernel.records().into_iter().map(|(_, record)| record);
        for shared in kernel.structs().into_iter().chain(records) {
            let offsets = shared.members.iter().map(|member| member.offset).collect();
            assert_eq!(
                layout(module, shared.name),
                Some((shared.bytes, offsets)),
                "{}",
                shared.name
            );
        }
    }
    // Of these, the host knows only the size.
    for (name, words) in
        [("RowState", ROW_STATE), ("Entry", 2), ("Norm", NORM), ("Term", TERM), ("Listing", LIST)]
    {
        let (bytes, _) = modules.iter().find_map(|(_, module)| layout(module, name)).expect(name);
        assert_eq!(bytes, 4 * words, "{name}");
    }
}

#[test]
fn the_trainers_stages_bind_the_arrays_that_they_are_given() {
    for &stage in Stage::ALL {
        let module = module(Kernel::Train(stage));
        let globals = module.global_variables.iter().map(|(_, global)| global);
        let mut bound = Vec::from_iter(
            globals.filter_map(|global| Some((global.binding?.binding, global.name.as_deref()?))),
        );
        bound.sort_unstable();
        let given = stage.parameters().concat().into_iter().map(|(name, _)| name);
        assert_eq!(bound[1..], Vec::from_iter((1..).zip(given)), "{stage:?}");
    }
}
