use std::path::Path;

use image::{ImageResult, Rgba, RgbaImage, imageops::FilterType};

use crate::fit::SIDE;

pub fn open(path: &Path) -> ImageResult<RgbaImage> {
    Ok(image::open(path)?.resize_to_fill(SIDE, SIDE, FilterType::Lanczos3).into_rgba8())
}

/// A sunset over hills.
pub fn built_in() -> RgbaImage {
    RgbaImage::from_fn(SIDE, SIDE, |x, y| {
        let [x, y] = [x, y].map(|at| at as f32 / SIDE as f32);
        let mut colour = [0.25 + 1.1 * y, 0.2 + 0.7 * y, 0.55 - 0.3 * y];
        let mut paint = |depth: f32, paint: [f32; 3]| {
            let cover = (depth * SIDE as f32 / 1.5).clamp(0.0, 1.0);
            colour = [0, 1, 2].map(|c| colour[c] + cover * (paint[c] - colour[c]));
        };
        paint(0.13 - (x - 0.62).hypot(y - 0.4), [1.0, 0.95, 0.7]);
        for hill in [0.0_f32, 1.0, 2.0, 3.0] {
            let ridge = 0.06 * (7.0 * x + 2.3 * hill).sin() + 0.015 * (23.0 * x + hill).sin();
            let light = 1.0 - 0.27 * hill;
            paint(y - 0.55 - 0.11 * hill - ridge, [0.55 * light, 0.3 * light, 0.1 + 0.35 * light]);
        }
        let [r, g, b] = colour.map(|c| (255.0 * c) as u8);
        Rgba([r, g, b, 255])
    })
}
