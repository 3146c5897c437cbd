//! Whether a trainer's weights may replace the model in a run's folder.

use std::{io::ErrorKind::NotFound, path::Path};

use super::validation::Sample;
use crate::{
    Architecture, Autoencoder, Dictionary, Error, Matrix, Result, Trainer,
    autoencoder::{guard::is_ruined, spread::Spread},
    memory::split,
};

/// The numbers of a matrix that are read from the trainer at a time.
const BATCH: usize = 1 << 20;

/// It scores models on the same rows of the training data.
pub(super) struct Judge {
    pub sample: Sample,
    /// The FVU of what is saved in the folder, if that is known.
    kept: Option<f64>,
}

impl Judge {
    pub fn new(sample: Sample) -> Self {
        Self { sample, kept: None }
    }

    /// For a trainer that has just been read from the folder. If its weights are bad, another program
    /// may have saved them beside a good model.
    pub fn for_resumed_run(sample: Sample, trainer: &Trainer) -> Result<Self> {
        Ok(Self { kept: Some(fvu(trainer, sample.rows()?)?).filter(|&fvu| fvu <= 1.0), sample })
    }

    /// The weights' FVU, if they may be saved. Weights that are no better than the mean may not
    /// replace a better model.
    pub fn judge(&mut self, trainer: &Trainer, folder: &Path) -> Result<f64> {
        require_finite(trainer)?;
        let fvu = fvu(trainer, self.sample.rows()?)?;
        if fvu > 1.0 && self.kept.is_none() {
            self.kept = match Autoencoder::open(folder) {
                Ok(model) if model.width() == trainer.width() && !model.is_transcoder() => {
                    Some(self.sample.fvu(trainer.params().engine(), &model)?)
                }
                Ok(_) | Err(Error::Format { .. }) => None,
                Err(Error::Io { cause, .. }) if cause.kind() == NotFound => None,
                Err(error) => return Err(error),
            };
        }
        match self.kept {
            Some(kept) if is_ruined(fvu, kept) => Err(Error::Diverged(format!(
                "the run has diverged, to an fvu of {}, so the saved model, of {}, is kept",
                figure(fvu),
                figure(kept)
            ))),
            _ => Ok(fvu),
        }
    }

    /// Notes that weights of this FVU have been saved.
    pub fn keep(&mut self, fvu: f64) {
        self.kept = Some(fvu);
    }
}

fn figure(fvu: f64) -> String {
    if fvu < 1e3 { format!("{fvu:.4}") } else { format!("{fvu:.1e}") }
}

/// Fails if a matrix has overflowed. The FVU may not show that, since a NaN is never chosen.
pub(super) fn require_finite(trainer: &Trainer) -> Result<()> {
    ["encoder.weight", "W_dec"].into_iter().try_for_each(|name| {
        read_atoms(trainer, name, |_, values| {
            match values.iter().fold(true, |all, x| all & x.is_finite()) {
                true => Ok(()),
                false => Err(Error::Diverged("the weights overflowed".into())),
            }
        })
    })
}

/// It is NaN, which bars no save, only if the rows have no variance.
fn fvu(trainer: &Trainer, rows: Matrix<'_>) -> Result<f64> {
    let misses = match trainer.architecture() {
        Architecture::TopK => misses_in_place(trainer, rows)?,
        Architecture::BatchTopK => misses(trainer, rows)?,
    };
    let mut spread = Spread::new(rows.rows(), rows.width(), None);
    spread.add(rows);
    let error: f64 = misses.iter().map(|&miss| f64::from(miss).powi(2)).sum();
    Ok(match spread.variance() {
        ..=0.0 => f64::NAN,
        _ if error.is_nan() => f64::INFINITY,
        variance => error / variance,
    })
}

/// What the model that would be saved leaves of each row.
fn misses(trainer: &Trainer, rows: Matrix<'_>) -> Result<Vec<f32>> {
    let model = trainer.autoencoder().wait()?;
    let (encoder, mut misses) = (model.encoder(trainer.params().engine())?, Vec::new());
    for part in split(0..rows.rows(), model.rows_encoded()) {
        let part = rows.slice(part)?;
        let rebuilt = model.decode(&encoder.encode(part)?)?;
        misses.extend(part.to_f32().iter().zip(rebuilt).map(|(x, rebuilt)| x - rebuilt));
    }
    Ok(misses)
}

/// The same for a TopK model, from the weights where they lie, since there may be no room for a copy.
fn misses_in_place(trainer: &Trainer, rows: Matrix<'_>) -> Result<Vec<f32>> {
    let (params, width) = (trainer.params(), trainer.width());
    let (mut misses, centre) =
        (rows.to_f32().into_owned(), params.weights("b_dec")?.read().wait()?);
    misses.iter_mut().zip(centre.iter().cycle()).for_each(|(x, bias)| *x -= bias);

    let (encoder, bias) = (params.weights("encoder.weight")?, params.weights("encoder.bias")?);
    let encoder =
        Dictionary::over(&encoder).bias_over(&bias).screen(false).build(params.engine())?;
    let codes = encoder.search(Matrix::new(&misses, width)?, trainer.top())?;
    read_atoms(trainer, "W_dec", |first, decoder| {
        for (row, misses) in misses.chunks_mut(width).enumerate() {
            for (atom, activation) in codes.row(row).filter(|&(_, score)| score > 0.0) {
                let place = (atom as usize).checked_sub(first);
                if let Some(atom) = place.and_then(|place| decoder.chunks(width).nth(place)) {
                    misses.iter_mut().zip(atom).for_each(|(miss, d)| *miss -= activation * d);
                }
            }
        }
        Ok(())
    })?;
    Ok(misses)
}

/// Hands over one of the matrices in parts, each after its first atom's number.
fn read_atoms(
    trainer: &Trainer,
    name: &str,
    mut each: impl FnMut(usize, &[f32]) -> Result<()>,
) -> Result<()> {
    let (atoms, batch) = (trainer.atoms(), BATCH.div_ceil(trainer.width()));
    let weights = trainer.params().weights(name)?;
    (0..atoms).step_by(batch).try_for_each(|first| {
        each(first, &weights.read_rows(first..atoms.min(first + batch)).wait()?)
    })
}
