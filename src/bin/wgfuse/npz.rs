//! Shortlists as the arrays `atoms`, `scores` and `counts` of an npz file.

use std::{
    fs::File,
    io::{self, BufWriter, Seek, Write},
    iter::repeat,
};

use wgfuse::{Shortlists, io::AtomicFile};
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use crate::output::{Failure, Outcome};

/// An archive takes one array after another, so the three wait in files of their own until the end.
pub struct Npz {
    file: AtomicFile,
    top: usize,
    arrays: [BufWriter<File>; 3],
}

impl Npz {
    pub fn start(file: AtomicFile, [rows, atoms, top]: [usize; 3]) -> Outcome<Self> {
        /// A huge `--top` asks for all the atoms, and not for rows that are nearly all padding.
        const MOST_PADDING: usize = 1 << 16;
        if top.saturating_sub(atoms) > MOST_PADDING {
            let problem =
                format!("an npz file would pad each row to {top}, for only {atoms} atoms");
            return Err(Failure::Message(format!("{problem}: lower --top")));
        }
        let matrix = format!("{rows}, {top}");
        let [atoms, scores, counts] =
            [("<i8", &matrix), ("<f4", &matrix), ("<i8", &format!("{rows},"))]
                .map(|(dtype, shape)| start_array(dtype, shape).map_err(failed_to_hold));
        Ok(Self { file, top, arrays: [atoms?, scores?, counts?] })
    }

    /// An unused slot has the atom −1, and the score 0.
    pub fn write(&mut self, found: &Shortlists) -> Outcome {
        let [atoms, scores, counts] = &mut self.arrays;
        let mut write = |row| {
            let entries = found.row(row).map(|(atom, score)| (i64::from(atom), score));
            counts.write_all(&(entries.len() as i64).to_le_bytes())?;
            entries.chain(repeat((-1, 0.0))).take(self.top).try_for_each(|(atom, score)| {
                atoms.write_all(&atom.to_le_bytes())?;
                scores.write_all(&score.to_le_bytes())
            })
        };
        (0..found.rows()).try_for_each(&mut write).map_err(failed_to_hold)
    }

    pub fn finish(mut self) -> Outcome {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        let mut zip = ZipWriter::new_stream(Appending(&mut self.file));
        let mut add = |(name, array): (&str, BufWriter<File>)| {
            let mut array = array.into_inner()?;
            array.rewind()?;
            zip.start_file(name, options.large_file(true))?;
            io::copy(&mut array, &mut zip).map(drop)
        };
        let names = ["atoms.npy", "scores.npy", "counts.npy"];
        names.into_iter().zip(self.arrays).try_for_each(&mut add).map_err(failed)?;
        zip.finish().map_err(|cause| failed(cause.into()))?;
        Ok(self.file.commit()?)
    }
}

/// A temporary file that begins with an npy header.
fn start_array(dtype: &str, shape: &str) -> io::Result<BufWriter<File>> {
    /// With the ten bytes before it, this leaves the data aligned.
    const HEADER: u16 = 118;
    let header = format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': ({shape}), }}");
    let mut file = BufWriter::new(tempfile::tempfile()?);
    file.write_all(&[b"\x93NUMPY\x01\x00", &HEADER.to_le_bytes()[..]].concat())?;
    writeln!(file, "{header:<0$}", usize::from(HEADER) - 1).map(|()| file)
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
