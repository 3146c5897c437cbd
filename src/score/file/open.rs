use std::ops::Range;
#[cfg(not(target_family = "wasm"))]
use std::sync::{Arc, OnceLock};

use super::manifest::{Manifest, Part};
#[cfg(not(target_family = "wasm"))]
use crate::io::OnDisk;
use crate::{
    Dictionary, Engine, Result, Routing,
    backend::{
        Array, Atoms, Buffer, Placement,
        host::{Block, Codes, HostBuffer, Pages},
    },
    io::{Checksum, Header, ReadAt},
    memory::split,
    score::{
        barred::{Barred, Bits},
        resident::{Form, Resident},
    },
    search::tiles::PANEL,
};

impl Dictionary {
    /// Opens a file that [`Self::save`] wrote, with the engine's default [`Routing`].
    ///
    /// On the host the file is mapped, and read only as searches need it; a device gets a whole copy,
    /// so open it on [`Engine::cpu`] for only a few searches. Changes
    /// to the dictionary never reach the file. No program may write into the file or shorten it while
    /// it is open, since the system may then end this one; renaming another over it, as `save` does,
    /// is safe.
    ///
    /// The atoms, their bias and the screen's codes are not checked. Damage to them gives wrong
    /// results, but never a panic or a read out of range, and [`Self::verify`] finds it. So does the
    /// first save, which would otherwise give it a sound checksum.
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
    /// [`Error::Io`](crate::Error::Io), and as [`Self::from_bytes`].
    #[cfg(not(target_family = "wasm"))]
    pub fn open(engine: &Engine, path: impl AsRef<std::path::Path>) -> Result<Self> {
        let path = path.as_ref();
        let (origin, file, verified) = (format!("{path:?}"), OnDisk::open(path)?, OnceLock::new());
        let mut dictionary = Contents::new(origin.clone(), &file)?.load(engine)?;
        dictionary.verify_origin = Some(Arc::new(move || match verified.get() {
            Some(()) => Ok(()),
            None => Contents::new(origin.clone(), &file)?.verify().map(|()| _ = verified.set(())),
        }));
        Ok(dictionary)
    }

    /// Reads a whole file, and checks it against its checksums.
    ///
    /// # Errors
    /// As [`Self::open`], and for damage anywhere.
    #[cfg(not(target_family = "wasm"))]
    pub fn verify(path: impl AsRef<std::path::Path>) -> Result<()> {
        let path = path.as_ref();
        Contents::new(format!("{path:?}"), &OnDisk::open(path)?)?.verify()
    }

    /// Checks all the bytes of a file, and copies the dictionary out of them.
    ///
    /// # Errors
    /// [`Error::Format`](crate::Error::Format) if they are cut short, damaged or no dictionary;
    /// [`Error::Version`](crate::Error::Version) if a later wgfuse wrote them;
    /// [`Error::Limit`](crate::Error::Limit); [`Error::OutOfMemory`](crate::Error::OutOfMemory).
    pub fn from_bytes(engine: &Engine, bytes: &[u8]) -> Result<Self> {
        let contents = Contents::new("the dictionary".into(), &bytes)?;
        contents.verify().and_then(|()| contents.load(engine))
    }
}

trait Storage: ReadAt {
    /// Some of its words, at least one, which can be written with no effect on it.
    fn pages(&self, bytes: Range<usize>) -> Result<Pages>;
}

impl Storage for &[u8] {
    fn pages(&self, bytes: Range<usize>) -> Result<Pages> {
        let mut pages = Pages::allocate(bytes.len() / 4, Placement::default())?;
        bytemuck::cast_slice_mut(pages.words_mut()).copy_from_slice(&self[bytes]);
        Ok(pages)
    }
}

#[cfg(not(target_family = "wasm"))]
impl Storage for OnDisk {
    fn pages(&self, bytes: Range<usize>) -> Result<Pages> {
        self.with(|file| Pages::map(file, bytes))
    }
}

/// A file of which all but the [mapped](Part::is_mapped) parts have been checked.
struct Contents<'a> {
    file: &'a dyn Storage,
    header: Header,
    manifest: Manifest,
}

impl<'a> Contents<'a> {
    fn new(origin: String, file: &'a dyn Storage) -> Result<Self> {
        let header = Header::of_safetensors(origin, file)?;
        let contents = Self { file, manifest: Manifest::of(&header)?, header };
        let data: usize = contents.header.entries.values().map(|entry| entry.bytes.len()).sum();
        contents.check(Checksum::new(&file.read_at(0..file.size() - data)?), false)?;
        Ok(contents)
    }

    fn verify(&self) -> Result<()> {
        self.check(Checksum::new(&[]), true)
    }

    fn check(&self, mut sum: Checksum, mapped: bool) -> Result<()> {
        let parts = self.manifest.parts().into_iter().map(|(part, ..)| part);
        for part in parts.filter(|&part| part != Part::Checksums && part.is_mapped() == mapped) {
            for bytes in split(self.place(part), 1 << 20) {
                sum.add(&self.file.read_at(bytes)?);
            }
        }
        if sum.finish() == i64::from(self.words(Part::Checksums)?[usize::from(mapped)]) {
            return Ok(());
        }
        let what = if mapped { "atoms or their codes do" } else { "header or mask does" };
        Err(self.header.refuse(format!("is damaged: its {what} not match the checksum")))
    }

    /// It is empty if there is no such part.
    fn place(&self, part: Part) -> Range<usize> {
        self.header.entries.get(part.name()).map_or(0..0, |entry| entry.bytes.clone())
    }

    fn words(&self, part: Part) -> Result<Vec<u32>> {
        Ok(bytemuck::pod_collect_to_vec(&self.file.read_at(self.place(part))?))
    }

    fn load(&self, engine: &Engine) -> Result<Dictionary> {
        let Manifest { atoms, screen, .. } = self.manifest;
        let form = Form { count: atoms as usize, format: self.manifest.format(), screen };
        let routing = Routing::resolve(None, engine, false)?;
        let mut dictionary =
            Dictionary::assemble(engine, form, routing, &mut |on| self.copy(on, form))?;
        let [mut masked, mut removed] =
            [Bits(self.words(Part::Masked)?), Bits(self.words(Part::Removed)?)];
        [&mut masked, &mut removed].into_iter().for_each(|bits| bits.cut(form.count));
        dictionary.bar(Barred { masked, removed }).map(|()| dictionary)
    }

    fn copy(&self, engine: &Engine, Form { count, format, screen }: Form) -> Result<Resident> {
        engine.as_backend().limits().rows_per_binding(format.width.max(format.words()))?;
        let records = self.array(engine, Part::Atoms, format.words())?;
        let bias = self.manifest.has_bias.then(|| self.array(engine, Part::Bias, 1)).transpose()?;
        let copy =
            Resident::of(engine, Atoms { bias, screen, ..Atoms::new(format, records, count) });
        if let (Some(longest), None) = (self.manifest.longest_codes, engine.device()) {
            let [coarse, remainders, bounds] =
                [0, 1, 2].map(|plane| self.file.pages(self.place(Part::Plane(plane))));
            let block =
                Block { panels: 0..count.div_ceil(PANEL), planes: [coarse?, remainders?, bounds?] };
            let centre = bytemuck::cast_vec(self.words(Part::Centre)?);
            let written = self.manifest.newer_than_centre as usize;
            copy.searcher.adopt(Codes { written, ..Codes::new(vec![block], centre, longest) });
        }
        Ok(copy)
    }

    /// A part that has rows of this many words, in an engine's memory.
    fn array(&self, engine: &Engine, part: Part, width: usize) -> Result<Array> {
        let (backend, place) = (engine.as_backend(), self.place(part));
        if engine.device().is_none() && !place.is_empty() {
            return Ok(Buffer::Host(HostBuffer::of(self.file.pages(place)?)).whole().into());
        }
        let array = Array::matrix(backend, part.name(), place.len() / 4 / width, width)?;
        for words in split(0..array.len(), Resident::BATCH) {
            let pages =
                self.file.pages(place.start + 4 * words.start..place.start + 4 * words.end)?;
            array.slice(words).write(backend, pages.words())?;
        }
        Ok(array)
    }
}
