//! Where shortlists go: lines on standard output or in a file, or arrays in an npz file.

use std::path::{Path, PathBuf};

use wgfuse::io::AtomicFile;

use crate::{
    interrupt,
    npz::{Npz, Row},
    options::ends_in,
    output::{Failure, Outcome, note, print},
};

/// Each row's atoms and scores.
pub type Lists<'a, 'b> = &'a mut dyn Iterator<Item = (&'b [u32], &'b [f32])>;

pub enum Results {
    Printed { json: bool },
    Lines(AtomicFile),
    Arrays(Box<Npz>),
}

impl Results {
    /// For rows of at most `top` out of so many atoms. A file may not be one of the inputs.
    pub fn start(
        path: Option<&Path>,
        json: bool,
        inputs: &[PathBuf],
        atoms: usize,
        top: Option<usize>,
    ) -> Outcome<Self> {
        let Some(path) = path else { return Ok(Self::Printed { json }) };
        let file = create(path, inputs)?;
        if ends_in(path, &["npz"]) {
            return Ok(Self::Arrays(Box::new(Npz::start(file, atoms, top)?)));
        }
        if ends_in(path, &["npy"]) {
            note(format_args!(
                "warning: {path:?} will hold lines of JSON; for arrays, name it .npz"
            ));
        }
        Ok(Self::Lines(file))
    }

    /// Writes some rows, with what `id` makes of each atom.
    pub fn write(
        &mut self,
        rows: impl Iterator<Item = u64>,
        found: Lists<'_, '_>,
        id: impl Fn(u32) -> u64,
    ) -> Outcome {
        interrupt::check()?;
        let mut found = rows.zip(found).map(|(row, (atoms, scores))| {
            (row, Vec::from_iter(atoms.iter().copied().map(&id)), scores)
        });
        let mut lines = |line: fn(Row<'_>) -> String| String::from_iter(found.by_ref().map(line));
        match self {
            Self::Printed { json } => print(&lines(if *json { json_line } else { text_line })),
            Self::Lines(file) => Ok(file.append(lines(json_line).as_bytes())?),
            Self::Arrays(npz) => npz.write(found),
        }
    }

    pub fn finish(self) -> Outcome {
        match self {
            Self::Printed { .. } => Ok(()),
            Self::Lines(file) => Ok(file.commit()?),
            Self::Arrays(npz) => npz.finish(),
        }
    }
}

/// Starts an output file, which may not be one of the inputs.
pub fn create(path: &Path, inputs: &[PathBuf]) -> Outcome<AtomicFile> {
    require_no_input(path, inputs)?;
    // Stopping in good order is what removes the unfinished file.
    interrupt::defer()?;
    let file = AtomicFile::create(path)?;
    interrupt::defer_hangup().map(|()| file)
}

/// Refuses to write a file that is one of the inputs.
pub fn require_no_input(output: &Path, inputs: &[PathBuf]) -> Outcome {
    let real = |path: &Path| path.canonicalize().ok();
    if output.is_file() && inputs.iter().any(|input| real(input) == real(output)) {
        return Err(Failure::Message(format!("--out would replace the input {output:?}")));
    }
    Ok(())
}

fn text_line((row, atoms, scores): Row<'_>) -> String {
    let entries = atoms.iter().zip(scores).map(|(atom, score)| format!("  {atom} ({score:?})"));
    format!("row {row}:{}\n", entries.collect::<String>())
}

/// Each score has the fewest digits that read back as the same f32. JSON has no infinity, so a
/// number that overflows to it stands in.
fn json_line((row, atoms, scores): Row<'_>) -> String {
    let atoms: Vec<_> = atoms.iter().map(u64::to_string).collect();
    let scores: Vec<_> =
        scores.iter().map(|score| format!("{score:?}").replace("inf", "1e999")).collect();
    format!("{{\"row\":{row},\"atoms\":[{}],\"scores\":[{}]}}\n", atoms.join(","), scores.join(","))
}
