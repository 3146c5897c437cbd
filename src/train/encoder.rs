use super::Autoencoder;
use crate::{Dictionary, Engine, Matrix, Result, Scorer, Shortlists};

/// An [`Autoencoder`]'s encoder in an engine's memory, to code rows again and again.
#[derive(Debug)]
pub struct Encoder {
    dictionary: Dictionary,
    scorer: Scorer,
    decoder_bias: Vec<f32>,
}

impl Autoencoder {
    /// Puts the encoder on an engine.
    ///
    /// # Errors
    /// As [`DictionaryBuilder::build`](crate::DictionaryBuilder::build).
    pub fn encoder(&self, engine: &Engine) -> Result<Encoder> {
        let atoms = Matrix::new(self.encoder_weights(), self.width())?;
        Ok(Encoder {
            dictionary: Dictionary::builder(atoms).bias(self.encoder_bias()).build(engine)?,
            scorer: Scorer::by_value(self.top),
            decoder_bias: self.decoder_bias().to_vec(),
        })
    }
}

impl Encoder {
    /// Each row's active atoms and their activations, largest first.
    ///
    /// # Errors
    /// As [`Scorer::search`].
    #[cfg(not(target_family = "wasm"))]
    pub fn encode(&self, rows: Matrix<'_>) -> Result<Shortlists> {
        let centred = self.centred(rows)?;
        let found = self.scorer.search(&self.dictionary, Matrix::new(&centred, rows.width())?)?;
        Ok(found.above_zero())
    }

    /// As `encode`, yielding while a device works.
    ///
    /// # Errors
    /// As `encode`.
    pub async fn encode_async(&self, rows: Matrix<'_>) -> Result<Shortlists> {
        let centred = self.centred(rows)?;
        let centred = Matrix::new(&centred, rows.width())?;
        Ok(self.scorer.search_async(&self.dictionary, centred).await?.above_zero())
    }

    fn centred(&self, rows: Matrix<'_>) -> Result<Vec<f32>> {
        self.dictionary.require_width("rows", rows.width())?;
        let mut values = rows.to_f32().into_owned();
        for row in values.chunks_mut(rows.width()) {
            row.iter_mut().zip(&self.decoder_bias).for_each(|(x, bias)| *x -= bias);
        }
        Ok(values)
    }
}
