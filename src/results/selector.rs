use std::cmp::Reverse;

const SIGN: u32 = 1 << 31;

/// What makes one score better than another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rank {
    /// The larger absolute value.
    Magnitude,
    /// The larger signed value.
    Value,
    /// The smaller value. It is the rank of [`Metric::Distance`](crate::Metric::Distance), and of no
    /// other metric.
    Distance,
}

impl Rank {
    /// One integer that holds an atom and its score, and is larger the better they rank.
    #[inline]
    fn pack(self, atom: u32, score: f32) -> u64 {
        // Adding zero turns −0 into +0.
        let bits = (score + 0.0).to_bits();
        let (negative, earliness) = (bits >= SIGN, u64::from(!atom));
        let ordered = if negative { !bits } else { bits | SIGN };
        match self {
            Self::Magnitude => u64::from(bits) << 33 | earliness << 1 | u64::from(negative),
            Self::Value => u64::from(ordered) << 32 | earliness,
            Self::Distance => u64::from(!ordered) << 32 | earliness,
        }
    }

    fn unpack(self, key: u64) -> (u32, f32) {
        let high = (key >> 32) as u32;
        match self {
            Self::Magnitude => (!(key >> 1) as u32, f32::from_bits(high >> 1 | (key as u32) << 31)),
            Self::Value | Self::Distance => {
                let high = if self == Self::Value { high } else { !high };
                (!key as u32, f32::from_bits(if high >= SIGN { high ^ SIGN } else { !high }))
            }
        }
    }
}

/// Keeps the best `top` of a stream of scores, in amortised constant time for each.
///
/// The order of the offers does not matter: ties go to the lower atom, −0 counts as +0, and a NaN
/// is never kept. Offer each atom once.
///
/// ```
/// use wgfuse::{Rank, Selector};
///
/// let mut selector = Selector::new(Rank::Magnitude, 2);
/// for (atom, score) in [(7, 2.0), (3, f32::NAN), (5, -3.0), (4, 2.0)] {
///     selector.offer(atom, score);
/// }
/// assert_eq!(selector.finish(), [(5, -3.0), (4, 2.0)]);
/// ```
#[derive(Clone, Debug)]
pub struct Selector {
    rank: Rank,
    top: usize,
    keys: Vec<u64>,
    /// The worst key that survived the last pruning.
    worst: Option<u64>,
}

impl Selector {
    /// An empty selector.
    pub fn new(rank: Rank, top: usize) -> Self {
        Self { rank, top, keys: Vec::new(), worst: (top == 0).then_some(u64::MAX) }
    }

    /// The most keys that a selector holds at once.
    pub(crate) fn capacity(top: usize) -> usize {
        top.saturating_mul(2).saturating_add(16)
    }

    /// An empty selector that will not allocate again, and keeps only merits above a threshold.
    pub(crate) fn reserved(rank: Rank, top: usize, threshold: Option<f32>) -> Self {
        let empty = Self::new(rank, top);
        // No key of a merit is above that of atom 0 and, for a magnitude, of the negative score.
        let barred = threshold.and_then(|threshold| match rank {
            Rank::Magnitude => (threshold >= 0.0).then(|| rank.pack(0, threshold) | 1),
            _ => Some(rank.pack(0, threshold)),
        });
        let keys = Vec::with_capacity(Self::capacity(top));
        Self { keys, worst: empty.worst.max(barred), ..empty }
    }

    /// Considers one atom.
    #[inline]
    pub fn offer(&mut self, atom: u32, score: f32) {
        if !score.is_nan() {
            self.offer_key(self.rank.pack(atom, score));
        }
    }

    #[inline]
    fn offer_key(&mut self, key: u64) {
        if Some(key) > self.worst {
            self.keys.push(key);
            if self.keys.len() == Self::capacity(self.top) {
                self.prune();
            }
        }
    }

    /// Forgets all but the best.
    pub(crate) fn prune(&mut self) {
        if self.keys.len() >= self.top.max(1) {
            let (_, &mut worst, _) =
                self.keys.select_nth_unstable_by_key(self.top - 1, |&key| Reverse(key));
            self.worst = Some(worst);
            self.keys.truncate(self.top);
        }
    }

    /// Considers all that `other` has kept.
    pub(crate) fn absorb(&mut self, other: &Self) {
        other.keys.iter().for_each(|&key| self.offer_key(key));
    }

    /// The least value, or magnitude, with which an atom from `first` on could be kept. It lags behind
    /// the offers, until they are [pruned](Self::prune).
    #[inline]
    pub(crate) fn floor(&self, first: usize) -> f32 {
        let Some(worst) = self.worst else { return f32::NEG_INFINITY };
        let (atom, score) = self.rank.unpack(worst);
        let merit = if self.rank == Rank::Magnitude { score.abs() } else { score };
        if atom as usize <= first { merit.next_up() } else { merit }
    }

    /// The atoms kept and their scores, best first.
    pub fn finish(mut self) -> Vec<(u32, f32)> {
        self.prune();
        self.keys.sort_unstable_by_key(|&key| Reverse(key));
        self.keys.into_iter().map(|key| self.rank.unpack(key)).collect()
    }
}
