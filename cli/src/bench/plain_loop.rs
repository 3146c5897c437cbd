//! The yardstick for a step on the CPU: a loop that moves the same bytes and computes next to nothing.

use rayon::prelude::*;

const BLOCK: usize = 1 << 15;

/// Weights, a gradient and up to three moments.
pub struct PlainLoop {
    arrays: [Vec<f32>; 5],
    moments: usize,
}

impl PlainLoop {
    pub fn new(len: usize, moments: usize) -> Self {
        Self {
            arrays: std::array::from_fn(|i| vec![1.0; if i < 2 + moments { len } else { 0 }]),
            moments,
        }
    }

    /// Reads the gradient, and reads and writes the weights and the moments.
    pub fn update(&mut self) {
        let [p, g, m, v, third] = &mut self.arrays;
        let [p, g, m, v, third] = [p, g, m, v, third].map(|array| array.par_chunks_mut(BLOCK));
        match self.moments {
            0 => (g, p).into_par_iter().for_each(|(g, p)| add(g, [p])),
            1 => (g, p, m).into_par_iter().for_each(|(g, p, m)| add(g, [p, m])),
            2 => (g, p, m, v).into_par_iter().for_each(|(g, p, m, v)| add(g, [p, m, v])),
            _ => {
                (g, p, m, v, third).into_par_iter().for_each(|(g, p, m, v, t)| add(g, [p, m, v, t]))
            }
        }
    }

    /// LAMB's two passes: the moments from the weights and gradient, then the weights from those.
    pub fn update_twice(&mut self) {
        let [p, g, m, v, _] = &mut self.arrays;
        let blocks = (
            p.par_chunks(BLOCK),
            g.par_chunks(BLOCK),
            m.par_chunks_mut(BLOCK),
            v.par_chunks_mut(BLOCK),
        );
        blocks.into_par_iter().for_each(|(p, g, m, v)| {
            p.iter()
                .zip(g)
                .zip(m.iter_mut().zip(v))
                .for_each(|((p, g), (m, v))| (*m, *v) = (*m + p, *v + g));
        });
        (p.par_chunks_mut(BLOCK), m.par_chunks(BLOCK), v.par_chunks(BLOCK))
            .into_par_iter()
            .for_each(|(p, m, v)| {
                p.iter_mut().zip(m.iter().zip(v)).for_each(|(p, (m, v))| *p += m - v);
            });
    }

    /// Reads the gradient, as clipping must.
    pub fn measure(&self) {
        let blocks = self.arrays[1].par_chunks(BLOCK);
        let sums = blocks.map(|block| block.iter().fold(0, |all, x| all ^ x.to_bits()));
        std::hint::black_box(sums.max());
    }
}

/// One pass over all the arrays together, a cache line at a time.
fn add<const N: usize>(gradient: &[f32], mut arrays: [&mut [f32]; N]) {
    for (line, g) in gradient.as_chunks::<16>().0.iter().enumerate() {
        for array in &mut arrays {
            array[16 * line..][..16].iter_mut().zip(*g).for_each(|(x, g)| *x += g);
        }
    }
}
