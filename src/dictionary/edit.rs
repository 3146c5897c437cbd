//! Adding atoms to a dictionary, and taking them out.

use std::sync::Arc;

use super::{
    Dictionary,
    barred::{Barred, Bits},
    id_map::IdMap,
    ids::refuse_flags,
    resident::Resident,
};
use crate::{
    Error, Matrix, Result,
    backend::{Array, Atoms, Gather, MatrixView, Op},
    memory::{grown, split},
};

impl Dictionary {
    /// Adds atoms after the last, with a bias of 0, and returns the number of the first.
    ///
    /// Over many calls the cost is in proportion to the atoms added. For that, it keeps room for up
    /// to a quarter more than it holds.
    ///
    /// ```
    /// use wgfuse::{Dictionary, Engine, Matrix, Scorer};
    ///
    /// let mut dictionary = Dictionary::new(&Engine::auto()?, Matrix::new(&[5.0, 1.0], 1)?)?;
    /// assert_eq!(dictionary.append(Matrix::new(&[3.0], 1)?)?, 2);
    /// dictionary.remove(&[0])?;
    /// assert!(Scorer::by_value(1).search_row(&dictionary, &[1.0])?.row(0).eq([(2, 3.0)]));
    /// assert_eq!(dictionary.compact()?, [1, 2]);
    /// # Ok::<(), wgfuse::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::Limit`] past 2³² − 1 atoms; [`Error::Unsupported`] if its atoms or bias are a
    /// tensor's; [`Error::Setting`] if it has ids, which take [`Self::append_with_ids`]; and as [`Self::update`].
    pub fn append(&mut self, atoms: Matrix<'_>) -> Result<u32> {
        if self.has_ids() {
            return Err(Error::setting("ids", "must be given, since the other vectors have them"));
        }
        self.require_appendable(atoms)?;
        self.grow(atoms)
    }

    pub(super) fn require_appendable(&self, atoms: Matrix<'_>) -> Result<()> {
        self.require_own_arrays("grow")?;
        self.require_storable(atoms)?;
        Self::require_numbers(self.count.saturating_add(atoms.rows()))
    }

    pub(super) fn grow(&mut self, atoms: Matrix<'_>) -> Result<u32> {
        let (first, count) = (self.count, self.count + atoms.rows());
        if self.copies().any(|copy| !copy.has_room_for(count)) {
            self.replace(&|copy| copy.reserve(count))?;
        }
        let written = self.change(&|copy| {
            copy.atoms.count = count;
            copy.write(first, atoms)
        });
        self.count = if written.is_ok() { count } else { first };
        self.on_host.iter_mut().for_each(|copy| copy.atoms.count = self.count);
        written.map(|()| first as u32)
    }

    /// Takes atoms out of every later search. All numbers stay as they are, and none is used again.
    /// Their values stay in memory until [`Self::compact`], but no later save holds them.
    ///
    /// Removing an atom twice is no error.
    ///
    /// # Errors
    /// [`Error::Shape`] for an atom that never existed; [`Error::Setting`] for a 0 or a 1 for each of
    /// three or more atoms, which was probably meant as flags; a device's errors as for [`Self::update`].
    pub fn remove(&mut self, atoms: &[u32]) -> Result<()> {
        refuse_flags("remove", atoms, self.count, "atoms' numbers")?;
        atoms.iter().try_for_each(|&atom| self.numbered(atom.into()).map(drop))?;
        self.take_out(atoms.into())
    }

    pub(super) fn take_out(&mut self, mut atoms: Vec<u32>) -> Result<()> {
        /// Writing a word costs less than starting another write, up to about this many.
        const GAP: u32 = 256;
        if !atoms.is_empty() && self.copies().any(|copy| copy.atoms.mask.is_none()) {
            let none = vec![0; self.count.div_ceil(32)];
            self.replace(&|copy| copy.set_mask(Some(&none)))?;
        }
        if let Some(ids) = self.ids.as_mut().map(Arc::make_mut) {
            atoms.iter().for_each(|&atom| ids.remove(atom));
        }
        let barred = Arc::make_mut(&mut self.barred);
        let mut writes = Vec::new();
        atoms.sort_unstable();
        for run in atoms.chunk_by(|a, b| (b - a) / 32 < GAP) {
            run.iter().for_each(|&atom| barred.removed.insert(atom));
            let words = run[0] as usize / 32..run[run.len() - 1] as usize / 32 + 1;
            writes.push((words.clone(), Vec::from_iter(words.map(|index| barred.word(index)))));
        }
        self.change(&|copy| {
            let Some(mask) = &copy.atoms.mask else { return Ok(()) };
            let backend = copy.engine.as_backend();
            writes.iter().try_for_each(|(at, words)| mask.slice(at.clone()).write(backend, words))
        })
    }

    /// The atoms that have been removed since it was last compacted, in ascending order.
    pub fn removed(&self) -> Vec<u32> {
        self.barred.removed.atoms()
    }

    /// Frees the removed atoms, and numbers the rest from 0 in the same order. It returns each one's
    /// old number. Any ids of the caller's own stay as they are. For a moment it holds both the old atoms and the new.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if its atoms or bias are a tensor's; [`Error::OutOfMemory`];
    /// [`Error::Device`]. It is unchanged then.
    pub fn compact(&mut self) -> Result<Vec<u32>> {
        self.require_own_arrays("be compacted")?;
        if self.barred.removed.count() == 0 {
            return Ok(Vec::from_iter(0..self.count as u32));
        }
        let kept;
        (*self, kept) = self.compacted()?;
        Ok(kept)
    }

    /// As [`Self::compact`], into a new dictionary. This one can be searched meanwhile.
    ///
    /// # Errors
    /// As there, and [`Error::Unsupported`] if it is filtered.
    pub fn compacted(&self) -> Result<(Self, Vec<u32>)> {
        self.require_own_arrays("be compacted")?;
        self.require_whole("compacted")?;
        let kept = self.barred.removed.complement(self.count).atoms();
        let was_masked = (0..).zip(&kept).filter(|(_, old)| self.barred.masked.contains(**old));
        let masked = was_masked.map(|(new, _)| new).collect();
        let barred = Barred { masked, removed: Bits::default() };
        let (mask, mut new) = (barred.mask(kept.len()), self.share());
        new.replace(&|copy| copy.keep_only(&kept).and_then(|()| copy.set_mask(mask.as_deref())))?;
        new.ids = self.has_ids().then(|| IdMap::of(&self.ids()).map(Arc::new)).transpose()?;
        (new.count, new.barred) = (kept.len(), Arc::new(barred));
        Ok((new, kept))
    }

    fn require_own_arrays(&self, verb: &str) -> Result<()> {
        match self.viewed_atoms.is_some() || self.viewed_bias.is_some() {
            true => Err(Error::Unsupported(format!("a dictionary over a tensor cannot {verb}"))),
            false => Ok(()),
        }
    }
}

impl Resident {
    fn has_room_for(&self, count: usize) -> bool {
        let holds = |array: &Option<Array>, words| array.iter().all(|it| it.len() >= words);
        let Atoms { bias, mask, .. } = &self.atoms;
        self.atoms.capacity() >= count && holds(bias, count) && holds(mask, count.div_ceil(32))
    }

    /// Makes room for so many atoms in all.
    fn reserve(&mut self, count: usize) -> Result<()> {
        let Atoms { records, bias, mask, .. } = &self.atoms;
        let words = records.width();
        let records = self.with_room("atoms", &records.array, count, words)?;
        let bias = bias.as_ref().map(|bias| self.with_room("bias", bias, count, 1));
        let mask = mask.as_ref().map(|mask| self.with_room("mask", mask, count.div_ceil(32), 1));
        (self.atoms.bias, self.atoms.mask) = (bias.transpose()?, mask.transpose()?);
        self.atoms.own_mask = self.atoms.mask.clone();
        let capacity = records.len() / words;
        self.atoms.records = MatrixView::new(records, capacity, words);
        Ok(())
    }

    /// An array with the same words and then zeros, for at least so many rows.
    fn with_room(&self, label: &str, old: &Array, rows: usize, width: usize) -> Result<Array> {
        let (backend, held) = (self.engine.as_backend(), old.len() / width);
        let rows = grown(held, rows, width);
        if rows == held {
            return Ok(old.clone());
        }
        // On a device each piece costs launches of its own, in every search.
        if self.engine.device().is_none() || rows > backend.limits().rows_per_binding(width)? {
            return Ok(old.followed_by(&Array::streamed(backend, label, rows - held, width)?));
        }
        let new = Array::matrix(backend, label, rows, width)?.packed(old.packing);
        let copy = Op::Copy { from: old.clone(), to: new.slice(0..old.len()) };
        backend.run(&[copy], None).map(|()| new)
    }

    /// Moves these atoms, and their biases, to new memory.
    fn keep_only(&mut self, kept: &[u32]) -> Result<()> {
        let Atoms { format, records, bias, screen, .. } = &self.atoms;
        let records = self.gathered("atoms", &records.array, format.words(), kept)?;
        let bias = bias.as_ref().map(|bias| self.gathered("bias", bias, 1, kept)).transpose()?;
        let atoms = Atoms { bias, screen: *screen, ..Atoms::new(*format, records, kept.len()) };
        *self = Self::of(&self.engine, atoms);
        self.searcher.refresh(&self.atoms, 0..kept.len())
    }

    /// Some rows of an array, given in ascending order.
    fn gathered(&self, label: &str, old: &Array, width: usize, rows: &[u32]) -> Result<Array> {
        let (backend, batch) = (self.engine.as_backend(), Self::BATCH.div_ceil(width));
        let new = Array::streamed(backend, label, rows.len(), width)?;
        let within = Vec::from_iter(rows.iter().map(|&row| row % batch as u32));
        let sources = self.array("kept atoms", &within)?;
        for span in split(0..old.len() / width, batch) {
            let [start, end] =
                [span.start, span.end].map(|at| rows.partition_point(|&row| (row as usize) < at));
            let gather = Gather {
                from: old.slice_rows(span.clone(), width),
                from_rows: span.len(),
                to: new.slice_rows(start..end, width),
                width,
                sources: sources.slice(start..end),
                source_mask: u32::MAX,
                columns: None,
            };
            if start < end {
                backend.run(&[Op::Gather(gather)], None)?;
            }
        }
        Ok(new)
    }
}
