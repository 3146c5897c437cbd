//! The atoms that may still be among a row's best.

use fearless_simd::Simd;

use crate::{backend::cpu::product::set_bits, plan::search::tiles::PANEL, results::Rank};

/// What the lists of a scan have in common.
#[derive(Clone, Copy)]
pub(super) struct Policy {
    pub rank: Rank,
    pub top: usize,
    /// The most that a list may hold. One that is over half of this once it is pruned is abandoned.
    pub room: usize,
    /// The share of the way from an atom's lower bound to its upper that a long list takes it to reach.
    /// Errors seldom come near their bounds, so this raises the floor a good deal and is seldom wrong.
    /// But the true scores must then bear the floor out.
    pub hope: f32,
}

pub(super) struct Candidates {
    policy: Policy,
    /// The atoms, and bounds on their merits: their scores or the magnitudes of those.
    atoms: Vec<u32>,
    lowers: Vec<f32>,
    uppers: Vec<f32>,
    /// The length at which the list is next pruned.
    prune_at: usize,
    /// An atom whose merit is below this is not among the best, unless the list has hoped in vain.
    pub floor: f32,
    /// What is taken from a lower bound before it may raise the floor.
    margin: f32,
    pub has_hoped: bool,
    /// Whether the codes could not tell this row's atoms apart.
    pub is_abandoned: bool,
}

impl Candidates {
    pub fn new(policy: Policy, floor: f32, margin: f32) -> Self {
        Self {
            policy,
            atoms: Vec::with_capacity(policy.room),
            lowers: Vec::with_capacity(policy.room),
            uppers: Vec::with_capacity(policy.room),
            prune_at: policy.top.saturating_mul(2).min(policy.room - PANEL),
            floor,
            margin,
            has_hoped: false,
            is_abandoned: false,
        }
    }

    pub fn abandon(&mut self) {
        (self.is_abandoned, self.floor) = (true, f32::INFINITY);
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
        let Policy { rank, top, room, hope } = self.policy;
        if self.is_abandoned {
            return;
        }
        for lane in set_bits(lanes) {
            let (low, high) = (low[lane], high[lane]);
            let (mut lower, upper) = match rank {
                // An atom that is out of range may score anything, even NaN, so it vouches for nothing.
                _ if low.is_nan() || high.is_nan() => (f32::NEG_INFINITY, f32::INFINITY),
                Rank::Value | Rank::Distance => (low, high),
                Rank::Magnitude => (low.max(-high), high.max(-low)),
            };
            if self.has_hoped && (upper - lower).is_finite() {
                lower += hope * (upper - lower);
            }
            self.atoms.push((first_atom + lane) as u32);
            self.lowers.push(lower);
            self.uppers.push(upper);
        }
        if self.atoms.len() >= self.prune_at {
            let len = simd.vectorize(
                #[inline(always)]
                || self.pruned_len(),
            );
            self.prune_at = (2 * len.max(top)).min(room - PANEL);
            self.has_hoped |= hope > 0.0 && len > top + top / 2 + PANEL / 2;
            if 2 * len + PANEL > room {
                self.abandon();
            }
        }
    }

    /// Drops the atoms that are now ruled out, and counts the others.
    #[inline(always)]
    pub fn pruned_len(&mut self) -> usize {
        let (len, top) = (self.atoms.len(), self.policy.top);
        if len <= top || self.is_abandoned {
            return len;
        }
        self.floor = self.floor.max(nth_largest(&self.lowers, top) - self.margin);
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
        kept
    }

    /// The atoms that may have to be scored exactly, each after its upper bound. If they are more than a
    /// shortlist holds, the highest come first.
    #[inline(always)]
    pub fn survivors(&mut self) -> Vec<(f32, u32)> {
        self.pruned_len();
        let mut all = Vec::from_iter(self.uppers.iter().copied().zip(self.atoms.iter().copied()));
        if all.len() > self.policy.top.max(PANEL) {
            all.sort_unstable_by_key(|&(upper, _)| !ordered(upper.to_bits() as i32));
        }
        all
    }
}

/// Flips the bits of a negative number into an integer of the same order, and back.
#[inline(always)]
fn ordered(bits: i32) -> i32 {
    bits ^ ((bits >> 31) & i32::MAX)
}

/// The `top`-th largest of at least so many numbers, none of them NaN.
///
/// It bisects their range, since counting is done in vectors and has no branch to mispredict.
#[inline(always)]
pub(super) fn nth_largest(values: &[f32], top: usize) -> f32 {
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
