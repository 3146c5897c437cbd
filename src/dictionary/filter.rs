//! What one search may choose.

use std::{fmt, ops::Deref, sync::Arc};

use super::{Dictionary, barred::Bits, resident::Resident};
use crate::{
    Error, Metric, Result, Shortlists,
    backend::{Array, Atoms, Chosen},
};

/// Narrows the atoms that a search may choose, for [`Dictionary::filtered`]. An atom must pass all
/// that is set here, and be neither masked nor removed.
///
/// ```
/// use wgfuse::{Dictionary, Engine, Filter, Matrix, Scorer};
///
/// let dictionary = Dictionary::new(&Engine::auto()?, Matrix::new(&[4.0, 3.0, 2.0, 1.0], 1)?)?;
/// let some = dictionary.filtered(Filter::new().allow(&[1, 2, 3]).exclude(&[2]))?;
/// let best = Scorer::by_value(2).search_row(&some, &[1.0])?;
/// assert!(best.row(0).eq([(1, 3.0), (3, 1.0)]));
/// # Ok::<(), wgfuse::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Filter<'a> {
    list: Option<&'a [u32]>,
    bits: Option<&'a [u8]>,
    excluded: Option<&'a [u32]>,
    threshold: Option<f32>,
    thresholds: Option<&'a [f32]>,
}

impl<'a> Filter<'a> {
    /// Stands for no atom, in [`Self::exclude`].
    pub const NONE: u32 = Shortlists::NONE;

    /// A filter that every atom passes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Allows only these atoms. They may come in any order, and more than once. A 0 or a 1 for each of
    /// three or more atoms is refused, since it was probably meant as flags.
    pub fn allow(self, atoms: &'a [u32]) -> Self {
        Self { list: Some(atoms), ..self }
    }

    /// Allows atom `k` only if bit `k % 8` of byte `k / 8` is set, as in Arrow and FAISS. Any bits past
    /// the last atom's are ignored. A byte of 0 or 1 for each atom is refused, as for [`Self::allow`].
    pub fn allow_bits(self, bits: &'a [u8]) -> Self {
        Self { bits: Some(bits), ..self }
    }

    /// Never gives row `b` the atom `atoms[b]`, which may be [`Self::NONE`]. A search must then have
    /// just so many rows, and cannot leave its results on a device.
    pub fn exclude(self, atoms: &'a [u32]) -> Self {
        Self { excluded: Some(atoms), ..self }
    }

    /// Keeps only scores that are strictly above this, in value or in magnitude as the scorer ranks
    /// them; or only squared distances that are strictly below it.
    pub fn threshold(self, threshold: f32) -> Self {
        Self { threshold: Some(threshold), ..self }
    }

    /// The same with a threshold for each atom.
    pub fn thresholds(self, thresholds: &'a [f32]) -> Self {
        Self { thresholds: Some(thresholds), ..self }
    }

    fn validate(&self, dictionary: &Dictionary) -> Result<()> {
        let excluded = self.excluded.into_iter().flatten().filter(|&&atom| atom != Self::NONE);
        dictionary.require_atoms(self.list.into_iter().flatten().chain(excluded).copied())?;
        let count = dictionary.count;
        self.list
            .map_or(Ok(()), |list| dictionary.refuse_flags("allow", list, "atoms' numbers"))?;
        // Bits may be padded to that length too. With at most atom 0 allowed, both readings agree.
        if let Some(bits) = self.bits.filter(|bits| bits.iter().skip(1).any(|&byte| byte != 0)) {
            dictionary.refuse_flags("allow_bits", bits, "bits")?;
        }
        if let Some(bits) = self.bits.filter(|bits| bits.len() < count.div_ceil(8)) {
            return Err(Error::Shape(format!(
                "{} bytes have no bit for each of {count} atoms",
                bits.len()
            )));
        }
        self.thresholds
            .map_or(Ok(()), |all| dictionary.require_one_each("list of thresholds", all.len()))?;
        match self.threshold.iter().chain(self.thresholds.into_iter().flatten()).any(|t| t.is_nan())
        {
            true => Err(Error::setting("threshold", "must not be NaN")),
            false => Ok(()),
        }
    }

    /// The atoms that may be chosen, unless the dictionary's own mask says as much.
    fn allowed(&self, dictionary: &Dictionary) -> Option<Bits> {
        if self.list.is_none() && self.bits.is_none() && self.thresholds.is_none() {
            return None;
        }
        let mut allowed = Bits::default();
        match self.list {
            Some(list) => list.iter().for_each(|&atom| allowed.insert(atom)),
            None => allowed = allowed.complement(dictionary.count),
        }
        for (word, bytes) in allowed.0.iter_mut().zip(self.bits.unwrap_or_default().chunks(4)) {
            *word &= bytes.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
        }
        for (index, word) in allowed.0.iter_mut().enumerate() {
            *word &= !dictionary.barred.word(index);
        }
        Some(allowed)
    }
}

/// A [`Dictionary`] as a [`Filter`] leaves it. It serves any search in the dictionary's place, as
/// often as wanted, and shares all its atoms.
pub struct Filtered<'a> {
    view: Dictionary,
    /// Borrowed so that it cannot change.
    whole: &'a Dictionary,
}

impl Deref for Filtered<'_> {
    type Target = Dictionary;

    fn deref(&self) -> &Dictionary {
        &self.view
    }
}

impl fmt::Debug for Filtered<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Filtered").field(self.whole).finish()
    }
}

impl Dictionary {
    /// The dictionary as one search, or several, are to see it. Other threads may search it meanwhile
    /// with filters of their own.
    ///
    /// It costs a bit for each atom, or a word with [`Filter::thresholds`]. The fewer atoms it allows,
    /// the less a search takes.
    ///
    /// # Errors
    /// [`Error::Shape`] for an atom that does not exist, or too few bits or thresholds;
    /// [`Error::Setting`] for a NaN, or for flags in place of numbers or bits; [`Error::Unsupported`] if it is filtered already;
    /// [`Error::OutOfMemory`].
    pub fn filtered(&self, filter: Filter<'_>) -> Result<Filtered<'_>> {
        self.require_whole("filtered again")?;
        filter.validate(self)?;
        // The kernels take distances negated, so that more is always better.
        let sign = if self.format.metric == Metric::Distance { -1.0 } else { 1.0 };
        let narrowing = filter.allowed(self).map(|allowed| Narrowing {
            list: (allowed.count() <= self.count / 2).then(|| allowed.atoms().into()),
            gate: match filter.thresholds {
                None => Gate::Mask(allowed.complement(self.count).0),
                Some(all) => Gate::Thresholds(Vec::from_iter((0..).zip(all).map(|(atom, t)| {
                    f32::to_bits(if allowed.contains(atom) { sign * t } else { f32::INFINITY })
                }))),
            },
        });

        let mut view = self.share();
        (view.is_filtered, view.excluded) = (true, filter.excluded.map(Arc::from));
        view.replace(&|copy| {
            copy.atoms.threshold = filter.threshold.map(|threshold| sign * threshold);
            narrowing.as_ref().map_or(Ok(()), |narrowing| narrowing.apply(copy))
        })?;
        Ok(Filtered { view, whole: self })
    }
}

/// The allowed atoms in both the forms that a search may choose between.
struct Narrowing {
    gate: Gate,
    /// If they are few enough for scoring them alone to be the faster way.
    list: Option<Arc<[u32]>>,
}

/// The words that turn the other atoms away.
enum Gate {
    Mask(Vec<u32>),
    Thresholds(Vec<u32>),
}

impl Narrowing {
    fn apply(&self, copy: &mut Resident) -> Result<()> {
        match &self.gate {
            Gate::Mask(words) => copy.atoms.mask = Some(copy.mask(words)?),
            Gate::Thresholds(words) => {
                (copy.atoms.mask, copy.atoms.thresholds) =
                    (None, Some(copy.array("thresholds", words)?));
            }
        }
        let reach = copy.engine.as_backend().limits().reach();
        if let Some(list) = self.list.as_ref().filter(|list| list.len() <= reach) {
            let sent =
                copy.engine.device().map(|_| copy.array("allowed atoms", list)).transpose()?;
            let view = sent.iter().flat_map(Array::views).next().cloned();
            let subset = Some(Chosen::Listed(list.clone(), view));
            copy.listed = Some(Atoms { subset, mask: None, ..copy.atoms.clone() });
        }
        Ok(())
    }
}
