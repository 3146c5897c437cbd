//! A picture as rows: square patches, each less its own brightness.

use std::ops::Range;

use image::{DynamicImage, Rgb, RgbImage};

/// Patches overlap as much as they can without being many more than this.
const ENOUGH: usize = 250_000;

pub fn channels(picture: &DynamicImage) -> usize {
    if picture.color().has_color() { 3 } else { 1 }
}

pub struct Patches {
    /// From 0 to 1, line by line, with each pixel's channels together.
    pixels: Vec<f32>,
    line: usize,
    channels: usize,
    side: usize,
    /// Pixels from one patch to the next.
    stride: usize,
    across: usize,
    down: usize,
}

impl Patches {
    pub fn new(picture: &DynamicImage, side: usize) -> Result<Self, String> {
        let (width, height) = (picture.width() as usize, picture.height() as usize);
        if side > width.min(height) {
            return Err(format!(
                "the picture is {width}×{height}, too small for patches of {side}×{side}"
            ));
        }
        let channels = channels(picture);
        let pixels = match channels {
            1 => picture.to_luma32f().into_raw(),
            _ => picture.to_rgb32f().into_raw(),
        };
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

    /// A grid of atoms as patches, each at full contrast about grey.
    pub fn draw(&self, atoms: &[f32]) -> RgbImage {
        const GAP: usize = 2;
        let atoms: Vec<_> = atoms.chunks(self.width()).collect();
        let (zoom, across) = (32_usize.div_ceil(self.side), (2 * atoms.len()).isqrt());
        let across = across.next_power_of_two().min(atoms.len());
        let cell = zoom * self.side + GAP;
        let [width, height] =
            [across, atoms.len().div_ceil(across)].map(|n| (n * cell + GAP) as u32);

        let mut grid = RgbImage::from_pixel(width, height, Rgb([24; 3]));
        for (index, atom) in atoms.into_iter().enumerate() {
            let contrast = 127.5 / atom.iter().fold(f32::MIN_POSITIVE, |most, x| most.max(x.abs()));
            let [left, top] = [index % across, index / across].map(|at| at * cell + GAP);
            for (x, y) in (0..cell - GAP).flat_map(|y| (0..cell - GAP).map(move |x| (x, y))) {
                let pixel = &atom[(y / zoom * self.side + x / zoom) * self.channels..];
                let colour = [0, 1, 2].map(|c| (127.5 + contrast * pixel[c % self.channels]) as u8);
                grid.put_pixel((left + x) as u32, (top + y) as u32, Rgb(colour));
            }
        }
        grid
    }
}
