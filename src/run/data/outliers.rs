//! Leaving out the rows whose norm is far above the rest.

use super::rows::Rows;
use crate::{
    Error, Result,
    autoencoder::spread::Measures,
    run::event::{Event, Observer},
};

pub fn require_factor(factor: f64) -> Result<()> {
    match (1.0..f64::INFINITY).contains(&factor) {
        true => Ok(()),
        false => Err(Error::setting("drop_outliers", format!("must be at least 1, not {factor}"))),
    }
}

/// Leaves out of `data`, and of any `other`, the rows whose norm is above `factor` times the median
/// of `data`'s.
pub fn drop_outliers<'a>(
    factor: f64,
    data: &mut Rows<'a>,
    other: Option<&mut Rows<'a>>,
    observer: &mut Observer<'_>,
) -> Result<()> {
    let mut norms = Measures::new(data.count());
    each_norm(data, observer, |_, norm| norms.push(norm))?;
    let limit = factor * norms.median();
    if limit == 0.0 {
        let problem = "most rows of the data are all zeros, so every other is an outlier";
        return Err(Error::Data(format!("{problem}: save it without its padding")));
    }
    for data in [data].into_iter().chain(other) {
        let mut numbers = Vec::new();
        each_norm(data, observer, |row, norm| numbers.extend((norm > limit).then_some(row)))?;
        let (label, count, rows) = (data.label, numbers.len(), data.count());
        observer.tell(Event::Dropped { label, count, rows, limit: limit as f32 });
        data.leave_out(numbers);
    }
    Ok(())
}

fn each_norm(
    data: &Rows<'_>,
    observer: &mut Observer<'_>,
    mut take: impl FnMut(usize, f64),
) -> Result<()> {
    data.stream(observer, |first, batch, _| {
        for (row, values) in (first..).zip(batch.to_f32().chunks(batch.width())) {
            take(row, norm(values));
        }
        Ok(())
    })
}

pub fn norm(row: &[f32]) -> f64 {
    row.iter().map(|&x| f64::from(x) * f64::from(x)).sum::<f64>().sqrt()
}
