//! Rows and atoms as the kernels take them.

use fearless_simd::{i16x32, i32x16, prelude::*, u16x32};

use crate::backend::cpu::screen::codes::{FINE_BITS, Line, OFFSET};
use crate::backend::cpu::screen::quantise::whole;

/// The most that a row's code may be, so that adding an atom's to it cannot overflow 16 bits.
pub const MAX_ROW_CODE: f32 = 28_000.0;

/// Four codes of a row, in two words.
pub type RowQuad = [i32; 2];

/// Rows whose sums are gathered before they are judged: a whole number of any kernel's tiles.
pub const BAND: usize = 24;

/// Where a tile's sums go: for each panel, the rows of a band from `first` on.
pub struct Sums<'a> {
    pub panels: &'a mut [[Line; BAND]],
    pub first: usize,
}

/// The sums that a kernel keeps in registers.
#[derive(Clone, Copy)]
pub struct Shape {
    pub rows: usize,
    pub panels: usize,
    /// The first so many rows use Winograd's inner product.
    pub winograd: usize,
}

/// The codes of rows, in tiles that hold their rows' first quads, then their second, and so on.
pub struct PackedRows {
    pub shape: Shape,
    form: Form,
    quads: usize,
    count: usize,
    words: Vec<RowQuad>,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// The even columns, then the odd ones.
    Fine,
    /// The same, for codes that are still offset.
    Coarse,
    /// `256·high + low`: the four high bytes, then the four low ones, all signed.
    CoarseBytes,
}

impl PackedRows {
    pub fn fine(shape: Shape, quads: usize) -> Self {
        Self { shape, form: Form::Fine, quads, count: 0, words: Vec::new() }
    }

    pub fn coarse(as_bytes: bool, quads: usize) -> Self {
        let form = if as_bytes { Form::CoarseBytes } else { Form::Coarse };
        Self { form, ..Self::fine(Shape { rows: 1, panels: 1, winograd: 0 }, quads) }
    }

    pub fn reserve(&mut self, rows: usize) {
        self.words.reserve_exact(rows.next_multiple_of(self.shape.rows) * self.quads);
    }

    /// Adds a row, and returns what the kernels' sums for it will have in excess.
    #[inline(always)]
    pub fn push(&mut self, codes: &[f32]) -> i32 {
        let (len, place) = (self.shape.rows * self.quads, self.count % self.shape.rows);
        let start = self.count / self.shape.rows * len;
        self.words.resize(start + len, RowQuad::default());
        self.count += 1;

        let (mut sum, mut cross_term) = (0_i32, 0_i32);
        let slots = self.words[start + place..].iter_mut().step_by(self.shape.rows);
        for (slot, quad) in slots.zip(codes.as_chunks::<4>().0) {
            let quad = quad.map(|code| whole(code) as i16);
            *slot = match self.form {
                Form::Fine | Form::Coarse => bytemuck::cast([quad[0], quad[2], quad[1], quad[3]]),
                Form::CoarseBytes => {
                    bytemuck::cast([quad.map(|x| ((x + 128) >> 8) as i8), quad.map(|x| x as i8)])
                }
            };
            let [a, b, c, d] = quad.map(i32::from);
            sum = sum.wrapping_add(a + b + c + d);
            cross_term = cross_term.wrapping_add(a * b + c * d);
        }
        match self.form {
            Form::Fine if place < self.shape.winograd => cross_term,
            Form::Fine => 0,
            Form::Coarse | Form::CoarseBytes => sum.wrapping_mul(OFFSET.into()),
        }
    }

    pub fn tiles(&self) -> impl ExactSizeIterator<Item = &[RowQuad]> {
        self.words.chunks_exact(self.shape.rows * self.quads)
    }
}

/// The fine codes of a few panels in 16 bits, unpacked once for all the rows that meet them.
pub struct FineStrip {
    /// For each quad, for each panel: the even columns, then the odd ones.
    pub codes: Vec<[Line; 2]>,
    /// For each panel, its atoms' `−Σ even·odd`.
    pub cross_terms: Vec<Line>,
}

impl FineStrip {
    pub fn new(Shape { panels, .. }: Shape, quads: usize) -> Self {
        let zero = Line::default();
        Self { codes: vec![[zero; 2]; panels * quads], cross_terms: vec![zero; panels] }
    }

    /// Takes as many panels as the planes have, up to the strip's.
    #[inline(always)]
    pub fn unpack<S: Simd>(&mut self, simd: S, coarse: &[Line], remainders: &[Line]) {
        const OFFSETS: i16 = ((OFFSET as i16) << FINE_BITS) + OFFSET as i16;
        let panels = self.cross_terms.len();
        let quads = self.codes.len() / panels;
        let planes = coarse.chunks_exact(quads).zip(remainders.chunks_exact(quads));
        for (panel, (coarse, remainders)) in planes.take(panels).enumerate() {
            let mut cross_terms = i32x16::splat(simd, 0);
            for (fine, (coarse, rest)) in
                self.codes.chunks_exact_mut(panels).zip(coarse.iter().zip(remainders))
            {
                let (coarse, rest) = (widened(simd, coarse), widened(simd, rest));
                let even = (coarse[0] << FINE_BITS) + rest[0] - OFFSETS;
                let odd = (coarse[1] << FINE_BITS) + rest[1] - OFFSETS;
                fine[panel] =
                    [Line::of(even.bitcast::<i32x16<S>>()), Line::of(odd.bitcast::<i32x16<S>>())];
                cross_terms -= even.pairwise_dot_product(odd);
            }
            self.cross_terms[panel] = Line::of(cross_terms);
        }
    }
}

/// The even and the odd columns of a plane's line, still offset.
#[inline(always)]
pub fn widened<S: Simd>(simd: S, line: &Line) -> [i16x32<S>; 2] {
    let pairs: u16x32<S> = line.load(simd).bitcast();
    let (low, high) = ((pairs & 0xff).bitcast(), (pairs >> 8).bitcast());
    if cfg!(target_endian = "little") { [low, high] } else { [high, low] }
}
