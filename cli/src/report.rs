//! Showing and drawing a training run as it goes.

use std::{error::Error, fs, io::Cursor, ops::ControlFlow, path::Path};

use wgfuse::{
    Metrics, Trainer,
    io::AtomicFile,
    run::{Event, Warning},
};

use crate::{curves, patches, progress::Progress};

const PICTURE: &str = "atoms.png";

pub struct Report<'a> {
    pub out: &'a Path,
    pub progress: Progress,
    /// The number of steps in the whole run, once it has started.
    pub steps: Option<u64>,
    pub has_picture: bool,
}

impl Report<'_> {
    pub fn show(&mut self, event: Event<'_>) -> ControlFlow<()> {
        let progress = &mut self.progress;
        match event {
            Event::Started { trainer, rows, files, step, steps, .. } => {
                let (atoms, width, engine) =
                    (trainer.atoms(), trainer.width(), trainer.params().engine());
                let from = if files > 1 { format!(" from {files} files") } else { String::new() };
                progress.note(format_args!(
                    "fitting {atoms} atoms to {rows}×{width}{from} on {engine}"
                ));
                progress.start(steps, "steps");
                progress.bar.set_position(step);
                progress.bar.reset_eta();
                self.steps = Some(steps);
            }
            Event::Stepped {
                step, milestone, metrics, validation_fvu, rows_per_second, ..
            } => {
                progress.bar.set_position(step);
                if let Some((metrics, steps)) = metrics.zip(self.steps) {
                    let figures = describe(metrics, validation_fvu, rows_per_second);
                    progress.log(milestone, || format!("step {step}/{steps}: {figures}"));
                    progress.bar.set_message(figures + ", ");
                }
            }
            Event::Saved { trainer, patch: Some(side), .. } => {
                self.has_picture = self.write(PICTURE, picture(trainer, side));
            }
            // Any picture is of a run that this one has overwritten.
            Event::Saved { .. } => _ = fs::remove_file(self.out.join(PICTURE)),
            Event::Recorded(points) => {
                self.write("curves.svg", curves::draw(points).map(String::into_bytes));
            }
            Event::Warning(warning) => {
                let advice = match warning {
                    Warning::Outliers { .. } => "; see median_row_fvu, or try --drop-outliers 4",
                    Warning::NoBetterThanTheMean => ": try another --lr",
                    _ => "",
                };
                progress.note(format_args!("warning: {warning}{advice}"));
            }
            _ => return progress.show(event),
        }
        crate::interrupt::flow()
    }

    /// Says whether it could. A run does not end for want of a drawing.
    fn write(&self, name: &str, drawn: Result<Vec<u8>, Box<dyn Error>>) -> bool {
        let written = drawn.and_then(|bytes| {
            let mut file = AtomicFile::create(self.out.join(name))?;
            file.append(&bytes)?;
            Ok(file.commit()?)
        });
        let warn =
            |cause: &_| self.progress.note(format_args!("warning: {name} was not drawn: {cause}"));
        written.inspect_err(warn).is_ok()
    }
}

fn picture(trainer: &Trainer, side: usize) -> Result<Vec<u8>, Box<dyn Error>> {
    /// The most atoms in it.
    const DRAWN: usize = 4096;
    let (decoder, mut png) = (trainer.params().weights("W_dec")?, Cursor::new(Vec::new()));
    let atoms = decoder.read_rows(0..trainer.atoms().min(DRAWN)).wait()?;
    patches::draw(&atoms, trainer.width(), side).write_to(&mut png, image::ImageFormat::Png)?;
    Ok(png.into_inner())
}

fn describe(metrics: &Metrics, validation_fvu: Option<f64>, rate: f64) -> String {
    let Metrics { fvu, dead, report, .. } = metrics;
    let fvu = fvu.map_or("-".into(), |fvu| format!("{fvu:.4}"));
    let validated = validation_fvu.map_or(String::new(), |fvu| format!("validation {fvu:.4}, "));
    let skipped =
        if report.skipped > 0 { format!("{} skipped, ", report.skipped) } else { String::new() };
    format!("fvu {fvu}, {validated}{dead} dead, {skipped}{rate:.0} rows/s")
}
