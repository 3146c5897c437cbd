//! Every shader variant: its source, and what it binds.

use super::{memory::Memory, product::Product, source::wgsl, table::ChunkRecord};
use crate::{
    backend::device::{
        search::{ABSENT, CountedBy, ListStage, RUN},
        table::{FROZEN, TensorRecord},
        train::{ATOM_BLOCK, BUCKET_HEAD, PICKS, Stage, Sums},
    },
    hardware::{ProductKernel, Profile},
    numbers::{BLOCK, BLOCK_WORDS, KNEE, NEAREST, NOISE_STRIDE, Packing, TOP_STEP},
    rules::Family,
    step::{GroupConstants, GuardConstants, NO_AVERAGE, slot},
};

/// The key of an engine's pipeline cache. The engine fixes the [`Profile`], and all other options
/// are uniform branches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kernel {
    Exclude,
    Measure(Memory),
    Guard,
    Prepare,
    LambMoments(Memory),
    LambTrust,
    Update(Family, Memory),
    Convert,
    Gather,
    Normalise,
    Product { product: Product, vector: bool },
    List(ListStage),
    Emit,
    Train(Stage),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
}

impl Kernel {
    pub fn threads(self, profile: Profile) -> usize {
        match (self, profile) {
            // A CPU runs a workgroup's threads a vector at a time, so only a small one walks its
            // chunk in the order of memory.
            (Self::Measure(_) | Self::LambMoments(_) | Self::Update(..), Profile::Software) => 8,
            // Each thread holds a block of moments in workgroup memory.
            (Self::LambMoments(memory) | Self::Update(_, memory), _)
                if memory.state() == Packing::SignedBytes =>
            {
                64
            }
            (Self::Product { product, .. }, _) => product.threads(profile),
            (
                Self::Guard | Self::List(_) | Self::Train(Stage::GradientTerms),
                Profile::Hardware,
            ) => 256,
            (Self::List(_) | Self::Normalise | Self::Train(_), _) => 64,
            _ => 128,
        }
    }

    /// For timings.
    pub fn name(self) -> &'static str {
        match self {
            Self::Exclude => "exclude",
            Self::Measure(_) => "measure",
            Self::Guard => "guard",
            Self::Prepare => "prepare",
            Self::LambMoments(_) => "lamb_moments",
            Self::LambTrust => "lamb_trust",
            Self::Update(..) => "update",
            Self::Convert => "convert",
            Self::Gather => "gather",
            Self::Normalise => "normalise",
            Self::Product { product: Product::FewRows, .. } => "product_few",
            Self::Product { .. } => "product",
            Self::List(stage) => stage.name(),
            Self::Emit => "emit",
            Self::Train(stage) => stage.name(),
        }
    }

    /// Its storage bindings, from 1. Binding 0 is its uniform arguments.
    pub fn bindings(self) -> Vec<Access> {
        use Access::{Read, Write};
        let (first, then_written): (&[_], _) = match self {
            Self::Exclude | Self::LambTrust => (&[Write, Read], 0),
            Self::Measure(memory) | Self::LambMoments(memory) => (&[Read, Write], memory.count()),
            Self::Guard | Self::Gather => (&[Read, Read, Write], 0),
            Self::Prepare => (&[Write, Read, Write], 0),
            Self::Update(_, memory) => (&[Read], memory.count()),
            Self::Convert | Self::Normalise => (&[Read, Write], 0),
            Self::Product { .. } => (&[Read; 6], 2),
            Self::List(ListStage::Select) => (&[Read; 3], 3),
            Self::List(ListStage::Sort | ListStage::Merge) => (&[Read; 2], 1),
            Self::Emit => (&[Read; 2], 3),
            Self::Train(stage) => {
                let (_, reads, writes) = describe(stage);
                return [vec![Read; reads], vec![Write; writes]].concat();
            }
        };
        first.iter().copied().chain(std::iter::repeat_n(Write, then_written)).collect()
    }

    pub fn source(self, profile: Profile) -> String {
        let mut source = self.constants(profile);
        if let Self::Measure(memory) | Self::LambMoments(memory) | Self::Update(_, memory) = self {
            source += &memory.accessors(1 + self.bindings().len() - memory.count());
            source += wgsl!("common/packing", "step/table", "step/chunk");
            source += match memory.state() {
                Packing::F32 => wgsl!("step/state/f32"),
                Packing::Bf16 => wgsl!("step/state/noise", "step/state/bf16"),
                _ if profile == Profile::Software => {
                    wgsl!("step/state/noise", "step/state/held_software", "step/state/int8")
                }
                _ => wgsl!("step/state/noise", "step/state/held_hardware", "step/state/int8"),
            };
            source += if memory.vector { wgsl!("step/vector") } else { wgsl!("step/scalar") };
        }
        source + wgsl!("common/grid", "common/bits") + &self.files().concat()
    }

    fn files(self) -> Vec<&'static str> {
        match self {
            Self::Exclude => vec![wgsl!("step/table", "step/table_mut", "step/exclude")],
            Self::Measure(_) => vec![wgsl!("step/norm", "step/measure")],
            Self::Guard => {
                vec![
                    wgsl!("step/table", "step/norm", "step/partials"),
                    wgsl!("step/guard_state", "step/guard"),
                ]
            }
            Self::Prepare => {
                vec![wgsl!("step/table", "step/table_mut", "step/guard_state", "step/prepare")]
            }
            Self::LambMoments(_) => {
                vec![wgsl!("step/norm", "step/rules/lamb", "step/lamb_moments")]
            }
            Self::LambTrust => {
                vec![
                    wgsl!("step/table", "step/table_mut", "step/norm"),
                    wgsl!("step/partials", "step/lamb_trust"),
                ]
            }
            Self::Update(family, _) => {
                let rule = match family {
                    Family::Adam => wgsl!("step/rules/adam"),
                    Family::Sgd => wgsl!("step/rules/sgd"),
                    Family::AdaGrad => wgsl!("step/rules/adagrad"),
                    Family::Lamb => wgsl!("step/rules/lamb"),
                };
                vec![rule, wgsl!("step/update")]
            }
            Self::Convert => vec![wgsl!("common/packing", "memory/convert")],
            Self::Gather => vec![wgsl!("memory/gather")],
            Self::Normalise => vec![wgsl!("memory/normalise")],
            Self::Product { product, vector } => {
                let loads = if vector { wgsl!("search/vector") } else { wgsl!("search/scalar") };
                let product = match product {
                    Product::FewRows => wgsl!("search/product_few"),
                    Product::Registers => wgsl!("search/product_registers"),
                    Product::Tiles(_) => wgsl!("search/product_workgroup"),
                };
                vec![wgsl!("search/lists", "search/tile", "search/offer"), loads, product]
            }
            Self::List(stage) => {
                let stage = match stage {
                    ListStage::Select => wgsl!("common/prefix_sum", "search/select_page"),
                    ListStage::Sort => wgsl!("search/sort_runs"),
                    ListStage::Merge => wgsl!("search/merge_runs"),
                };
                vec![wgsl!("search/lists"), stage]
            }
            Self::Emit => vec![wgsl!("search/lists", "search/emit")],
            Self::Train(stage) => vec![wgsl!("step/guard_state", "train/pass"), describe(stage).0],
        }
    }

    /// The numbers that Rust and WGSL must agree on.
    fn constants(self, profile: Profile) -> String {
        let mut constants = vec![
            ("THREADS", self.threads(profile)),
            ("GUARD_WORDS", size_of::<GuardConstants>() / 4),
            ("GROUP_WORDS", size_of::<GroupConstants>() / 4),
            ("TENSOR_WORDS", size_of::<TensorRecord>() / 4),
            ("CHUNK_WORDS", size_of::<ChunkRecord>() / 4),
            ("SGD", Family::Sgd as usize),
            ("ADAGRAD", Family::AdaGrad as usize),
            ("LAMB", Family::Lamb as usize),
            ("FROZEN", FROZEN as usize),
            ("NO_AVERAGE", NO_AVERAGE as usize),
            ("F32", Packing::F32 as usize),
            ("F16", Packing::F16 as usize),
            ("BF16", Packing::Bf16 as usize),
            ("SIGNED_BYTES", Packing::SignedBytes as usize),
            ("UNSIGNED_BYTES", Packing::UnsignedBytes as usize),
            ("BLOCK", BLOCK),
            ("BLOCK_WORDS", BLOCK_WORDS),
            ("KNEE", KNEE.into()),
            ("TOP_STEP", TOP_STEP.into()),
            ("NEAREST", NEAREST.into()),
            ("NOISE_STRIDE", NOISE_STRIDE.into()),
            ("ABSENT", ABSENT as usize),
        ];
        if let Self::Product { product, .. } = self {
            let ((rows, atoms), team) = (product.block(profile), Product::team(profile));
            constants.extend([("BLOCK_ROWS", rows), ("BLOCK_ATOMS", atoms), ("TEAM", team)]);
        }
        if let Self::List(_) = self {
            constants.extend([
                ("RUN", RUN),
                ("PRODUCT", CountedBy::Product as usize),
                ("SUBSET", CountedBy::Subset as usize),
            ]);
        }
        if let Self::Update(..) = self {
            constants.push(("BRANCHES_COST", (profile == Profile::Software).into()));
        }
        if let Self::Train(_) = self {
            constants.extend([
                ("OFFSETS", Sums::Offsets as usize),
                ("DEVIATIONS", Sums::Deviations as usize),
                ("ERRORS", Sums::Errors as usize),
                ("AUXILIARY", Sums::Auxiliary as usize),
                ("ENCODER", Sums::Encoder as usize),
                ("BUCKET_HEAD", BUCKET_HEAD),
                ("PICKS", PICKS),
                ("ATOM_BLOCK", ATOM_BLOCK),
                // Each of `gradient_terms`'s picks has a team.
                ("TEAM", if profile == Profile::Software { 1 } else { 16 }),
            ]);
        }
        constants.iter().map(|(name, value)| format!("const {name} = {value}u;\n")).collect()
    }

    /// The variants that a device needs for memory that wgfuse allocated, all in f32 and
    /// with no average.
    pub fn common(chosen: ProductKernel) -> impl Iterator<Item = Self> {
        let with_moments = move |count| Memory::apart(0..slot::MOMENTS.start + count);
        let products = [1, 16, 32, 64, 128].map(|rows| Product::for_rows(rows, chosen));
        let with_either_load =
            |product| [false, true].map(|vector| Self::Product { product, vector });
        let updates = [
            (Family::Adam, 2),
            (Family::Adam, 3),
            (Family::Sgd, 0),
            (Family::Sgd, 1),
            (Family::AdaGrad, 1),
            (Family::Lamb, 2),
        ];
        [Self::Exclude, Self::Guard, Self::Prepare, Self::LambTrust, Self::Gather]
            .into_iter()
            .chain([Self::Convert, Self::Normalise, Self::Emit])
            .chain(ListStage::ALL.map(Self::List))
            .chain([Self::Measure(Memory::apart(slot::GRADIENT..slot::GRADIENT + 1))])
            .chain([Self::LambMoments(with_moments(2))])
            .chain(updates.map(|(family, moments)| Self::Update(family, with_moments(moments))))
            .chain(products.into_iter().flat_map(with_either_load))
            .chain(Stage::ALL.map(Self::Train))
    }
}

/// A stage's source, and how many arrays it reads and then writes.
fn describe(stage: Stage) -> (&'static str, usize, usize) {
    match stage {
        Stage::SumBands => (wgsl!("train/sum_bands"), 3, 1),
        Stage::SumColumns => (wgsl!("train/sum_columns"), 1, 1),
        Stage::Total => (wgsl!("train/workgroup_sum", "train/total"), 1, 1),
        Stage::InitBias => (wgsl!("train/init_bias"), 3, 1),
        Stage::Centre => (wgsl!("train/centre"), 2, 1),
        Stage::Decode => (wgsl!("train/decode"), 4, 1),
        Stage::MarkRows => (wgsl!("train/mark_rows"), 2, 1),
        Stage::BucketOffsets => (wgsl!("train/bucket_offsets"), 0, 1),
        Stage::GradientTerms => (wgsl!("train/gradient_terms"), 7, 1),
        Stage::EncoderBackward => (wgsl!("train/backward", "train/encoder_backward"), 3, 2),
        Stage::DecoderBackward => (wgsl!("train/backward", "train/decoder_backward"), 5, 1),
        Stage::BiasBackward => (wgsl!("train/bias_backward"), 3, 4),
        Stage::MarkFired => (wgsl!("train/mark_fired"), 3, 1),
        Stage::NormaliseDecoder => (wgsl!("train/workgroup_sum", "train/normalise_decoder"), 1, 2),
        Stage::CountDead => (wgsl!("train/count_dead"), 1, 1),
        Stage::ListDead => (wgsl!("common/prefix_sum", "train/list_dead"), 2, 2),
    }
}
