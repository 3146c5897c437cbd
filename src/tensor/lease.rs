//! Whether memory holds the tensors that its handles name, given the edits and steps that are still in
//! callers' encoders.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::SeqCst},
};

use parking_lot::Mutex;
use wgpu::{CommandEncoder, WasmNotSend};

use crate::{Engine, Error, Result, backend::Readback};

/// Shared by all handles to some memory.
#[derive(Clone, Default)]
pub(crate) struct Lease(Arc<Terms>);

#[derive(Default)]
struct Terms {
    marks: AtomicU8,
    /// Whatever is marked on that holds for this one too.
    outer: Option<Lease>,
    /// How many edits have moved the model on its way here.
    moves: usize,
    history: Arc<History>,
}

/// What all of one model's leases share, from edit to edit.
#[derive(Default)]
struct History {
    /// The recorded steps and edits that have been neither submitted nor dropped.
    pending: AtomicUsize,
    /// The recorded edits whose probes have yet to report.
    unheard: AtomicUsize,
    /// Whether a step was submitted when its memory did not hold the model. It is reported once.
    misplaced: AtomicBool,
    /// The `moves` of the first memory that its edit failed to fill, or 0. No later memory holds the model.
    broken_at: AtomicUsize,
    /// Held to change `broken_at`, which any thread that polls the device may come to do.
    turn: Mutex<()>,
}

#[derive(Clone, Copy)]
pub(crate) enum Mark {
    /// The tensors have other memory now, so handles are stale.
    Ended = 1,
    /// The recorded edit that copies them out has been submitted, too.
    Left = 2,
    /// The edit that copies them in is still in an encoder.
    Awaited = 4,
    /// That edit is not yet known to have run.
    Unconfirmed = 8,
    /// That edit, or an earlier one, never ran and has been undone.
    Undone = 16,
}

impl Lease {
    /// For a part of this memory that may be replaced by itself.
    pub fn inner(&self) -> Self {
        let (moves, history) = (self.0.moves, self.0.history.clone());
        Self(Arc::new(Terms { marks: 0.into(), outer: Some(self.clone()), moves, history }))
    }

    /// For the memory that an edit moves the model to.
    pub fn next(&self) -> Self {
        let (moves, history) = (self.0.moves + 1, self.0.history.clone());
        Self(Arc::new(Terms { marks: 0.into(), outer: None, moves, history }))
    }

    pub fn mark(&self, mark: Mark) {
        self.0.marks.fetch_or(mark as u8, SeqCst);
    }

    fn clear(&self, mark: Mark) {
        self.0.marks.fetch_and(!(mark as u8), SeqCst);
    }

    pub fn is(&self, mark: Mark) -> bool {
        self.0.marks.load(SeqCst) & mark as u8 != 0
            || self.0.outer.as_ref().is_some_and(|outer| outer.is(mark))
    }

    /// Whether an edit that the model's values had to pass through never ran.
    pub fn is_broken(&self) -> bool {
        // An undo sets the mark before it clears the number, so this order cannot miss both.
        (1..=self.0.moves).contains(&self.0.history.broken_at.load(SeqCst)) || self.is(Mark::Undone)
    }

    /// Takes the model back, unless it is broken itself. All later leases must be marked as undone.
    pub fn resume(&self) {
        let _turn = self.0.history.turn.lock();
        if !self.is_broken() {
            self.clear(Mark::Ended);
            self.clear(Mark::Left);
            self.0.history.broken_at.store(0, SeqCst);
        }
    }

    fn holds_the_model(&self) -> bool {
        !(self.is(Mark::Awaited) || self.is(Mark::Left) || self.is_broken())
    }

    /// Follows work on this memory that has just been recorded.
    pub fn follow(&self, engine: &Engine, encoder: &CommandEncoder) {
        self.watch(engine, encoder, |lease, submitted| {
            // If an edit is broken, that is what the caller will be told.
            let is_lost = submitted
                && !lease.holds_the_model()
                && (lease.is(Mark::Undone) || !lease.is_broken());
            lease.0.history.misplaced.fetch_or(is_lost, SeqCst);
        });
    }

    /// Follows an edit that has just been recorded, and that moves the model to the memory of `next`.
    pub fn follow_move(
        &self,
        engine: &Engine,
        encoder: &mut CommandEncoder,
        next: &Self,
    ) -> Result<()> {
        let probed = next.clone();
        let report = move |ran| {
            probed.confirm(ran);
            probed.0.history.unheard.fetch_sub(1, SeqCst);
        };
        engine.as_backend().probe(encoder, Box::new(report))?;
        self.0.history.unheard.fetch_add(1, SeqCst);
        next.mark(Mark::Awaited);
        next.mark(Mark::Unconfirmed);
        let next = next.clone();
        self.watch(engine, encoder, move |lease, submitted| {
            if submitted && lease.holds_the_model() {
                lease.mark(Mark::Left);
                next.clear(Mark::Awaited);
            } else {
                next.confirm(false);
            }
        });
        Ok(())
    }

    /// Learns what became of all recorded work, ahead of `what`, which an undo would lose.
    #[cfg(feature = "io")]
    #[cfg_attr(target_family = "wasm", expect(unused_variables, reason = "a browser cannot wait"))]
    pub fn settle(&self, engine: &Engine, what: &str) -> Result<()> {
        self.require_submitted(what)?;
        let is_unheard = || self.0.history.unheard.load(SeqCst) > 0;
        #[cfg(not(target_family = "wasm"))]
        if is_unheard() {
            engine.wait()?;
        }
        refuse_if(is_unheard(), "the device has yet to run a recorded edit: try again once it has")
    }

    /// Notes whether the edit that fills this memory ran.
    fn confirm(&self, ran: bool) {
        let _turn = self.0.history.turn.lock();
        if self.is_broken() {
            return;
        }
        if ran {
            self.clear(Mark::Unconfirmed);
        } else {
            self.0.history.broken_at.store(self.0.moves, SeqCst);
        }
    }

    fn watch(
        &self,
        engine: &Engine,
        encoder: &CommandEncoder,
        settled: impl FnOnce(&Self, bool) + Send + 'static,
    ) {
        let lease = self.clone();
        lease.0.history.pending.fetch_add(1, SeqCst);
        let settled = move |submitted| {
            settled(&lease, submitted);
            lease.0.history.pending.fetch_sub(1, SeqCst);
        };
        engine.as_backend().watch(encoder, Box::new(settled));
    }

    /// Refuses work that would go to the queue at once, ahead of the edit that fills this memory.
    pub fn require_filled(&self) -> Result<()> {
        self.require_unbroken()?;
        let problem = "an edit has been recorded but not submitted: submit its encoder first";
        refuse_if(self.is(Mark::Awaited), problem)
    }

    pub fn require_unbroken(&self) -> Result<()> {
        if !self.is_broken() {
            return Ok(());
        }
        let remedy = if self.is(Mark::Undone) {
            "it has been undone, so ask for its tensors again"
        } else {
            "its optimizer's next step, edit or load undoes it"
        };
        Err(Error::Stale(format!(
            "a recorded edit never ran, since its encoder was dropped, refused or submitted out of \
             turn: {remedy}"
        )))
    }

    /// A read of this memory, that fails if the edit which was to fill it turns out not to have run.
    pub fn checked<T: WasmNotSend + 'static>(&self, read: Readback<T>) -> Readback<T> {
        let lease = self.clone();
        read.map(move |value| lease.require_unbroken().map(|()| value))
    }

    /// Refuses `what`, which goes to the queue at once, if recorded work would come after it.
    pub fn require_submitted(&self, what: &str) -> Result<()> {
        let problem =
            "would run ahead of a step or an edit that is still in an encoder: submit that first";
        refuse_if(self.0.history.pending.load(SeqCst) > 0, format_args!("{what} {problem}"))
    }

    pub fn require_none_misplaced(&self) -> Result<()> {
        let problem = "a recorded step was lost, but for any weights in the caller's buffers, since an \
                       edit that moved its tensors was submitted out of turn: submit encoders in the \
                       order in which they were recorded";
        refuse_if(self.0.history.misplaced.swap(false, SeqCst), problem)
    }

    /// Whether the two are for one model's memory, as one edit left it.
    pub fn is_beside(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.history, &other.0.history) && self.0.moves == other.0.moves
    }
}

fn refuse_if(is_so: bool, problem: impl std::fmt::Display) -> Result<()> {
    if is_so { Err(Error::Stale(problem.to_string())) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_heard_of_during_an_undo_is_kept() {
        let first = Lease::default();
        let refused = first.next();
        let dropped = refused.next();
        dropped.confirm(false);
        dropped.mark(Mark::Undone);
        assert!(!refused.is_broken());

        refused.confirm(false);
        refused.resume();
        assert!(refused.is_broken());

        refused.mark(Mark::Undone);
        first.resume();
        assert!(refused.is_broken() && !first.next().is_broken());
    }
}
