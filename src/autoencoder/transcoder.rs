//! Models that predict another array than their input.

use futures::FutureExt;

use super::{Autoencoder, vectors::dot};
use crate::{Engine, Error, Matmul, Matrix, Result, Shortlists, Tensor};

impl Autoencoder {
    /// Whether its output stands for another array than its input, such as what a layer makes of that.
    /// Its FVU then needs that array, as targets.
    pub fn is_transcoder(&self) -> bool {
        self.is_transcoder
    }

    /// Takes it for a transcoder, where its files do not say that it is one. Gemma Scope 1's do not. It
    /// computes what it did.
    #[must_use]
    pub fn into_transcoder(mut self) -> Self {
        if self.centres_rows {
            let (width, [encoder, biases, _, centre]) = (self.width(), &mut self.layers);
            for (bias, atom) in biases.iter_mut().zip(encoder.chunks(width)) {
                *bias = (f64::from(*bias) - dot(atom, centre)) as f32;
            }
        }
        Self { is_transcoder: true, centres_rows: false, ..self }
    }

    /// `W_skip`, if it has a skip connection: P numbers for each of the output's.
    pub fn skip_weights(&self) -> Option<&[f32]> {
        self.skip.as_deref()
    }

    /// The model's output for some rows that have these codes: what they decode as, plus the rows
    /// times any skip connection.
    ///
    /// # Errors
    /// [`Error::Shape`] unless there is a code for each row, and the rows have the model's width; and as
    /// [`Self::decode`].
    pub fn reconstruct(&self, rows: Matrix<'_>, codes: &Shortlists) -> Result<Vec<f32>> {
        let (count, width) = (codes.rows(), self.width());
        if (rows.rows(), rows.width()) != (count, width) {
            let (theirs, their_width) = (rows.rows(), rows.width());
            let problem =
                format!("the codes are of {count}×{width} rows, not {theirs}×{their_width}");
            return Err(Error::Shape(problem));
        }
        let decoded = self.decode(codes)?;
        let Some(skip) = self.skip.as_ref().filter(|_| count > 0) else { return Ok(decoded) };

        let cpu = Engine::cpu();
        let tensor = |name, shape: [usize; 2], values: &[f32]| {
            let tensor = Tensor::zeros(&cpu, name, shape)?;
            tensor.write(values).map(|()| tensor)
        };
        let rows = tensor("rows", [count, width], &rows.to_f32())?;
        let skip = tensor("W_skip", [self.output_width(), width], skip)?;
        let output = tensor("output", [count, self.output_width()], &decoded)?;
        Matmul::builder(&rows, &skip, &output).transpose_b(true).beta(1.0).build()?.run()?;
        output.read().now_or_never().expect("the host has finished")
    }
}
