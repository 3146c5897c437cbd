//! A dictionary's atoms by their ids.

use std::{borrow::Cow, sync::Arc};

use super::{
    Dictionary,
    id_map::{IdMap, MAX_ID, repeated, require_id},
};
use crate::{Error, Matrix, Readback, Result};

/// # By id
///
/// A dictionary may have [ids of the caller's own](crate::DictionaryBuilder::ids), which outlast compacting and
/// saving. Without them, an atom's id is its number, so these calls serve any dictionary.
///
/// ```
/// use wgfuse::{Dictionary, Engine, Filter, Matrix};
///
/// let atoms = Matrix::new(&[1.0, 2.0, 3.0], 1)?;
/// let mut notes = Dictionary::builder(atoms).ids(&[70, 50, 90]).build(&Engine::auto()?)?;
/// notes.remove_by_id(&[70])?;
/// notes.compact()?;
///
/// // The neighbours of 90, other than itself.
/// let (row, others) = (notes.get(&[90]).wait()?, notes.filtered(Filter::by_id().exclude(&[90]))?);
/// let best = others.search(Matrix::new(&row, 1)?, 1)?;
/// assert_eq!(notes.id(best.atoms()[0]), Some(50));
/// # Ok::<(), wgfuse::Error>(())
/// ```
impl Dictionary {
    /// The largest id, 2⁵³ − 1.
    pub const MAX_ID: u64 = MAX_ID;

    /// Whether it has ids of the caller's own.
    pub fn has_ids(&self) -> bool {
        self.ids.is_some()
    }

    /// The ids of the live atoms, which are those that have not been removed, in the order of their adding.
    pub fn ids(&self) -> Vec<u64> {
        Vec::from_iter((0..self.count as u32).filter_map(|atom| self.id(atom)))
    }

    /// A live atom's id. There is none for an unused slot of a shortlist.
    #[inline]
    pub fn id(&self, atom: u32) -> Option<u64> {
        let id = || self.ids.as_ref().map_or(atom.into(), |ids| ids.by_atom()[atom as usize]);
        self.is_live(atom).then(id)
    }

    /// The number of the live atom that has this id.
    pub fn find(&self, id: u64) -> Option<u32> {
        match &self.ids {
            Some(ids) => ids.find(id),
            None => u32::try_from(id).ok().filter(|&atom| self.is_live(atom)),
        }
    }

    /// The entries of a list that goes by id: one for each live id of the caller's own or, if it has
    /// none, one for each of its [atoms](Self::atoms).
    pub fn entries(&self) -> usize {
        self.ids.as_ref().map_or(self.count, |ids| ids.live())
    }

    /// Spreads a list that goes [by id](Self::entries) into one with an entry for each atom, such as a bias.
    /// An error calls it `what`.
    ///
    /// # Errors
    /// [`Error::Shape`] if it has another length.
    pub fn by_atom<'a, T: Copy + Default>(
        &self,
        what: &str,
        by_id: &'a [T],
    ) -> Result<Cow<'a, [T]>> {
        let (len, entries) = (by_id.len(), self.entries());
        if len != entries {
            return Err(Error::Shape(format!("the {what} has {len} entries, for {entries} atoms")));
        }
        if len == self.count {
            return Ok(by_id.into());
        }
        let mut given = by_id.iter().copied();
        let entry = |atom| self.is_live(atom).then(|| given.next()).flatten().unwrap_or_default();
        Ok((0..self.count as u32).map(entry).collect())
    }

    /// Reads atoms back, one after another, as they are scored: halves are widened, and for the cosine
    /// each has unit length.
    ///
    /// # Errors
    /// [`Error::UnknownId`]; [`Error::Stale`] if a tensor under it has moved; [`Error::OutOfMemory`];
    /// [`Error::Device`].
    pub fn get(&self, ids: &[u64]) -> Readback<Vec<f32>> {
        Readback::start(|| {
            let atoms = self.find_all(ids)?;
            self.viewed()?;
            self.copies().next().ok_or_else(|| self.missing_device_copy())?.read(&atoms)
        })
    }

    /// As [`Self::append`], with an id for each atom. One that has been removed may be used again. A
    /// dictionary with no atoms at all takes ids whether or not it was built with them.
    ///
    /// # Errors
    /// [`Error::Setting`] for an id that is repeated, in use or too large, or if the other atoms have
    /// none; [`Error::Shape`] unless there is one for each atom; and as there.
    pub fn append_with_ids(&mut self, atoms: Matrix<'_>, ids: &[u64]) -> Result<u32> {
        require_one_id_each(ids, atoms.rows())?;
        self.require_appendable(atoms)?;
        let (first, had_ids) = (self.count, self.has_ids());
        match &mut self.ids {
            Some(map) => Arc::make_mut(map).extend(ids)?,
            None if first == 0 => self.ids = Some(IdMap::of(ids)?.into()),
            None => {
                return Err(Error::setting("ids", "cannot be given: the other vectors have none"));
            }
        }
        self.grow(atoms).inspect_err(|_| match &mut self.ids {
            Some(map) if had_ids => Arc::make_mut(map).truncate(first),
            ids => *ids = None,
        })
    }

    /// Overwrites the atoms that have these ids. They keep their places in the order.
    ///
    /// # Errors
    /// [`Error::UnknownId`]; [`Error::Setting`] for an id that is repeated; [`Error::Shape`] unless there
    /// is one for each atom; and as [`Self::update`].
    pub fn update_by_id(&mut self, ids: &[u64], atoms: Matrix<'_>) -> Result<()> {
        require_one_id_each(ids, atoms.rows())?;
        self.require_writable(atoms)?;
        let numbers = self.find_all(ids)?;
        let mut sorted = numbers.clone();
        sorted.sort_unstable();
        if let Some(pair) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(repeated(self.id(pair[0]).unwrap_or_default()));
        }
        self.change(&|copy| {
            let mut done = 0;
            numbers.chunk_by(|a, b| a + 1 == *b).try_for_each(|run| {
                done += run.len();
                copy.write(run[0] as usize, atoms.slice(done - run.len()..done)?)
            })
        })
    }

    /// As [`Self::remove`]. With ids of the caller's own, one that is not there is no error.
    ///
    /// # Errors
    /// [`Error::Setting`] for an id that is too large, and as there.
    pub fn remove_by_id(&mut self, ids: &[u64]) -> Result<()> {
        refuse_flags("remove", ids, self.entries(), "ids")?;
        let atoms = ids.iter().filter_map(|&id| self.named("ids", id).transpose());
        self.take_out(atoms.collect::<Result<_>>()?)
    }

    /// The atom that a filter or a removal means by an id, if any.
    pub(super) fn named(&self, name: &'static str, id: u64) -> Result<Option<u32>> {
        match &self.ids {
            Some(ids) => require_id(name, id).map(|()| ids.find(id)),
            None => self.numbered(id).map(Some),
        }
    }

    pub(super) fn numbered(&self, atom: u64) -> Result<u32> {
        match self.count {
            count if atom < count as u64 => Ok(atom as u32),
            count => Err(Error::Shape(format!("there is no atom {atom} among {count}"))),
        }
    }

    fn find_all(&self, ids: &[u64]) -> Result<Vec<u32>> {
        ids.iter().map(|&id| self.find(id).ok_or(Error::UnknownId(id))).collect()
    }

    #[inline]
    fn is_live(&self, atom: u32) -> bool {
        (atom as usize) < self.count && !self.barred.removed.contains(atom)
    }
}

pub(super) fn require_one_id_each(ids: &[u64], atoms: usize) -> Result<()> {
    match ids.len() {
        len if len == atoms => Ok(()),
        len => Err(Error::Shape(format!("there are {len} ids for {atoms} vectors"))),
    }
}

/// Refuses a 0 or a 1 for each of so many atoms. Read as what is `wanted`, it would mean other atoms.
pub(super) fn refuse_flags<T: Copy + Into<u64>>(
    name: &'static str,
    given: &[T],
    atoms: usize,
    wanted: &str,
) -> Result<()> {
    if atoms >= 3 && given.len() == atoms && given.iter().all(|&it| it.into() <= 1) {
        let problem = format!("takes {wanted}, not a flag for each of the {atoms} atoms");
        return Err(Error::setting(name, problem));
    }
    Ok(())
}
