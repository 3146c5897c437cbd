//! Reading a PNG or a JPEG.

use std::{error::Error, path::Path};

use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};
use zune_jpeg::{
    JpegDecoder,
    zune_core::{bytestream::ZCursor, options::DecoderOptions},
};

use super::patches::{Decoding, Pixels};

/// The picture in a file, the right way up.
pub fn read(path: &Path, decoding: Decoding) -> Result<Pixels, Box<dyn Error>> {
    let reader = ImageReader::open(path)?.with_guessed_format()?;
    let is_jpeg = reader.format() == Some(ImageFormat::Jpeg);
    let mut decoder = reader.into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    if is_jpeg && decoding == Decoding::Composited {
        require_whole(&std::fs::read(path)?).map_err(|cause| {
            format!("the JPEG is cut short or damaged: {}", cause.to_string().trim())
        })?;
    }
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    let is_composited = decoding == Decoding::Composited && picture.color().has_alpha();
    Ok(pixels(&if is_composited { on_white(picture) } else { picture }))
}

pub fn pixels(picture: &DynamicImage) -> Pixels {
    let (values, channels) = match picture.color().has_color() {
        true => (picture.to_rgb32f().into_raw(), 3),
        false => (picture.to_luma32f().into_raw(), 1),
    };
    Pixels { values, width: picture.width() as usize, height: picture.height() as usize, channels }
}

/// `image` fills in what a JPEG lacks, with no way to be told of it.
fn require_whole(jpeg: &[u8]) -> Result<(), Box<dyn Error>> {
    let options = DecoderOptions::default().set_max_width(usize::MAX).set_max_height(usize::MAX);
    // Cameras leave harmless slips among the headers, so only the pixels are read strictly.
    let mut decoder =
        JpegDecoder::new_with_options(ZCursor::new(jpeg), options.set_strict_mode(false));
    decoder.decode_headers()?;
    // A progressive one may leave out scans, but still has a bit or more for each block of 8×8.
    let (width, height) = decoder.dimensions().unwrap_or_default();
    if 8 * jpeg.len() < (width / 8) * (height / 8) {
        return Err(format!("{} bytes cannot hold {width}×{height} pixels", jpeg.len()).into());
    }
    decoder.set_options(decoder.options().set_strict_mode(true));
    Ok(decoder.decode().map(drop)?)
}

fn on_white(picture: DynamicImage) -> DynamicImage {
    let has_colour = picture.color().has_color();
    let mut pixels = picture.into_rgba32f();
    for image::Rgba([colour @ .., alpha]) in pixels.pixels_mut() {
        colour.iter_mut().for_each(|x| *x = *x * *alpha + (1.0 - *alpha));
    }
    let opaque = DynamicImage::from(pixels);
    if has_colour { opaque } else { opaque.into_luma16().into() }
}
