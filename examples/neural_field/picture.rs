//! A picture, as points with colours.

pub struct Picture {
    pub width: usize,
    /// Red, green and blue from 0 to 1, row by row.
    pub colours: Vec<f32>,
}

impl Picture {
    /// Rings that grow finer, over a checkerboard.
    pub fn drawn(side: usize) -> Self {
        let colour = |pixel: usize| {
            let [x, y] = [pixel % side, pixel / side].map(|at| at as f32 / side as f32);
            let rings = 0.5 + 0.5 * (90.0 * ((x - 0.4).powi(2) + (y - 0.5).powi(2))).cos();
            let check = ((5.0 * x).floor() + (5.0 * y).floor()) % 2.0;
            [rings * x, 0.7 * rings + 0.3 * check, check * (1.0 - y)]
        };
        Self { width: side, colours: (0..side * side).flat_map(colour).collect() }
    }

    pub fn pixels(&self) -> usize {
        self.colours.len() / 3
    }

    /// Some pixels' places, from 0 to 1, and their colours. Their numbers wrap around.
    pub fn at(&self, pixels: impl Iterator<Item = usize>) -> (Vec<f32>, Vec<f32>) {
        let side = self.width.max(self.pixels() / self.width) as f32;
        let (mut points, mut colours) = (Vec::new(), Vec::new());
        for pixel in pixels.map(|pixel| pixel % self.pixels()) {
            points.extend(
                [pixel % self.width, pixel / self.width].map(|at| (at as f32 + 0.5) / side),
            );
            colours.extend(&self.colours[3 * pixel..][..3]);
        }
        (points, colours)
    }

    /// A step's batch. It depends only on the step, so a resumed run sees the same ones.
    pub fn batch(&self, step: usize, len: usize) -> (Vec<f32>, Vec<f32>) {
        let scattered = |draw: usize| (draw as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        self.at((step * len..(step + 1) * len).map(|draw| scattered(draw) as usize))
    }
}
