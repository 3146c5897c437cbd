//! The built-in picture: discs of every size, heaped like fallen leaves. Such a heap has much the
//! same statistics of edges as a photograph.

use image::{Rgb, RgbImage};

use crate::numbers::Random;

const SIDE: u32 = 384;
const LEAVES: usize = 2500;

pub fn draw() -> RgbImage {
    let (mut picture, mut random) = (RgbImage::new(SIDE, SIDE), Random::new(0));
    for leaf in 0..LEAVES {
        let unit = random.integers(7, 255).into_iter().map(|n| (n + 255.0) / 510.0);
        let [x, y, size, light, red, green, blue] = Vec::from_iter(unit)[..] else { continue };
        // The first leaf is the ground. Of the others, each size covers about the same area.
        let radius = if leaf == 0 { 2.0 * SIDE as f32 } else { 6.0 / (size + 0.01).sqrt() };
        let colour = [red, green, blue].map(|tint| 255.0 * (0.75 * light + 0.25 * tint));
        let centre = [x, y].map(|at| at * SIDE as f32);

        let [xs, ys] =
            centre.map(|at| (at - radius - 1.0) as u32..SIDE.min((at + radius + 2.0) as u32));
        for (x, y) in ys.flat_map(|y| xs.clone().map(move |x| (x, y))) {
            let (dx, dy) = (x as f32 - centre[0], y as f32 - centre[1]);
            let cover = ((radius - (dx * dx + dy * dy).sqrt()) / 1.5 + 0.5).clamp(0.0, 1.0);
            let Rgb(pixel) = picture.get_pixel_mut(x, y);
            for (old, new) in pixel.iter_mut().zip(colour) {
                *old = (f32::from(*old) * (1.0 - cover) + new * cover).round() as u8;
            }
        }
    }
    picture
}
