//! The kernels' sums beside those of a plain loop. Few machines can run all the kernels, so an engine
//! tries its own before it trusts them.

use fearless_simd::{Level, dispatch, prelude::*};

use super::{BAND, Dots, Form, PackedRows, Resolution, Shape, Strip, Sums};
use crate::{
    backend::cpu::screen::codes::{FINE_BITS, Line, OFFSET},
    plan::search::tiles::PANEL,
};

/// Whether every resolution's sums are right, for vectors of so many quads.
pub fn is_given(level: Level, dots: Dots, quads: usize) -> bool {
    [Resolution::Fine, Resolution::Coarse, Resolution::Bytes].into_iter().all(|resolution| {
        let Some(shape) = dispatch!(level, simd => shape_of(simd, dots, resolution)) else {
            return true;
        };
        let case = Case::new(shape, quads);
        dispatch!(level, simd => case.sums(simd, dots, resolution)) == case.plain_sums()
    })
}

#[inline(always)]
fn shape_of<S: Simd>(_: S, dots: Dots, resolution: Resolution) -> Option<Shape> {
    dots.shape::<S>(resolution)
}

/// A tile of rows and a strip.
struct Case {
    shape: Shape,
    quads: usize,
    rows: Vec<Vec<f32>>,
    /// The coarse codes and the remainders, in the order of their planes.
    planes: [Vec<i32>; 2],
}

impl Case {
    fn new(shape: Shape, quads: usize) -> Self {
        let mut state = quads as u32;
        // Half the numbers are at the ends of their range.
        let mut draw = |len: usize, most: f32| {
            Vec::from_iter((0..len).map(|_| {
                state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                (state as i32 as f32 / (1 << 30) as f32).clamp(-1.0, 1.0) * most
            }))
        };
        let planes = [127.0, 17.0].map(|most| {
            let codes = draw(shape.panels * quads * 4 * PANEL, most);
            Vec::from_iter(codes.into_iter().map(|code| code as i32))
        });
        let rows = (0..shape.rows).map(|_| {
            let row = draw(4 * quads, 1.0);
            let scale = shape.form.least_scale(&row, 1.0);
            Vec::from_iter(row.iter().map(|x| (x / scale).round()))
        });
        Self { shape, quads, rows: rows.collect(), planes }
    }

    /// For each row, for each atom.
    fn plain_sums(&self) -> Vec<i32> {
        let ([coarse, remainders], mut sums) = (&self.planes, Vec::new());
        for row in &self.rows {
            sums.extend((0..self.shape.panels * PANEL).map(|atom| {
                row.iter().enumerate().fold(0_i32, |sum, (column, &x)| {
                    let line = atom / PANEL * self.quads + column / 4;
                    let at = (line * PANEL + atom % PANEL) * 4 + column % 4;
                    sum.wrapping_add(match self.shape.form {
                        Form::Fine => x as i32 * ((coarse[at] << FINE_BITS) + remainders[at]),
                        _ => x as i32 * coarse[at],
                    })
                })
            }));
        }
        sums
    }

    #[inline(always)]
    fn sums<S: Simd>(&self, simd: S, dots: Dots, resolution: Resolution) -> Vec<i32> {
        let Self { shape, quads, .. } = *self;
        let [coarse, remainders] = self.planes.each_ref().map(|codes| {
            let bytes = Vec::from_iter(codes.iter().map(|code| (code + i32::from(OFFSET)) as u8));
            bytemuck::pod_collect_to_vec::<u8, Line>(&bytes)
        });
        let mut packed = PackedRows::new(shape, quads, shape.rows);
        let excess = Vec::from_iter(self.rows.iter().map(|row| packed.push(row)));
        let (mut strip, mut sums) =
            (Strip::new(shape, quads), vec![[Line::default(); BAND]; shape.panels]);
        for tile in packed.tiles() {
            if resolution == Resolution::Coarse {
                sums[0][0] = dots.coarse(simd, tile, &coarse);
            } else {
                strip.unpack(simd, &coarse, &remainders);
                dots.tile(simd, tile, &strip, Sums { panels: &mut sums, first: 0 });
            }
        }
        let of_row = |(row, &excess): (usize, &i32)| {
            sums.iter().flat_map(move |band| band[row].0.map(|sum| sum.wrapping_sub(excess)))
        };
        excess.iter().enumerate().flat_map(of_row).collect()
    }
}
