//! The atoms that may still be among a row's best.

use fearless_simd::{f32x16, mask32x16, prelude::*, u32x16};

use crate::{plan::search::tiles::PANEL, results::Rank};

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
            atoms: Vec::with_capacity(policy.room + PANEL),
            lowers: Vec::with_capacity(policy.room + PANEL),
            uppers: Vec::with_capacity(policy.room + PANEL),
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

    /// Adds the `open` lanes of a panel, given bounds on their scores.
    #[inline(always)]
    pub fn add<S: Simd>(&mut self, first_atom: usize, bounds: [f32x16<S>; 2], open: mask32x16<S>) {
        let (Policy { rank, top, room, hope }, [low, high]) = (self.policy, bounds);
        if self.is_abandoned {
            return;
        }
        let (simd, infinity) = (low.simd, f32x16::splat(low.simd, f32::INFINITY));
        let (lower, upper) = match rank {
            Rank::Value | Rank::Distance => (low, high),
            Rank::Magnitude => (low.max(-high), high.max(-low)),
        };
        // An atom that is out of range may score anything, even NaN, so it vouches for nothing.
        let is_wild = low.is_nan() | high.is_nan();
        let (mut lower, upper) =
            (is_wild.select(-infinity, lower), is_wild.select(infinity, upper));
        if self.has_hoped {
            let gap = upper - lower;
            lower = gap.abs().simd_lt(infinity).select(lower + gap * hope, lower);
        }
        let atoms = u32x16::from_fn(simd, |lane| lane as u32) + first_atom as u32;
        let len = self.atoms.len() + open.to_bitmask().count_ones() as usize;
        self.atoms.extend_from_slice(&atoms.compress(open).to_array());
        self.lowers.extend_from_slice(&lower.compress(open).to_array());
        self.uppers.extend_from_slice(&upper.compress(open).to_array());
        self.resize(len);

        if len >= self.prune_at {
            let len = self.pruned_len(simd);
            self.prune_at = (2 * len.max(top)).min(room - PANEL);
            self.has_hoped |= hope > 0.0 && len > top + top / 2 + PANEL / 2;
            if 2 * len + PANEL > room {
                self.abandon();
            }
        }
    }

    /// Any new places have bounds that pass no comparison.
    #[inline(always)]
    fn resize(&mut self, len: usize) {
        self.atoms.resize(len, 0);
        self.lowers.resize(len, f32::NAN);
        self.uppers.resize(len, f32::NAN);
    }

    /// Drops the atoms that are now ruled out, and counts the others.
    #[inline(never)]
    pub fn pruned_len<S: Simd>(&mut self, simd: S) -> usize {
        if self.atoms.len() > self.policy.top && !self.is_abandoned {
            simd.vectorize(
                #[inline(always)]
                || self.prune(simd),
            );
        }
        self.atoms.len()
    }

    #[inline(always)]
    fn prune<S: Simd>(&mut self, simd: S) {
        self.resize(self.atoms.len().next_multiple_of(PANEL));
        let vouched = nth_largest(simd, self.lowers.as_chunks().0, self.policy.top);
        self.floor = self.floor.max(vouched - self.margin);
        let mut kept = 0;
        for first in (0..self.atoms.len()).step_by(PANEL) {
            let (from, to) = (first..first + PANEL, kept..kept + PANEL);
            let stays = f32x16::from_slice(simd, &self.uppers[from.clone()]).simd_ge(self.floor);
            for bounds in [&mut self.lowers, &mut self.uppers] {
                let staying = f32x16::from_slice(simd, &bounds[from.clone()]).compress(stays);
                staying.store_slice(&mut bounds[to.clone()]);
            }
            let staying = u32x16::from_slice(simd, &self.atoms[from]).compress(stays);
            staying.store_slice(&mut self.atoms[to]);
            kept += stays.to_bitmask().count_ones() as usize;
        }
        self.resize(kept);
    }

    /// The atoms that may have to be scored exactly, each after its upper bound. If they are more than a
    /// shortlist holds, the highest come first.
    #[inline(always)]
    pub fn survivors<S: Simd>(&mut self, simd: S) -> Vec<(f32, u32)> {
        self.pruned_len(simd);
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

/// The `top`-th largest of at least so many numbers, among which a NaN does not count.
///
/// It bisects their range, since counting is done in vectors and has no branch to mispredict.
#[inline(always)]
pub(super) fn nth_largest<S: Simd>(simd: S, values: &[[f32; PANEL]], top: usize) -> f32 {
    let number = |key: i32| f32::from_bits(ordered(key) as u32);
    let ends = [
        least_from(simd, values, 1.0, f32::NEG_INFINITY),
        -least_from(simd, values, -1.0, f32::NEG_INFINITY),
    ];
    let [mut low, mut high] = ends.map(|end| ordered(end.to_bits() as i32));
    while low < high {
        let (middle, mut above) = (((i64::from(low) + i64::from(high) + 1) >> 1) as i32, 0);
        for values in values {
            let reaches = f32x16::load_array_ref(simd, values).simd_ge(number(middle));
            above += reaches.to_bitmask().count_ones() as usize;
        }
        if above == top {
            return least_from(simd, values, 1.0, number(middle));
        }
        (low, high) = if above > top { (middle, high) } else { (low, middle - 1) };
    }
    number(low)
}

/// The least of `sign` times each value, among those that reach `floor`.
#[inline(always)]
fn least_from<S: Simd>(simd: S, values: &[[f32; PANEL]], sign: f32, floor: f32) -> f32 {
    let mut least = f32x16::splat(simd, f32::INFINITY);
    for values in values {
        let values = f32x16::load_array_ref(simd, values) * sign;
        least = values.simd_ge(floor).select(least.min(values), least);
    }
    least.reduce_min()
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
        let (mut sorted, mut padded) = (values.clone(), values.clone());
        padded.resize(values.len().next_multiple_of(PANEL), f32::NAN);
        sorted.sort_by(|a, b| b.total_cmp(a));
        for (index, expected) in sorted.into_iter().enumerate() {
            let (level, padded) = (fearless_simd::Level::new(), padded.as_chunks().0);
            let found = fearless_simd::dispatch!(level, simd => nth_largest(simd, padded, index + 1));
            proptest::prop_assert_eq!(found, expected);
        }
    }
}
