//! Making the quantised copy of a dictionary.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use fearless_simd::{Level, dispatch, i32x16, prelude::*};

use super::{
    candidates::nth_largest,
    quantise::{UNIT, centred, largest_in_range, padded, quantise, whole},
};
use crate::{
    Result,
    backend::{
        cpu::{lanes::Squares, parallel, source::Source},
        host::Codes,
    },
    plan::search::{Metric, tiles::PANEL},
};

/// A fine code is its coarse code shifted left by this, plus a remainder.
pub(super) const FINE_BITS: u32 = 5;

/// What is added to a coarse code or a remainder to store it in an unsigned byte.
pub(super) const OFFSET: u8 = 128;

/// A word for each atom of a panel, on a cache line. In a plane, a word is a quad: the bytes of four
/// columns, as the dot-product instructions take them.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Line(pub [i32; PANEL]);

impl Line {
    #[inline(always)]
    pub fn of<S: Simd>(words: i32x16<S>) -> Self {
        Self(words.to_array())
    }

    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S) -> i32x16<S> {
        i32x16::load_array_ref(simd, &self.0)
    }
}

/// The scales and bounds of a panel's atoms. An atom that is out of range has infinite errors.
///
/// For distances one more line follows: half of each atom's squared distance from the centre.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Bounds {
    /// Of the fine codes.
    pub scale: [f32; PANEL],
    /// At least the length of the atom, and of either approximation to it.
    pub norm: [f32; PANEL],
    /// At least the error, per unit of a row's length, of quantising the atom and of all rounding.
    pub fine_error: [f32; PANEL],
    pub coarse_error: [f32; PANEL],
}

impl Bounds {
    pub const WORDS: usize = size_of::<Self>() / 4;
}

impl Codes {
    /// Quantises every panel that holds one of `atoms`.
    pub(super) fn quantise(
        &mut self,
        level: Level,
        source: &Source<'_>,
        mut atoms: Range<usize>,
    ) -> Result<()> {
        let format = source.format;
        self.reserve(format, source.count)?;
        if format.metric == Metric::Distance {
            self.written = self.written.saturating_add(atoms.len());
        }
        // Once most atoms are newer than the centre, a new one costs no more than they did.
        if self.written >= source.count - source.count / 4 {
            (self.centre, self.written, atoms) = (centre(source), 0, 0..source.count);
        }

        let (words, mut panels) = (Self::panel_words(format), Vec::new());
        for block in &mut self.blocks {
            let (own, first) = (block.share_of(&atoms), block.panels.start);
            if own.is_empty() {
                continue;
            }
            let own = own.start / PANEL..own.end.div_ceil(PANEL);
            let [coarse, remainders, bounds] = &mut block.planes;
            let [coarse, remainders, bounds] =
                [(coarse, words[0]), (remainders, words[1]), (bounds, words[2])].map(
                    |(plane, words)| {
                        plane.words_mut()[(own.start - first) * words..].chunks_mut(words)
                    },
                );
            panels.extend(own.zip(coarse.zip(remainders).zip(bounds)));
        }
        let centre = &self.centre[..];
        let lengths = parallel::map(panels.into_iter(), |(index, ((coarse, rest), bounds))| {
            let [coarse, remainders] = [coarse, rest].map(bytemuck::cast_slice_mut::<_, Line>);
            let (bounds, half_squares) = bounds.split_at_mut(Bounds::WORDS);
            let mut panel = Panel {
                codes: &mut vec![0.0; 8 * coarse.len()],
                words: &mut vec![0; 2 * coarse.len()],
                bounds: &mut bytemuck::cast_slice_mut(bounds)[0],
                half_squares: bytemuck::cast_slice_mut(half_squares),
                coarse,
                remainders,
            };
            let mut rooms = vec![0.0; 2 * format.width];
            let (widened, room) = rooms.split_at_mut(format.width);
            let atoms = index * PANEL..source.count.min((index + 1) * PANEL);
            let lengths = atoms.enumerate().map(|(lane, atom)| {
                dispatch!(level, simd => {
                    panel.set(simd, lane, centred(source.values(atom, widened), centre, room))
                })
            });
            lengths.fold(0.0, f64::max)
        });
        self.longest = lengths.into_iter().fold(self.longest, f64::max);
        self.version = source.version();
        Ok(())
    }
}

/// Each column's median in a sample of the unmasked atoms, which no outlier can drag away.
fn centre(source: &Source<'_>) -> Vec<f32> {
    const SAMPLE: usize = 127;
    let width = source.format.width;
    let (mut columns, mut room) = (vec![[0.0; SAMPLE]; width], vec![0.0; width]);
    let live = || (0..source.count).filter(|&atom| !source.is_masked(atom));
    let (count, mut ranked) = (live().count() as u64, (0..).zip(live()).peekable());
    for index in 0..SAMPLE {
        while ranked.next_if(|&(rank, _)| rank < index as u64 * count / SAMPLE as u64).is_some() {}
        let Some(&(_, atom)) = ranked.peek() else { break };
        let atom = source.values(atom, &mut room);
        for (column, &x) in columns.iter_mut().zip(atom) {
            column[index] = if x.is_finite() { x } else { 0.0 };
        }
    }
    columns.iter().map(|column| nth_largest(column, SAMPLE.div_ceil(2))).collect()
}

struct Panel<'a> {
    coarse: &'a mut [Line],
    remainders: &'a mut [Line],
    bounds: &'a mut Bounds,
    half_squares: &'a mut [f32],
    /// Room for one atom's fine and coarse codes, and for its words in both planes.
    codes: &'a mut [f32],
    words: &'a mut [i32],
}

impl Panel<'_> {
    /// Quantises one atom, and returns a bound on the length of its codes.
    #[inline(always)]
    fn set<S: Simd>(&mut self, simd: S, lane: usize, atom: &[f32]) -> f64 {
        let bounds = &mut *self.bounds;
        let (largest, squares) = (largest_in_range(atom), Squares::of(simd, atom));
        if let Some(half_square) = self.half_squares.get_mut(lane) {
            *half_square = largest.map_or(0.0, |_| (squares / 2.0) as f32);
        }
        let Some(largest) = largest else {
            // Whatever codes it had before now count for nothing.
            (bounds.scale[lane], bounds.norm[lane]) = (0.0, 0.0);
            (bounds.fine_error[lane], bounds.coarse_error[lane]) = (f32::INFINITY, f32::INFINITY);
            return 0.0;
        };
        let step = f32::from(1_u8 << FINE_BITS);
        let (scale, norm) = (largest / (127.0 * step), squares.sqrt());
        let (fine, coarse) = self.codes.split_at_mut(4 * self.coarse.len());
        let fine_lost = quantise(simd, atom, norm, scale, fine);
        let coarse_lost = quantise(simd, atom, norm, scale * step, coarse);

        let (high, low) = self.words.split_at_mut(self.coarse.len());
        let bytes = bytemuck::cast_slice_mut(high).iter_mut().zip(bytemuck::cast_slice_mut(low));
        for ((high, low), (&coarse, &fine)) in bytes.zip(coarse.iter().zip(&*fine)) {
            (*high, *low) = (stored(coarse), stored(fine - coarse * step));
        }
        self.coarse.iter_mut().zip(high).for_each(|(line, word)| line.0[lane] = *word);
        self.remainders.iter_mut().zip(low).for_each(|(line, word)| line.0[lane] = *word);

        let norm = norm + fine_lost.max(coarse_lost);
        let terms = atom.len() as f64 * UNIT;
        let rounding = (terms / (1.0 - terms) + 8.0 * UNIT) * norm;
        (bounds.scale[lane], bounds.norm[lane]) = (scale, padded(norm));
        bounds.fine_error[lane] = padded(fine_lost + rounding);
        bounds.coarse_error[lane] = padded(coarse_lost + rounding);
        if scale == 0.0 { 0.0 } else { norm / f64::from(scale) }
    }
}

#[inline(always)]
fn stored(code: f32) -> u8 {
    (whole(code) as u8).wrapping_add(OFFSET)
}
