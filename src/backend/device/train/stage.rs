//! The trainer's kernels, and what a launch of one is given.

use bytemuck::{Pod, Zeroable};

use crate::backend::View;

/// Words in one of an atom's terms.
pub(crate) const TERM: usize = 4;
/// Words in an atom's bucket before its marks.
pub(crate) const BUCKET_HEAD: usize = 3;
/// The picks whose terms one workgroup works out.
pub(crate) const PICKS: usize = 64;
/// The atoms among which one workgroup counts the dead.
pub(crate) const ATOM_BLOCK: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Stage {
    SumBands,
    SumColumns,
    Total,
    InitBias,
    Centre,
    Decode,
    MarkRows,
    BucketOffsets,
    GradientTerms,
    EncoderBackward,
    DecoderBackward,
    BiasBackward,
    MarkFired,
    NormaliseDecoder,
    CountDead,
    ListDead,
}

/// What each of a launch's items takes.
pub(crate) enum Worker {
    Thread,
    /// Threads that add up their shares: a warp where there are warps, and else a workgroup.
    Team,
    Workgroup,
}

impl Stage {
    pub const ALL: [Self; 16] = {
        use Stage::*;
        [
            SumBands,
            SumColumns,
            Total,
            InitBias,
            Centre,
            Decode,
            MarkRows,
            BucketOffsets,
            GradientTerms,
            EncoderBackward,
            DecoderBackward,
            BiasBackward,
            MarkFired,
            NormaliseDecoder,
            CountDead,
            ListDead,
        ]
    };

    pub fn worker(self) -> Worker {
        match self {
            Self::Total | Self::NormaliseDecoder => Worker::Team,
            Self::GradientTerms | Self::CountDead | Self::ListDead => Worker::Workgroup,
            _ => Worker::Thread,
        }
    }

    /// Of its shader's file, and of its CUDA kernel.
    pub fn name(self) -> &'static str {
        match self {
            Self::SumBands => "sum_bands",
            Self::SumColumns => "sum_columns",
            Self::Total => "total",
            Self::InitBias => "init_bias",
            Self::Centre => "centre",
            Self::Decode => "decode",
            Self::MarkRows => "mark_rows",
            Self::BucketOffsets => "bucket_offsets",
            Self::GradientTerms => "gradient_terms",
            Self::EncoderBackward => "encoder_backward",
            Self::DecoderBackward => "decoder_backward",
            Self::BiasBackward => "bias_backward",
            Self::MarkFired => "mark_fired",
            Self::NormaliseDecoder => "normalise_decoder",
            Self::CountDead => "count_dead",
            Self::ListDead => "list_dead",
        }
    }
}

/// What a matrix's columns are summed for. `Errors` and `Auxiliary` also name the two losses.
#[derive(Clone, Copy)]
pub(crate) enum Sums {
    /// The batch, from its first row.
    Offsets,
    /// The batch, from its mean.
    Deviations,
    Errors,
    Auxiliary,
    /// The encoder, each atom times the gradient of its bias.
    Encoder,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct TrainArgs {
    pub first_row: u32,
    pub rows: u32,
    pub width: u32,
    pub first_atom: u32,
    pub atoms: u32,
    pub stride: u32,
    pub band: u32,
    pub bucket_words: u32,
    pub mark_words: u32,
    pub at: u32,
    pub sums: u32,
    pub auxiliary_weight: f32,
    pub dead_after: f32,
}

pub(crate) enum Launch {
    Clear(View),
    /// A good place to end a submit, so that none outlasts a driver's patience.
    Flush,
    /// Only the first of the arrays may start where a device cannot bind it.
    Run {
        stage: Stage,
        args: TrainArgs,
        arrays: Vec<View>,
        items: usize,
    },
}

impl Launch {
    pub fn run<const N: usize>(
        stage: Stage,
        args: TrainArgs,
        arrays: [&View; N],
        items: usize,
    ) -> Self {
        Self::Run { stage, args, arrays: arrays.into_iter().cloned().collect(), items }
    }
}
