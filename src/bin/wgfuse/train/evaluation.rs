use wgfuse::{Autoencoder, Engine};

use crate::{data::Data, output::Outcome};

/// How well a model fits all of the data.
pub struct Evaluation {
    pub fvu: f64,
    /// The atoms that no row uses.
    pub dead: usize,
}

pub fn evaluate(
    engine: &Engine,
    model: &Autoencoder,
    data: &Data<'_>,
    mean: &[f64],
) -> Outcome<Evaluation> {
    let (encoder, width) = (model.encoder(engine)?, data.width());
    let (mut error, mut variance, mut used) = (0.0, 0.0, vec![false; model.atoms()]);
    data.stream(data.rows(), |_, batch, _| {
        let codes = encoder.encode(batch)?;
        codes.iter().flat_map(|(atoms, _)| atoms).for_each(|&atom| used[atom as usize] = true);
        for (row, fit) in batch.to_f32().chunks(width).zip(model.decode(&codes)?.chunks(width)) {
            for ((&x, &fit), mean) in row.iter().zip(fit).zip(mean) {
                error += (f64::from(x) - f64::from(fit)).powi(2);
                variance += (f64::from(x) - mean).powi(2);
            }
        }
        Ok(())
    })?;
    Ok(Evaluation { fvu: error / variance, dead: used.iter().filter(|&&used| !used).count() })
}
