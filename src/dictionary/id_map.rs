//! The caller's own ids, in both directions.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable, hash_table::Entry};

use crate::{Error, Result, memory::grown};

/// The largest id. JavaScript's numbers hold every integer up to it.
pub(super) const MAX_ID: u64 = (1 << 53) - 1;

/// It takes 14 to 22 bytes for each id.
#[derive(Clone, Default)]
pub(super) struct IdMap {
    /// Each atom's id. A removed atom has 0.
    by_atom: Vec<u64>,
    /// The live atoms, hashed by their ids.
    live: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl IdMap {
    pub fn of(ids: &[u64]) -> Result<Self> {
        Self::with_gaps(ids, |_| false)
    }

    /// The ids of the atoms that have been removed are passed over.
    pub fn with_gaps(ids: &[u64], is_removed: impl Fn(u32) -> bool) -> Result<Self> {
        let mut map = Self::default();
        map.reserve(ids.len())?;
        for (atom, &id) in (0..).zip(ids) {
            if is_removed(atom) { map.by_atom.push(0) } else { map.push(id, 0)? }
        }
        Ok(map)
    }

    /// Gives the next atoms these ids, or else changes nothing.
    pub fn extend(&mut self, ids: &[u64]) -> Result<()> {
        self.reserve(ids.len())?;
        let first = self.by_atom.len();
        ids.iter().try_for_each(|&id| self.push(id, first)).inspect_err(|_| self.truncate(first))
    }

    fn reserve(&mut self, more: usize) -> Result<()> {
        let Self { by_atom, live, hasher } = self;
        let room = grown(by_atom.capacity(), by_atom.len() + more, 2) - by_atom.len();
        let has_room = by_atom.try_reserve_exact(room).is_ok()
            && live.try_reserve(more, |&atom| hasher.hash_one(by_atom[atom as usize])).is_ok();
        has_room.then_some(()).ok_or_else(|| Error::OutOfMemory(format!("{more} more ids")))
    }

    /// The atoms from `first` on were given in the same call as this one.
    fn push(&mut self, id: u64, first: usize) -> Result<()> {
        require_id("ids", id)?;
        let Self { by_atom, live, hasher } = self;
        let id_of = |atom: &u32| by_atom[*atom as usize];
        match live.entry(hasher.hash_one(id), |it| id_of(it) == id, |it| hasher.hash_one(id_of(it)))
        {
            Entry::Vacant(place) => _ = place.insert(by_atom.len() as u32),
            Entry::Occupied(place) if *place.get() as usize >= first => return Err(repeated(id)),
            Entry::Occupied(_) => {
                let problem = format!("include {id}, which the dictionary has already");
                return Err(Error::setting("ids", problem));
            }
        }
        by_atom.push(id);
        Ok(())
    }

    pub fn truncate(&mut self, atoms: usize) {
        (atoms..self.by_atom.len()).for_each(|atom| self.remove(atom as u32));
        self.by_atom.truncate(atoms);
    }

    /// Frees an atom's id, if it still has one.
    pub fn remove(&mut self, atom: u32) {
        let hash = self.hasher.hash_one(std::mem::take(&mut self.by_atom[atom as usize]));
        if let Ok(place) = self.live.find_entry(hash, |&it| it == atom) {
            place.remove();
        }
    }

    pub fn find(&self, id: u64) -> Option<u32> {
        self.live.find(self.hasher.hash_one(id), |&atom| self.by_atom[atom as usize] == id).copied()
    }

    pub fn by_atom(&self) -> &[u64] {
        &self.by_atom
    }

    pub fn live(&self) -> usize {
        self.live.len()
    }

    pub fn bytes(&self) -> u64 {
        (8 * self.by_atom.capacity() + self.live.allocation_size()) as u64
    }
}

pub(super) fn require_id(name: &'static str, id: u64) -> Result<()> {
    match id {
        ..=MAX_ID => Ok(()),
        _ => Err(Error::setting(name, format!("must be from 0 to 2⁵³ − 1, not {id}"))),
    }
}

pub(super) fn repeated(id: u64) -> Error {
    Error::setting("ids", format!("include {id} more than once"))
}
