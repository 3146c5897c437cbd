//! naga validates every shader variant, and vouches for the layouts that Rust and WGSL share.

use std::{collections::HashSet, mem::offset_of};

use naga::valid::{Capabilities, ValidationFlags, Validator};

use super::{
    convert::ConvertArgs,
    gather::GatherArgs,
    kernel::{Access, Kernel},
    memory::Memory,
    normalise::NormaliseArgs,
    step::NORM,
    table::{ChunkRecord, StepArgs},
};
use crate::backend::{
    Tally,
    device::{
        search::{EmitArgs, SearchArgs},
        table::TensorRecord,
        train::{TERM, TrainArgs},
    },
};
use crate::data::Packing;
use crate::plan::{
    Profile,
    chunks::slot,
    constants::{GroupConstants, GuardConstants},
    guard::GuardState,
    rule::Family,
    tiles::ROW_STATE,
};

/// Every way in which `slots` can share bindings, with vector loads and without.
fn memories(slots: &[usize]) -> Vec<Memory> {
    let mut all = vec![[None; slot::COUNT]];
    for &slot in slots {
        let choices = |mut bindings: [Option<u8>; slot::COUNT]| {
            let unused = bindings.iter().flatten().max().map_or(0, |last| last + 1);
            (0..=unused).map(move |binding| {
                bindings[slot] = Some(binding);
                bindings
            })
        };
        all = all.into_iter().flat_map(choices).collect();
    }
    all.into_iter()
        .flat_map(|bindings| {
            [false, true].map(|vector| Memory { vector, bindings, packings: Default::default() })
        })
        .collect()
}

fn variants() -> Vec<Kernel> {
    let mut all: Vec<_> = Kernel::common().collect();
    all.extend(memories(&[slot::GRADIENT]).into_iter().map(Kernel::Measure));
    for slots in [&[0, 1, 2, 3][..], &[0, 1, 2, 3, slot::RAW_UPDATE]] {
        all.extend(memories(slots).into_iter().map(Kernel::LambMoments));
    }
    for kernel in Kernel::common() {
        let Kernel::Update(family, memory) = kernel else { continue };
        let mut slots: Vec<_> =
            (0..slot::COUNT).filter(|&slot| memory.bindings[slot].is_some()).collect();
        for _ in 0..2 {
            all.extend(memories(&slots).into_iter().map(|memory| Kernel::Update(family, memory)));
            slots.push(slot::AVERAGE);
        }
    }
    let packed = Kernel::common().flat_map(|kernel| match kernel {
        Kernel::Measure(memory) => Vec::from_iter(packed(memory, false).map(Kernel::Measure)),
        Kernel::LambMoments(memory) => packed(memory, false).map(Kernel::LambMoments).collect(),
        Kernel::Update(family, memory) => {
            packed(memory, true).map(|memory| Kernel::Update(family, memory)).collect()
        }
        _ => Vec::new(),
    });
    all.extend(packed);
    let mut seen = HashSet::new();
    all.retain(|&kernel| seen.insert(kernel));
    all
}

/// `plain` in every mix of packings. Only the weights and the gradient can share a binding then.
fn packed(plain: Memory, updates: bool) -> impl Iterator<Item = Memory> {
    use Packing::{Bf16, F16, F32, SignedBytes, UnsignedBytes};
    let states = [[F32; 3], [Bf16; 3], [SignedBytes, UnsignedBytes, UnsignedBytes]];
    (0..3 * 3 * 3 * 3 * 2).map(move |mix| {
        let [gradient, state, copy, loads, average] =
            [1, 3, 9, 27, 81].map(|place| mix / place % 3);
        let ([m, v, third], halves) = (states[state], [F32, F16, Bf16]);
        let packings = [F32, halves[gradient], m, v, third, F32, halves[copy]];
        let mut bound = plain.bindings.map(|binding| binding.is_some());
        (bound[slot::AVERAGE], bound[slot::COPY]) = (updates && average > 0, updates && copy > 0);
        let shared = loads == 2 && bound[slot::WEIGHTS];
        let before = |slot: usize| bound[..slot].iter().filter(|&&bound| bound).count() as u8;
        Memory {
            vector: loads == 0,
            bindings: std::array::from_fn(|s| {
                bound[s].then(|| before(s).saturating_sub(shared.into()))
            }),
            packings: std::array::from_fn(|s| if bound[s] { packings[s] } else { F32 }),
        }
    })
}

fn tuned(kernel: Kernel) -> [(Kernel, Profile); 2] {
    [(kernel, Profile::Hardware), (kernel, Profile::Software)]
}

fn parse(kernel: Kernel, profile: Profile) -> naga::Module {
    let source = kernel.source(profile);
    naga::front::wgsl::parse_str(&source)
        .unwrap_or_else(|error| panic!("{kernel:?}\n{}", error.emit_to_string(&source)))
}

#[test]
fn every_variant_is_valid_within_the_default_limits() {
    use rayon::prelude::*;

    let variants = variants();
    assert!(variants.iter().any(|kernel| matches!(kernel, Kernel::Update(Family::Lamb, _))));
    variants.into_par_iter().flat_map_iter(tuned).for_each(|(kernel, profile)| {
        let module = parse(kernel, profile);
        if let Err(error) =
            Validator::new(ValidationFlags::all(), Capabilities::empty()).validate(&module)
        {
            panic!("{kernel:?}\n{}", error.emit_to_string(&kernel.source(profile)));
        }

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

/// Leaves the distinct sources in `target/shaders`, for the compilers that run outside this suite.
/// The names of those that any device may need begin with `common`.
#[test]
#[ignore = "not a test: scripts run it for its files"]
fn export_variants() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("target/shaders");
    _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    let (mut seen, common) = (HashSet::new(), Vec::from_iter(Kernel::common()));
    for (kernel, profile) in variants().into_iter().flat_map(tuned) {
        let source = kernel.source(profile);
        if seen.insert(source.clone()) {
            let kind = if common.contains(&kernel) { "common" } else { "shared" };
            let text = format!("// {kernel:?}, {profile:?}\n{source}");
            std::fs::write(folder.join(format!("{kind}_{:04}.wgsl", seen.len())), text).unwrap();
        }
    }
}

/// The size of a WGSL struct, and its members' names and offsets.
fn layout(name: &str) -> (usize, Vec<(String, usize)>) {
    let in_module = |module: naga::Module| {
        let (_, found) = module.types.iter().find(|(_, ty)| ty.name.as_deref() == Some(name))?;
        let naga::TypeInner::Struct { members, span } = &found.inner else { return None };
        let members =
            members.iter().map(|m| (m.name.clone().unwrap_or_default(), m.offset as usize));
        Some((*span as usize, members.collect()))
    };
    Kernel::common().map(|kernel| parse(kernel, Profile::Hardware)).find_map(in_module).expect(name)
}

#[test]
fn structs_are_laid_out_alike() {
    macro_rules! assert_layouts {
        ($($type:ident { $($field:ident)* })*) => {$(
            let fields = vec![$((stringify!($field).to_owned(), offset_of!($type, $field))),*];
            assert_eq!(layout(stringify!($type)), (size_of::<$type>(), fields));
        )*};
    }
    assert_layouts! {
        StepArgs { first count scales_at tensors_at chunks_at }
        GuardConstants {
            measures skips clip_norm growth_factor growth_interval backoff_factor growth_limit
        }
        GuardState { scale streak applied skipped norm measured skip factor }
        GroupConstants {
            family epoch first_scale scales zero_gradients average_rate direction lr eps decay shrink
            beta1 gain1 ln_beta1 beta2 gain2 ln_beta2 eps_hat nesterov lr_decay fresh_moment
            max_trust_ratio
        }
        TensorRecord {
            group first_partial partials excluded action step factor rate eps trust_ratio
            weights_norm update_norm
        }
        ChunkRecord { tensor len first_scale partial first_block offsets }
        ConvertArgs { len from_packing from_at to_packing to_at }
        GatherArgs { width to_len to_column from_len from_row from_rows from_column }
        NormaliseArgs { count width from_at to_at }
        SearchArgs {
            rows atoms width first_atom rows_at atoms_at bias_at mask_at by_magnitude capacity page
            later_page
        }
        EmitArgs { field at len first_row first_slot stride page_start page_end capacity }
        TrainArgs {
            first_row rows width first_atom atoms stride band words at sums auxiliary_weight
            dead_after
        }
        Tally { variance error auxiliary dead }
    }
    assert_eq!(
        [layout("RowState").0, layout("Entry").0, layout("Norm").0, layout("Term").0],
        [4 * ROW_STATE, 8, 4 * NORM, 4 * TERM]
    );
}
