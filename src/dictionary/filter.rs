//! What one search may choose.

use std::{fmt, hash::Hash, ops::Deref, sync::Arc};

use super::{
    Dictionary,
    barred::Bits,
    handle::Narrowed,
    ids::refuse_flags,
    row_lists::{Lists, RowLists},
};
use crate::{Error, Metric, Result, Shortlists};

/// How a [`Filter`] names atoms: by their numbers, in `u32`, or by their ids, in `u64`.
#[expect(private_bounds, reason = "sealed")]
pub trait Key: Sealed {}

trait Sealed: Copy + Eq + Hash + Into<u64> {
    const NONE: Self;
    const IS_ID: bool;
}

impl Key for u32 {}
impl Sealed for u32 {
    const NONE: Self = Self::MAX;
    const IS_ID: bool = false;
}

impl Key for u64 {}
impl Sealed for u64 {
    const NONE: Self = Self::MAX;
    const IS_ID: bool = true;
}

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
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Filter<'a, K = u32> {
    list: Option<&'a [K]>,
    bits: Option<&'a [u8]>,
    allowed: Option<&'a [&'a [K]]>,
    excluded: Option<Excluded<'a, K>>,
    threshold: Option<f32>,
    thresholds: Option<&'a [f32]>,
}

#[derive(Clone, Copy, Debug)]
enum Excluded<'a, K> {
    OneEach(&'a [K]),
    Lists(&'a [&'a [K]]),
}

impl Default for Filter<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl Filter<'_> {
    /// Stands for no atom, in what is given for each row.
    pub const NONE: u32 = Shortlists::NONE;

    /// A filter that every atom passes.
    pub fn new() -> Self {
        Self::OPEN
    }
}

impl Filter<'_, u64> {
    /// Stands for no id, in what is given for each row.
    pub const NO_ID: u64 = u64::MAX;

    /// As [`Filter::new`], but it names atoms by their [ids](Dictionary::ids). If those are the caller's own, it
    /// may name some that are not there. Its bits and thresholds go [by id](Dictionary::entries) too.
    pub fn by_id() -> Self {
        Self::OPEN
    }
}

impl<'a, K: Key> Filter<'a, K> {
    const OPEN: Self = Self {
        list: None,
        bits: None,
        allowed: None,
        excluded: None,
        threshold: None,
        thresholds: None,
    };

    /// Allows only these atoms. They may come in any order, and more than once. A 0 or a 1 for each of
    /// three or more atoms is refused, since it was probably meant as flags.
    pub fn allow(self, atoms: &'a [K]) -> Self {
        Self { list: Some(atoms), ..self }
    }

    /// Allows atom `k` only if bit `k % 8` of byte `k / 8` is set, as in Arrow and FAISS. Any bits past
    /// the last atom's are ignored. A byte of 0 or 1 for each atom is refused, as for [`Self::allow`].
    pub fn allow_bits(self, bits: &'a [u8]) -> Self {
        Self { bits: Some(bits), ..self }
    }

    /// Allows row `b` only the atoms in `lists[b]`, as for queries from several tenants. A search must
    /// then have just so many rows, and cannot leave its results on a device.
    ///
    /// It may take several passes, so a tensor under the dictionary must not change until it is done.
    pub fn allow_each(self, lists: &'a [&'a [K]]) -> Self {
        Self { allowed: Some(lists), ..self }
    }

    /// Never gives row `b` the atom `atoms[b]`, which may be [`Filter::NONE`]. A search must then have
    /// just so many rows, and cannot leave its results on a device.
    pub fn exclude(self, atoms: &'a [K]) -> Self {
        Self { excluded: Some(Excluded::OneEach(atoms)), ..self }
    }

    /// Never gives row `b` any atom in `lists[b]`, as for queries that have several positives. It takes
    /// the place of [`Self::exclude`], and is otherwise as [`Self::allow_each`].
    pub fn exclude_each(self, lists: &'a [&'a [K]]) -> Self {
        Self { excluded: Some(Excluded::Lists(lists)), ..self }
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

    /// The length of a list that has an entry for each atom, as it names them.
    fn entries(dictionary: &Dictionary) -> usize {
        if K::IS_ID { dictionary.entries() } else { dictionary.count }
    }

    fn atom(dictionary: &Dictionary, name: &'static str, key: K) -> Result<Option<u32>> {
        match K::IS_ID {
            true => dictionary.named(name, key.into()),
            false => dictionary.numbered(key.into()).map(Some),
        }
    }

    fn refuse_flags(dictionary: &Dictionary, name: &'static str, list: &[K]) -> Result<()> {
        let wanted = if K::IS_ID { "ids" } else { "atoms' numbers" };
        refuse_flags(name, list, Self::entries(dictionary), wanted)
    }

    /// The atoms that its bits allow.
    fn flagged(dictionary: &Dictionary, bits: &[u8]) -> Result<Bits> {
        let entries = Self::entries(dictionary);
        // Bits may be padded to that length too. With at most atom 0 allowed, both readings agree.
        if bits.iter().skip(1).any(|&byte| byte != 0) {
            refuse_flags("allow_bits", bits, entries, "bits")?;
        }
        let Some(bits) = bits.get(..entries.div_ceil(8)) else {
            let len = bits.len();
            return Err(Error::Shape(format!(
                "{len} bytes have no bit for each of {entries} atoms"
            )));
        };
        let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
        let flagged = Bits(bits.chunks(4).map(word).collect());
        Ok(match entries == dictionary.count {
            true => flagged,
            false => flagged.spread_around(&dictionary.barred.removed, dictionary.count),
        })
    }

    /// The atoms that all rows may get, unless the dictionary's own mask says as much.
    fn allowed(&self, dictionary: &Dictionary) -> Result<Option<Bits>> {
        if self.list.is_none() && self.bits.is_none() && self.thresholds.is_none() {
            return Ok(None);
        }
        let mut allowed = match self.list {
            Some(list) => {
                Self::refuse_flags(dictionary, "allow", list)?;
                let atom = |&key| Self::atom(dictionary, "allow", key).transpose();
                list.iter().filter_map(atom).collect::<Result<_>>()?
            }
            None => Bits::default().complement(dictionary.count),
        };
        let flagged = self.bits.map(|bits| Self::flagged(dictionary, bits)).transpose()?;
        for (index, word) in allowed.0.iter_mut().enumerate() {
            *word &=
                flagged.as_ref().map_or(!0, |it| it.word(index)) & !dictionary.barred.word(index);
        }
        Ok(Some(allowed))
    }

    /// Each atom's threshold, times `sign`.
    fn signed_thresholds(&self, dictionary: &Dictionary, sign: f32) -> Result<Option<Arc<[f32]>>> {
        if self.threshold.iter().chain(self.thresholds.into_iter().flatten()).any(|t| t.is_nan()) {
            return Err(Error::setting("threshold", "must not be NaN"));
        }
        let Some(given) = self.thresholds else { return Ok(None) };
        let what = "list of thresholds";
        let all = match K::IS_ID {
            true => dictionary.by_atom(what, given)?,
            false => dictionary.require_one_each(what, given.len()).map(|()| given.into())?,
        };
        Ok(Some(all.iter().map(|threshold| sign * threshold).collect()))
    }

    fn row_lists(&self, dictionary: &Dictionary) -> Result<Option<RowLists>> {
        let convert = |name| {
            move |list: &[K], atoms: &mut Vec<u32>| {
                Self::refuse_flags(dictionary, name, list)?;
                for &key in list.iter().filter(|&&key| key != K::NONE) {
                    atoms.extend(Self::atom(dictionary, name, key)?);
                }
                Ok(())
            }
        };
        let allowed = self.allowed.map(|lists| Lists::new(lists.iter().copied(), convert("allow")));
        let excluded = self.excluded.map(|excluded| match excluded {
            Excluded::OneEach(keys) => Lists::new(keys.chunks(1), convert("exclude")),
            Excluded::Lists(lists) => Lists::new(lists.iter().copied(), convert("exclude")),
        });
        let (allowed, excluded) = (allowed.transpose()?, excluded.transpose()?);
        Ok((allowed.is_some() || excluded.is_some()).then_some(RowLists { allowed, excluded }))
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
    /// [`Error::Setting`] for a NaN, an id that is too large, or flags in place of numbers or bits; [`Error::Unsupported`] if it is filtered already;
    /// [`Error::OutOfMemory`].
    pub fn filtered<K: Key>(&self, filter: Filter<'_, K>) -> Result<Filtered<'_>> {
        self.require_whole("filtered again")?;
        // The kernels take distances negated, so that more is always better.
        let sign = if self.format.metric == Metric::Distance { -1.0 } else { 1.0 };
        let allowed = filter.allowed(self)?.map(Arc::new);
        let (thresholds, lists) = (filter.signed_thresholds(self, sign)?, filter.row_lists(self)?);

        let mut view = self.share();
        let lists = lists.map(Arc::new);
        view.narrowed = Some(Narrowed { allowed: allowed.clone(), thresholds, lists });
        for copy in view.on_host.iter_mut().chain(&mut view.on_device) {
            copy.atoms.threshold = filter.threshold.map(|threshold| sign * threshold);
        }
        allowed.map_or(Ok(()), |allowed| view.narrow(&allowed))?;
        Ok(Filtered { view, whole: self })
    }
}
