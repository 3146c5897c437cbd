//! The update rules, a file to each. `README.md` in this folder lists the steps of adding one.

mod adagrad;
mod adam;
mod definition;
mod lamb;
mod lion;
mod muon;
mod rmsprop;
mod rule;
mod sgd;

pub(crate) use definition::{
    Definition, MAX_COEFFICIENTS, MAX_MOMENTS, MomentSlots, Rate, TINY_EPS,
};
pub use muon::{AdjustLr, HigherRank, NsCoefficients};
pub(crate) use public::*;

use crate::numbers::Packing;

// A line for each kernel: its file, and the rules that it serves. Add new ones at the end.
rule::register! {
    adam: Adam, AdamW;
    sgd: Sgd;
    adagrad: AdaGrad;
    lamb: Lamb;
    rmsprop: RmsProp;
    lion: Lion;
    muon: Muon;
}

impl Rule {
    /// Muon's [iteration](Muon::iteration), on which the plan of its steps depends.
    pub(crate) fn iteration(&self) -> Option<Muon> {
        if let Self::Muon(muon) = self { Some(muon.iteration()) } else { None }
    }
}

impl Family {
    /// Whether its update needs a whole tensor, so that no row can be idle.
    pub fn needs_whole_tensors(self) -> bool {
        matches!(self, Self::Lamb | Self::Muon)
    }

    /// How one of its moments is packed in 8 bits.
    pub fn bytes(self, moment: usize) -> Packing {
        if self.slots().signed[moment] { Packing::SignedBytes } else { Packing::UnsignedBytes }
    }
}
