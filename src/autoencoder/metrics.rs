//! Looking into a trainer, without stalling it.

use super::{Autoencoder, Trainer};
use crate::{
    Readback, Report,
    backend::{Layers, Tally, View},
    shader::Shared,
};

/// How training stands, as of the last step that had been submitted.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Metrics {
    /// The fraction of that batch's variance that was unexplained, before the step. There is none
    /// if no step has been taken, or if that batch had no variance or was not finite.
    pub fvu: Option<f32>,
    /// The auxiliary loss before its weight; 0 if it is off or nothing is dead.
    pub auxiliary_loss: f32,
    /// The atoms that have gone unfired for [`dead_after`](crate::TrainerBuilder::dead_after) rows.
    pub dead: usize,
    /// The optimizer's report, with the steps applied and skipped.
    pub report: Report,
    /// Whether that batch was finite and had variance, so that a skip was the weights' doing.
    pub(crate) is_batch_sound: bool,
}

impl Trainer {
    /// Fetches the metrics, which are a few words.
    pub fn metrics(&self) -> Readback<Metrics> {
        Readback::start(|| {
            let backend = self.params.engine().as_backend();
            self.learner.train(&[self.count_dead()], &[], None)?;
            let words = backend.read(&[self.tally.clone(), self.optimizer.guard.clone()])?;
            Ok(words.map(|words| {
                let Tally { variance, error, auxiliary, dead } = Tally::from_words(&words);
                let share =
                    |sum: f32| (variance.is_normal() && sum.is_finite()).then(|| sum / variance);
                Ok(Metrics {
                    fvu: share(error),
                    auxiliary_loss: share(auxiliary).unwrap_or(0.0),
                    dead: dead as usize,
                    is_batch_sound: variance.is_normal(),
                    report: Report::from_words(&words[Tally::WORDS..]),
                })
            }))
        })
    }

    /// Fetches the model as it stands. Under BatchTopK its threshold is then found on the CPU, so that up
    /// to 4,096 rows of the latest batches have s atoms on average.
    pub fn autoencoder(&self) -> Readback<Autoencoder> {
        Readback::start(|| {
            let (layers, settings) = (self.layer_views(), self.settings);
            let lens = layers.map(|views| views.iter().map(|view| view.len).sum());
            let views = [layers.concat(), self.recent_views()?].concat();
            Ok(self.params.engine().as_backend().read(&views)?.map(move |words| {
                let mut rest: &[f32] = bytemuck::cast_slice(&words);
                let layers = lens.map(|len| rest.split_off(..len).unwrap_or_default().to_vec());
                let model = Autoencoder::top_k(settings.top, layers);
                if settings.is_ragged() { model.with_threshold_for(rest) } else { Ok(model) }
            }))
        })
    }

    /// In the order of `LAYERS`.
    pub(super) fn layer_views(&self) -> [&[View]; 4] {
        let Layers { encoder, encoder_bias, decoder, decoder_bias } = &self.weights;
        let [encoder_bias, decoder_bias] = [encoder_bias, decoder_bias].map(std::slice::from_ref);
        [encoder.views(), encoder_bias, decoder.views(), decoder_bias]
    }
}
