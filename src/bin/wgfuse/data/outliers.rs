//! `--drop-outliers`

use super::{rows::Data, spread::Measures};
use crate::output::{Failure, Outcome, note};

pub fn parse_factor(text: &str) -> Result<f64, &'static str> {
    let factor = text.parse().ok().filter(|factor| (1.0..f64::INFINITY).contains(factor));
    factor.ok_or("it must be a number, and at least 1")
}

/// Leaves out of `data`, and of any `other`, the rows whose norm is above `factor` times the median
/// of `data`'s.
pub fn drop_outliers<'a>(
    factor: f64,
    data: &mut Data<'a>,
    other: Option<&mut Data<'a>>,
) -> Outcome {
    let mut norms = Measures::new(data.rows());
    each_norm(data, |_, norm| norms.push(norm))?;
    let limit = factor * norms.median();
    if limit == 0.0 {
        let problem = "most rows of the data are all zeros, so every other is an outlier";
        return Err(Failure::Message(format!("{problem}: save it without its padding")));
    }
    for data in [data].into_iter().chain(other) {
        let mut numbers = Vec::new();
        each_norm(data, |row, norm| numbers.extend((norm > limit).then_some(row)))?;
        let (count, rows, label) = (numbers.len(), data.rows(), data.label);
        note(format_args!(
            "dropped {count} of the {rows} rows of {label}, for a norm above {:?}",
            limit as f32
        ));
        data.leave_out(numbers);
    }
    Ok(())
}

fn each_norm(data: &Data<'_>, mut take: impl FnMut(usize, f64)) -> Outcome {
    data.stream(data.rows(), |first, batch, _| {
        for (row, values) in (first..).zip(batch.to_f32().chunks(batch.width())) {
            take(row, values.iter().map(|&x| f64::from(x) * f64::from(x)).sum::<f64>().sqrt());
        }
        Ok(())
    })
}
