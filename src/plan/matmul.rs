//! Cuts a matrix product into tiles, each of which lies together in memory.

use std::{iter::from_fn, ops::Range};

/// The axes of a product: `C[matrix, row, column] += A[matrix, row, term] · B[matrix, term, column]`.
pub(crate) mod axis {
    pub const MATRIX: usize = 0;
    pub const ROW: usize = 1;
    pub const COLUMN: usize = 2;
    pub const TERM: usize = 3;
}

/// A number for each axis.
pub(crate) type Axes = [usize; 4];

/// The most partial sums that a product keeps.
pub(crate) const WORKING_NUMBERS: usize = 1 << 22;

/// How much one tile may hold.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub matrices: usize,
    /// Of C.
    pub numbers: usize,
    /// The most terms, given its other lengths.
    pub terms: fn(Axes, Self) -> usize,
}

impl Bounds {
    pub const NONE: Self =
        Self { matrices: usize::MAX, numbers: usize::MAX, terms: |_, _| usize::MAX };
}

/// Part of a product. None of its lengths is 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Part {
    pub first: Axes,
    pub lens: Axes,
}

impl Part {
    /// Of C.
    pub fn numbers(&self) -> usize {
        self.lens[..axis::TERM].iter().product()
    }

    /// From its first word to its last, in an operand with these steps along the axes.
    pub fn words(&self, steps: Axes) -> Range<usize> {
        let at =
            |place: Axes| place.into_iter().zip(steps).map(|(i, step)| i * step).sum::<usize>();
        at(self.first)..at(self.first) + at(self.lens.map(|len| len - 1)) + 1
    }

    /// It in parts that are within `bounds`, with each number's terms in ascending order. `room`
    /// says how many words of an operand lie together from one on.
    pub fn tiles(
        self,
        steps: [Axes; 3],
        room: impl Fn(usize, usize) -> usize,
        bounds: Bounds,
    ) -> impl Iterator<Item = Self> {
        let mut left = vec![self];
        from_fn(move || {
            let mut part = left.pop()?;
            while let Some((axis, most)) = (0..3)
                .find_map(|at| part.cut_to_fit(steps[at], |start| room(at, start)))
                .or_else(|| part.cut_within(bounds))
            {
                // Multiples of 4 leave the next part as well aligned as this one.
                let len = if most < 4 { most.max(1) } else { most / 4 * 4 };
                let mut rest = part;
                (rest.first[axis], rest.lens[axis]) =
                    (part.first[axis] + len, part.lens[axis] - len);
                part.lens[axis] = len;
                left.push(rest);
            }
            Some(part)
        })
    }

    /// The outermost axis of an operand that does not lie together, and the length that would.
    fn cut_to_fit(&self, steps: Axes, room: impl Fn(usize) -> usize) -> Option<(usize, usize)> {
        let words = self.words(steps);
        let excess = words.len().checked_sub(room(words.start)).filter(|&excess| excess > 0)?;
        let axis = (0..4).filter(|&axis| self.lens[axis] > 1).max_by_key(|&axis| steps[axis])?;
        Some((axis, self.lens[axis].saturating_sub(excess.div_ceil(steps[axis]))))
    }

    fn cut_within(&self, bounds: Bounds) -> Option<(usize, usize)> {
        let ([matrices, rows, columns, terms], numbers) = (self.lens, self.numbers());
        if matrices > bounds.matrices {
            return Some((axis::MATRIX, bounds.matrices));
        }
        if numbers <= bounds.numbers {
            let most = (bounds.terms)(self.lens, bounds);
            return (terms > most).then_some((axis::TERM, most));
        }
        let longer = if rows >= columns { axis::ROW } else { axis::COLUMN };
        Some(match matrices {
            1 => (longer, (bounds.numbers / rows.min(columns)).max(bounds.numbers.isqrt())),
            _ => (axis::MATRIX, bounds.numbers / (rows * columns)),
        })
    }
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn tiles_take_each_term_once_and_in_order(
        lens in [1..4_usize, 1..14_usize, 1..14_usize, 1..14_usize],
        pieces in [1..300_usize, 1..300_usize, 1..300_usize],
        numbers in 1..200_usize,
    ) {
        let [_, m, n, k] = lens;
        let steps = [[m * k, 1, 0, m], [n * k, 0, k, 1], [m * n, n, 1, 0]];
        let room = |operand: usize, start| pieces[operand] - start % pieces[operand];
        let bounds = Bounds { matrices: 2, numbers, terms: |_, _| 9 };
        let mut taken = vec![0; lens[..3].iter().product()];
        for tile in (Part { first: [0; 4], lens }).tiles(steps, room, bounds) {
            for (operand, words) in steps.map(|steps| tile.words(steps)).into_iter().enumerate() {
                proptest::prop_assert!(words.len() <= room(operand, words.start));
            }
            proptest::prop_assert!(tile.numbers() <= numbers && tile.lens[axis::TERM] <= 9);
            let [_, rows, columns, terms] = tile.lens;
            for i in 0..tile.numbers() {
                let at = i / (rows * columns) * m * n + i / columns % rows * n + i % columns;
                let taken = &mut taken[tile.words(steps[2]).start + at];
                proptest::prop_assert_eq!(*taken, tile.first[axis::TERM]);
                *taken += terms;
            }
        }
        proptest::prop_assert!(taken.iter().all(|&terms| terms == k));
    }
}
