//! Generates `shaders/cuda/generated/layouts.cuh`, which declares what the kernels share with Rust.

use std::fmt::Write;

use super::{
    estimate,
    matmul::FactorArgs,
    memory::{ConvertArgs, FillArgs, GatherArgs, NormaliseArgs},
    muon::MatricesArgs,
    search::{
        CodesArgs, PageArgs, PieceArgs, RescoreArgs, SIFTED_ATOMS, ScreenArgs, TEAM, TileArgs,
    },
    step::{ChunkRecord, MarkingArgs, StepArgs},
    upload::StageArgs,
};
use crate::{
    backend::{
        Tally,
        device::{
            constants,
            matmul::MatmulArgs,
            muon::MuonArgs,
            rows::{MarkArgs, RowsRecord},
            search::{EmitArgs, ListArgs, ProductArgs, QuantiseArgs},
            table::{GroupConstants, TensorRecord},
            train::{Stage, TrainArgs},
        },
    },
    plan::step::{GuardConstants, GuardState},
    rules::Family,
    shader::{Layout, Member, Shared, Type},
};

const PRELUDE: &str = "\
// Generated from the Rust definitions by `scripts/test-cuda --write`. Do not edit.
#pragma once

using u8 = unsigned char;
using u32 = unsigned int;
using u64 = unsigned long long;

// Only the kernels know these.
struct Cell;
struct ColumnSums;
struct Listing;
struct Entry;
struct RowState;
struct Term;
";

const STRUCTS: &[&Layout] = &[
    StageArgs::LAYOUT,
    ConvertArgs::LAYOUT,
    FillArgs::LAYOUT,
    GatherArgs::LAYOUT,
    NormaliseArgs::LAYOUT,
    GuardConstants::LAYOUT,
    GuardState::LAYOUT,
    GroupConstants::LAYOUT,
    TensorRecord::LAYOUT,
    ChunkRecord::LAYOUT,
    RowsRecord::LAYOUT,
    StepArgs::LAYOUT,
    MarkArgs::LAYOUT,
    MarkingArgs::LAYOUT,
    MatmulArgs::LAYOUT,
    FactorArgs::LAYOUT,
    MuonArgs::LAYOUT,
    MatricesArgs::LAYOUT,
    ProductArgs::LAYOUT,
    TileArgs::LAYOUT,
    ScreenArgs::LAYOUT,
    QuantiseArgs::LAYOUT,
    CodesArgs::LAYOUT,
    ListArgs::LAYOUT,
    RescoreArgs::LAYOUT,
    PageArgs::LAYOUT,
    EmitArgs::LAYOUT,
    PieceArgs::LAYOUT,
    Tally::LAYOUT,
    TrainArgs::LAYOUT,
];

/// Those that WGSL has no use for.
const CONSTANTS: &[(&str, usize)] = &[
    ("TEAM", TEAM),
    ("SIFTED_ATOMS", SIFTED_ATOMS),
    ("ESTIMATED_ATOMS", estimate::ATOMS),
    ("STAGES", estimate::STAGES),
];

fn header() -> Result<String, std::fmt::Error> {
    let mut text = PRELUDE.to_owned();
    let own = CONSTANTS.iter().map(|&(name, value)| ("", name.to_owned(), value));
    for list in Vec::from_iter(own.chain(constants::all())).chunk_by(|a, b| a.0 == b.0) {
        let entries = list.iter().map(|(_, name, value)| format!("{name} = {value}"));
        text += &match list[0].0 {
            "" => format!(
                "\n{}",
                entries.map(|entry| format!("constexpr u32 {entry};\n")).collect::<String>()
            ),
            name => format!("\nenum {name} : u32 {{ {} }};\n", Vec::from_iter(entries).join(", ")),
        };
    }

    let coefficients = Family::ALL.iter().map(|family| family.coefficients());
    for Layout { name, members, bytes, base } in STRUCTS.iter().copied().chain(coefficients) {
        writeln!(text, "\nstruct {name}{}{base} {{", if base.is_empty() { "" } else { " : " })?;
        members.iter().try_for_each(|member| writeln!(text, "    {};", declaration(member)))?;
        writeln!(text, "}};\nstatic_assert(sizeof({name}) == {bytes});")?;
    }
    write!(text, "\n#define EACH_FAMILY(DO)")?;
    for &family in Family::ALL {
        write!(
            text,
            " \\\n    DO({}, {})",
            constants::name_of(family),
            family.coefficients().name
        )?;
    }
    writeln!(text)?;

    for stage in Stage::ALL {
        writeln!(text, "\nstruct {stage:?}Args : TrainArgs {{")?;
        for (qualifier, arrays) in ["const ", ""].into_iter().zip(stage.parameters()) {
            for (name, element) in arrays {
                writeln!(text, "    {qualifier}{element}* {name};")?;
            }
        }
        writeln!(text, "}};")?;
    }
    Ok(text)
}

fn declaration(Member { name, kind, in_cuda, .. }: &Member) -> String {
    let (mut kind, mut lens) = (kind, String::new());
    let element = loop {
        match kind {
            Type::Array(element, len) => (kind, lens) = (element, format!("{lens}[{len}]")),
            Type::Scalar(_) if !in_cuda.is_empty() => break *in_cuda,
            Type::Scalar("f32") => break "float",
            Type::Scalar(name) => break *name,
        }
    };
    format!("{element} {name}{lens}")
}

#[test]
fn the_header_is_up_to_date() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/shaders/cuda/generated/layouts.cuh");
    let header = header().unwrap();
    if std::env::var_os("WGFUSE_WRITE_HEADER").is_some() {
        std::fs::write(path, &header).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == header, "run scripts/test-cuda --write");
}
