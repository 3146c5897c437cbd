//! A matrix product, as a back end sees it.

use super::{Array, View};
use crate::plan::matmul::{Axes, Bounds, Part, axis};

/// `C = α·A·B + β·C`, in f32. No length is 0, and C shares no word with A or B.
pub(crate) struct Multiply {
    pub lens: Axes,
    /// A, B and C.
    pub arrays: [Array; 3],
    /// How far each of those goes for one place along each axis.
    pub steps: [Axes; 3],
    pub alpha: f32,
    /// If it is 0, C is not read.
    pub beta: f32,
}

/// The same for operands that each lie together. A step is 0 along an axis of length 1.
pub(crate) struct Tile {
    pub lens: Axes,
    pub views: [View; 3],
    pub steps: [Axes; 3],
    pub alpha: f32,
    pub beta: f32,
}

impl Multiply {
    /// To be taken in order. No view is longer than `reach`.
    pub fn tiles(&self, reach: usize, bounds: Bounds) -> impl Iterator<Item = Tile> {
        let Self { lens, ref arrays, steps, alpha, beta } = *self;
        let room = move |operand: usize, start| arrays[operand].run_from(start).len.min(reach);
        Part { first: [0; 4], lens }.tiles(steps, room, bounds).map(move |part| {
            let view = |operand: usize| {
                let words = part.words(steps[operand]);
                arrays[operand].run_from(words.start).slice(0..words.len())
            };
            let used = |steps: Axes| {
                std::array::from_fn(|axis| if part.lens[axis] > 1 { steps[axis] } else { 0 })
            };
            let beta = if part.first[axis::TERM] == 0 { beta } else { 1.0 };
            Tile {
                lens: part.lens,
                views: [0, 1, 2].map(view),
                steps: steps.map(used),
                alpha,
                beta,
            }
        })
    }
}

impl Tile {
    /// The same product as `Cᵀ = Bᵀ·Aᵀ`.
    pub fn transposed(mut self) -> Self {
        self.views.swap(0, 1);
        self.steps.swap(0, 1);
        for axes in self.steps.iter_mut().chain([&mut self.lens]) {
            axes.swap(axis::ROW, axis::COLUMN);
        }
        self
    }
}
