use std::fmt;

/// How a [`Check`](super::Check) went. It prints as one line.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
#[must_use = "a check that fails still returns `Ok`"]
pub struct Outcome {
    /// The largest difference seen, as a share of what was allowed there.
    pub worst: f64,
    /// The first thing that was wrong, if anything was.
    pub failure: Option<String>,
    /// For a search that is meant for a screen, what that did or why it was not used.
    pub note: Option<String>,
}

impl Outcome {
    /// Whether nothing was wrong.
    pub fn passed(&self) -> bool {
        self.failure.is_none()
    }

    pub(super) fn require(&mut self, holds: bool, otherwise: impl FnOnce() -> String) {
        if !holds {
            self.failure.get_or_insert_with(otherwise);
        }
    }

    /// Fails unless the two are within `bound`, which a NaN never is.
    pub(super) fn compare(
        &mut self,
        got: f32,
        want: f32,
        bound: f64,
        place: impl FnOnce() -> String,
    ) {
        let error = (f64::from(got) - f64::from(want)).abs();
        if error != 0.0 {
            self.worst = self.worst.max(if error.is_nan() { f64::INFINITY } else { error / bound });
        }
        self.require(error <= bound, || {
            format!("{} is {got:?}, not within {bound:.1e} of {want:?}", place())
        });
    }

    /// Compares two tensors element by element.
    pub(super) fn compare_all(&mut self, name: &str, got: &[f32], want: &[f32], bound: f64) {
        self.require(got.len() == want.len(), || format!("{name:?} has the wrong length"));
        for (index, (&got, &want)) in got.iter().zip(want).enumerate() {
            self.compare(got, want, bound, || format!("{name:?}[{index}]"));
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.failure {
            Some(failure) => f.write_str(failure),
            None if self.worst == 0.0 => f.write_str("exact"),
            None => write!(f, "{:.1}% of the bound", 100.0 * self.worst),
        }?;
        self.note.iter().try_for_each(|note| write!(f, "; {note}"))
    }
}
