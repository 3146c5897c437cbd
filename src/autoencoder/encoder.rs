use std::borrow::Cow;

use super::Autoencoder;
use crate::{Dictionary, Engine, Filter, Filtered, Matrix, Result, Shortlists};

/// An [`Autoencoder`]'s encoder in an engine's memory, to code rows again and again.
#[derive(Debug)]
pub struct Encoder {
    dictionary: Dictionary,
    top: usize,
    /// What is subtracted from each row.
    centre: Option<Vec<f32>>,
    /// A JumpReLU's, raised to 0.
    thresholds: Option<Vec<f32>>,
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
            top: self.top,
            centre: self.centres_rows.then(|| self.decoder_bias().to_vec()),
            thresholds: self.thresholds().map(|all| all.iter().map(|t| t.max(0.0)).collect()),
        })
    }
}

impl Encoder {
    /// Each row's active atoms and their activations, largest first. A JumpReLU model gives every row
    /// as many slots as the longest of these codes takes.
    ///
    /// # Errors
    /// As [`Dictionary::search`].
    #[cfg(not(target_family = "wasm"))]
    pub fn encode(&self, rows: Matrix<'_>) -> Result<Shortlists> {
        let centred = self.centred(rows)?;
        let rows = Matrix::new(&centred, rows.width())?;
        match self.gated()? {
            Some(gated) => {
                gated.scorer(self.top).range_search(&gated, rows, usize::MAX)?.padded(gated.atoms())
            }
            None => Ok(self.dictionary.search(rows, self.top)?.above_zero()),
        }
    }

    /// As `encode`, yielding while a device works.
    ///
    /// # Errors
    /// As `encode`.
    pub async fn encode_async(&self, rows: Matrix<'_>) -> Result<Shortlists> {
        let centred = self.centred(rows)?;
        let rows = Matrix::new(&centred, rows.width())?;
        match self.gated()? {
            Some(gated) => gated
                .scorer(self.top)
                .range_search_async(&gated, rows, usize::MAX)
                .await?
                .padded(gated.atoms()),
            None => Ok(self.dictionary.search_async(rows, self.top).await?.above_zero()),
        }
    }

    /// As [`Dictionary::batch_rows`].
    pub fn batch_rows(&self) -> usize {
        self.dictionary.batch_rows(if self.thresholds.is_some() { 1 } else { self.top })
    }

    fn gated(&self) -> Result<Option<Filtered<'_>>> {
        let filter = self.thresholds.as_ref().map(|all| Filter::new().thresholds(all));
        filter.map(|filter| self.dictionary.filtered(filter)).transpose()
    }

    fn centred<'a>(&self, rows: Matrix<'a>) -> Result<Cow<'a, [f32]>> {
        self.dictionary.require_width("rows", rows.width())?;
        let mut values = rows.to_f32();
        if let Some(centre) = &self.centre {
            for row in values.to_mut().chunks_mut(rows.width()) {
                row.iter_mut().zip(centre).for_each(|(x, bias)| *x -= bias);
            }
        }
        Ok(values)
    }
}
