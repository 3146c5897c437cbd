#[cfg(not(target_family = "wasm"))]
use std::path::Path;
use std::{ops::Range, sync::Arc};

use bytemuck::pod_collect_to_vec as numbers;

use super::{
    manifest::{Manifest, Part},
    metadata,
    storage::Storage,
};
#[cfg(not(target_family = "wasm"))]
use crate::io::OnDisk;
use crate::{
    Dictionary, Engine, Error, Result, Routing,
    backend::{
        Array, Atoms, Buffer,
        host::{Block, Codes, HostBuffer},
    },
    dictionary::{
        barred::{Barred, Bits},
        id_map::IdMap,
        resident::{Form, Resident},
    },
    io::{Checksum, Header},
    memory::{require_room, split},
    plan::search::tiles::PANEL,
};

impl Dictionary {
    /// Reads and checks all of a file that [`Self::save`] wrote. The dictionary has the engine's default
    /// [`Routing`], and depends on the file no more.
    ///
    /// ```
    /// use wgfuse::{Dictionary, Engine, Matrix, Metric};
    ///
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("index.safetensors");
    /// let atoms = Matrix::new(&[3.0, 0.0, 0.0, 0.5], 2)?;
    /// Dictionary::builder(atoms).metric(Metric::Distance).build(&Engine::cpu())?.save(&path)?;
    /// assert_eq!(Dictionary::open(&Engine::auto()?, &path)?.metric(), Metric::Distance);
    /// # Ok::<(), wgfuse::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::Io`], and as [`Self::from_bytes`].
    #[cfg(not(target_family = "wasm"))]
    pub fn open(engine: &Engine, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Contents::new(format!("{path:?}"), &OnDisk::open(path)?)?.load(engine, Bulk::Read)
    }

    /// As [`Self::open`], but at once, apart from any ids: on the host the file is mapped, and read only as
    /// searches need it. A device gets a whole copy, so use [`Engine::cpu`] for only a few searches. Changes to the
    /// dictionary never reach the file.
    ///
    /// This takes care on your part:
    ///
    /// - No program may write into the file or shorten it while the dictionary lives. That gives wrong
    ///   results, or has the system end this process. Renaming another over it, as `save` does, is safe.
    /// - The atoms, their bias and the screen's codes are not checked. Damage to them gives wrong
    ///   results, but never a panic or a read out of range. [`Self::verify`] finds it, and so does each
    ///   save, which would otherwise give it a sound checksum.
    ///
    /// # Errors
    /// As [`Self::open`], but for that damage.
    #[cfg(not(target_family = "wasm"))]
    pub fn map(engine: &Engine, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let (origin, file) = (format!("{path:?}"), OnDisk::open(path)?);
        let contents = Contents::new(origin.clone(), &file)?;
        let (mut dictionary, sums) = (contents.load(engine, Bulk::Mapped)?, contents.sums);
        dictionary.verify_origin = Some(Arc::new(move || {
            let file = file.afresh()?;
            match Contents::new(origin.clone(), &file)? {
                now if now.sums == sums => now.verify(),
                now => Err(now.header.refuse("was overwritten while it was mapped")),
            }
        }));
        Ok(dictionary)
    }

    /// Whether a file's header says that it is a saved dictionary. Nothing else is checked.
    #[cfg(not(target_family = "wasm"))]
    pub fn is_saved_in(path: impl AsRef<Path>) -> bool {
        let header = |file| crate::io::Header::of_safetensors(String::new(), &file);
        let is_marked =
            |header: crate::io::Header| header.metadata.contains_key(crate::io::DICTIONARY);
        path.as_ref().is_file() && OnDisk::open(path.as_ref()).and_then(header).is_ok_and(is_marked)
    }

    /// Checks a whole file against its checksums, holding little of it at a time.
    ///
    /// # Errors
    /// As [`Self::open`].
    #[cfg(not(target_family = "wasm"))]
    pub fn verify(path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        Contents::new(format!("{path:?}"), &OnDisk::open(path)?)?.verify()
    }

    /// Checks all the bytes of a file, and copies the dictionary out of them.
    ///
    /// # Errors
    /// [`Error::Format`] if they are cut short, damaged or no dictionary;
    /// [`Error::Version`] if a later wgfuse wrote them;
    /// [`Error::Limit`]; [`Error::OutOfMemory`].
    pub fn from_bytes(engine: &Engine, bytes: &[u8]) -> Result<Self> {
        Contents::new("the dictionary".into(), &bytes)?.load(engine, Bulk::Read)
    }
}

/// What is done with a file's [large parts](Part::is_bulk).
#[derive(Clone, Copy, PartialEq)]
enum Bulk {
    /// The very bytes that are kept are checked.
    Read,
    #[cfg(not(target_family = "wasm"))]
    Mapped,
}

/// A file of which all but the bulk has been read and checked.
struct Contents<'a> {
    file: &'a dyn Storage,
    header: Header,
    manifest: Manifest,
    centre: Vec<f32>,
    barred: Barred,
    ids: Option<Arc<IdMap>>,
    metadata: Option<Arc<str>>,
    /// The checksum of those, and that of the bulk.
    sums: Vec<u32>,
}

impl<'a> Contents<'a> {
    fn new(origin: String, file: &'a dyn Storage) -> Result<Self> {
        let header = Header::of_safetensors(origin, file)?;
        let manifest = Manifest::of(&header)?;
        let data: usize = header.entries.values().map(|entry| entry.bytes.len()).sum();
        let mut sum = Checksum::new(&file.read_at(0..file.size() - data)?);
        let [ids, centre, masked, removed, metadata] =
            [Part::Ids, Part::Centre, Part::Masked, Part::Removed, Part::Metadata]
                .map(|part| file.read_at(place(&header, part)).inspect(|bytes| sum.add(bytes)));
        let (ids, metadata): (Vec<u64>, _) = (numbers(&ids?), metadata?);
        let mut barred =
            Barred { masked: Bits(numbers(&masked?)), removed: Bits(numbers(&removed?)) };
        barred.masked.cut(manifest.atoms as usize);
        barred.removed.cut(manifest.atoms as usize);
        let (centre, sums): (_, Vec<u32>) =
            (numbers(&centre?), numbers(&file.read_at(place(&header, Part::Checksums))?));
        if sum.finish() != i64::from(sums[0]) {
            let problem = "is damaged: its header, ids, mask or metadata do not match the checksum";
            return Err(header.refuse(problem));
        }

        let unsound = |error| match error {
            Error::OutOfMemory(_) => error,
            _ => header.refuse(format!("is damaged: its {error}")),
        };
        let is_removed = |atom| barred.removed.contains(atom);
        let ids = manifest.has_ids.then(|| IdMap::with_gaps(&ids, is_removed).map(Arc::new));
        let text =
            str::from_utf8(&metadata).map_err(|_| Error::setting("metadata", "is not UTF-8"));
        let metadata = (!metadata.is_empty()).then(|| text.and_then(metadata::checked));
        let (ids, metadata) =
            (ids.transpose().map_err(unsound)?, metadata.transpose().map_err(unsound)?);
        Ok(Self { file, header, manifest, centre, barred, ids, metadata, sums })
    }

    #[cfg(not(target_family = "wasm"))]
    fn verify(&self) -> Result<()> {
        let mut sum = Checksum::new(&[]);
        let parts = self.manifest.parts().into_iter().map(|(part, ..)| part);
        parts.filter(|part| part.is_bulk()).try_for_each(|part| self.pass_over(part, &mut sum))?;
        self.require_sound(sum)
    }

    /// Adds a part that is not wanted to the checksum.
    fn pass_over(&self, part: Part, sum: &mut Checksum) -> Result<()> {
        let mut pieces = split(place(&self.header, part), 1 << 20);
        pieces.try_for_each(|piece| self.file.read_at(piece).map(|bytes| sum.add(&bytes)))
    }

    fn require_sound(&self, bulk: Checksum) -> Result<()> {
        if bulk.finish() == i64::from(self.sums[1]) {
            return Ok(());
        }
        Err(self.header.refuse("is damaged: its atoms or their codes do not match the checksum"))
    }

    fn load(&self, engine: &Engine, bulk: Bulk) -> Result<Dictionary> {
        let Manifest { atoms, screen, .. } = self.manifest;
        let form = Form { count: atoms as usize, format: self.manifest.format(), screen };
        let routing = Routing::resolve(None, engine, false)?;
        if bulk == Bulk::Read && routing != Routing::Required {
            require_room(&self.header.origin, 0, self.file.size() as u128)?;
        }
        let mut dictionary =
            Dictionary::assemble(engine, form, routing, &mut |on| self.copy(on, form, bulk))?;
        (dictionary.ids, dictionary.metadata) = (self.ids.clone(), self.metadata.clone());
        dictionary.bar(self.barred.clone()).map(|()| dictionary)
    }

    /// It takes the parts in the file's order, which is that of their checksum.
    fn copy(&self, engine: &Engine, form: Form, bulk: Bulk) -> Result<Resident> {
        let Form { count, format, screen } = form;
        engine.as_backend().limits().rows_per_binding(format.width.max(format.words()))?;
        let mut sum = (bulk == Bulk::Read).then(|| Checksum::new(&[]));
        let codes = self.codes(engine, sum.as_mut())?;
        let records = self.array(engine, Part::Atoms, format.words(), sum.as_mut())?;
        let bias = self.manifest.has_bias.then(|| self.array(engine, Part::Bias, 1, sum.as_mut()));
        let atoms = Atoms { bias: bias.transpose()?, screen, ..Atoms::new(format, records, count) };
        sum.map_or(Ok(()), |sum| self.require_sound(sum))?;
        let copy = Resident::of(engine, atoms);
        if let Some(codes) = codes {
            copy.searcher.adopt(codes);
        }
        Ok(copy)
    }

    /// The CPU screen's, if the file has them and the engine is on the host.
    fn codes(&self, engine: &Engine, mut sum: Option<&mut Checksum>) -> Result<Option<Codes>> {
        let planes = [0, 1, 2].map(Part::Plane);
        let (Some(longest), None) = (self.manifest.longest_codes, engine.device()) else {
            if let Some(sum) = sum {
                planes.into_iter().try_for_each(|plane| self.pass_over(plane, sum))?;
            }
            return Ok(None);
        };
        let [coarse, remainders, bounds] =
            planes.map(|plane| self.file.pages(place(&self.header, plane), sum.as_deref_mut()));
        let panels = 0..(self.manifest.atoms as usize).div_ceil(PANEL);
        let block = Block { panels, planes: [coarse?, remainders?, bounds?] };
        let written = self.manifest.newer_than_centre as usize;
        Ok(Some(Codes { blocks: vec![block], centre: self.centre.clone(), written, longest }))
    }

    /// A part that has rows of this many words, in an engine's memory.
    fn array(
        &self,
        engine: &Engine,
        part: Part,
        width: usize,
        mut sum: Option<&mut Checksum>,
    ) -> Result<Array> {
        let (backend, place) = (engine.as_backend(), place(&self.header, part));
        if engine.device().is_none() && !place.is_empty() {
            return Ok(Buffer::Host(HostBuffer::of(self.file.pages(place, sum)?)).whole().into());
        }
        let array = Array::matrix(backend, part.name(), place.len() / 4 / width, width)?;
        for words in split(0..array.len(), Resident::BATCH) {
            let bytes = place.start + 4 * words.start..place.start + 4 * words.end;
            array
                .slice(words)
                .write(backend, self.file.pages(bytes, sum.as_deref_mut())?.words())?;
        }
        Ok(array)
    }
}

/// It is empty if there is no such part.
fn place(header: &Header, part: Part) -> Range<usize> {
    header.entries.get(part.name()).map_or(0..0, |entry| entry.bytes.clone())
}
