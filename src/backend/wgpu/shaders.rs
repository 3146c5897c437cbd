//! Each shader variant's source: a generated header, and then some files of `shaders`.

use std::{fmt::Write, mem::offset_of};

use super::{
    convert::ConvertArgs,
    fill::FillArgs,
    gather::GatherArgs,
    kernel::Kernel,
    memory::Memory,
    normalise::NormaliseArgs,
    product::{Loads, Product, Records},
    search::RescoreArgs,
    table::{ChunkRecord, StepArgs},
};
use crate::{
    backend::{
        Tally,
        device::{
            constants,
            matmul::MatmulArgs,
            muon::{self, MuonArgs},
            rows::{MarkArgs, RowsRecord},
            search::{EmitArgs, ListArgs, ListStage, ProductArgs, QuantiseArgs},
            table::{GroupConstants, TensorRecord},
            train::{Stage, TrainArgs},
        },
    },
    hardware::Profile,
    numbers::Precision,
    plan::{
        search::Screen,
        step::{GuardConstants, GuardState},
    },
    rules::Family,
    shader::{Layout, Shared, wgsl},
};

impl Kernel {
    pub fn source(self, profile: Profile) -> String {
        let mut source = self.constants(profile);
        source.extend(self.structs().into_iter().map(Layout::wgsl));
        source.extend(self.records().into_iter().map(|(noun, record)| record.wgsl_with_load(noun)));
        if let Self::Exclude | Self::Prepare | Self::LambTrust = self {
            source += &TensorRecord::LAYOUT.wgsl_store("tensor");
        }
        if let Some(family) = self.family() {
            _ = writeln!(source, "alias Coefficients = {};", family.coefficients().name);
        }
        if let Self::Matmul { loads, .. } = self {
            let [a, b] = loads.map(|loads| if loads == Loads::Single { "f32" } else { "vec4f" });
            _ = writeln!(source, "alias RowCell = {a};\nalias AtomCell = {b};");
        }
        if let Some(memory) = self.memory() {
            source += &memory.accessors(1 + self.bindings().len() - memory.count());
            source.extend(chunk_files(memory, profile));
        }
        source + wgsl!("common/grid", "common/bits") + &self.files().concat()
    }

    /// Whose coefficients it reads.
    fn family(self) -> Option<Family> {
        match self {
            Self::Update(family, _) => Some(family),
            Self::LambMoments(_) | Self::LambTrust => Some(Family::Lamb),
            Self::MuonMomentum(_) => Some(Family::Muon),
            _ => None,
        }
    }

    /// Those that it binds. The first is its arguments.
    pub fn structs(self) -> Vec<&'static Layout> {
        match self {
            Self::Exclude
            | Self::Measure(_)
            | Self::Guard
            | Self::Prepare
            | Self::LambMoments(_)
            | Self::LambTrust
            | Self::BeginAverage(_)
            | Self::MuonMomentum(_)
            | Self::Update(..) => vec![StepArgs::LAYOUT, GuardState::LAYOUT],
            Self::Muon(_) => vec![MuonArgs::LAYOUT],
            Self::Mark => vec![MarkArgs::LAYOUT],
            Self::Matmul { .. } | Self::AddShares => vec![MatmulArgs::LAYOUT],
            Self::Convert => vec![ConvertArgs::LAYOUT],
            Self::Fill => vec![FillArgs::LAYOUT],
            Self::Gather => vec![GatherArgs::LAYOUT],
            Self::Normalise => vec![NormaliseArgs::LAYOUT],
            Self::Product { .. }
            | Self::Estimate { .. }
            | Self::Retry { .. }
            | Self::Sift { .. } => {
                vec![ProductArgs::LAYOUT]
            }
            Self::Rescore { .. } => vec![RescoreArgs::LAYOUT],
            Self::Quantise(_) => vec![QuantiseArgs::LAYOUT],
            Self::List(_) => vec![ListArgs::LAYOUT],
            Self::Emit => vec![EmitArgs::LAYOUT],
            Self::Train(_) => vec![TrainArgs::LAYOUT, Tally::LAYOUT, GuardState::LAYOUT],
        }
    }

    /// The structs that it loads from a step's table, each after its noun.
    pub fn records(self) -> Vec<(&'static str, &'static Layout)> {
        if self.structs()[0].name != StepArgs::LAYOUT.name {
            return Vec::new();
        }
        let mut records = vec![
            ("guard", GuardConstants::LAYOUT),
            ("group", GroupConstants::LAYOUT),
            ("tensor", TensorRecord::LAYOUT),
            ("chunk", ChunkRecord::LAYOUT),
        ];
        records.extend(self.memory().map(|_| ("rows", RowsRecord::LAYOUT)));
        records.extend(self.family().map(|family| ("coefficients", family.coefficients())));
        records
    }

    fn files(self) -> Vec<&'static str> {
        let (table, table_mut) = (wgsl!("step/table"), wgsl!("step/table_mut"));
        let (norm, partials) = (wgsl!("step/norm"), wgsl!("step/partials"));
        let (coefficients, formula) = (wgsl!("step/coefficients"), wgsl!("step/formula"));
        let (lists, floats) = (wgsl!("search/lists"), wgsl!("product/floats", "search/scores"));
        let fours = wgsl!("search/lists", "search/fours", "search/terms");
        let tile = wgsl!("search/tile", "search/offer");
        let bounds = wgsl!("search/bounds", "search/uppers");
        match self {
            Self::Exclude => vec![table, table_mut, wgsl!("step/exclude")],
            Self::Measure(_) => vec![table, norm, wgsl!("step/measure")],
            Self::Guard => vec![table, norm, partials, wgsl!("step/guard")],
            Self::Prepare => vec![table, table_mut, wgsl!("step/prepare")],
            Self::LambMoments(_) => {
                let rule = Family::Lamb.wgsl();
                vec![table, coefficients, formula, norm, rule, wgsl!("step/lamb_moments")]
            }
            Self::LambTrust => {
                vec![table, table_mut, coefficients, norm, partials, wgsl!("step/lamb_trust")]
            }
            Self::BeginAverage(_) => vec![table, wgsl!("step/begin_average")],
            Self::Update(family, _) => {
                vec![
                    table,
                    coefficients,
                    formula,
                    family.wgsl(),
                    wgsl!("step/average", "step/update"),
                ]
            }
            Self::MuonMomentum(_) => {
                vec![table, coefficients, formula, Family::Muon.wgsl(), wgsl!("step/muon/momentum")]
            }
            Self::Muon(stage) => {
                let own = match stage {
                    muon::Stage::Measure => vec![norm, wgsl!("step/muon/measure")],
                    muon::Stage::Normalise => vec![norm, partials, wgsl!("step/muon/normalise")],
                    muon::Stage::Begin => vec![wgsl!("step/muon/begin")],
                };
                [vec![wgsl!("step/muon/span")], own].concat()
            }
            Self::Mark => vec![wgsl!("step/mark")],
            Self::Matmul { product, .. } => {
                let own = wgsl!("matmul/result", "matmul/tile", "matmul/loads");
                vec![wgsl!("product/floats"), own, product_files(product)]
            }
            Self::AddShares => vec![wgsl!("matmul/result", "matmul/add_shares")],
            Self::Convert => vec![wgsl!("common/packing", "memory/convert")],
            Self::Fill => vec![wgsl!("memory/fill")],
            Self::Gather => vec![wgsl!("memory/gather")],
            Self::Normalise => vec![wgsl!("memory/normalise")],
            Self::Product { product, vector, records }
            | Self::Retry { product, vector, records } => {
                let [rows, atoms] = [row_loads(vector), atom_loads(vector, records)];
                vec![fours, floats, rows, atoms, tile, product_files(product)]
            }
            Self::Estimate { product, .. } => {
                vec![fours, bounds, wgsl!("search/codes"), tile, product_files(product)]
            }
            Self::Rescore { vector, records } => {
                let own = wgsl!("search/sorting", "search/rescore");
                vec![fours, floats, row_loads(vector), atom_loads(vector, records), own]
            }
            Self::Quantise(_) => {
                vec![wgsl!("search/bounds", "common/packing", "search/halves", "search/quantise")]
            }
            Self::Sift { vector, .. } => {
                vec![fours, floats, bounds, row_loads(vector), wgsl!("search/sift")]
            }
            Self::List(stage) => {
                let stage = match stage {
                    ListStage::Select => wgsl!("common/prefix_sum", "search/select_page"),
                    ListStage::Sort => wgsl!("search/sorting", "search/sort_runs"),
                    ListStage::Merge => wgsl!("search/merge_runs"),
                };
                vec![lists, stage]
            }
            Self::Emit => vec![lists, wgsl!("search/emit")],
            Self::Train(stage) => vec![wgsl!("train/pass"), train_files(stage)],
        }
    }

    fn constants(self, profile: Profile) -> String {
        let mut own = vec![
            ("THREADS", self.threads(profile)),
            ("GUARD_WORDS", GuardConstants::WORDS),
            ("GROUP_WORDS", GroupConstants::WORDS),
            ("COEFFICIENTS_AT", offset_of!(GroupConstants, coefficients) / 4),
            ("TENSOR_WORDS", TensorRecord::WORDS),
            ("CHUNK_WORDS", ChunkRecord::WORDS),
            ("ROWS_WORDS", RowsRecord::WORDS),
        ];
        match self {
            Self::Product { product, .. }
            | Self::Estimate { product, .. }
            | Self::Retry { product, .. } => {
                let ((rows, atoms), team) = (product.block(profile), Product::team(profile));
                own.push(("IS_RETRY", matches!(self, Self::Retry { .. }).into()));
                own.extend([("BLOCK_ROWS", rows), ("BLOCK_ATOMS", atoms), ("TEAM", team)]);
            }
            Self::Matmul { product, loads: [a, b] } => {
                let (rows, atoms) = product.block(profile);
                own.extend([("BLOCK_ROWS", rows), ("BLOCK_ATOMS", atoms), ("IS_DISTANCE", 0)]);
                own.extend([("ROW_LOADS", a as usize), ("ATOM_LOADS", b as usize)]);
                own.extend([
                    ("ALONG", Loads::Along as usize),
                    ("ACROSS_FOUR", Loads::Across as usize),
                ]);
            }
            Self::Sift { one_row, .. } => {
                let rows = if one_row { 1 } else { Screen::SIFTED_ROWS };
                let ((_, atoms), team) = (Product::FewRows.block(profile), Product::team(profile));
                own.extend([("BLOCK_ROWS", rows), ("BLOCK_ATOMS", atoms), ("TEAM", team)]);
            }
            Self::Quantise(_) => own.push(("TEAM", Product::team(profile))),
            Self::Update(..) => own.push(("BRANCHES_COST", (profile == Profile::Software).into())),
            // Each of `gradient_terms`'s picks has a team.
            Self::Train(_) => own.push(("TEAM", if profile == Profile::Software { 1 } else { 16 })),
            _ => {}
        }
        let records = match self {
            Self::Product { records, .. }
            | Self::Rescore { records, .. }
            | Self::Retry { records, .. }
            | Self::Quantise(records) => Some(records),
            Self::Estimate { is_distance, .. } => {
                Some(Records { is_distance, ..Records::default() })
            }
            Self::Sift { .. } => Some(Records::default()),
            _ => None,
        };
        if let Some(Records { packing, has_factors, is_distance }) = records {
            own.push(("ATOM_PACKING", packing as usize));
            own.extend([("HAS_FACTORS", has_factors.into()), ("IS_DISTANCE", is_distance.into())]);
        }
        let shared = constants::all();
        let all = shared.iter().map(|(_, name, value)| (name.as_str(), *value)).chain(own);
        all.map(|(name, value)| format!("const {name} = {value}u;\n")).collect()
    }
}

/// What reaches a chunk's arrays.
fn chunk_files(memory: Memory, profile: Profile) -> Vec<&'static str> {
    let loads = if memory.vector { wgsl!("step/vector") } else { wgsl!("step/scalar") };
    let rows = if memory.sparse { wgsl!("step/rows/some") } else { wgsl!("step/rows/all") };
    let int8 = wgsl!("step/state/int8");
    let mut files = match memory.state() {
        Precision::Int8 if profile == Profile::Software => {
            vec![wgsl!("step/state/held_software"), int8]
        }
        Precision::Int8 => vec![wgsl!("step/state/held_hardware"), int8],
        Precision::Bf16 => vec![wgsl!("step/state/bf16")],
        _ => vec![wgsl!("step/state/f32")],
    };
    files.extend([wgsl!("common/packing", "step/chunk", "step/state/noise"), loads, rows]);
    files
}

fn row_loads(vector: bool) -> &'static str {
    if vector { wgsl!("search/loads/vector_rows") } else { wgsl!("search/loads/scalar_rows") }
}

fn atom_loads(vector: bool, records: Records) -> &'static str {
    match vector {
        _ if records.packing.is_packed() => {
            wgsl!("common/packing", "search/halves", "search/loads/half_atoms")
        }
        true => wgsl!("search/loads/vector_atoms"),
        false => wgsl!("search/loads/scalar_atoms"),
    }
}

fn product_files(product: Product) -> &'static str {
    match product {
        Product::FewRows => wgsl!("product/block", "search/product_few"),
        Product::Registers => wgsl!("product/block", "product/registers"),
        Product::Tiles(_) => wgsl!("product/workgroup"),
    }
}

fn train_files(stage: Stage) -> &'static str {
    match stage {
        Stage::SumBands => wgsl!("train/sum_bands"),
        Stage::SumColumns => wgsl!("train/sum_columns"),
        Stage::Total => wgsl!("train/workgroup_sum", "train/total"),
        Stage::InitBias => wgsl!("train/init_bias"),
        Stage::Centre => wgsl!("train/centre"),
        Stage::CountAbove => {
            wgsl!("train/batch_top/cut", "train/batch_top/reach", "train/batch_top/count_above")
        }
        Stage::CutLists => {
            wgsl!("train/batch_top/cut", "train/batch_top/reach", "train/batch_top/cut_lists")
        }
        Stage::SharePicks => {
            wgsl!("common/prefix_sum", "train/batch_top/cut", "train/batch_top/share_picks")
        }
        Stage::TakeRows => wgsl!("train/batch_top/take_rows"),
        Stage::PackPicks => wgsl!("train/batch_top/pack_picks"),
        Stage::Decode => wgsl!("train/decode"),
        Stage::MarkRows => wgsl!("train/slots", "train/mark_rows"),
        Stage::BucketOffsets => wgsl!("train/bucket_offsets"),
        Stage::GradientTerms => wgsl!("train/slots", "train/gradient_terms"),
        Stage::EncoderBackward => wgsl!("train/backward", "train/encoder_backward"),
        Stage::DecoderBackward => wgsl!("train/backward", "train/decoder_backward"),
        Stage::BiasBackward => wgsl!("train/bias_backward"),
        Stage::MeasureUnit => wgsl!("train/measure_unit"),
        Stage::RescaleBiases => wgsl!("train/rescale_biases"),
        Stage::RescaleAverage => wgsl!("train/rescale_average"),
        Stage::MarkFired => wgsl!("train/mark_fired"),
        Stage::NormaliseDecoder => wgsl!("train/workgroup_sum", "train/normalise_decoder"),
        Stage::Remember => wgsl!("train/batch_top/remember"),
        Stage::CountDead => wgsl!("train/count_dead"),
        Stage::ListDead => wgsl!("common/prefix_sum", "train/list_dead"),
    }
}
