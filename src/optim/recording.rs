//! Keeping count of the work that is in callers' encoders, so that none of it is lost unnoticed.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use wgpu::CommandEncoder;

use crate::{
    Engine, Error, Result,
    tensor::{Lease, Mark},
};

/// What has been recorded for one model.
#[derive(Default)]
pub(super) struct Recorded {
    /// The steps and edits that have been neither submitted nor dropped.
    pending: AtomicUsize,
    /// Whether one was submitted when its memory did not hold the model. It is reported once.
    misplaced: AtomicBool,
}

impl Recorded {
    /// Follows work that has just been recorded on the memory of `lease`. If it is an edit that moves
    /// the model, `next` is for the new memory.
    pub fn follow(
        self: &Arc<Self>,
        (engine, encoder): (&Engine, &CommandEncoder),
        lease: &Lease,
        next: Option<&Lease>,
    ) {
        let (recorded, lease, next) = (self.clone(), lease.clone(), next.cloned());
        self.pending.fetch_add(1, SeqCst);
        next.iter().for_each(|next| next.mark(Mark::Awaited));
        let settled = move |submitted: bool| {
            let in_turn = !lease.is(Mark::Awaited) && !lease.is(Mark::Left);
            match next {
                Some(next) if submitted && in_turn => {
                    lease.mark(Mark::Left);
                    next.clear(Mark::Awaited);
                }
                Some(next) => [Mark::Abandoned, Mark::Ended].into_iter().for_each(|m| next.mark(m)),
                None => _ = recorded.misplaced.fetch_or(submitted && !in_turn, SeqCst),
            }
            recorded.pending.fetch_sub(1, SeqCst);
        };
        engine.as_backend().watch(encoder, Box::new(settled));
    }

    /// Refuses `what`, which goes to the queue at once, if recorded work would come after it.
    pub fn require_submitted(&self, what: &str) -> Result<()> {
        match self.pending.load(SeqCst) {
            0 => Ok(()),
            _ => Err(Error::Stale(format!(
                "{what} would run ahead of a step or an edit that is still in an encoder: submit that first"
            ))),
        }
    }

    pub fn require_none_misplaced(&self) -> Result<()> {
        if self.misplaced.swap(false, SeqCst) {
            let problem = "a recorded step had no effect, since an edit that moved its tensors was \
                           submitted out of turn: submit encoders in the order in which they were recorded";
            return Err(Error::Stale(problem.into()));
        }
        Ok(())
    }
}
