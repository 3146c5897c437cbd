//! The update rules, a file to each. `README.md` in this folder lists the steps of adding one.

mod adagrad;
mod adam;
mod definition;
mod lamb;
mod lion;
mod rmsprop;
mod rule;
mod sgd;

pub(crate) use definition::{
    Definition, MAX_COEFFICIENTS, MAX_MOMENTS, MomentSlots, Rate, TINY_EPS,
};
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
}

impl Family {
    /// How one of its moments is packed in 8 bits.
    pub fn bytes(self, moment: usize) -> Packing {
        if self.slots().signed[moment] { Packing::SignedBytes } else { Packing::UnsignedBytes }
    }
}
