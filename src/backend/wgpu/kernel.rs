//! Every shader variant, and what it binds.

use super::{
    memory::Memory,
    product::{Loads, Product, Records},
};
use crate::{
    backend::device::{muon, search::ListStage, step, train::Stage},
    hardware::{ProductKernel, Profile},
    numbers::Precision,
    plan::step::slot,
    rules::Family,
};

/// The key of an engine's pipeline cache. The engine fixes the [`Profile`], and all other options
/// are uniform branches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kernel {
    Exclude,
    Mark,
    Measure(Memory),
    Guard,
    Prepare,
    LambMoments(Memory),
    LambTrust,
    BeginAverage(Memory),
    MuonMomentum(Memory),
    Muon(muon::Stage),
    Update(Family, Memory),
    Convert,
    Fill,
    Gather,
    Normalise,
    Product {
        product: Product,
        vector: bool,
        records: Records,
    },
    /// With A's loads and B's.
    Matmul {
        product: Product,
        loads: [Loads; 2],
    },
    AddShares,
    /// The three of the screen for many rows.
    Estimate {
        product: Product,
        is_distance: bool,
    },
    Rescore {
        vector: bool,
        records: Records,
    },
    Retry {
        product: Product,
        vector: bool,
        records: Records,
    },
    Quantise(Records),
    Sift {
        one_row: bool,
        vector: bool,
    },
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
            (_, Profile::Software) if self.memory().is_some() => 8,
            // Each thread holds a block of moments in workgroup memory.
            (
                Self::LambMoments(memory) | Self::MuonMomentum(memory) | Self::Update(_, memory),
                _,
            ) if memory.state() == Precision::Int8 => 64,
            (
                Self::Product { product, .. }
                | Self::Matmul { product, .. }
                | Self::Estimate { product, .. }
                | Self::Retry { product, .. },
                _,
            ) => product.threads(profile),
            // A row's atoms are rescored this many at a time.
            (Self::Rescore { .. }, Profile::Software) => 32,
            (Self::Rescore { .. }, Profile::Hardware) => 64,
            (Self::Muon(_), Profile::Software) => 32,
            (Self::Sift { .. }, _) => Product::FewRows.threads(profile),
            (
                Self::Guard | Self::List(_) | Self::Train(Stage::GradientTerms),
                Profile::Hardware,
            ) => 256,
            (Self::List(_) | Self::Normalise | Self::Quantise(_) | Self::Train(_), _) => 64,
            _ => 128,
        }
    }

    /// How it reaches a chunk's arrays, if it has a workgroup for each chunk.
    pub fn memory(self) -> Option<Memory> {
        match self {
            Self::Measure(memory)
            | Self::LambMoments(memory)
            | Self::BeginAverage(memory)
            | Self::MuonMomentum(memory)
            | Self::Update(_, memory) => Some(memory),
            _ => None,
        }
    }

    /// For timings.
    pub fn name(self) -> &'static str {
        match self {
            Self::Exclude => step::Stage::Exclude.name(),
            Self::Measure(_) => step::Stage::Measure.name(),
            Self::Guard => step::Stage::Guard.name(),
            Self::Prepare => step::Stage::Prepare.name(),
            Self::LambMoments(_) => step::Stage::LambMoments.name(),
            Self::LambTrust => step::Stage::LambTrust.name(),
            Self::BeginAverage(_) => step::Stage::BeginAverage.name(),
            Self::MuonMomentum(_) => step::Stage::MuonMomentum.name(),
            Self::Muon(stage) => stage.name(),
            Self::Update(..) => step::Stage::Update.name(),
            Self::Mark => "mark",
            Self::Matmul { .. } => "matmul",
            Self::AddShares => "add_shares",
            Self::Convert => "convert",
            Self::Fill => "fill",
            Self::Gather => "gather",
            Self::Normalise => "normalise",
            Self::Product { product: Product::FewRows, .. } => "product_few",
            Self::Product { .. } => "product",
            Self::Estimate { .. } => "estimate",
            Self::Rescore { .. } => "rescore",
            Self::Retry { .. } => "retry",
            Self::Quantise(_) => "quantise",
            Self::Sift { .. } => "sift",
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
            Self::Guard | Self::Convert | Self::Matmul { .. } => (&[Read, Read, Write], 0),
            Self::Gather => (&[Read; 3], 1),
            Self::Prepare => (&[Write, Read, Write], 0),
            Self::BeginAverage(memory) | Self::MuonMomentum(memory) | Self::Update(_, memory) => {
                (&[Read], memory.count())
            }
            Self::Muon(muon::Stage::Normalise) => (&[Read; 2], 1),
            Self::Muon(_) => (&[Read], 1),
            Self::Mark | Self::Fill | Self::Normalise | Self::Quantise(_) | Self::AddShares => {
                (&[Read, Write], 0)
            }
            Self::Sift { .. } => (&[Read; 5], 1),
            Self::Product { .. } | Self::Estimate { .. } | Self::Retry { .. } => (&[Read; 6], 2),
            Self::Rescore { .. } => (&[Read; 5], 3),
            Self::List(ListStage::Select) => (&[Read; 3], 3),
            Self::List(ListStage::Sort | ListStage::Merge) => (&[Read; 2], 1),
            Self::Emit => (&[Read; 2], 3),
            Self::Train(stage) => {
                let [reads, writes] = stage.parameters();
                return [vec![Read; reads.len()], vec![Write; writes.len()]].concat();
            }
        };
        first.iter().copied().chain(std::iter::repeat_n(Write, then_written)).collect()
    }

    /// Those that the screen for many rows adds to the [common](Self::common) ones.
    pub fn packed(chosen: ProductKernel) -> impl Iterator<Item = Self> {
        let (product, records) = (Product::for_retry(chosen), Records::default());
        let estimate = move |rows| Self::Estimate {
            product: Product::for_rows(rows, chosen),
            is_distance: false,
        };
        let others = [false, true].map(|vector| {
            [Self::Rescore { vector, records }, Self::Retry { product, vector, records }]
        });
        [16, 32, 64, 128].map(estimate).into_iter().chain(others.into_iter().flatten())
    }

    /// The variants that a device needs for memory that wgfuse allocated, all in f32 and
    /// with no average or distance.
    pub fn common(chosen: ProductKernel) -> impl Iterator<Item = Self> {
        let with_moments = move |count| Memory::apart(0..slot::MOMENTS.start + count);
        let directed = |first| {
            let mut memory = Memory::apart(first..slot::MOMENTS.start + 1);
            memory.bindings[slot::DIRECTION] = Some(memory.count() as u8);
            memory
        };
        let records = Records::default();
        let products = [1, 16, 32, 64, 128].map(|rows| Product::for_rows(rows, chosen));
        let with_either_load =
            move |product| [false, true].map(|vector| Self::Product { product, vector, records });
        let sifts = |one_row| [false, true].map(|vector| Self::Sift { one_row, vector });
        let gradients = Memory::apart(slot::GRADIENT..slot::GRADIENT + 1);
        let updates = Family::ALL.iter().flat_map(move |&family| {
            (family.slots().fewest..=family.slots().most)
                .flat_map(move |moments| with_moments(moments).dense_and_sparse())
                .filter(move |memory| !(memory.sparse && family.needs_whole_tensors()))
                .map(
                    move |memory| {
                        if family == Family::Muon { directed(slot::WEIGHTS) } else { memory }
                    },
                )
                .map(move |memory| Self::Update(family, memory))
        });
        [Self::Exclude, Self::Mark, Self::Guard, Self::Prepare, Self::LambTrust, Self::Gather]
            .into_iter()
            .chain([
                Self::Convert,
                Self::Fill,
                Self::Normalise,
                Self::Quantise(records),
                Self::Emit,
            ])
            .chain([true, false].into_iter().flat_map(sifts))
            .chain(ListStage::ALL.map(Self::List))
            .chain(gradients.dense_and_sparse().map(Self::Measure))
            .chain([
                Self::LambMoments(with_moments(2)),
                Self::MuonMomentum(directed(slot::GRADIENT)),
            ])
            .chain(muon::Stage::ALL.map(Self::Muon))
            .chain(updates)
            .chain(products.into_iter().flat_map(with_either_load))
            .chain(Stage::ALL.iter().copied().map(Self::Train))
    }
}
