//! Every shader variant: its source, and what it binds.

use super::{memory::Memory, table::ChunkRecord};
use crate::backend::{
    Tally,
    device::{
        search::Field,
        table::{FROZEN, TensorRecord},
        train::{Stage, Sums},
    },
};
use crate::data::{BLOCK, BLOCK_WORDS, KNEE, NEAREST, NOISE_STRIDE, Packing, TOP_STEP};
use crate::plan::{
    ProductKernel::{self, Registers, Tiles64, Tiles128},
    Profile,
    chunks::slot,
    constants::{GroupConstants, GuardConstants, NO_AVERAGE},
    rule::Family,
};

/// An offset that says there is no such array.
pub(super) const ABSENT: u32 = u32::MAX;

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
    Product { product: ProductKernel, vector: bool },
    FewRows { vector: bool },
    Select,
    Sort,
    Emit,
    Train(Stage),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
}

macro_rules! wgsl {
    ($($file:literal),+) => {
        concat!($(include_str!(concat!("../../../shaders/", $file, ".wgsl")), "\n"),+)
    };
}

impl Kernel {
    pub fn threads(self, profile: Profile) -> usize {
        match (self, profile) {
            // A CPU runs a workgroup's threads a vector at a time, so only a small one walks its
            // chunk in the order of memory.
            (Self::Measure(_) | Self::LambMoments(_) | Self::Update(..), Profile::Software) => 8,
            (Self::Product { product: Tiles64 | Tiles128, .. }, _) => 256,
            (Self::FewRows { .. }, Profile::Software) => 64,
            (Self::Product { .. } | Self::Normalise | Self::Train(_), _) => 64,
            _ => 128,
        }
    }

    /// A product's rows and atoms for each workgroup.
    pub fn block(self, profile: Profile) -> (usize, usize) {
        match self {
            Self::Product { product: Tiles64, .. } => (64, 128),
            Self::Product { product: Tiles128, .. } => (128, 128),
            Self::Product { product: Registers, .. } => (16, 4 * self.threads(profile)),
            _ => (4, 4 * self.threads(profile) / team(profile)),
        }
    }

    /// Its storage bindings, from 1. Binding 0 is its uniform arguments.
    pub fn bindings(self) -> Vec<Access> {
        use Access::{Read, Write};
        let (fixed, memory): (&[_], _) = match self {
            Self::Exclude | Self::LambTrust => (&[Write, Read], 0),
            Self::Measure(memory) | Self::LambMoments(memory) => (&[Read, Write], memory.count()),
            Self::Guard | Self::Gather => (&[Read, Read, Write], 0),
            Self::Prepare => (&[Write, Read, Write], 0),
            Self::Update(_, memory) => (&[Read], memory.count()),
            Self::Convert | Self::Normalise => (&[Read, Write], 0),
            Self::Product { .. } | Self::FewRows { .. } => {
                (&[Write, Write, Read, Read, Read, Read], 0)
            }
            Self::Select | Self::Sort => (&[Write, Write], 0),
            Self::Emit => (&[Write, Write, Write], 0),
            Self::Train(stage) => {
                let (_, reads, writes) = describe(stage);
                return [vec![Read; reads], vec![Write; writes]].concat();
            }
        };
        fixed.iter().copied().chain(std::iter::repeat_n(Write, memory)).collect()
    }

    pub fn source(self, profile: Profile) -> String {
        let mut source = self.constants(profile);
        if let Self::Measure(memory) | Self::LambMoments(memory) | Self::Update(_, memory) = self {
            source += &memory.accessors(1 + self.bindings().len() - memory.count());
            source += wgsl!("common/packing", "optim/table", "optim/chunk");
            source += match memory.state() {
                Packing::F32 => wgsl!("optim/state/f32"),
                Packing::Bf16 => wgsl!("optim/state/noise", "optim/state/bf16"),
                _ => wgsl!("optim/state/noise", "optim/state/int8"),
            };
            source += if memory.vector { wgsl!("optim/vector") } else { wgsl!("optim/scalar") };
        }
        source + wgsl!("common/grid", "common/bits") + &self.files().concat()
    }

    fn files(self) -> Vec<&'static str> {
        match self {
            Self::Exclude => vec![wgsl!("optim/table", "optim/table_mut", "optim/exclude")],
            Self::Measure(_) => vec![wgsl!("optim/norm", "optim/measure")],
            Self::Guard => {
                vec![wgsl!("optim/table", "optim/norm", "optim/guard_state", "optim/guard")]
            }
            Self::Prepare => {
                vec![wgsl!("optim/table", "optim/table_mut", "optim/guard_state", "optim/prepare")]
            }
            Self::LambMoments(_) => {
                vec![wgsl!("optim/norm", "optim/rules/lamb", "optim/lamb_moments")]
            }
            Self::LambTrust => {
                vec![wgsl!("optim/table", "optim/table_mut", "optim/norm", "optim/lamb_trust")]
            }
            Self::Update(family, _) => {
                let rule = match family {
                    Family::Adam => wgsl!("optim/rules/adam"),
                    Family::Sgd => wgsl!("optim/rules/sgd"),
                    Family::AdaGrad => wgsl!("optim/rules/adagrad"),
                    Family::Lamb => wgsl!("optim/rules/lamb"),
                };
                vec![rule, wgsl!("optim/update")]
            }
            Self::Convert => vec![wgsl!("common/packing", "optim/convert")],
            Self::Gather => vec![wgsl!("optim/gather")],
            Self::Normalise => vec![wgsl!("score/normalise")],
            Self::Product { vector, .. } | Self::FewRows { vector } => {
                let loads = if vector { wgsl!("score/vector") } else { wgsl!("score/scalar") };
                let product = match self {
                    Self::Product { product: Registers, .. } => wgsl!("score/product_registers"),
                    Self::Product { .. } => wgsl!("score/product_workgroup"),
                    _ => wgsl!("score/product_few"),
                };
                vec![wgsl!("score/lists", "score/offer"), loads, product]
            }
            Self::Select => vec![wgsl!("score/lists", "score/select")],
            Self::Sort => vec![wgsl!("score/lists", "score/sort")],
            Self::Emit => vec![wgsl!("score/lists", "score/emit")],
            Self::Train(stage) => vec![wgsl!("optim/guard_state", "train/pass"), describe(stage).0],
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
            ("SCORES", Field::Scores as usize),
            ("COUNTS", Field::Counts as usize),
        ];
        if let Self::Product { .. } | Self::FewRows { .. } = self {
            let (rows, atoms) = self.block(profile);
            constants.extend([
                ("BLOCK_ROWS", rows),
                ("BLOCK_ATOMS", atoms),
                ("TEAM", team(profile)),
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
                ("DEAD", Tally::DEAD),
            ]);
        }
        constants.iter().map(|(name, value)| format!("const {name} = {value}u;\n")).collect()
    }

    /// The variants that a device needs for memory that wgfuse allocated, all in f32 and
    /// with no average.
    pub fn common(product: ProductKernel) -> impl Iterator<Item = Self> {
        let with_moments = move |count| Memory::apart(0..slot::MOMENTS.start + count);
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
            .chain([Self::Convert, Self::Normalise, Self::Select, Self::Sort, Self::Emit])
            .chain([Self::Measure(Memory::apart(slot::GRADIENT..slot::GRADIENT + 1))])
            .chain([Self::LambMoments(with_moments(2))])
            .chain(updates.map(|(family, moments)| Self::Update(family, with_moments(moments))))
            .chain([false, true].map(|vector| Self::Product { product, vector }))
            .chain([false, true].map(|vector| Self::FewRows { vector }))
            .chain(Stage::ALL.map(Self::Train))
    }
}

/// A stage's source, and how many arrays it reads and then writes.
fn describe(stage: Stage) -> (&'static str, usize, usize) {
    match stage {
        Stage::SumBands => (wgsl!("train/sum_bands"), 3, 1),
        Stage::SumColumns => (wgsl!("train/sum_columns"), 1, 1),
        Stage::Total => (wgsl!("train/workgroup_sum", "train/total"), 1, 1),
        Stage::Adopt => (wgsl!("train/adopt"), 3, 1),
        Stage::Centre => (wgsl!("train/centre"), 2, 1),
        Stage::Decode => (wgsl!("train/decode"), 4, 1),
        Stage::Mark => (wgsl!("train/mark"), 2, 1),
        Stage::Allot => (wgsl!("train/allot"), 0, 1),
        Stage::Place => (wgsl!("train/place"), 7, 1),
        Stage::Backward => (wgsl!("train/backward"), 5, 3),
        Stage::Finish => (wgsl!("train/finish"), 3, 4),
        Stage::Fire => (wgsl!("train/fire"), 3, 1),
        Stage::Settle => (wgsl!("train/workgroup_sum", "train/settle"), 1, 2),
        Stage::Census => (wgsl!("train/census"), 1, 1),
    }
}

/// The threads that share an atom in the product for few rows.
fn team(profile: Profile) -> usize {
    if profile == Profile::Software { 1 } else { 8 }
}
