//! A picture as rows: square patches, each less its own brightness.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Patches overlap as much as they can without being many more than this.
const ENOUGH: usize = 250_000;

/// How a picture becomes pixels. A run keeps its own, and one that names none has the first.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decoding {
    /// Transparency is ignored, and whatever a JPEG lacks is made up.
    #[default]
    Lenient,
    /// The picture is laid on white, and a JPEG must be whole.
    Composited,
}

/// The size of a picture's patches.
#[derive(Clone, Copy)]
pub enum Cut {
    /// So many pixels square.
    Side(usize),
    /// Whatever gives rows of this width.
    Width(usize),
}

pub struct Pixels {
    /// From 0 to 1, line by line, with each pixel's channels together.
    pub values: Vec<f32>,
    pub width: usize,
    pub height: usize,
    pub channels: usize,
}

pub struct Patches {
    pixels: Vec<f32>,
    line: usize,
    channels: usize,
    pub side: usize,
    /// Pixels from one patch to the next.
    stride: usize,
    across: usize,
    down: usize,
}

impl Patches {
    pub fn new(picture: Pixels, cut: Cut) -> Result<Self, String> {
        let Pixels { values: pixels, width, height, channels } = picture;
        let side = match cut {
            Cut::Side(side) => side,
            Cut::Width(width) => (width / channels).isqrt().max(1),
        };
        if side > width.min(height) {
            return Err(format!(
                "the picture is {width}×{height}, too small for patches of {side}×{side}"
            ));
        }
        let stride = (width * height / ENOUGH).isqrt().clamp(1, side);
        let [across, down] = [width, height].map(|len| (len - side) / stride + 1);
        Ok(Self { pixels, line: width * channels, channels, side, stride, across, down })
    }

    pub fn count(&self) -> usize {
        self.across * self.down
    }

    pub fn width(&self) -> usize {
        self.side * self.side * self.channels
    }

    pub fn read(&self, patches: Range<usize>) -> Vec<f32> {
        let mut values = Vec::with_capacity(patches.len() * self.width());
        for patch in patches {
            let [x, y] = [patch % self.across, patch / self.across].map(|at| at * self.stride);
            let start = values.len();
            for line in self.pixels[y * self.line..].chunks(self.line).take(self.side) {
                values.extend_from_slice(&line[x * self.channels..][..self.side * self.channels]);
            }
            let brightness = values[start..].iter().sum::<f32>() / self.width() as f32;
            values[start..].iter_mut().for_each(|x| *x -= brightness);
        }
        values
    }
}
