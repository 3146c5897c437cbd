//! The queue holds a copy of each write until a submission after it has finished. Counting those
//! copies keeps them bounded, however many writes come with no step or readback between.

use std::collections::VecDeque;

use wgpu::SubmissionIndex;

/// The words that are written before a submit is made for them.
pub(super) const BATCH: usize = 1 << 22;
/// The words in flight at which a write waits for the oldest.
const MOST: usize = 8 * BATCH;
/// What a write costs however small it is, for its own staging buffer.
const LEAST: usize = 1 << 10;

#[derive(Default)]
pub(super) struct Backlog {
    unsubmitted: usize,
    /// Oldest first, each with its words. All but the last have a batch or more.
    submitted: VecDeque<(SubmissionIndex, usize)>,
}

impl Backlog {
    /// Counts a write, and says whether it is time for a submit.
    pub fn add(&mut self, words: usize) -> bool {
        self.unsubmitted += words.max(LEAST);
        self.unsubmitted >= BATCH
    }

    pub fn submit(&mut self, submission: &SubmissionIndex) {
        if self.unsubmitted > 0 {
            let small = self.submitted.pop_back_if(|(_, words)| *words < BATCH);
            let words = std::mem::take(&mut self.unsubmitted) + small.map_or(0, |(_, words)| words);
            self.submitted.push_back((submission.clone(), words));
        }
    }

    /// Forgets what is over the limit, and gives the submission to wait for on that account.
    pub fn excess(&mut self) -> Option<SubmissionIndex> {
        let mut last = None;
        while self.submitted.iter().map(|(_, words)| words).sum::<usize>() > MOST {
            last = self.submitted.pop_front();
        }
        last.map(|(submission, _)| submission)
    }
}
