//! Undoing a recorded edit that never ran, and whose new memory so holds nothing.

use super::{Optimizer, Params};
use crate::{Error, Result, tensor::Mark};

impl Optimizer {
    /// Acts on what has become of recorded edits. It fails if it had to undo any.
    pub(super) fn catch_up(&mut self, params: &mut Params) -> Result<()> {
        self.require_own(params)?;
        if !self.model.lease.is_broken() {
            self.forget_confirmed();
            return Ok(());
        }
        let mut settings = Ok(());
        while self.model.lease.is_broken() {
            let Some(before) = self.before_edit.take() else {
                return self.model.lease.require_unbroken();
            };
            let undone = std::mem::replace(self, *before);
            undone.model.lease.mark(Mark::Undone);
            params.model = self.model.clone();
            self.model.lease.resume();
            settings = settings.and(self.take_settings_of(&undone));
        }
        let problem = "a recorded edit never ran, since its encoder was dropped, refused or submitted \
                       out of turn: wgfuse's tensors and state are back as they were before it";
        Err(Error::Stale(match settings {
            Ok(()) => problem.into(),
            Err(cause) => {
                format!("{problem}, and settings changed since then may be lost: {cause}")
            }
        }))
    }

    /// Frees what it was before edits that are known to have run. Says whether any is left.
    fn forget_confirmed(&mut self) -> bool {
        let earlier = self.before_edit.as_mut().is_some_and(|before| before.forget_confirmed());
        let is_needed = earlier || self.model.lease.is(Mark::Unconfirmed);
        self.before_edit.take_if(|_| !is_needed);
        is_needed
    }
}
