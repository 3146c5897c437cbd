use std::fmt;

use rayon::prelude::*;

use super::{DECODER, DECODER_BIAS, ENCODER, ENCODER_BIAS};
use crate::{Error, Matrix, Result, Shortlists, memory::zeroed};

/// A sparse autoencoder's weights, on the host.
///
/// In a TopK model, a row's code is the `top` largest of `W_enc·(x − b_dec) + b_enc`, less those that
/// are not above 0. In a JumpReLU model it is all that are above both 0 and their atoms'
/// [thresholds](Self::thresholds). It decodes as those multiples of the decoder's rows, plus `b_dec`.
///
/// A [transcoder](Self::is_transcoder) is held in the same way.
///
/// ```
/// use wgfuse::{Autoencoder, Engine, Matrix};
///
/// let identity = Matrix::new(&[1.0, 0.0, 0.0, 1.0], 2)?;
/// let model = Autoencoder::new(1, identity, &[0.0, 0.0], identity, &[10.0, 10.0])?;
/// let codes = model.encoder(&Engine::auto()?)?.encode(Matrix::new(&[12.0, 11.0], 2)?)?;
/// assert!(codes.row(0).eq([(0, 2.0)]));
/// assert_eq!(model.decode(&codes)?, [12.0, 10.0]);
/// # Ok::<(), wgfuse::Error>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct Autoencoder {
    pub(super) top: usize,
    /// In the order of `LAYERS`.
    pub(super) layers: [Vec<f32>; 4],
    pub(super) thresholds: Option<Vec<f32>>,
    pub(super) centres_rows: bool,
    pub(super) is_transcoder: bool,
    pub(super) skip: Option<Vec<f32>>,
}

impl Autoencoder {
    /// Copies the four tensors of a TopK model. Both matrices have an atom to a row.
    ///
    /// # Errors
    /// [`Error::Tensor`] for one of the wrong size or that is not finite; [`Error::Setting`] unless
    /// `top` is from 1 to the number of atoms.
    pub fn new(
        top: usize,
        encoder: Matrix<'_>,
        encoder_bias: &[f32],
        decoder: Matrix<'_>,
        decoder_bias: &[f32],
    ) -> Result<Self> {
        let (atoms, width) = (encoder.rows(), encoder.width());
        for (name, fits) in [
            (DECODER, (decoder.rows(), decoder.width()) == (atoms, width)),
            (ENCODER_BIAS, encoder_bias.len() == atoms),
            (DECODER_BIAS, decoder_bias.len() == width),
        ] {
            if !fits {
                let problem = format!("does not fit {ENCODER:?}, of shape [{atoms}, {width}]");
                return Err(Error::tensor(name, problem));
            }
        }
        require_top(top, atoms)?;
        let [encoder, decoder] = [encoder, decoder].map(|matrix| matrix.to_f32().into_owned());
        let layers = [encoder, encoder_bias.to_vec(), decoder, decoder_bias.to_vec()];
        super::LAYERS.iter().zip(&layers).try_for_each(|(name, x)| require_finite(name, x))?;
        Ok(Self::top_k(top, layers))
    }

    pub(super) fn top_k(top: usize, layers: [Vec<f32>; 4]) -> Self {
        Self { top, layers, thresholds: None, centres_rows: true, is_transcoder: false, skip: None }
    }

    /// The number of atoms, K.
    pub fn atoms(&self) -> usize {
        self.encoder_bias().len()
    }

    /// The numbers in a row, P.
    pub fn width(&self) -> usize {
        self.encoder_weights().len() / self.atoms()
    }

    /// The numbers in a decoded row. It differs from P only in some transcoders.
    pub fn output_width(&self) -> usize {
        self.decoder_bias().len()
    }

    /// The most atoms in a code, s. For a JumpReLU model it is all of them.
    pub fn top(&self) -> usize {
        self.top
    }

    /// A JumpReLU model's threshold for each atom.
    pub fn thresholds(&self) -> Option<&[f32]> {
        self.thresholds.as_deref()
    }

    /// Whether `b_dec` is subtracted from a row before it is encoded. It is, except in transcoders, in
    /// Gemma Scope's models and in some of SAELens's.
    pub fn centres_rows(&self) -> bool {
        self.centres_rows
    }

    /// `W_enc`, K×P.
    pub fn encoder_weights(&self) -> &[f32] {
        &self.layers[0]
    }

    /// `b_enc`, K.
    pub fn encoder_bias(&self) -> &[f32] {
        &self.layers[1]
    }

    /// `W_dec`, with a row for each atom.
    pub fn decoder_weights(&self) -> &[f32] {
        &self.layers[2]
    }

    /// `b_dec`, which is added to each decoded row.
    pub fn decoder_bias(&self) -> &[f32] {
        &self.layers[3]
    }

    /// The rows that some codes stand for. [`Self::reconstruct`] adds a transcoder's skip connection.
    ///
    /// # Errors
    /// [`Error::Shape`] if a code has an atom that this model lacks; [`Error::OutOfMemory`].
    pub fn decode(&self, codes: &Shortlists) -> Result<Vec<f32>> {
        self.decode_slots(codes.rows(), codes.atoms(), codes.scores())
    }

    /// The same for codes of your own, with equally many slots for each of `rows` rows. A slot that
    /// is not used has the activation 0, or the atom [`Shortlists::NONE`].
    ///
    /// # Errors
    /// As there, and [`Error::Shape`] unless the slots divide among the rows.
    pub fn decode_slots(
        &self,
        rows: usize,
        slots: &[u32],
        activations: &[f32],
    ) -> Result<Vec<f32>> {
        let (atoms, width, stride) = (self.atoms(), self.output_width(), slots.len() / rows.max(1));
        let is_used = |atom| atom != Shortlists::NONE;
        if [slots.len(), activations.len()] != [rows * stride; 2] {
            let (slots, activations) = (slots.len(), activations.len());
            return Err(Error::Shape(format!(
                "{slots} atoms and {activations} activations are not the codes of {rows} rows"
            )));
        }
        if let Some(atom) = slots.iter().find(|&&atom| is_used(atom) && atom as usize >= atoms) {
            return Err(Error::Shape(format!(
                "a code has atom {atom}, and the model {atoms} atoms"
            )));
        }
        let mut rows: Vec<f32> = zeroed(rows.saturating_mul(width))?;
        rows.par_chunks_mut(width).enumerate().with_min_len(32).for_each(|(index, row)| {
            let code = slots[index * stride..].iter().zip(&activations[index * stride..][..stride]);
            for (&atom, activation) in code.filter(|&(&atom, &x)| is_used(atom) && x != 0.0) {
                let atom = &self.decoder_weights()[atom as usize * width..];
                row.iter_mut().zip(atom).for_each(|(x, d)| *x += activation * d);
            }
            row.iter_mut().zip(self.decoder_bias()).for_each(|(x, bias)| *x += bias);
        });
        Ok(rows)
    }
}

pub(super) fn require_top(top: usize, atoms: usize) -> Result<()> {
    if !(1..=atoms).contains(&top) {
        return Err(Error::setting(
            "top",
            format!("must be from 1 to the {atoms} atoms, not {top}"),
        ));
    }
    Ok(())
}

pub(super) fn require_finite(name: &str, values: &[f32]) -> Result<()> {
    match values.iter().position(|x| !x.is_finite()) {
        Some(at) => Err(Error::tensor(name, format!("has {} at index {at}", values[at]))),
        None => Ok(()),
    }
}

impl fmt::Debug for Autoencoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Autoencoder({}×{}, ", self.atoms(), self.width())?;
        if self.is_transcoder {
            write!(f, "transcoding to {}, ", self.output_width())?;
        }
        match self.thresholds {
            Some(_) => f.write_str("JumpReLU)"),
            None => write!(f, "top {})", self.top),
        }
    }
}
