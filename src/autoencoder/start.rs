//! The weights that a run starts from.

use futures::FutureExt;

use super::{
    Autoencoder, DECODER, ENCODER, ENCODER_BIAS, LENGTHS,
    model::require_finite,
    vectors::{dot, length, normalise},
};
use crate::{
    Dictionary, Engine, Matrix, Params, Result, Scorer,
    backend::Unit,
    memory::split,
    numbers::Random,
    sort::{sort_by, sort_by_key},
};

/// Some of the data's rows, in a random order.
pub(super) struct Sample {
    /// Less the centre.
    rows: Vec<f32>,
    /// Each column's median, which a few huge rows do not move.
    pub centre: Vec<f32>,
    pub unit: f32,
}

impl Sample {
    pub fn draw(from: Matrix<'_>, atoms: usize, random: &mut Random) -> Result<Self> {
        /// Enough rows for their medians.
        const LEAST: usize = 2048;
        let (width, keys) = (from.width(), random.normal(from.rows()));
        let mut chosen = Vec::from_iter(0..from.rows());
        sort_by_key(&mut chosen, |&row| keys[row].to_bits().reverse_bits());
        chosen.truncate(atoms.max(LEAST));
        let mut rows = Vec::with_capacity(chosen.len() * width);
        for row in chosen {
            let values = from.slice(row..row + 1)?.to_f32();
            require_finite(&format!("row {row} of the sample"), &values)?;
            rows.extend_from_slice(&values);
        }

        let column =
            |first| Vec::from_iter(rows[first..].iter().step_by(width).take(LEAST).copied());
        let centre = Vec::from_iter((0..width).map(|first| median(&column(first)).unwrap_or(0.0)));
        let mut squares = Vec::new();
        for row in rows.chunks_mut(width) {
            row.iter_mut().zip(&centre).for_each(|(x, centre)| *x -= centre);
            squares.extend(Some(length(row).powi(2) as f32).filter(|&square| square > 0.0));
        }
        Ok(Self { rows, centre, unit: median(&squares).map_or(1.0, Unit::near) })
    }

    /// An atom for each row, up to `atoms`: the row less its part along the nearest earlier atom. The
    /// rows themselves would all lean towards the few directions that most of them share, and repeat.
    fn into_atoms(self, atoms: usize, random: &mut Random) -> Result<Vec<f32>> {
        /// The earlier atoms that are searched, at most.
        const SEARCHED: usize = 2048;
        /// The length of the noise that is added, since equal atoms would stay equal for good.
        const NOISE: f32 = 0.05;
        let (width, mut rows) = (self.centre.len(), self.rows);
        rows.truncate(atoms * width);
        rows.chunks_mut(width).for_each(normalise);

        let mut done = 0;
        while done < rows.len() {
            let (earlier, rest) = rows.split_at_mut(done);
            let len = rest.len().min(done.max(width));
            let (earlier, next) = (&earlier[..done.min(SEARCHED * width)], &mut rest[..len]);
            // The CPU's search is exact, so every back end starts alike; and it never has to wait.
            let dictionary = Dictionary::new(&Engine::cpu(), Matrix::new(earlier, width)?)?;
            let scorer = Scorer::by_magnitude(1);
            let search = scorer.search_async(&dictionary, Matrix::new(next, width)?);
            let nearest = search.now_or_never().expect("the host has finished")?;
            for (index, row) in next.chunks_mut(width).enumerate() {
                for (atom, overlap) in nearest.row(index) {
                    let atom = &earlier[atom as usize * width..];
                    row.iter_mut().zip(atom).for_each(|(x, along)| *x -= overlap * along);
                }
                let factor = NOISE / (width as f32).sqrt();
                row.iter_mut()
                    .zip(random.normal(width))
                    .for_each(|(x, noise)| *x += factor * noise);
                normalise(row);
            }
            done += len;
        }
        Ok(rows)
    }
}

/// Writes new atoms into the decoder and the encoder: from the sample while it lasts, then random.
pub(super) fn write_new(
    params: &Params,
    [atoms, width]: [usize; 2],
    sample: Option<Sample>,
    random: &mut Random,
) -> Result<()> {
    // A short encoder is soon turned by its first steps, which a wide one needs most. This length is
    // near the best that was tried at widths of 8, 32, 384 and 768.
    let encoder_length = (4.0 / (width as f32).sqrt()).min(0.6);
    let drawn = sample.map_or(Ok(Vec::new()), |sample| sample.into_atoms(atoms, random))?;
    for part in split(0..atoms * width, (1_usize << 20).next_multiple_of(width)) {
        let known = &drawn[part.start.min(drawn.len())..part.end.min(drawn.len())];
        let mut values = [known, &random.normal(part.len() - known.len())].concat();
        values[known.len()..].chunks_mut(width).for_each(normalise);
        for (name, length) in [(DECODER, 1.0), (ENCODER, encoder_length)] {
            values.iter_mut().for_each(|x| *x *= length);
            let to = params.weights(name)?.array.slice(part.clone());
            to.write(params.engine().as_backend(), bytemuck::cast_slice(&values))?;
        }
    }
    Ok(())
}

/// Writes all of a model but its decoder's bias.
pub(super) fn write_model(params: &Params, model: &Autoencoder) -> Result<()> {
    let (width, mut bias) = (model.width(), model.encoder_bias().to_vec());
    if !model.centres_rows {
        // The trainer will take `b_dec` from each row, so the bias gives back what that takes.
        for (bias, atom) in bias.iter_mut().zip(model.encoder_weights().chunks(width)) {
            *bias = (f64::from(*bias) + dot(atom, model.decoder_bias())) as f32;
        }
    }
    // A row of zeros that comes to life takes the usual length.
    let lengths = model.decoder_weights().chunks(width).map(|atom| length(atom) as f32);
    let lengths = Vec::from_iter(lengths.map(|length| if length > 0.0 { length } else { 1.0 }));
    let (encoder, decoder) = (model.encoder_weights(), model.decoder_weights());
    [(ENCODER, encoder), (ENCODER_BIAS, &bias), (DECODER, decoder), (LENGTHS, &lengths)]
        .into_iter()
        .try_for_each(|(name, values)| params.weights(name)?.write(values))
}

fn median(values: &[f32]) -> Option<f32> {
    let mut sorted = values.to_vec();
    // Adding 0 makes the two zeros equal.
    sort_by(&mut sorted, |a, b| (a + 0.0).total_cmp(&(b + 0.0)));
    sorted.get(values.len() / 2).copied()
}
