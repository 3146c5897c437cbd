//! How rows lie about their centre, from one pass and in bounded memory.

use crate::{Matrix, numbers::shuffle};

/// A number for each of some rows or, past two million rows, for a random sample of that many.
pub struct Measures {
    rows: usize,
    seen: usize,
    values: Vec<f64>,
}

impl Measures {
    pub fn new(rows: usize) -> Self {
        Self { rows, seen: 0, values: Vec::new() }
    }

    /// Takes the next row's.
    pub fn push(&mut self, value: f64) {
        if shuffle::is_sampled(self.seen, self.rows, 1 << 21) {
            self.values.push(value);
        }
        self.seen += 1;
    }

    pub fn median(&mut self) -> f64 {
        median(&mut self.values)
    }
}

/// It is NaN if there are no values.
fn median(values: &mut [f64]) -> f64 {
    let len = values.len();
    if len == 0 {
        return f64::NAN;
    }
    let (below, &mut above, _) = values.select_nth_unstable_by(len / 2, f64::total_cmp);
    let below = below.iter().copied().reduce(f64::max).filter(|_| len.is_multiple_of(2));
    below.map_or(above, |below| below.midpoint(above))
}

pub fn column_medians(values: &[f32], width: usize) -> Vec<f64> {
    let column = |first| values.iter().skip(first).step_by(width).map(|&x| f64::from(x));
    (0..width).map(|first| median(&mut Vec::from_iter(column(first)))).collect()
}

/// A few rows that lie far out, and hold most of the variance.
#[cfg_attr(
    any(not(feature = "io"), target_family = "wasm"),
    expect(dead_code, reason = "only a run warns")
)]
pub struct Outliers {
    pub count: usize,
    pub rows: usize,
    pub share: f64,
    /// Whether those are known only from a sample.
    pub is_estimated: bool,
}

pub struct Spread {
    centre: Option<Vec<f64>>,
    /// Of each column, less its centre.
    sums: Vec<f64>,
    /// Of the rows' distances from the centre: their total, and each.
    total: f64,
    pub squares: Measures,
}

impl Spread {
    /// For so many rows. Without a centre, it takes the medians of the first batch's columns.
    pub fn new(rows: usize, width: usize, centre: Option<&[f64]>) -> Self {
        let centre = centre.map(Vec::from);
        Self { centre, sums: vec![0.0; width], total: 0.0, squares: Measures::new(rows) }
    }

    pub fn add(&mut self, batch: Matrix<'_>) {
        let (values, width) = (batch.to_f32(), batch.width());
        let centre = self.centre.get_or_insert_with(|| column_medians(&values, width));
        for row in values.chunks(width) {
            let mut square = 0.0;
            for ((&x, centre), sum) in row.iter().zip(&*centre).zip(&mut self.sums) {
                let offset = f64::from(x) - centre;
                (*sum, square) = (*sum + offset, square + offset * offset);
            }
            self.total += square;
            self.squares.push(square);
        }
    }

    /// The sum of the rows' squared distances from their mean.
    pub fn variance(&self) -> f64 {
        self.total - self.sums.iter().map(|sum| sum * sum).sum::<f64>() / self.squares.seen as f64
    }

    /// Those, if they are at most a tenth of the rows.
    pub fn outliers(&mut self) -> Option<Outliers> {
        /// Times the median distance.
        const FAR: f64 = 4.0;
        let limit = FAR * FAR * self.squares.median();
        let Measures { seen, values, .. } = &self.squares;
        let far = values.iter().filter(|&&square| square > limit);
        let (count, share) = (far.clone().count(), far.sum::<f64>() / values.iter().sum::<f64>());
        (share > 0.5 && 10 * count <= values.len()).then(|| Outliers {
            count: (count as f64 * *seen as f64 / values.len() as f64).round() as usize,
            rows: *seen,
            share,
            is_estimated: values.len() < *seen,
        })
    }
}
