//! The quantised copy of a dictionary.

use std::ops::Range;

use bytemuck::Zeroable;
use fearless_simd::{Level, dispatch, prelude::*};

use super::quantise::{UNIT, padded, quantise, tame_largest};
use crate::{
    Result,
    backend::cpu::{lanes::Squares, parallel, source::Source},
    memory::zeroed,
    search::tiles::PANEL,
};

/// A fine code is its coarse code shifted left by this, plus a remainder.
pub(super) const FINE_BITS: u32 = 5;

/// Four columns of a panel, in a cache line: a pair of codes for each atom, then another.
pub(super) type Quad = [[i8; 2 * PANEL]; 2];

/// Each atom as a scale times 13-bit codes, in two planes of bytes. Many rows are bound by
/// arithmetic and use both, for the fewest candidates; a few are bound by memory and read only the
/// coarse plane.
pub(crate) struct Screen {
    pub(super) coarse: Vec<Quad>,
    pub(super) remainders: Vec<Quad>,
    pub(super) panels: Vec<Bounds>,
    /// Quads in a panel.
    pub(super) quads: usize,
    /// No atom's codes are longer than this, so a row knows how long its own may be.
    pub(super) longest_codes: f64,
    /// Of the values that it was made from.
    pub(super) version: u64,
}

/// The scales and bounds of a panel's atoms. An atom that is not tame has infinite errors.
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
            let scratch = &mut vec![0.0; 8 * self.quads];
            let mut panel = Panel { coarse, remainders, bounds, scratch };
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
    coarse: &'a mut [Quad],
    remainders: &'a mut [Quad],
    bounds: &'a mut Bounds,
    scratch: &'a mut [f32],
}

impl Panel<'_> {
    /// Quantises one atom, and returns a bound on the length of its codes.
    #[inline(always)]
    fn set<S: Simd>(&mut self, simd: S, lane: usize, atom: &[f32]) -> f64 {
        let bounds = &mut *self.bounds;
        let Some(largest) = tame_largest(atom) else {
            // Whatever codes it had before now count for nothing.
            (bounds.scale[lane], bounds.norm[lane]) = (0.0, 0.0);
            (bounds.fine_error[lane], bounds.coarse_error[lane]) = (f32::INFINITY, f32::INFINITY);
            return 0.0;
        };
        let step = f32::from(1_u8 << FINE_BITS);
        let (scale, norm) = (largest / (127.0 * step), Squares::of(simd, atom).sqrt());
        let (fine, coarse) = self.scratch.split_at_mut(4 * self.coarse.len());
        let fine_lost = quantise(simd, atom, norm, scale, fine);
        let coarse_lost = quantise(simd, atom, norm, scale * step, coarse);

        let planes =
            self.coarse.as_flattened_mut().iter_mut().zip(self.remainders.as_flattened_mut());
        let codes = coarse.as_chunks::<2>().0.iter().zip(fine.as_chunks::<2>().0);
        for ((high, low), (coarse, fine)) in planes.zip(codes) {
            for i in 0..2 {
                high[2 * lane + i] = small_integer(coarse[i]);
                low[2 * lane + i] = small_integer(fine[i] - coarse[i] * step);
            }
        }

        let norm = norm + fine_lost.max(coarse_lost);
        let terms = atom.len() as f64 * UNIT;
        let rounding = (terms / (1.0 - terms) + 8.0 * UNIT) * norm;
        (bounds.scale[lane], bounds.norm[lane]) = (scale, padded(norm));
        bounds.fine_error[lane] = padded(fine_lost + rounding);
        bounds.coarse_error[lane] = padded(coarse_lost + rounding);
        if scale == 0.0 { 0.0 } else { norm / f64::from(scale) }
    }
}

/// A whole number from −128 to 127 as a byte, without the cost of a saturating cast: adding
/// 1.5·2²³ leaves it in the low bits.
#[inline(always)]
fn small_integer(x: f32) -> i8 {
    (x + 12_582_912.0).to_bits() as i8
}
