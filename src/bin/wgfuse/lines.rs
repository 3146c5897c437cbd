//! Shortlists as lines, on standard output or in a file.

use std::path::{Path, PathBuf};

use wgfuse::{Shortlists, io::AtomicFile};

use crate::{
    array_name, interrupt,
    output::{Outcome, print},
};

pub struct Lines {
    file: Option<AtomicFile>,
    json: bool,
}

impl Lines {
    /// A file always gets JSON, and may not be one of the inputs.
    pub fn start(path: Option<&Path>, json: bool, inputs: &[PathBuf]) -> Outcome<Self> {
        let Some(path) = path else { return Ok(Self { file: None, json }) };
        array_name::require_no_input(path, inputs)?;
        // Stopping in good order is what removes the unfinished file.
        interrupt::defer()?;
        let file = AtomicFile::create(path)?;
        interrupt::defer_hangup()?;
        Ok(Self { file: Some(file), json: true })
    }

    /// Writes the rows from number `first` on.
    pub fn write(&mut self, first: usize, found: &Shortlists) -> Outcome {
        interrupt::check()?;
        let line = if self.json { json_line } else { text_line };
        let rows = (first..).zip(found.iter());
        let lines: String = rows.map(|(row, (atoms, scores))| line(row, atoms, scores)).collect();
        match &mut self.file {
            Some(file) => Ok(file.append(lines.as_bytes())?),
            None => print(&lines),
        }
    }

    pub fn finish(self) -> Outcome {
        Ok(self.file.map_or(Ok(()), AtomicFile::commit)?)
    }
}

fn text_line(row: usize, atoms: &[u32], scores: &[f32]) -> String {
    let entries = atoms.iter().zip(scores).map(|(atom, score)| format!("  {atom} ({score:?})"));
    format!("row {row}:{}\n", entries.collect::<String>())
}

/// Each score has the fewest digits that read back as the same f32. JSON has no infinity, so a
/// number that overflows to it stands in.
fn json_line(row: usize, atoms: &[u32], scores: &[f32]) -> String {
    let atoms: Vec<_> = atoms.iter().map(u32::to_string).collect();
    let scores: Vec<_> =
        scores.iter().map(|score| format!("{score:?}").replace("inf", "1e999")).collect();
    format!("{{\"row\":{row},\"atoms\":[{}],\"scores\":[{}]}}\n", atoms.join(","), scores.join(","))
}
