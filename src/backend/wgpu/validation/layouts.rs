//! naga vouches for the layouts that Rust and WGSL share.

use std::mem::offset_of;

use super::variants::{Variant, common};
use crate::{
    backend::{
        Tally,
        device::{
            search::{EmitArgs, ListArgs, ProductArgs},
            table::TensorRecord,
            train::{TERM, TrainArgs},
        },
        wgpu::{
            convert::ConvertArgs,
            gather::GatherArgs,
            kernel::Kernel,
            normalise::NormaliseArgs,
            step::NORM,
            table::{ChunkRecord, StepArgs},
        },
    },
    hardware::Profile,
    search::tiles::ROW_STATE,
    step::{GroupConstants, GuardConstants, GuardState},
};

/// The size of a WGSL struct, and its members' names and offsets.
fn layout(name: &str) -> (usize, Vec<(String, usize)>) {
    let in_module = |module: naga::Module| {
        let (_, found) = module.types.iter().find(|(_, ty)| ty.name.as_deref() == Some(name))?;
        let naga::TypeInner::Struct { members, span } = &found.inner else { return None };
        let members =
            members.iter().map(|m| (m.name.clone().unwrap_or_default(), m.offset as usize));
        Some((*span as usize, members.collect()))
    };
    let variant = |kernel: Kernel| Variant { kernel, source: kernel.source(Profile::Hardware) };
    common().map(|kernel| variant(kernel).validate().0).find_map(in_module).expect(name)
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
        ProductArgs {
            rows atoms width first_atom rows_at atoms_at bias_at mask_at list_at by_magnitude
            capacity first_tile later_page
        }
        ListArgs { rows by_magnitude page capacity room kept offered counted_by parts ends_page }
        EmitArgs {
            len first_row first_slot stride page_start page_end rows room atoms_at scores_at counts_at
        }
        TrainArgs {
            first_row rows width first_atom atoms stride band bucket_words mark_words at sums
            auxiliary_weight dead_after
        }
        Tally { variance error auxiliary dead }
    }
    assert_eq!(
        [layout("RowState").0, layout("Entry").0, layout("Norm").0, layout("Term").0],
        [4 * ROW_STATE, 8, 4 * NORM, 4 * TERM]
    );
}
