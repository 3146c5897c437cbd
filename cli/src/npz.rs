//! Results as the arrays `atoms`, `scores`, `counts` and `rows` of an npz file.

use std::{
    fs::File,
    io::{self, BufWriter, Seek, Write},
    iter::repeat,
};

use wgfuse::io::AtomicFile;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use crate::output::{Failure, Outcome};

/// A row's number or id, and the ids and scores of its atoms.
pub type Row<'a> = (u64, Vec<u64>, &'a [f32]);

/// An archive takes one array after another, so they wait in files of their own until the end.
pub struct Npz {
    file: AtomicFile,
    /// The slots for each row. With none, one row follows another, and `offsets` says where.
    top: Option<usize>,
    rows: usize,
    slots: usize,
    /// The atoms, the scores, the counts, the rows and the offsets.
    arrays: [BufWriter<File>; 5],
}

impl Npz {
    pub fn start(file: AtomicFile, atoms: usize, top: Option<usize>) -> Outcome<Self> {
        /// A huge `--top` asks for all the atoms, and not for rows that are nearly all padding.
        const MOST_PADDING: usize = 1 << 16;
        if let Some(top) = top.filter(|top| top.saturating_sub(atoms) > MOST_PADDING) {
            let problem =
                format!("an npz file would pad each row to {top}, for only {atoms} atoms");
            return Err(Failure::Message(format!("{problem}: lower --top")));
        }
        let array = || tempfile::tempfile().map(BufWriter::new).map_err(failed_to_hold);
        let mut arrays = [array()?, array()?, array()?, array()?, array()?];
        arrays[4].write_all(&0_i64.to_le_bytes()).map_err(failed_to_hold)?;
        Ok(Self { file, top, rows: 0, slots: 0, arrays })
    }

    pub fn write<'a>(&mut self, mut rows: impl Iterator<Item = Row<'a>>) -> Outcome {
        rows.try_for_each(|row| self.write_row(row)).map_err(failed_to_hold)
    }

    /// An unused slot has the atom −1, and the score 0.
    fn write_row(&mut self, row: Row<'_>) -> io::Result<()> {
        let [atoms, scores, counts, rows, offsets] = &mut self.arrays;
        rows.write_all(&row.0.to_le_bytes())?;
        let entries = row.1.iter().zip(row.2).map(|(&atom, &score)| (atom.cast_signed(), score));
        let slots = self.top.unwrap_or(entries.len());
        (self.rows, self.slots) = (self.rows + 1, self.slots + slots);
        counts.write_all(&(entries.len() as i64).to_le_bytes())?;
        offsets.write_all(&(self.slots as i64).to_le_bytes())?;
        entries.chain(repeat((-1, 0.0))).take(slots).try_for_each(|(atom, score)| {
            atoms.write_all(&atom.to_le_bytes())?;
            scores.write_all(&score.to_le_bytes())
        })
    }

    pub fn finish(mut self) -> Outcome {
        let Self { rows, slots, top, .. } = self;
        let shape = top.map_or(format!("{slots},"), |top| format!("{rows}, {top}"));
        let mut members = vec![
            ("atoms.npy", npy_header("<i8", &shape)),
            ("scores.npy", npy_header("<f4", &shape)),
            ("counts.npy", npy_header("<i8", &format!("{rows},"))),
            ("rows.npy", npy_header("<i8", &format!("{rows},"))),
        ];
        if top.is_none() {
            members.push(("offsets.npy", npy_header("<i8", &format!("{},", rows + 1))));
        }

        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        let mut zip = ZipWriter::new_stream(Appending(&mut self.file));
        let mut add = |((name, header), array): ((&str, Vec<u8>), BufWriter<File>)| {
            let mut array = array.into_inner()?;
            array.rewind()?;
            zip.start_file(name, options.large_file(true))?;
            zip.write_all(&header)?;
            io::copy(&mut array, &mut zip).map(drop)
        };
        members.into_iter().zip(self.arrays).try_for_each(&mut add).map_err(failed)?;
        zip.finish().map_err(|cause| failed(cause.into()))?;
        Ok(self.file.commit()?)
    }
}

fn npy_header(dtype: &str, shape: &str) -> Vec<u8> {
    /// With the ten bytes before it, this leaves the data aligned.
    const LEN: u16 = 118;
    let text = format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': ({shape}), }}");
    let text = format!("{text:<0$}\n", usize::from(LEN) - 1);
    [b"\x93NUMPY\x01\x00", &LEN.to_le_bytes()[..], text.as_bytes()].concat()
}

fn failed_to_hold(cause: io::Error) -> Failure {
    Failure::Message(format!("the results could not wait in {:?}: {cause}", std::env::temp_dir()))
}

fn failed(cause: io::Error) -> Failure {
    Failure::Message(format!("the npz file could not be written: {cause}"))
}

struct Appending<'a>(&'a mut AtomicFile);

impl Write for Appending<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.append(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
