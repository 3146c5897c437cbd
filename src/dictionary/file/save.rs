use std::{borrow::Cow, sync::Arc};

use super::manifest::{ALIGNMENT, METADATA, Manifest, Part, VERSION, require_little_endian};
use crate::{
    BackendKind, Dictionary, Engine, Metric, Readback, Result,
    backend::{
        Array, Atoms,
        host::{Codes, Reading},
    },
    dictionary::{
        barred::{Barred, Bits},
        id_map::IdMap,
        resident::Resident,
    },
    io::{Checksum, Outline, WriteAt},
    memory::zeroed,
    plan::search::tiles::PANEL,
};

impl Dictionary {
    /// Saves it with its metric, precision, bias, mask, removals, ids and metadata, for [`Self::open`] on any back
    /// end. A removed atom, and its id, are saved as zeros. Whatever happens, `path` holds all of the old file or all
    /// of the new.
    ///
    /// The file holds the CPU screen's codes too, unless the [screen](crate::DictionaryBuilder::screen)
    /// is off. A dictionary that is only on a device is first copied to the host, to make them. One
    /// over a tensor saves what that holds now.
    ///
    /// # Errors
    /// [`Error::Io`](crate::Error::Io), and as [`Self::to_bytes`].
    #[cfg(not(target_family = "wasm"))]
    pub fn save(&self, path: impl AsRef<std::path::Path>) -> Result<()> {
        let mut file = crate::io::AtomicFile::create(path)?;
        let snapshot = match self.snapshot()? {
            Taken::Shared(snapshot) => *snapshot,
            Taken::Fetched(readback) => readback.wait()?,
        };
        snapshot.write(&snapshot.outline()?, &mut file)?;
        file.commit()
    }

    /// The bytes that `save` would write, for [`Self::from_bytes`].
    ///
    /// # Errors
    /// [`Error::Unsupported`](crate::Error::Unsupported) if it is filtered;
    /// [`Error::Format`](crate::Error::Format) if it is mapped from a file that is damaged;
    /// [`Error::Stale`](crate::Error::Stale) if a tensor under it has moved;
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory); [`Error::Device`](crate::Error::Device).
    pub fn to_bytes(&self) -> Readback<Vec<u8>> {
        let bytes = |snapshot: Snapshot| {
            let outline = snapshot.outline()?;
            let mut file = zeroed(outline.len)?;
            snapshot.write(&outline, &mut file).map(|()| file)
        };
        Readback::start(|| match self.snapshot()? {
            Taken::Shared(snapshot) => Ok(Readback::ready(bytes(*snapshot))),
            Taken::Fetched(readback) => Ok(readback.map(bytes)),
        })
    }

    fn snapshot(&self) -> Result<Taken> {
        require_little_endian()?;
        self.require_whole("saved")?;
        self.viewed()?;
        self.verify_origin.as_ref().map_or(Ok(()), |verify| verify())?;
        let copy = self.copies().next().ok_or_else(|| self.missing_device_copy())?;
        copy.catch_up()?;
        let notes = Notes {
            barred: self.barred.clone(),
            ids: self.ids.clone(),
            metadata: self.metadata.clone(),
        };
        // A tensor could be written between the making of the codes and the saving of the atoms.
        if copy.engine.backend() == BackendKind::Cpu && !copy.atoms.is_viewed {
            return Snapshot::new(copy, notes).map(|it| Taken::Shared(it.into()));
        }
        let Atoms { count, format, screen, .. } = copy.atoms;
        let (records, bias) = arrays(&copy.atoms);
        let views = [records.views(), bias.as_ref().map_or(&[], Array::views)].concat();
        let (len, has_bias) = (records.len(), bias.is_some());
        let readback = copy.engine.as_backend().read(&views)?.handling(len);
        Ok(Taken::Fetched(readback.map(move |words| {
            let cpu = Engine::cpu();
            let records = Array::matrix(cpu.as_backend(), "atoms", count, format.words())?;
            records.write(cpu.as_backend(), &words[..len])?;
            let mut copy =
                Resident::of(&cpu, Atoms { screen, ..Atoms::new(format, records, count) });
            copy.set_bias(has_bias.then(|| &words[len..]))?;
            copy.set_mask(notes.barred.mask(count).as_deref())?;
            drop(words);
            Snapshot::new(&copy, notes)
        })))
    }
}

/// The records and the bias, without the room that they have to spare.
fn arrays(atoms: &Atoms) -> (Array, Option<Array>) {
    let bias = atoms.bias.as_ref().map(|bias| bias.slice(0..atoms.count));
    (atoms.records.slice(0..atoms.count).array, bias)
}

enum Taken {
    /// With the dictionary, so it must be written before that can change.
    Shared(Box<Snapshot>),
    Fetched(Readback<Snapshot>),
}

/// All that a file holds, on the CPU.
struct Snapshot {
    manifest: Manifest,
    records: Array,
    bias: Option<Array>,
    codes: Option<Arc<Codes>>,
    notes: Notes,
}

/// What a dictionary keeps beside its copies of the atoms.
struct Notes {
    barred: Arc<Barred>,
    ids: Option<Arc<IdMap>>,
    metadata: Option<Arc<str>>,
}

impl Snapshot {
    fn new(copy: &Resident, notes: Notes) -> Result<Self> {
        let Notes { barred, ids, metadata } = &notes;
        let Atoms { count, format, screen, .. } = copy.atoms;
        let are_older = copy.searcher.bytes() > 0;
        let mut codes = copy.searcher.codes(&copy.atoms)?;
        let has_centre = |codes: &Option<Arc<Codes>>| codes.iter().any(|it| !it.centre.is_empty());
        if are_older && has_centre(&codes) && barred.removed.count() > 0 {
            // The screen's centre is made of atoms' own numbers, and must have none of a removed one's.
            let afresh = Resident::of(&copy.engine, copy.atoms.clone());
            codes = afresh.searcher.codes(&afresh.atoms)?;
        }
        let (records, bias) = arrays(&copy.atoms);
        let manifest = Manifest {
            version: VERSION,
            atoms: count as u32,
            width: format.width as u32,
            precision: format.packing.precision(),
            metric: format.metric,
            screen,
            has_bias: bias.is_some(),
            has_mask: barred.is_used(),
            has_axis: has_centre(&codes) && format.metric != Metric::Distance,
            has_ids: ids.is_some(),
            metadata_words: metadata.as_ref().map_or(0, |text| text.len().div_ceil(4) as u32),
            newer_than_centre: codes.as_ref().map_or(0, |codes| codes.written as u32),
            longest_codes: codes.as_ref().map(|codes| codes.longest),
        };
        Ok(Self { manifest, records, bias, codes, notes })
    }

    fn outline(&self) -> Result<Outline> {
        let (parts, text) = (self.manifest.parts(), serde_json::json!(self.manifest).to_string());
        let tensors = Vec::from_iter(
            parts.iter().map(|(part, dtype, shape)| (part.name(), *dtype, &**shape)),
        );
        Ok(Outline::in_order(&tensors, |_| (), (METADATA, &text))?.aligned(ALIGNMENT))
    }

    /// Writes from start to end, so that a pipe will do.
    fn write(&self, outline: &Outline, file: &mut dyn WriteAt) -> Result<()> {
        /// Words that are written at a time.
        const BATCH: usize = 1 << 18;
        let reading = Reading::lock(self.bias.iter().chain([&self.records]));
        let (mut small, mut bulk) = (Checksum::new(&outline.header), Checksum::new(&[]));
        let count = self.manifest.atoms as usize;
        let whole = |bits: &Bits| Vec::from_iter((0..count.div_ceil(32)).map(|at| bits.word(at)));
        let Notes { barred, ids, metadata } = &self.notes;
        let (masked, removed) = (whole(&barred.masked), whole(&barred.removed));
        let text = metadata.as_deref().unwrap_or_default().as_bytes();
        let mut metadata = vec![u32::from_le_bytes(*b"    "); text.len().div_ceil(4)];
        bytemuck::cast_slice_mut(&mut metadata)[..text.len()].copy_from_slice(text);

        file.write_at(0, &outline.header)?;
        for ((part, ..), place) in self.manifest.parts().into_iter().zip(&outline.places) {
            let pieces: Vec<&[u32]> = match (part, &self.codes, &self.bias) {
                (Part::Plane(plane), Some(codes), _) => {
                    Vec::from_iter(codes.blocks.iter().map(|block| {
                        let panels = block.share_of(&(0..count)).len().div_ceil(PANEL);
                        &block.planes[plane].words()[..panels * self.manifest.panel_words()[plane]]
                    }))
                }
                (Part::Centre, Some(codes), _) => vec![bytemuck::cast_slice(&codes.centre)],
                (Part::Atoms, ..) => reading.rows(&self.records, 1)?.pieces().collect(),
                (Part::Bias, _, Some(bias)) => reading.rows(bias, 1)?.pieces().collect(),
                (Part::Ids, ..) => {
                    ids.iter().map(|ids| bytemuck::cast_slice(ids.by_atom())).collect()
                }
                (Part::Metadata, ..) => vec![&metadata],
                (Part::Masked, ..) => vec![&masked],
                (Part::Removed, ..) => vec![&removed],
                _ => continue,
            };
            let mut first = 0;
            for words in pieces.into_iter().flat_map(|piece| piece.chunks(BATCH)) {
                let words = self.without_removed(part, first, words);
                let bytes = bytemuck::cast_slice(&words);
                if part.is_bulk() { &mut bulk } else { &mut small }.add(bytes);
                file.write_at(place.start + 4 * first, bytes)?;
                first += words.len();
            }
        }
        let sums = [small, bulk].map(|sum| sum.finish() as u32);
        file.write_at(outline.len - size_of_val(&sums), bytemuck::bytes_of(&sums))
    }

    /// A part's words from `first` on, with zeros for those that tell of a removed atom.
    fn without_removed<'a>(&self, part: Part, first: usize, words: &'a [u32]) -> Cow<'a, [u32]> {
        let (format, mut words) = (self.manifest.format(), Cow::from(words));
        // The part is in groups of `size` words, in which so many atoms take turns.
        let (size, atoms) = match part {
            Part::Plane(plane) => (self.manifest.panel_words()[plane], PANEL),
            Part::Atoms => (format.words(), 1),
            Part::Bias => (1, 1),
            _ => return words,
        };
        let held = first..first + words.len();
        let present = held.start / size * atoms..held.end.div_ceil(size) * atoms;
        for atom in present.filter(|&atom| self.notes.barred.removed.contains(atom as u32)) {
            let group = atom / atoms * size;
            let own = (group + atom % atoms..group + size).step_by(atoms);
            let words = words.to_mut();
            own.filter(|at| held.contains(at)).for_each(|at| words[at - first] = 0);
        }
        words
    }
}
