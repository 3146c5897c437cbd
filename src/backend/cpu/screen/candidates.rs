//! The atoms that may still be among a row's best.

use crate::{
    backend::cpu::product::set_bits,
    search::{
        Rank,
        tiles::{PANEL, max_candidates},
    },
};

/// An atom, and bounds on its merit: its score or the magnitude of that.
#[derive(Clone, Copy)]
struct Candidate {
    lower: f32,
    upper: f32,
    atom: u32,
}

pub(super) struct Candidates {
    rank: Rank,
    top: usize,
    list: Vec<Candidate>,
    /// The length at which the list is next pruned.
    prune_at: usize,
    /// The atoms that have been added since `first_atom`, where the walk began.
    added: usize,
    first_atom: usize,
    /// An atom whose merit is below this is not among the best.
    pub floor: f32,
    /// If the screen could not tell this row's atoms apart, the first that it has not considered.
    pub abandoned_at: Option<usize>,
}

impl Candidates {
    pub fn new(rank: Rank, top: usize, floor: f32, first_atom: usize) -> Self {
        let list = Vec::with_capacity(max_candidates(top));
        Self { rank, top, list, prune_at: 2 * top, added: 0, first_atom, floor, abandoned_at: None }
    }

    /// Adds some lanes of a panel, given bounds on their scores.
    #[inline(never)]
    pub fn add(&mut self, first_atom: usize, low: &[f32; PANEL], high: &[f32; PANEL], lanes: u64) {
        if self.abandoned_at.is_some() {
            return;
        }
        for lane in set_bits(lanes) {
            let (low, high) = (low[lane], high[lane]);
            let (lower, upper) = match self.rank {
                // An atom that is not tame may score anything, even NaN, so it vouches for nothing.
                _ if low.is_nan() || high.is_nan() => (f32::NEG_INFINITY, f32::INFINITY),
                Rank::Value => (low, high),
                Rank::Magnitude => (low.max(-high), high.max(-low)),
            };
            self.list.push(Candidate { lower, upper, atom: (first_atom + lane) as u32 });
        }
        self.added += lanes.count_ones() as usize;
        if self.list.len() >= self.prune_at {
            self.prune();
            self.prune_at = 2 * self.list.len().max(self.top);
            let room = max_candidates(self.top);
            // Ties fill the list. Ascending scores pass through it, at more cost than they save.
            let churns = self.added > 4 * room + (first_atom - self.first_atom) / 4;
            if self.prune_at + PANEL > room || churns {
                (self.abandoned_at, self.floor) = (Some(first_atom + PANEL), f32::INFINITY);
            }
        }
    }

    fn prune(&mut self) {
        if self.list.len() > self.top {
            let by_lower = |a: &Candidate, b: &Candidate| b.lower.total_cmp(&a.lower);
            let (_, last, _) = self.list.select_nth_unstable_by(self.top - 1, by_lower);
            let floor = self.floor.max(last.lower);
            self.list.retain(|candidate| candidate.upper >= floor);
            self.floor = floor;
        }
    }

    /// The atoms below `end` that must be scored exactly.
    pub fn finish(mut self, end: usize) -> Vec<u32> {
        if self.abandoned_at.is_none() {
            self.prune();
        }
        self.list.into_iter().map(|c| c.atom).filter(|&atom| (atom as usize) < end).collect()
    }
}
