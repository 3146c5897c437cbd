use std::sync::{
    Arc,
    atomic::{AtomicU8, Ordering::SeqCst},
};

/// Shared by all handles to some memory, to tell whether that holds their tensors.
#[derive(Clone, Default)]
pub(crate) struct Lease(Arc<Terms>);

#[derive(Default)]
struct Terms {
    marks: AtomicU8,
    /// Whatever is marked on that holds for this one too.
    outer: Option<Lease>,
}

#[derive(Clone, Copy)]
pub(crate) enum Mark {
    /// The tensors have other memory now, so handles are stale.
    Ended = 1,
    /// The edit that copies them out has been submitted, too.
    Left = 2,
    /// The edit that copies them in is still in an encoder.
    Awaited = 4,
    /// And will never run.
    Abandoned = 8,
}

impl Lease {
    pub fn within(outer: &Self) -> Self {
        Self(Arc::new(Terms { marks: 0.into(), outer: Some(outer.clone()) }))
    }

    pub fn mark(&self, mark: Mark) {
        self.0.marks.fetch_or(mark as u8, SeqCst);
    }

    pub fn clear(&self, mark: Mark) {
        self.0.marks.fetch_and(!(mark as u8), SeqCst);
    }

    pub fn is(&self, mark: Mark) -> bool {
        self.0.marks.load(SeqCst) & mark as u8 != 0
            || self.0.outer.as_ref().is_some_and(|outer| outer.is(mark))
    }

    /// Refuses work that would go to the queue at once, ahead of the edit that fills this memory.
    pub fn require_filled(&self) -> crate::Result<()> {
        let problem = match (self.is(Mark::Awaited), self.is(Mark::Abandoned)) {
            (false, _) => return Ok(()),
            (true, false) => {
                "an edit has been recorded but not submitted: submit its encoder first"
            }
            (true, true) => "an edit's encoder was dropped: the next step or edit will undo it",
        };
        Err(crate::Error::Stale(problem.into()))
    }
}
