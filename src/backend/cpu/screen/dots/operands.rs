//! Rows and atoms as the kernels take them.

use fearless_simd::{i16x32, i32x16, prelude::*, u16x32};

use crate::backend::cpu::screen::{
    codes::{FINE_BITS, Line, OFFSET},
    quantise::whole,
};

/// Rows whose sums are gathered before they are judged: a whole number of any kernel's tiles.
pub const BAND: usize = 24;

/// Where a tile's sums go: for each panel, the rows of a band from `first` on.
pub struct Sums<'a> {
    pub panels: &'a mut [[Line; BAND]],
    pub first: usize,
}

/// What a kernel multiplies, and the sums that it keeps in registers.
#[derive(Clone, Copy)]
pub struct Shape {
    pub form: Form,
    pub rows: usize,
    pub panels: usize,
    /// The first so many rows use Winograd's inner product.
    pub winograd: usize,
}

impl Shape {
    pub const fn new(form: Form, rows: usize, panels: usize) -> Self {
        Self { form, rows, panels, winograd: 0 }
    }

    /// Where a word of one of so many vectors goes, when they take turns a step at a time.
    #[inline(always)]
    fn place(self, word: usize, vector: usize, vectors: usize) -> usize {
        match self.form.step() {
            1 => word * vectors + vector,
            _ => (word / 2 * vectors + vector) * 2 + word % 2,
        }
    }
}

/// How a row's codes are held, and which of the atoms' they meet.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(dead_code, reason = "each processor has only some")]
pub enum Form {
    /// In 16 bits, a quad's even columns and then its odd ones, against the fine codes.
    Fine,
    /// The same against the coarse codes as they are stored, with their offset.
    Coarse,
    /// The same as `256·high + low`: a quad's high bytes and then its low ones, all signed.
    CoarseBytes,
    /// In signed bytes, against the coarse codes as they are stored.
    Bytes,
    /// The same against those without their offset.
    SignedBytes,
    /// As `Bytes`, for a kernel that first sums a pair of columns from each of two quads in 16 bits.
    PairedBytes,
}

impl Form {
    /// The words of a vector that a kernel takes at a time.
    #[inline(always)]
    fn step(self) -> usize {
        if matches!(self, Self::Bytes | Self::SignedBytes) { 1 } else { 2 }
    }

    #[inline(always)]
    fn words(self, quads: usize) -> usize {
        match self {
            Self::Fine | Self::Coarse | Self::CoarseBytes => 2 * quads,
            _ => quads.next_multiple_of(self.step()),
        }
    }

    /// The least scale at which a row's codes fit, given its largest magnitude.
    #[inline(always)]
    pub fn least_scale(self, row: &[f32], largest: f32) -> f32 {
        match self {
            // Winograd's method adds an atom's code to it, still in 16 bits.
            Self::Fine | Self::Coarse | Self::CoarseBytes => largest / 28_000.0,
            Self::Bytes | Self::SignedBytes => largest / 127.0,
            // The codes of one sign among four may add up to 128, of which rounding may add 2.
            Self::PairedBytes => {
                let (whole, rest) = row.as_chunks::<8>();
                let mut last = [0.0; 8];
                last[..rest.len()].copy_from_slice(rest);
                let mut most = 0.0_f32;
                for &[a, b, c, d, e, f, g, h] in whole.iter().chain([&last]) {
                    for [a, b, c, d] in [[a, b, e, f], [c, d, g, h]] {
                        let twice = a.abs() + b.abs() + c.abs() + d.abs() + (a + b + c + d).abs();
                        most = if twice > most { twice } else { most };
                    }
                }
                most / (2.0 * 126.0)
            }
        }
    }
}

/// The codes of rows, in tiles that hold their rows' first steps, then their second, and so on.
pub struct PackedRows {
    pub shape: Shape,
    tile_words: usize,
    count: usize,
    words: Vec<i32>,
}

impl PackedRows {
    pub fn new(shape: Shape, quads: usize, rows: usize) -> Self {
        let tile_words = shape.rows * shape.form.words(quads);
        Self { shape, tile_words, count: 0, words: vec![0; rows.div_ceil(shape.rows) * tile_words] }
    }

    /// Adds a row, and returns what the kernels' sums for it will have in excess.
    #[inline(always)]
    pub fn push(&mut self, codes: &[f32]) -> i32 {
        let (shape, row) = (self.shape, self.count % self.shape.rows);
        let tile = &mut self.words[self.count / shape.rows * self.tile_words..];
        self.count += 1;

        let (mut sum, mut cross_term) = (0_i32, 0_i32);
        for (at, quad) in codes.as_chunks::<4>().0.iter().enumerate() {
            let quad = quad.map(|code| whole(code) as i16);
            let low = bytemuck::cast(quad.map(|x| x as i8));
            let mut put = |word, value| tile[shape.place(word, row, shape.rows)] = value;
            match shape.form {
                Form::Fine | Form::Coarse => {
                    put(2 * at, bytemuck::cast([quad[0], quad[2]]));
                    put(2 * at + 1, bytemuck::cast([quad[1], quad[3]]));
                }
                Form::CoarseBytes => {
                    put(2 * at, bytemuck::cast(quad.map(|x| ((x + 128) >> 8) as i8)));
                    put(2 * at + 1, low);
                }
                Form::Bytes | Form::SignedBytes | Form::PairedBytes => put(at, low),
            }
            let [a, b, c, d] = quad.map(i32::from);
            sum = sum.wrapping_add(a + b + c + d);
            cross_term = cross_term.wrapping_add(a * b + c * d);
        }
        match shape.form {
            Form::Fine if row < shape.winograd => cross_term,
            Form::Fine | Form::SignedBytes => 0,
            _ => sum.wrapping_mul(OFFSET.into()),
        }
    }

    pub fn tiles(&self) -> impl ExactSizeIterator<Item = &[i32]> {
        self.words.chunks_exact(self.tile_words)
    }
}

/// The codes of a few panels, laid out once for all the rows that meet them.
pub struct Strip {
    pub shape: Shape,
    quads: usize,
    /// The panels take turns, as the rows of a tile do.
    pub lines: Vec<Line>,
    /// For each panel of fine codes, its atoms' `−Σ even·odd`.
    pub cross_terms: Vec<Line>,
}

impl Strip {
    pub fn new(shape: Shape, quads: usize) -> Self {
        let [lines, cross_terms] =
            [shape.form.words(quads), 1].map(|each| vec![Line::default(); shape.panels * each]);
        Self { shape, quads, lines, cross_terms }
    }

    /// Takes as many panels as the planes have, up to the strip's.
    #[inline(always)]
    pub fn unpack<S: Simd>(&mut self, simd: S, coarse: &[Line], remainders: &[Line]) {
        const OFFSETS: i16 = ((OFFSET as i16) << FINE_BITS) + OFFSET as i16;
        let (shape @ Shape { form, panels, .. }, quads) = (self.shape, self.quads);
        let planes = coarse.chunks_exact(quads).zip(remainders.chunks_exact(quads));
        for (panel, (coarse, remainders)) in planes.take(panels).enumerate() {
            if form != Form::Fine {
                let signs = i32::from_ne_bytes([OFFSET * u8::from(form == Form::SignedBytes); 4]);
                for (quad, line) in coarse.iter().enumerate() {
                    self.lines[shape.place(quad, panel, panels)] =
                        Line::of(line.load(simd) ^ signs);
                }
                continue;
            }
            let mut cross_terms = i32x16::splat(simd, 0);
            let steps = self.lines.as_chunks_mut().0.chunks_exact_mut(panels);
            for (fine, (coarse, rest)) in steps.zip(coarse.iter().zip(remainders)) {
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
