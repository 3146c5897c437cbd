//! The quantised copy of a dictionary.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use fearless_simd::{Level, dispatch, i32x16, prelude::*};

use super::quantise::{UNIT, largest_in_range, padded, quantise, whole};
use crate::{
    Result,
    backend::cpu::{lanes::Squares, parallel, source::Source},
    memory::zeroed,
    search::tiles::PANEL,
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

/// Each atom as a scale times 13-bit codes, in two planes of bytes. Many rows are bound by
/// arithmetic and use both, for the fewest candidates; a few are bound by memory and read only the
/// coarse plane.
pub(crate) struct Screen {
    pub(super) coarse: Vec<Line>,
    pub(super) remainders: Vec<Line>,
    pub(super) panels: Vec<Bounds>,
    /// Quads in a panel.
    pub(super) quads: usize,
    /// No atom's codes are longer than this, so a row knows how long its own may be.
    pub(super) longest_codes: f64,
    /// Of the values that it was made from.
    pub(super) version: u64,
}

/// The scales and bounds of a panel's atoms. An atom that is out of range has infinite errors.
#[derive(Clone, Copy, Zeroable)]
pub(super) struct Bounds {
    /// Of the fine codes.
    pub scale: [f32; PANEL],
    /// At least the length of the atom, and of either approximation to it.
    pub norm: [f32; PANEL],
    /// At least the error, per unit of a row's length, of quantising the atom and of all rounding.
    pub fine_error: [f32; PANEL],
    pub coarse_error: [f32; PANEL],
}

impl Screen {
    pub(super) fn new(atoms: usize, width: usize) -> Result<Self> {
        let (panels, quads) = (atoms.div_ceil(PANEL), width.div_ceil(4));
        Ok(Self {
            coarse: zeroed(panels * quads)?,
            remainders: zeroed(panels * quads)?,
            panels: zeroed(panels)?,
            quads,
            longest_codes: 1.0,
            version: 0,
        })
    }

    pub(super) fn bytes(&self) -> u64 {
        (2 * size_of_val(&*self.coarse) + size_of_val(&*self.panels)) as u64
    }

    /// Quantises every panel that holds one of `atoms`.
    pub(super) fn quantise(&mut self, level: Level, source: &Source<'_>, atoms: Range<usize>) {
        let (first, end) = (atoms.start / PANEL, atoms.end.div_ceil(PANEL));
        let planes = [&mut self.coarse, &mut self.remainders];
        let [coarse, remainders] = planes.map(|plane| plane.chunks_mut(self.quads));
        let panels = coarse.zip(remainders).zip(&mut self.panels).enumerate().take(end).skip(first);
        let lengths = parallel::map(panels, |(index, ((coarse, remainders), bounds))| {
            let (codes, words) = (&mut vec![0.0; 8 * self.quads], &mut vec![0; 2 * self.quads]);
            let mut panel = Panel { coarse, remainders, bounds, codes, words };
            let atoms = index * PANEL..source.count.min((index + 1) * PANEL);
            let lengths = atoms.enumerate().map(|(lane, atom)| {
                dispatch!(level, simd => panel.set(simd, lane, source.values.get(atom)))
            });
            lengths.fold(0.0, f64::max)
        });
        self.longest_codes = lengths.into_iter().fold(self.longest_codes, f64::max);
        self.version = source.values.version;
    }
}

struct Panel<'a> {
    coarse: &'a mut [Line],
    remainders: &'a mut [Line],
    bounds: &'a mut Bounds,
    /// Room for one atom's fine and coarse codes, and for its words in both planes.
    codes: &'a mut [f32],
    words: &'a mut [i32],
}

impl Panel<'_> {
    /// Quantises one atom, and returns a bound on the length of its codes.
    #[inline(always)]
    fn set<S: Simd>(&mut self, simd: S, lane: usize, atom: &[f32]) -> f64 {
        let bounds = &mut *self.bounds;
        let Some(largest) = largest_in_range(atom) else {
            // Whatever codes it had before now count for nothing.
            (bounds.scale[lane], bounds.norm[lane]) = (0.0, 0.0);
            (bounds.fine_error[lane], bounds.coarse_error[lane]) = (f32::INFINITY, f32::INFINITY);
            return 0.0;
        };
        let step = f32::from(1_u8 << FINE_BITS);
        let (scale, norm) = (largest / (127.0 * step), Squares::of(simd, atom).sqrt());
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
