//! Training an autoencoder, as a back end sees it.

use bytemuck::{Pod, Zeroable};

use super::{Array, Atoms, Search, Searcher, Stepper, Target, View};
use crate::{Result, plan::step::Settings, shader::layout};

/// The searcher of an encoder, which runs the trainer's other kernels in the same submits.
pub(crate) trait Learner: Searcher {
    /// If this fails, it has put nothing into the target.
    fn train(&self, ops: &[TrainOp<'_>], passing: &[View], target: Target<'_>) -> Result<()>;
}

pub(crate) enum TrainOp<'a> {
    /// Writes a pass's centred rows.
    Centre(&'a Pass),
    Search(Box<Search<'a>>),
    /// Writes a pass's ragged picks: [the best of its whole batch](crate::results::batch_top).
    BatchTop(&'a Pass, &'a Atoms),
    /// Writes the gradients and the tally, given the picks and the count of dead atoms. Where the
    /// batch has no variance, each gradient gets a NaN.
    Backward(&'a Pass),
    /// The optimizer's step, during which the biases are in the pass's [`Unit`].
    Step(&'a Pass, &'a dyn Stepper, &'a Settings),
    /// Unless the step was skipped, restores the decoder's rows' lengths and moves each atom's patience.
    NormaliseDecoder(&'a Pass),
    /// Unless the step was skipped, copies part of its batch into a view, from word `at` on.
    Remember {
        guard: &'a View,
        from: View,
        to: View,
        at: usize,
    },
    /// Counts into a tally the atoms that are out of patience. A device also lists them, as an
    /// [`Atoms::subset`](super::Atoms::subset).
    CountDead {
        patience: &'a View,
        tally: &'a View,
        subset: &'a View,
    },
}

/// The memory that one step of the trainer works on. Each view but the batch starts where a device
/// can bind it.
pub(crate) struct Pass {
    pub rows: usize,
    pub atoms: usize,
    pub width: usize,
    pub batch: View,
    /// The batch less the decoder's bias, which is what the encoder scores.
    pub centred: View,
    pub weights: Layers,
    pub gradients: Layers,
    /// The length that each of the decoder's rows keeps. None is 0.
    pub lengths: View,
    pub unit: Option<Unit>,
    pub picks: Picks,
    /// The picks among the dead atoms, if those are to fit the residual.
    pub auxiliary: Option<Picks>,
    pub auxiliary_weight: f32,
    /// For each atom, in f32, the rows that it may yet go unfired. At 0 it is dead, so this is also
    /// the mask of a search among the dead.
    pub patience: View,
    pub dead_after: f32,
    /// Whether the decoder's bias moves to each batch's mean, until a step has been applied.
    pub init_bias: bool,
    /// A [`Tally`].
    pub tally: View,
    /// The optimizer's [`GuardState`](crate::plan::step::GuardState).
    pub guard: View,
}

/// The size of the data. Only the biases depend on that, so an optimizer that sees them as multiples of
/// it takes the same steps at any size. It is a power of two, so going there and back is exact.
pub(crate) struct Unit {
    /// One f32.
    pub size: View,
    /// Whether it is [that of](Self::near) each batch's variance, until a step has been applied.
    pub is_measured: bool,
    /// The biases' moving averages, which go into it with them.
    pub averages: Vec<View>,
}

impl Unit {
    /// A unit's exponent is no further from 0 than this, so that no bias overflows in it.
    pub const REACH: u32 = 40;

    /// The unit that is nearest to the root of a row's squared distance from the centre.
    pub fn near(square: f32) -> f32 {
        let exponent = ((square.to_bits() >> 23) + 128) / 2;
        f32::from_bits(exponent.clamp(127 - Self::REACH, 127 + Self::REACH) << 23)
    }
}

/// An autoencoder's four tensors. The two matrices are cut alike, and between atoms.
#[derive(Clone)]
pub(crate) struct Layers {
    pub encoder: Array,
    pub encoder_bias: View,
    pub decoder: Array,
    pub decoder_bias: View,
}

/// Each row's shortlist, best first. Only scores above 0 count, which leaves out the empty slots too.
pub(crate) struct Picks {
    /// If the picks are ragged, each one's row follows.
    pub atoms: View,
    pub scores: View,
    /// The slots for each row, or their mean.
    pub stride: usize,
    /// If the picks are ragged: where each row's start, and then where the last one's end.
    pub starts: Option<View>,
}

layout! {
    /// Sums over the last batch, and the last count of dead atoms.
    #[derive(Default, Pod, Zeroable)]
    pub(crate) struct Tally {
        /// Of the squares of the rows' distances from their mean.
        variance: f32,
        error: f32,
        /// Already times its share.
        auxiliary: f32,
        dead: u32,
    }
}
