//! What writing to a tensor from the host means for moving averages.

use std::{
    ops::Range,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use crate::{
    backend::{Array, Convert, Fill, Op},
    numbers::BLOCK,
};

/// A tensor's average, and a flag for each weight that says whether it has begun.
#[derive(Clone)]
pub(crate) struct Average {
    pub values: Array,
    pub begun: Array,
}

/// One optimizer's averages, by tensor.
pub(crate) type Averages = [Option<Average>];

/// The averages that all of a model's optimizers keep.
#[derive(Clone, Default)]
pub(crate) struct Followers(Arc<Mutex<Vec<Weak<Averages>>>>);

#[derive(Clone, Default)]
pub(crate) enum Role {
    #[default]
    Plain,
    /// Those of the model's tensor of this index.
    Weights(Followers, usize),
    /// With its flags.
    Average(Array),
}

impl Followers {
    /// They follow for as long as they are kept.
    pub fn add(&self, averages: &Arc<Averages>) {
        let mut all = self.0.lock();
        all.retain(|averages| averages.strong_count() > 0);
        all.push(Arc::downgrade(averages));
    }
}

impl Average {
    /// What copies `weights` to the averages that have not begun, in the blocks that hold `numbers`.
    pub fn showing(&self, weights: &Array, numbers: Range<usize>) -> Op {
        let start = numbers.start - numbers.start % BLOCK;
        let [from, to, keep] = [weights, &self.values, &self.begun]
            .map(|array| array.slice(array.packing.words(start)..array.packing.words(numbers.end)));
        Op::Convert(Convert { from, to, len: numbers.end - start, keep: Some(keep) })
    }
}

impl Role {
    /// What must follow a write of these `numbers` of the tensor's `array`.
    pub(super) fn after_writing(&self, array: &Array, numbers: Range<usize>) -> Vec<Op> {
        match self {
            Self::Plain => Vec::new(),
            Self::Weights(followers, index) => {
                let all = Vec::from_iter(followers.0.lock().iter().filter_map(Weak::upgrade));
                let averages = all.iter().filter_map(|averages| averages[*index].as_ref());
                averages.map(|average| average.showing(array, numbers.clone())).collect()
            }
            Self::Average(begun) => {
                vec![Op::Fill(Fill { to: begun.clone(), word: u32::MAX, numbers, rows: None })]
            }
        }
    }
}
