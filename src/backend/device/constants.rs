//! The numbers that Rust, WGSL and CUDA must agree on.

use super::{
    rows::MARKED,
    search::{ABSENT, CountedBy, Form, RUN, Screening},
    table::FROZEN,
    train::{ATOM_BLOCK, BUCKET_HEAD, CUT_DIGITS, CUT_ROWS, DIGIT_VALUES, MAX_WALK, PICKS, Sums},
};
use crate::{
    backend::Unit,
    numbers::{BLOCK, BLOCK_WORDS, KNEE, NEAREST, NOISE_STRIDE, Packing, SLIGHT, TOP_STEP},
    plan::{
        search::{Metric, Screen, screen::RANGE},
        step::slot,
    },
    rules::{Family, MAX_MOMENTS, TINY_EPS},
};

/// Each list follows the name of its enumeration in CUDA, which is empty for plain constants.
const LISTS: &[(&str, &[(&str, usize)])] = &[
    (
        "",
        &[
            ("FROZEN", FROZEN as usize),
            ("SLOTS", slot::COUNT),
            ("MAX_MOMENTS", MAX_MOMENTS),
            ("TINY_EPS_BITS", TINY_EPS.to_bits() as usize),
            ("BLOCK", BLOCK),
            ("BLOCK_WORDS", BLOCK_WORDS),
            ("KNEE", KNEE as usize),
            ("TOP_STEP", TOP_STEP as usize),
            ("NEAREST", NEAREST as usize),
            ("NOISE_STRIDE", NOISE_STRIDE as usize),
            ("SLIGHT", SLIGHT as usize),
            ("MARKED", MARKED),
            ("ABSENT", ABSENT as usize),
            ("RUN", RUN),
            ("SMALLEST", (1.0 / RANGE).to_bits() as usize),
            ("LARGEST", RANGE.to_bits() as usize),
            ("SIFTED_ROWS", Screen::SIFTED_ROWS),
            ("GROUP", Screen::GROUP),
            ("SLICE", Screen::SLICE),
            ("BUCKET_HEAD", BUCKET_HEAD),
            ("PICKS", PICKS),
            ("ATOM_BLOCK", ATOM_BLOCK),
            ("CUT_DIGITS", CUT_DIGITS),
            ("DIGIT_VALUES", DIGIT_VALUES),
            ("CUT_ROWS", CUT_ROWS),
            ("MAX_WALK", MAX_WALK),
            ("UNIT_REACH", Unit::REACH as usize),
        ],
    ),
    (
        "Slot",
        &[
            ("WEIGHTS", slot::WEIGHTS),
            ("GRADIENT", slot::GRADIENT),
            ("MOMENT_1", slot::MOMENTS.start),
            ("MOMENT_2", slot::MOMENTS.start + 1),
            ("MOMENT_3", slot::MOMENTS.start + 2),
            ("RAW_UPDATE", slot::RAW_UPDATE),
            ("DIRECTION", slot::DIRECTION),
            ("AVERAGE", slot::AVERAGE),
            ("COPY", slot::COPY),
            ("BEGUN", slot::BEGUN),
        ],
    ),
    ("Action", &[("LEAVE", 0), ("SKIP", 1), ("APPLY", 2)]),
    (
        "Packing",
        &[
            ("F32", Packing::F32 as usize),
            ("F16", Packing::F16 as usize),
            ("BF16", Packing::Bf16 as usize),
            ("SIGNED_BYTES", Packing::SignedBytes as usize),
            ("UNSIGNED_BYTES", Packing::UnsignedBytes as usize),
            ("BITS", Packing::Bits as usize),
            ("I32", Packing::I32 as usize),
        ],
    ),
    (
        "Metric",
        &[
            ("DOT", Metric::Dot as usize),
            ("COSINE", Metric::Cosine as usize),
            ("DISTANCE", Metric::Distance as usize),
        ],
    ),
    (
        "CountedBy",
        &[
            ("HOST", CountedBy::Host as usize),
            ("PRODUCT", CountedBy::Product as usize),
            ("SUBSET", CountedBy::Subset as usize),
        ],
    ),
    (
        "Screening",
        &[
            ("RESCORED", Screening::Rescored as usize),
            ("WASTED", Screening::Wasted as usize),
            ("VIOLATED", Screening::Violated as usize),
            ("LISTED", Screening::Listed as usize),
            ("LIST", Screening::List as usize),
        ],
    ),
    (
        "Form",
        &[
            ("BYTES", Form::Bytes as usize),
            ("ROW_HALVES", Form::RowHalves as usize),
            ("ATOM_HALVES", Form::AtomHalves as usize),
        ],
    ),
    (
        "Sums",
        &[
            ("OFFSETS", Sums::Offsets as usize),
            ("DEVIATIONS", Sums::Deviations as usize),
            ("ERRORS", Sums::Errors as usize),
            ("AUXILIARY", Sums::Auxiliary as usize),
            ("ENCODER", Sums::Encoder as usize),
        ],
    ),
];

/// Each constant's enumeration, name and value.
pub(crate) fn all() -> Vec<(&'static str, String, usize)> {
    let mut all = Vec::new();
    for &(list, constants) in LISTS {
        all.extend(constants.iter().map(|&(name, value)| (list, name.to_owned(), value)));
    }
    all.extend(Family::ALL.iter().map(|&family| ("Family", name_of(family), family as usize)));
    all
}

pub(crate) fn name_of(family: Family) -> String {
    format!("{family:?}").to_ascii_uppercase()
}
