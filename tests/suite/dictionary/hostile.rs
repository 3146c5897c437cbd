//! Vectors that are hard for a screen.

use proptest::prelude::*;
use wgfuse::check::Random;

#[derive(Clone, Copy, Debug)]
pub enum Hostility {
    Duplicates,
    NearTies,
    OutlierColumn,
    /// Every element as large as the largest, which gives the longest integer sums.
    Saturated,
    /// Scales one vector in so many by two to this power.
    Scaled(usize, i32),
    /// Puts a value in one vector in so many.
    Planted(usize, f32),
    Ascending,
    /// Moves every vector this far along every axis.
    Shifted(f32),
}

pub fn hostilities() -> impl Strategy<Value = Vec<Hostility>> {
    use Hostility::*;
    let every = || prop::sample::select(vec![1, 3, 50]);
    let exponent = prop::sample::select(vec![-300, -140, -100, -43, -41, -38, 20, 37, 39, 64, 125]);
    let planted =
        prop::sample::select(vec![f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, 1e-42]);
    let one = prop_oneof![
        5 => prop::sample::select(vec![Duplicates, NearTies, OutlierColumn, Saturated, Ascending]),
        3 => (every(), exponent).prop_map(|(every, exponent)| Scaled(every, exponent)),
        1 => prop::sample::select(vec![3.0, 1000.0, -1e6]).prop_map(Shifted),
        2 => (every(), planted).prop_map(|(every, value)| Planted(every + 2, value)),
    ];
    prop::collection::vec(one, 0..3)
}

pub fn hostile(
    random: &mut Random,
    count: usize,
    width: usize,
    hostilities: &[Hostility],
) -> Vec<f32> {
    let mut values = random.normal(count * width);
    for &hostility in hostilities {
        let earlier = values.clone();
        for (at, x) in values.iter_mut().enumerate() {
            let (vector, column) = (at / width, at % width);
            let twin = earlier[vector % 37 * width + column];
            *x = match hostility {
                Hostility::Duplicates => twin,
                Hostility::NearTies => twin * (1.0 + *x * 1e-6),
                Hostility::OutlierColumn if column == 1 => *x * 1e4,
                Hostility::Saturated => earlier[vector * width].signum(),
                Hostility::Scaled(every, exponent) if vector % every == 0 => {
                    (f64::from(*x) * 2_f64.powi(exponent)) as f32
                }
                Hostility::Planted(every, value)
                    if vector % every == 0 && column == vector % width =>
                {
                    value
                }
                Hostility::Ascending => earlier[column] * vector as f32,
                Hostility::Shifted(by) => *x + by,
                _ => *x,
            };
        }
    }
    values
}
