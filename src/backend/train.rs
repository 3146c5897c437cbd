//! A batch's pass through an autoencoder, as a back end sees it.

use bytemuck::{Pod, Zeroable};

use super::{Array, View};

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
    pub picks: Picks,
    /// The picks among the dead atoms, if those are to fit the residual.
    pub auxiliary: Option<Picks>,
    pub auxiliary_weight: f32,
    /// For each atom, in f32, the rows that it may yet go unfired. At 0 it is dead, so this is also
    /// the mask of a search among the dead.
    pub patience: View,
    pub dead_after: f32,
    /// Whether the decoder's bias moves to each batch's mean, until a step has been applied.
    pub adopts_mean: bool,
    /// A [`Tally`].
    pub tally: View,
    /// The optimizer's [`GuardState`](crate::step::GuardState).
    pub guard: View,
}

/// An autoencoder's four tensors. The two matrices are cut alike, and between atoms.
#[derive(Clone)]
pub(crate) struct Layers {
    pub encoder: Array,
    pub encoder_bias: View,
    pub decoder: Array,
    pub decoder_bias: View,
}

/// Each row's shortlist. Only scores above 0 count, which leaves out the empty slots too.
pub(crate) struct Picks {
    pub atoms: View,
    pub scores: View,
    pub stride: usize,
}

/// Sums over the last batch, and the last count of dead atoms.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Tally {
    /// Of the squares of the rows' distances from their mean.
    pub variance: f32,
    pub error: f32,
    /// Already times its share.
    pub auxiliary: f32,
    pub dead: u32,
}

impl Tally {
    pub const WORDS: usize = size_of::<Self>() / 4;
    /// The word that holds `dead`, which is the last.
    pub const DEAD: usize = Self::WORDS - 1;

    pub fn from_words(words: &[u32]) -> Self {
        *bytemuck::from_bytes(bytemuck::cast_slice(&words[..Self::WORDS]))
    }
}
