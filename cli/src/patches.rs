//! `atoms.png`: a model's atoms as a picture.

use image::{Rgb, RgbImage};

/// A grid of atoms as patches, each at full contrast about grey.
pub fn draw(atoms: &[f32], width: usize, side: usize) -> RgbImage {
    const GAP: usize = 2;
    let (atoms, channels) = (Vec::from_iter(atoms.chunks(width)), width / (side * side));
    let (zoom, across) = (32_usize.div_ceil(side), (2 * atoms.len()).isqrt());
    let across = across.next_power_of_two().min(atoms.len());
    let cell = zoom * side + GAP;
    let [width, height] = [across, atoms.len().div_ceil(across)].map(|n| (n * cell + GAP) as u32);

    let mut grid = RgbImage::from_pixel(width, height, Rgb([24; 3]));
    for (index, atom) in atoms.into_iter().enumerate() {
        let contrast = 127.5 / atom.iter().fold(f32::MIN_POSITIVE, |most, x| most.max(x.abs()));
        let [left, top] = [index % across, index / across].map(|at| at * cell + GAP);
        for (x, y) in (0..cell - GAP).flat_map(|y| (0..cell - GAP).map(move |x| (x, y))) {
            let pixel = &atom[(y / zoom * side + x / zoom) * channels..];
            let colour = [0, 1, 2].map(|c| (127.5 + contrast * pixel[c % channels]) as u8);
            grid.put_pixel((left + x) as u32, (top + y) as u32, Rgb(colour));
        }
    }
    grid
}
