//! Fits a hash grid and an MLP to a picture. `docs/neural-field.md` walks through it.
//!
//! `cargo run --release --features pictures --example neural_field -- [--muon] [PICTURE [OUT.png]]` needs
//! an adapter, and a software one will do.

mod field;
mod kernel;
mod picture;

use field::{Field, mean_squared_error};
use picture::Picture;
use wgfuse::{BackendKind, Engine, Muon, Schedule};

const BATCH: usize = 4096;
const STEPS: usize = 300;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut paths = std::env::args_os().skip(1).peekable();
    let muon = paths.next_if(|word| word == "--muon").map(|_| Muon::new(0.05).weight_decay(0.0));
    let picture = match paths.next() {
        Some(path) => {
            let pixels = image::open(path)?.into_rgb32f();
            Picture { width: pixels.width() as usize, colours: pixels.into_raw() }
        }
        None => Picture::drawn(256),
    };
    // An app that has a device already calls `Engine::from_wgpu(&device, &queue)`.
    let engine = Engine::builder().backend(BackendKind::Wgpu).build()?;
    let (mut field, schedule) = (Field::new(&engine, BATCH, muon)?, Schedule::cosine(STEPS as u64));

    for step in 0..STEPS {
        let (points, wanted) = picture.batch(step, BATCH);
        if step % 50 == 0 {
            let error = mean_squared_error(&field.colours(&points, None)?, &wanted);
            println!("step {step:3}: {:.1} dB", -10.0 * error.log10());
        }
        field.adam.set_lr_factor(schedule.factor(step as u64))?;
        field.train(&points, &wanted)?;
    }

    let mut fitted = Vec::new();
    for first in (0..picture.pixels()).step_by(BATCH) {
        fitted.extend(field.colours(&picture.at(first..first + BATCH).0, None)?);
    }
    fitted.truncate(picture.colours.len());
    let error = mean_squared_error(&fitted, &picture.colours);
    println!("the whole picture: {:.1} dB, on {engine}", -10.0 * error.log10());

    if let Some(path) = paths.next() {
        let bytes = Vec::from_iter(fitted.iter().map(|colour| (255.0 * colour).round() as u8));
        let [width, height] = [picture.width, picture.pixels() / picture.width].map(|it| it as u32);
        image::save_buffer(path, &bytes, width, height, image::ColorType::Rgb8)?;
    }
    Ok(())
}
