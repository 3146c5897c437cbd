//! A trainer's steps against the reference's.

use super::{Outcome, Random};
use crate::{Architecture, Autoencoder, Engine, Matrix, Metrics, Optimizer, Result, Sgd, Trainer};

const STEPS: usize = 4;
/// Of a weight, which is at most about 1, and of a loss.
const BOUND: f64 = 2e-5;

#[derive(Clone, Copy, Debug)]
pub(super) struct Training {
    /// B, K, P and s.
    sizes: [usize; 4],
    auxiliary_weight: f64,
    architecture: Architecture,
}

pub(super) fn all() -> Vec<(&'static str, Training)> {
    let of =
        |sizes, auxiliary_weight, architecture| Training { sizes, auxiliary_weight, architecture };
    vec![
        ("trainer", of([1100, 24, 10, 3], 0.0, Architecture::TopK)),
        ("trainer, dead atoms", of([20, 300, 67, 4], 0.5, Architecture::TopK)),
        ("trainer, BatchTopK", of([70, 200, 24, 1], 0.5, Architecture::BatchTopK)),
    ]
}

impl Training {
    pub async fn run(&self, engine: &Engine) -> Result<Outcome> {
        let (got, metrics) = self.train(engine).await?;
        let (want, wanted) = self.train(&Engine::reference()).await?;

        let mut outcome = Outcome::default();
        outcome.compare_all("W_enc", got.encoder_weights(), want.encoder_weights(), BOUND);
        outcome.compare_all("b_enc", got.encoder_bias(), want.encoder_bias(), BOUND);
        outcome.compare_all("W_dec", got.decoder_weights(), want.decoder_weights(), BOUND);
        outcome.compare_all("b_dec", got.decoder_bias(), want.decoder_bias(), BOUND);
        let losses = |m: Metrics| [m.fvu.unwrap_or(f32::NAN), m.auxiliary_loss, m.dead as f32];
        outcome.compare_all("metrics", &losses(metrics), &losses(wanted), BOUND);
        Ok(outcome)
    }

    async fn train(&self, engine: &Engine) -> Result<(Autoencoder, Metrics)> {
        let ([rows, atoms, width, top], mut random) = (self.sizes, Random::new(3));
        // SGD passes a gradient's error on unchanged, where Adam would magnify that of a tiny one.
        let builder = Trainer::builder()
            .architecture(self.architecture)
            .optimizer(Optimizer::builder(Sgd::new(0.5)));
        let builder = builder.auxiliary_weight(self.auxiliary_weight).dead_after(rows as u32);
        let mut trainer = builder.atoms(atoms).width(width).top(top).build(engine)?;
        for _ in 0..STEPS {
            trainer.step(Matrix::new(&random.normal(rows * width), width)?)?;
        }
        Ok((trainer.autoencoder().await?, trainer.metrics().await?))
    }
}
