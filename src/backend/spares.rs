use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;

use super::View;

/// Buffers that have served one readback, and can serve another. Clones share them.
#[derive(Clone, Default)]
pub(super) struct Spares(Arc<Mutex<VecDeque<View>>>);

impl Spares {
    const MOST: usize = 8;
    const MOST_WORDS: usize = 1 << 23;

    /// The smallest that has `len` words.
    pub fn take(&self, len: usize) -> Option<View> {
        let mut spares = self.0.lock();
        let fitting = spares.iter().enumerate().filter(|(_, view)| view.len >= len);
        let (index, _) = fitting.min_by_key(|(_, view)| view.len)?;
        spares.remove(index)
    }

    /// Keeps one that is small enough, at the cost of those that have been idle longest.
    pub fn give(&self, view: View) {
        if view.len > Self::MOST_WORDS / 2 {
            return;
        }
        let mut spares = self.0.lock();
        spares.push_back(view);
        while spares.len() > Self::MOST
            || spares.iter().map(|view| view.len).sum::<usize>() > Self::MOST_WORDS
        {
            spares.pop_front();
        }
    }
}
