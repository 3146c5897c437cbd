//! The trainer's kernels, and what a launch of one is given.

use encase::ShaderType;

use crate::{
    backend::{View, device::Worker},
    shader::layout,
};

/// Words in one of an atom's terms.
pub(crate) const TERM: usize = 4;
/// Words in an atom's bucket before its marks.
pub(crate) const BUCKET_HEAD: usize = 3;
/// The picks whose terms one workgroup works out.
pub(crate) const PICKS: usize = 64;
/// The atoms among which one workgroup counts the dead.
pub(crate) const ATOM_BLOCK: usize = 1024;
/// BatchTopK's cut is found in so many digits, of so many values each.
pub(crate) const CUT_DIGITS: usize = 8;
pub(crate) const DIGIT_VALUES: usize = 16;
/// The rows whose scores one thread counts for the cut.
pub(crate) const CUT_ROWS: usize = 8;
/// Words that say where a row's list is, and how it stands to the cut.
pub(crate) const LIST: usize = 4;

/// One of a stage's arrays: its name in the shaders, and the type of its elements in CUDA.
pub(crate) type Parameter = (&'static str, &'static str);

/// Declares each stage: who works on each of its items, the arrays that it reads, and those that it
/// writes, in the order of its bindings. A struct of the same name in `arrays` gives it those.
macro_rules! stages {
    ($(
        $stage:ident by $worker:ident
            reads { $($read:ident: $read_type:literal),* }
            writes { $($written:ident: $written_type:literal),* }
    )*) => { pastey::paste! {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum Stage {
            $($stage,)*
        }

        impl Stage {
            pub const ALL: &[Self] = &[$(Self::$stage,)*];

            /// Of its shader's file, and of its CUDA kernel.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$stage => stringify!([<$stage:snake>]),)*
                }
            }

            pub fn worker(self) -> Worker {
                match self {
                    $(Self::$stage => Worker::$worker,)*
                }
            }

            /// What it reads, and what it writes.
            pub fn parameters(self) -> [&'static [Parameter]; 2] {
                match self {
                    $(Self::$stage => [
                        &[$((stringify!($read), $read_type)),*],
                        &[$((stringify!($written), $written_type)),*],
                    ],)*
                }
            }
        }

        pub(super) mod arrays {
            use super::{Launch, Stage, TrainArgs, View};
            $(
                pub struct $stage<'a> {
                    $(pub $read: &'a View,)*
                    $(pub $written: &'a View,)*
                }

                impl $stage<'_> {
                    pub fn launch(self, args: TrainArgs, items: usize) -> Launch {
                        Launch::run(Stage::$stage, args, &[$(self.$read,)* $(self.$written,)*], items)
                    }
                }
            )*
        }
    }};
}

stages! {
    SumBands by Thread
        reads { matrix: "float", columns: "ColumnSums", factors: "float" }
        writes { bands: "ColumnSums" }
    SumColumns by Thread
        reads { bands: "ColumnSums" }
        writes { columns: "ColumnSums" }
    Total by Team
        reads { columns: "ColumnSums" }
        writes { tally: "Tally" }
    InitBias by Thread
        reads { batch: "float", columns: "ColumnSums", guard: "GuardState" }
        writes { bias: "float" }
    Centre by Thread
        reads { batch: "float", bias: "float" }
        writes { centred: "float" }
    CountAbove by Thread
        reads { pool: "float", lists: "Listing" }
        writes { counts: "u32" }
    CutLists by Thread
        reads { pool: "float", counts: "u32" }
        writes { lists: "Listing" }
    SharePicks by Workgroup
        reads { counts: "u32" }
        writes { lists: "Listing", starts: "u32", chosen: "u32" }
    TakeRows by Thread
        reads { chosen: "u32", centred: "float" }
        writes { taken: "float" }
    PackPicks by Thread
        reads { pooled_atoms: "u32", pool: "float", lists: "Listing", starts: "u32" }
        writes { picks: "u32", scores: "float" }
    Decode by Thread
        reads { picks: "u32", scores: "float", decoder: "float", start: "float", starts: "u32" }
        writes { errors: "float" }
    MarkRows by Thread
        reads { picks: "u32", scores: "float" }
        writes { buckets: "u32" }
    BucketOffsets by Thread
        reads {}
        writes { buckets: "u32" }
    GradientTerms by Workgroup
        reads {
            picks: "u32", scores: "float", buckets: "u32", decoder: "float", errors: "float",
            tally: "Tally", guard: "GuardState"
        }
        writes { terms: "Term" }
    EncoderBackward by Thread
        reads { buckets: "u32", terms: "Term", centred: "float" }
        writes { gradient: "float", bias_gradient: "float" }
    DecoderBackward by Thread
        reads {
            buckets: "u32", terms: "Term", errors: "float", auxiliary: "float", decoder: "float",
            lengths: "float"
        }
        writes { gradient: "float" }
    BiasBackward by Thread
        reads { columns: "ColumnSums", tally: "Tally", guard: "GuardState" }
        writes {
            decoder_bias_gradient: "float", encoder_bias_gradient: "float",
            encoder_gradient: "float", decoder_gradient: "float"
        }
    MeasureUnit by Thread
        reads { tally: "Tally", guard: "GuardState" }
        writes { unit: "u32" }
    RescaleBiases by Thread
        reads {}
        writes {
            encoder_bias: "float", decoder_bias: "float", encoder_bias_gradient: "float",
            decoder_bias_gradient: "float", unit: "u32"
        }
    RescaleAverage by Thread
        reads {}
        writes { average: "float", unit: "u32" }
    MarkFired by Thread
        reads { picks: "u32", scores: "float", guard: "GuardState" }
        writes { patience: "float" }
    NormaliseDecoder by Team
        reads { guard: "GuardState" }
        writes { decoder: "float", patience: "float", lengths: "float" }
    Remember by Thread
        reads { batch: "float", guard: "GuardState" }
        writes { recent: "float" }
    CountDead by Workgroup
        reads { patience: "u32" }
        writes { counts: "u32" }
    ListDead by Workgroup
        reads { patience: "u32", counts: "u32" }
        writes { subset: "u32", tally: "Tally" }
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

layout! {
    #[derive(Default, ShaderType)]
    pub(crate) struct TrainArgs {
        /// The rows that this launch covers, and the numbers in each.
        first_row: u32,
        rows: u32,
        width: u32,
        /// The atoms in the given piece of the encoder or the decoder.
        first_atom: u32,
        atoms: u32,
        /// Picks for each row.
        stride: u32,
        /// The slots of the whole batch if its picks are ragged, or else 0.
        ragged: u32,
        /// How many of each row's picks are decoded already; or where the next round's lists, or a copy, start.
        first_pick: u32,
        /// The length of the next round's lists, or 0 after the last.
        next_stride: u32,
        is_first_round: u32,
        /// Which digit of the cut is sought.
        digit: u32,
        /// Rows in a band of sums.
        band: u32,
        /// Words in each atom's bucket, and in each of its sets of marks.
        bucket_words: u32,
        mark_words: u32,
        /// Where the first array starts in its binding.
        at: u32,
        /// Which sums or picks are meant.
        sums: u32 as "Sums",
        /// Whether the biases go into the unit, or else back.
        into_unit: u32,
        auxiliary_weight: f32,
        dead_after: f32,
    }
}

#[derive(Clone)]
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
    fn run(stage: Stage, args: TrainArgs, arrays: &[&View], items: usize) -> Self {
        Self::Run { stage, args, arrays: arrays.iter().copied().cloned().collect(), items }
    }
}
