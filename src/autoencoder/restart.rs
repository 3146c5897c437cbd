//! Beginning a run again, from a sample that was not at hand when its trainer was built.

use std::mem::offset_of;

use super::{
    DECODER_BIAS, ENCODER_BIAS, LAYERS, PATIENCE, Trainer, UNIT,
    start::{self, Sample},
};
use crate::{Edit, Matrix, Result, numbers::Random, plan::step::GuardState};

impl Trainer {
    /// Whether it was given nothing to start from.
    pub(crate) fn started_blind(&self) -> bool {
        self.settings.adopts_mean
    }

    /// Makes it what it would have been if built with this sample, and with the settings that it has now.
    pub(crate) fn restart(&mut self, rows: Matrix<'_>) -> Result<()> {
        let (sizes, mut random) = ([self.atoms(), self.width()], Random::new(self.settings.seed));
        let sample = Sample::draw(rows, self.atoms(), &mut random)?;
        self.optimizer.edit(&mut self.params, LAYERS.into_iter().fold(Edit::new(), Edit::reset))?;
        let params = &self.params;
        params.weights(DECODER_BIAS)?.write(&sample.centre)?;
        params.weights(UNIT)?.write(&[sample.unit])?;
        params.weights(ENCODER_BIAS)?.clear()?;
        params.weights(PATIENCE)?.write(&vec![self.settings.dead_after as f32; self.atoms()])?;
        start::write_new(params, sizes, Some(sample), &mut random)?;

        let counts = [
            offset_of!(GuardState, streak),
            offset_of!(GuardState, applied),
            offset_of!(GuardState, skipped),
        ];
        for count in counts {
            let count = self.optimizer.guard.slice(count / 4..count / 4 + 1);
            params.engine().as_backend().write(&count, &[0])?;
        }
        (self.settings.adopts_mean, self.settings.measures_unit) = (false, false);
        if let Some(course) = &mut self.course {
            course.taken = 0;
        }
        self.remember_sample(Some(rows))
    }
}
