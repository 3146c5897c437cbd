//! `wgfuse features`

use std::{cmp::Reverse, collections::BinaryHeap, path::PathBuf};

use clap::Args;
use serde::Serialize;

use crate::{
    Options, array_name,
    data::{drop_outliers, parse_factor},
    model::{self, ModelAndData},
    output::{Failure, Outcome, note, print},
    results, up_to,
};

#[derive(Args)]
pub struct Features {
    #[command(flatten)]
    given: ModelAndData,
    /// How many rows to list for each atom
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = up_to(1000))]
    top: usize,
    /// Leave out the rows whose norm is above F times the median; the others keep their numbers
    #[arg(long, value_name = "F", value_parser = parse_factor)]
    drop_outliers: Option<f64>,
    /// Write lines of JSON here; the file appears only when it is complete
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

/// An atom's firings so far.
#[derive(Clone, Default)]
struct Firings {
    count: u64,
    sum: f64,
    /// The best rows, with the worst of them on top. An activation is above 0, so its bits order it.
    best: BinaryHeap<(Reverse<u32>, usize)>,
}

#[derive(Serialize)]
struct Feature {
    atom: usize,
    firing_rate: f64,
    /// Over the rows on which it fires.
    mean_activation: f32,
    max_activation: f32,
    /// Best first, and in a tie the earlier.
    rows: Vec<usize>,
    activations: Vec<f32>,
}

impl Features {
    pub fn run(self, options: &Options) -> Outcome {
        let (model, source) = self.given.open()?;
        let (mut data, engine) = (model::data_for(&model, &source)?, options.engine()?);
        if data.rows() == 0 {
            return Err(Failure::Message("the data has no rows".into()));
        }
        let inputs = self.given.inputs(&source);
        let mut file = self.out.as_ref().map(|path| results::create(path, &inputs)).transpose()?;
        if let Some(path) =
            self.out.as_ref().filter(|path| array_name::ends_in(path, &["npy", "npz"]))
        {
            note(format_args!("warning: {path:?} will hold lines of JSON"));
        }
        if let Some(factor) = self.drop_outliers {
            drop_outliers(factor, &mut data, None)?;
        }

        let (rows, mut atoms) = (data.rows(), vec![Firings::default(); model.atoms()]);
        model::stream_codes(&engine, &model, (&data, rows), |first, _, codes, _| {
            for row in 0..codes.rows() {
                let number = data.number(first + row);
                codes
                    .row(row)
                    .for_each(|(atom, value)| atoms[atom as usize].add(number, value, self.top));
            }
            Ok(())
        })?;

        let dead = atoms.iter().filter(|firings| firings.count == 0).count();
        for (atom, firings) in atoms.into_iter().enumerate() {
            let feature = firings.into_feature(atom, rows);
            match &mut file {
                Some(file) => file.append(feature.json_line().as_bytes())?,
                None if options.json => print(&feature.json_line())?,
                None => print(&feature.text_line())?,
            }
        }
        file.map_or(Ok(()), |file| file.commit())?;
        note(format_args!(
            "{dead} of {} atoms never fired in {rows} rows, on {engine}",
            model.atoms()
        ));
        Ok(())
    }
}

impl Firings {
    fn add(&mut self, row: usize, activation: f32, most: usize) {
        (self.count, self.sum) = (self.count + 1, self.sum + f64::from(activation));
        let entry = (Reverse(activation.to_bits()), row);
        if self.best.len() < most {
            self.best.push(entry);
        } else if let Some(mut worst) = self.best.peek_mut().filter(|worst| entry < **worst) {
            *worst = entry;
        }
    }

    fn into_feature(self, atom: usize, all_rows: usize) -> Feature {
        let best = self.best.into_sorted_vec().into_iter();
        let (activations, rows): (Vec<_>, _) =
            best.map(|(Reverse(bits), row)| (f32::from_bits(bits), row)).unzip();
        Feature {
            atom,
            firing_rate: self.count as f64 / all_rows as f64,
            mean_activation: (self.sum / self.count.max(1) as f64) as f32,
            max_activation: activations.first().copied().unwrap_or(0.0),
            rows,
            activations,
        }
    }
}

impl Feature {
    fn json_line(&self) -> String {
        serde_json::to_string(self).expect("it has only numbers") + "\n"
    }

    fn text_line(&self) -> String {
        let Self { atom, mean_activation: mean, max_activation: max, .. } = self;
        if self.rows.is_empty() {
            return format!("atom {atom}: never fires\n");
        }
        let rows = self.rows.iter().zip(&self.activations);
        let rows =
            String::from_iter(rows.map(|(row, activation)| format!("  {row} ({activation:?})")));
        let percent = (100.0 * self.firing_rate) as f32;
        format!(
            "atom {atom}: fires on {percent}% of rows, mean {mean:?}, largest {max:?}; rows{rows}\n"
        )
    }
}
