//! One chunk's arrays, and the views of them that the passes take.

use fearless_simd::{Level, dispatch};
use half::{bf16, f16, slice::HalfFloatSliceExt};

use crate::{
    backend::host::Words,
    memory::split,
    numbers::{BLOCK, Packing},
    step::{Packings, slot},
};

/// Those arrays that it lacks are empty.
pub(super) struct Task<'a> {
    pub tensor: usize,
    /// The index in the tensor of the first element.
    pub first: usize,
    pub packings: Packings,
    pub weights: &'a mut [u32],
    pub gradient: Words<'a>,
    /// LAMB's raw update goes in the last.
    pub moments: [&'a mut [u32]; 3],
    pub average: &'a mut [u32],
    pub copy: &'a mut [u32],
}

/// Whole blocks of a task, in f32 but for the moments.
pub(super) struct Run<'a> {
    pub first: usize,
    /// The elements that are the tensor's. The rest, of a last block, start as 0 and are dropped.
    pub len: usize,
    pub weights: &'a mut [u32],
    pub gradient: &'a [u32],
    pub moments: [&'a mut [u32]; 3],
    pub average: &'a mut [u32],
}

impl Task<'_> {
    pub fn zero_gradient(&mut self) {
        if let Words::Unique(words) = &mut self.gradient {
            words.fill(0);
        }
    }

    /// Hands `pass` all of the task in runs. The half copy then follows the weights, if `moves`.
    pub fn runs(&mut self, level: Level, moves: bool, pass: &mut dyn FnMut(Run<'_>)) {
        /// Halves are converted this many at a time, within the first-level cache.
        const STRIP: usize = 1024;
        let (len, [_, gradient, .., copy]) = (self.weights.len(), self.packings);
        let mut widened = vec![0; if gradient.is_packed() { STRIP } else { 0 }];
        let (whole, most) = (
            len - len % BLOCK,
            if gradient.is_packed() || copy.is_packed() { STRIP } else { usize::MAX },
        );

        for part in split(0..whole, most).chain(split(whole..len, BLOCK)) {
            let words = |packing: Packing| packing.words(part.start)..packing.words(part.end);
            let mut given = &self.gradient.as_slice()[words(gradient)];
            if gradient.is_packed() {
                widen(level, gradient, given, &mut widened);
                given = &widened[..part.len()];
            }
            let mut packings = self.packings[slot::MOMENTS].iter();
            let moments = self.moments.each_mut().map(|moment| {
                packings
                    .next()
                    .and_then(|&packing| moment.get_mut(words(packing)))
                    .unwrap_or_default()
            });
            let run = Run {
                first: self.first + part.start,
                len: part.len(),
                weights: &mut self.weights[part.clone()],
                gradient: given,
                moments,
                average: self.average.get_mut(part.clone()).unwrap_or_default(),
            };
            if part.start < whole {
                pass(run)
            } else {
                padded(run, pass)
            }
            if moves && copy.is_packed() {
                narrow(level, copy, &self.weights[part.clone()], &mut self.copy[words(copy)]);
            }
        }
    }
}

/// Runs a pass on copies of the last few elements that fill a block.
fn padded(run: Run<'_>, pass: &mut dyn FnMut(Run<'_>)) {
    let Run { first, len, weights, gradient, moments: [m, v, third], average } = run;
    let copy = |array: &[u32]| {
        let mut block = [0; BLOCK];
        block[..array.len()].copy_from_slice(array);
        block
    };
    let arrays = [weights, m, v, third, average];
    let (mut blocks, gradient) = (arrays.each_ref().map(|array| copy(array)), &copy(gradient));
    let mut lens = arrays.iter().map(|array| if array.is_empty() { 0 } else { BLOCK });
    let [weights, m, v, third, average] =
        blocks.each_mut().map(|block| &mut block[..lens.next().unwrap_or(0)]);
    pass(Run { first, len, weights, gradient, moments: [m, v, third], average });
    for (array, block) in arrays.into_iter().zip(&blocks) {
        array.copy_from_slice(&block[..array.len()]);
    }
}

fn widen(level: Level, packing: Packing, words: &[u32], wide: &mut [u32]) {
    let wide = &mut wide[..2 * words.len()];
    if packing == Packing::F16 {
        bytemuck::cast_slice::<_, f16>(words).convert_to_f32_slice(bytemuck::cast_slice_mut(wide));
    } else {
        let pairs = wide.iter_mut().zip(bytemuck::cast_slice::<_, u16>(words));
        dispatch!(level, _simd => pairs.for_each(|(bits, &half)| *bits = u32::from(half) << 16));
    }
}

fn narrow(level: Level, packing: Packing, weights: &[u32], words: &mut [u32]) {
    let weights: &[f32] = bytemuck::cast_slice(weights);
    if packing == Packing::F16 {
        bytemuck::cast_slice_mut::<_, f16>(words)[..weights.len()].convert_from_f32_slice(weights);
    } else {
        let pairs = bytemuck::cast_slice_mut(words).iter_mut().zip(weights);
        dispatch!(level, _simd => pairs.for_each(|(half, &x)| *half = bf16::from_f32(x)));
    }
}
