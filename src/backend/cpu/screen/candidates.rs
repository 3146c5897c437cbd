//! The atoms that may still be among a row's best.

use fearless_simd::Simd;

use crate::{
    backend::cpu::product::set_bits,
    plan::search::tiles::{PANEL, max_candidates},
    results::Rank,
};

pub(super) struct Candidates {
    rank: Rank,
    top: usize,
    /// The atoms, and bounds on their merits: their scores or the magnitudes of those.
    atoms: Vec<u32>,
    lowers: Vec<f32>,
    uppers: Vec<f32>,
    /// The length at which the list is next pruned.
    prune_at: usize,
    /// The atoms that have been added since `first_atom`, where the walk began.
    added: usize,
    first_atom: usize,
    /// An atom whose merit is below this is not among the best.
    pub floor: f32,
    /// What is taken from a lower bound before it may raise the floor.
    margin: f32,
    /// If the screen could not tell this row's atoms apart, the first that it has not considered.
    pub abandoned_at: Option<usize>,
}

impl Candidates {
    pub fn new(rank: Rank, top: usize, [floor, margin]: [f32; 2], first_atom: usize) -> Self {
        let room = max_candidates(top);
        Self {
            rank,
            top,
            atoms: Vec::with_capacity(room),
            lowers: Vec::with_capacity(room),
            uppers: Vec::with_capacity(room),
            prune_at: 2 * top,
            added: 0,
            first_atom,
            floor,
            margin,
            abandoned_at: None,
        }
    }

    /// Adds some lanes of a panel, given bounds on their scores.
    #[inline(never)]
    pub fn add<S: Simd>(
        &mut self,
        simd: S,
        first_atom: usize,
        low: &[f32; PANEL],
        high: &[f32; PANEL],
        lanes: u64,
    ) {
        if self.abandoned_at.is_some() {
            return;
        }
        for lane in set_bits(lanes) {
            let (low, high) = (low[lane], high[lane]);
            let (lower, upper) = match self.rank {
                // An atom that is out of range may score anything, even NaN, so it vouches for nothing.
                _ if low.is_nan() || high.is_nan() => (f32::NEG_INFINITY, f32::INFINITY),
                Rank::Value | Rank::Distance => (low, high),
                Rank::Magnitude => (low.max(-high), high.max(-low)),
            };
            self.atoms.push((first_atom + lane) as u32);
            self.lowers.push(lower);
            self.uppers.push(upper);
            self.added += 1;
        }
        if self.atoms.len() >= self.prune_at {
            simd.vectorize(
                #[inline(always)]
                || self.prune(),
            );
            self.prune_at = 2 * self.atoms.len().max(self.top);
            let room = max_candidates(self.top);
            // Ties fill the list. Ascending scores pass through it, at more cost than they save.
            let churns = self.added > 4 * room + (first_atom - self.first_atom) / 4;
            if self.prune_at + PANEL > room || churns {
                (self.abandoned_at, self.floor) = (Some(first_atom + PANEL), f32::INFINITY);
            }
        }
    }

    #[inline(always)]
    fn prune(&mut self) {
        let len = self.atoms.len();
        if len <= self.top {
            return;
        }
        self.floor = self.floor.max(nth_largest(&self.lowers, self.top) - self.margin);
        let (atoms, lowers, uppers) =
            (&mut self.atoms[..len], &mut self.lowers[..len], &mut self.uppers[..len]);
        // No branch, since which atoms stay cannot be predicted.
        let mut kept = 0;
        for at in 0..len {
            let upper = uppers[at];
            (atoms[kept], lowers[kept], uppers[kept]) = (atoms[at], lowers[at], upper);
            kept += usize::from(upper >= self.floor);
        }
        self.atoms.truncate(kept);
        self.lowers.truncate(kept);
        self.uppers.truncate(kept);
    }

    /// The atoms below `end` that must be scored exactly.
    #[inline(always)]
    pub fn finish(mut self, end: usize) -> Vec<u32> {
        if self.abandoned_at.is_none() {
            self.prune();
        }
        self.atoms.retain(|&atom| (atom as usize) < end);
        self.atoms
    }
}

/// The `top`-th largest of at least so many numbers, none of them NaN.
///
/// It bisects their range, since counting is done in vectors and has no branch to mispredict.
#[inline(always)]
pub(super) fn nth_largest(values: &[f32], top: usize) -> f32 {
    // Flips the bits of a negative number into an integer of the same order, and back.
    let ordered = |bits: i32| bits ^ ((bits >> 31) & i32::MAX);
    let keys = || values.iter().map(|x| ordered(x.to_bits() as i32));
    let (mut low, mut high) =
        keys().fold((i32::MAX, i32::MIN), |(low, high), key| (low.min(key), high.max(key)));
    while low < high {
        let middle = ((i64::from(low) + i64::from(high) + 1) >> 1) as i32;
        let above = keys().map(|key| u32::from(key >= middle)).sum::<u32>() as usize;
        if above == top {
            low = keys()
                .map(|key| if key >= middle { key } else { i32::MAX })
                .fold(i32::MAX, i32::min);
            break;
        }
        (low, high) = if above > top { (middle, high) } else { (low, middle - 1) };
    }
    f32::from_bits(ordered(low) as u32)
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn bisecting_finds_what_sorting_does(
        values in proptest::collection::vec(
            proptest::prop_oneof![-9.0..9.0_f32, proptest::sample::select(vec![f32::NEG_INFINITY, -0.0, 0.0, 1.0, f32::INFINITY])],
            1..70,
        ),
    ) {
        let mut sorted = values.clone();
        sorted.sort_by(|a, b| b.total_cmp(a));
        for (index, expected) in sorted.into_iter().enumerate() {
            proptest::prop_assert_eq!(nth_largest(&values, index + 1), expected);
        }
    }
}
