//! The atoms that a dictionary never chooses.

/// A set of atoms, with atom `k` in bit `k % 32` of word `k / 32`. It holds none past its words.
#[derive(Clone, Default)]
pub(super) struct Bits(pub Vec<u32>);

impl Bits {
    pub fn of_flags(flags: &[bool]) -> Self {
        let word = |flags: &[bool]| flags.iter().rfold(0, |word, &flag| 2 * word + u32::from(flag));
        Self(flags.chunks(32).map(word).collect())
    }

    pub fn word(&self, index: usize) -> u32 {
        self.0.get(index).copied().unwrap_or(0)
    }

    pub fn contains(&self, atom: u32) -> bool {
        self.word(atom as usize / 32) >> (atom % 32) & 1 == 1
    }

    pub fn insert(&mut self, atom: u32) {
        let index = atom as usize / 32;
        self.0.resize(self.0.len().max(index + 1), 0);
        self.0[index] |= 1 << (atom % 32);
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// Those of `count` atoms that it does not hold.
    pub fn complement(&self, count: usize) -> Self {
        let mut rest = Self((0..count.div_ceil(32)).map(|index| !self.word(index)).collect());
        rest.cut(count);
        rest
    }

    /// Moves bit `i` to the `i`th of those of `count` atoms that are not among the `gaps`.
    pub fn spread_around(&self, gaps: &Self, count: usize) -> Self {
        let (mut spread, mut taken) = (gaps.complement(count), 0);
        for word in &mut spread.0 {
            let pair =
                u64::from(self.word(taken / 32 + 1)) << 32 | u64::from(self.word(taken / 32));
            let (mut bits, mut places) = ((pair >> (taken % 32)) as u32, *word);
            taken += places.count_ones() as usize;
            while places != 0 && places != u32::MAX {
                let place = places & places.wrapping_neg();
                *word ^= place * (!bits & 1);
                (bits, places) = (bits >> 1, places ^ place);
            }
            if places == u32::MAX {
                *word = bits;
            }
        }
        spread
    }

    /// Drops any atom from `count` on.
    pub fn cut(&mut self, count: usize) {
        self.0.truncate(count.div_ceil(32));
        if let Some(last) = self.0.get_mut(count / 32) {
            *last &= (1 << (count % 32)) - 1;
        }
    }

    /// In ascending order.
    pub fn atoms(&self) -> Vec<u32> {
        let mut atoms = Vec::with_capacity(self.count());
        for (index, mut word) in (0..).zip(self.0.iter().copied()) {
            while word != 0 {
                atoms.push(32 * index + word.trailing_zeros());
                word &= word - 1;
            }
        }
        atoms
    }
}

impl FromIterator<u32> for Bits {
    fn from_iter<I: IntoIterator<Item = u32>>(atoms: I) -> Self {
        let mut bits = Self::default();
        atoms.into_iter().for_each(|atom| bits.insert(atom));
        bits
    }
}

/// A back end sees only their union, as its mask.
#[derive(Clone, Default)]
pub(super) struct Barred {
    pub masked: Bits,
    pub removed: Bits,
}

impl Barred {
    pub fn word(&self, index: usize) -> u32 {
        self.masked.word(index) | self.removed.word(index)
    }

    pub fn contains(&self, atom: u32) -> bool {
        self.masked.contains(atom) || self.removed.contains(atom)
    }

    pub fn is_used(&self) -> bool {
        !self.masked.0.is_empty() || !self.removed.0.is_empty()
    }

    /// With a bit for each of `count` atoms, if it is used.
    pub fn mask(&self, count: usize) -> Option<Vec<u32>> {
        self.is_used().then(|| (0..count.div_ceil(32)).map(|index| self.word(index)).collect())
    }
}
