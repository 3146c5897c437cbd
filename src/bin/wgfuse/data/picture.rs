//! Reading a PNG or a JPEG.

use std::{error::Error, io::Read, path::Path};

use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};
use serde::{Deserialize, Serialize};
use zune_jpeg::{
    JpegDecoder,
    zune_core::{bytestream::ZCursor, options::DecoderOptions},
};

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

/// The picture in a file, the right way up; or `None` if it is no PNG or JPEG.
pub fn read(path: &Path, decoding: Decoding) -> Result<Option<DynamicImage>, Box<dyn Error>> {
    let mut start = Vec::new();
    if path.is_file() {
        std::fs::File::open(path)?.take(16).read_to_end(&mut start)?;
    }
    // A safetensors file begins with a length, which could be anything; and then with JSON.
    let has_json = matches!(start.get(6..9), Some([0, 0, b'{' | b' ' | b'\t' | b'\n' | b'\r']));
    let format = image::guess_format(&start).ok().filter(|_| !has_json);
    let Some(format @ (ImageFormat::Png | ImageFormat::Jpeg)) = format else { return Ok(None) };
    let mut reader = ImageReader::open(path)?;
    reader.set_format(format);
    let mut decoder = reader.into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    if (format, decoding) == (ImageFormat::Jpeg, Decoding::Composited) {
        require_whole(&std::fs::read(path)?).map_err(|cause| {
            format!("the JPEG is cut short or damaged: {}", cause.to_string().trim())
        })?;
    }
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    let is_composited = decoding == Decoding::Composited && picture.color().has_alpha();
    Ok(Some(if is_composited { on_white(picture) } else { picture }))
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
