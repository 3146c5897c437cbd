use crate::{plan::step::GuardState, shader::Shared};

/// What the guard has seen, as of the last step that had been submitted.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The norm of that step's gradients, unscaled but not clipped. It is measured only if the
    /// optimizer clips or skips.
    pub gradient_norm: Option<f32>,
    /// Whether that step was skipped.
    pub last_skipped: bool,
    /// The scale that the next step will divide out.
    pub loss_scale: f32,
    /// Steps applied so far.
    pub applied: u64,
    /// Steps skipped so far.
    pub skipped: u64,
}

impl Report {
    pub(crate) fn from_words(words: &[u32]) -> Self {
        let state = GuardState::from_words(words);
        Self {
            gradient_norm: (state.measured != 0).then_some(state.norm),
            last_skipped: state.skip != 0,
            loss_scale: state.scale,
            applied: state.applied.into(),
            skipped: state.skipped.into(),
        }
    }
}
