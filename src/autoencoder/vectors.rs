//! Arithmetic on a model's rows on the host, summed in f64.

pub(super) fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

pub(super) fn length(vector: &[f32]) -> f64 {
    dot(vector, vector).sqrt()
}

pub(super) fn normalise(atom: &mut [f32]) {
    let length = length(atom);
    if length > 0.0 {
        atom.iter_mut().for_each(|x| *x = (f64::from(*x) / length) as f32);
    }
}
