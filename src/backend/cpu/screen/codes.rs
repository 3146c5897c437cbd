//! Making the quantised copy of a dictionary.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use fearless_simd::{Level, dispatch, i32x16, prelude::*};

use super::{
    centre::{self, Rest},
    quantise::{AXIS_REACH, UNIT, padded, quantise, whole},
};
use crate::{
    Result,
    backend::{
        cpu::{parallel, source::Source},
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
/// With a centre one more line follows: half of each atom's squared distance from it, or else how far
/// each goes along the axis.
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
    /// Quantises every panel that holds one of the `changed` atoms.
    pub(super) fn quantise(
        &mut self,
        level: Level,
        source: &Source<'_>,
        changed: &[Range<usize>],
    ) -> Result<()> {
        let all = 0..source.count;
        self.written = changed.iter().map(Range::len).fold(self.written, usize::saturating_add);
        // Once most atoms are newer than the centre, a new one costs no more than they did.
        let mut is_moved = false;
        if self.written >= source.count - source.count / 4 {
            let centre = dispatch!(level, simd => centre::choose(simd, source));
            if centre.len() != self.centre.len() {
                self.blocks.clear();
            }
            is_moved = centre != self.centre;
            (self.centre, self.written) = (centre, 0);
        }
        self.reserve(source.format, source.count)?;
        for atoms in if is_moved { std::slice::from_ref(&all) } else { changed } {
            self.quantise_run(level, source, &(atoms.start..atoms.end.min(source.count)));
        }
        Ok(())
    }

    fn quantise_run(&mut self, level: Level, source: &Source<'_>, atoms: &Range<usize>) {
        /// Panels that share one thread's working memory.
        const TASK: usize = 8;
        let (format, mut panels) = (source.format, Vec::new());
        let words = self.own_panel_words(format);
        for block in &mut self.blocks {
            let (own, first) = (block.share_of(atoms), block.panels.start);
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
        let (centre, quads) = (&self.centre[..], words[0] / PANEL);
        let lengths = parallel::map(panels.chunks_mut(TASK), |task| {
            let (codes, words) = (&mut vec![0.0; 8 * quads], &mut vec![0; 2 * quads]);
            let (widened, room) = (&mut vec![0.0; format.width], &mut vec![0.0; centre.len()]);
            let mut longest = 0.0_f64;
            for (index, ((coarse, remainders), bounds)) in task {
                let (bounds, terms) = bounds.split_at_mut(Bounds::WORDS);
                let mut panel = Panel {
                    coarse: bytemuck::cast_slice_mut(coarse),
                    remainders: bytemuck::cast_slice_mut(remainders),
                    bounds: &mut bytemuck::cast_slice_mut(bounds)[0],
                    terms: bytemuck::cast_slice_mut(terms),
                    codes,
                    words,
                };
                for atom in *index * PANEL..source.count.min((*index + 1) * PANEL) {
                    longest = longest.max(dispatch!(level, simd => {
                        let values = source.values(simd, source.record(atom), widened);
                        let rest = Rest::of(simd, format.metric, [values, centre], room);
                        panel.set(simd, atom % PANEL, format.metric, rest)
                    }));
                }
            }
            longest
        });
        self.longest = lengths.into_iter().fold(self.longest, f64::max);
    }
}

struct Panel<'a> {
    coarse: &'a mut [Line],
    remainders: &'a mut [Line],
    bounds: &'a mut Bounds,
    /// The line after the bounds, if there is one.
    terms: &'a mut [f32],
    /// Room for one atom's fine and coarse codes, and for its words in both planes.
    codes: &'a mut [f32],
    words: &'a mut [i32],
}

impl Panel<'_> {
    /// Quantises one atom, and returns a bound on the length of its codes.
    #[inline(always)]
    fn set<S: Simd>(
        &mut self,
        simd: S,
        lane: usize,
        metric: Metric,
        rest: Option<Rest<'_>>,
    ) -> f64 {
        let bounds = &mut *self.bounds;
        if let Some(term) = self.terms.get_mut(lane) {
            *term = rest.as_ref().map_or(0.0, |rest| match metric {
                Metric::Distance => (rest.squares / 2.0) as f32,
                _ => rest.along,
            });
        }
        let Some(Rest { values: atom, largest, squares, whole_norm, .. }) = rest else {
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
        (bounds.scale[lane], bounds.norm[lane]) =
            (scale, padded(norm.max(whole_norm / AXIS_REACH)));
        bounds.fine_error[lane] = padded(fine_lost + rounding);
        bounds.coarse_error[lane] = padded(coarse_lost + rounding);
        if scale == 0.0 { 0.0 } else { norm / f64::from(scale) }
    }
}

#[inline(always)]
fn stored(code: f32) -> u8 {
    (whole(code) as u8).wrapping_add(OFFSET)
}
