//! Rows that the host names, with a gradient for just those.

use crate::numbers::BLOCK;

/// Rows of a tensor, which may repeat, each with a row of gradient.
pub(crate) struct Lookup<'a> {
    /// Each row of the tensor with its row of `gradient`, in ascending order of both.
    pub pairs: Vec<[u32; 2]>,
    pub gradient: &'a [f32],
    pub width: usize,
}

impl<'a> Lookup<'a> {
    pub fn new(rows: &[u32], gradient: &'a [f32], width: usize) -> Self {
        let pairs = Vec::from_iter(rows.iter().zip(0..).map(|(&row, place)| [row, place]));
        Self { pairs: if rows.is_sorted() { pairs } else { by_row(pairs) }, gradient, width }
    }

    pub fn gradient_at(&self, place: u32) -> &'a [f32] {
        &self.gradient[place as usize * self.width..][..self.width]
    }

    /// Appends each row's gradient once, in the order of the rows. Repeats are summed as they were given.
    pub fn append_sums(&self, to: &mut Vec<u32>) {
        for repeats in self.pairs.chunk_by(|a, b| a[0] == b[0]) {
            let start = to.len();
            to.extend_from_slice(bytemuck::cast_slice(self.gradient_at(repeats[0][1])));
            for &[_, place] in &repeats[1..] {
                let sums: &mut [f32] = bytemuck::cast_slice_mut(&mut to[start..]);
                sums.iter_mut().zip(self.gradient_at(place)).for_each(|(sum, g)| *sum += g);
            }
        }
    }
}

/// A stable radix sort. Comparing would take a fifth as long as the step itself.
fn by_row(mut pairs: Vec<[u32; 2]>) -> Vec<[u32; 2]> {
    const DIGIT: u32 = 10;
    let used = pairs.iter().fold(0, |used, [row, _]| used | row);
    let mut sorted = pairs.clone();
    for shift in (0..u32::BITS - used.leading_zeros()).step_by(DIGIT as usize) {
        let digit = |row: u32| (row >> shift) as usize % (1 << DIGIT);
        let mut next = [0_u32; 1 << DIGIT];
        pairs.iter().for_each(|&[row, _]| next[digit(row)] += 1);
        next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        for &pair in &pairs {
            let at = &mut next[digit(pair[0])];
            (sorted[*at as usize], *at) = (pair, *at + 1);
        }
        std::mem::swap(&mut pairs, &mut sorted);
    }
    pairs
}

/// A bit for each of `count` rows, set for those in `rows`.
pub(crate) fn row_bits(count: usize, rows: impl IntoIterator<Item = u32>) -> Vec<u32> {
    let mut bits = vec![0; count.div_ceil(BLOCK)];
    rows.into_iter().for_each(|row| bits[row as usize / BLOCK] |= 1 << (row as usize % BLOCK));
    bits
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn pairs_ascend(rows in prop::collection::vec(prop_oneof![0..9_u32, any::<u32>()], 0..99)) {
            let mut want = Vec::from_iter(rows.iter().zip(0..).map(|(&row, place)| [row, place]));
            want.sort_unstable();
            prop_assert_eq!(Lookup::new(&rows, &[], 0).pairs, want);
        }
    }
}
