//! `wgfuse features`

use std::path::PathBuf;

use clap::Args;
use wgfuse::run::{Event, Feature};

use crate::{
    data::ModelAndData,
    options::{Options, ends_in},
    output::{Outcome, note, print, usage},
    progress::Progress,
    results,
};

#[derive(Args)]
pub struct Features {
    #[command(flatten)]
    given: ModelAndData,
    /// How many rows to list for each atom, up to 1000
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Leave out the rows whose norm is above F times the median; the others keep their numbers
    #[arg(long, value_name = "F")]
    drop_outliers: Option<f64>,
    /// Write lines of JSON here; the file appears only when it is complete
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Features {
    pub fn run(self, options: &Options) -> Outcome {
        let ((model, data, inputs), engine) = (self.given.open()?, options.engine()?);
        let mut file = self.out.as_ref().map(|path| results::create(path, &inputs)).transpose()?;
        if let Some(path) = self.out.as_ref().filter(|path| ends_in(path, &["npy", "npz"])) {
            note(format_args!("warning: {path:?} will hold lines of JSON"));
        }
        let (mut progress, mut count) = (Progress::new(), 0);
        let features = model.features(&engine, data, self.top, self.drop_outliers, |event| {
            if let Event::Read { rows, .. } = event {
                count = rows;
            }
            progress.show(event)
        });
        let features = features.map_err(usage)?;

        for feature in &features {
            let json = || serde_json::to_string(feature).expect("it has only numbers") + "\n";
            match &mut file {
                Some(file) => file.append(json().as_bytes())?,
                None if options.json => print(&json())?,
                None => print(&text_line(feature))?,
            }
        }
        file.map_or(Ok(()), |file| file.commit())?;
        let dead = features.iter().filter(|feature| feature.rows.is_empty()).count();
        let atoms = features.len();
        note(format_args!("{dead} of {atoms} atoms never fired in {count} rows, on {engine}"));
        Ok(())
    }
}

fn text_line(feature: &Feature) -> String {
    let Feature { atom, mean_activation: mean, max_activation: max, .. } = feature;
    if feature.rows.is_empty() {
        return format!("atom {atom}: never fires\n");
    }
    let rows = feature.rows.iter().zip(&feature.activations);
    let rows = String::from_iter(rows.map(|(row, activation)| format!("  {row} ({activation:?})")));
    let percent = (100.0 * feature.firing_rate) as f32;
    format!(
        "atom {atom}: fires on {percent}% of rows, mean {mean:?}, largest {max:?}; rows{rows}\n"
    )
}
