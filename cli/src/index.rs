//! `wgfuse index`. It works on the CPU, whose screen's codes the file holds.

use std::{
    fs,
    path::{Path, PathBuf},
};

use clap::{Args, ValueEnum};
use serde_json::{Value, json};
use wgfuse::{
    Dictionary, Engine, Metric, Precision,
    io::{ArrayReader, IdArray},
};

use crate::{
    arrays, interrupt,
    options::{ARRAY_HELP, Options},
    output::{Failure, Outcome, failed, note, print_line},
    queries::require_no_padding,
    results::require_no_input,
};

#[derive(Args)]
#[command(after_help = ARRAY_HELP)]
pub struct Index {
    /// The atoms, one to a row, in the order given. If all are f16, or all bf16, they stay so
    #[arg(value_name = "ARRAY", required_unless_present_any = ["verify", "update"])]
    arrays: Vec<PathBuf>,
    /// Where to save it; the file appears only when it is complete
    #[arg(long, value_name = "FILE", required_unless_present_any = ["verify", "update"])]
    out: Option<PathBuf>,
    /// Your own id for each atom, from 0 to 2^53 - 1 [default: their numbers]
    #[arg(long, value_name = "ARRAY", requires = "arrays")]
    ids: Option<PathBuf>,
    /// A JSON file to keep in it
    #[arg(long, value_name = "FILE")]
    metadata: Option<PathBuf>,
    /// Score by the cosine [default: by the dot product]
    #[arg(long, conflicts_with = "by")]
    cosine: bool,
    /// Score by squared distance
    #[arg(long)]
    by: Option<By>,
    /// Leave out the screen's codes, for a smaller file and slower searches
    #[arg(long)]
    no_screen: bool,
    /// Change a saved dictionary, whole or not at all: remove, then add the ARRAYs, then compact
    #[arg(long, value_name = "FILE", conflicts_with_all = ["out", "cosine", "by", "no_screen"])]
    update: Option<PathBuf>,
    /// The ids to remove
    #[arg(long, value_name = "ARRAY", requires = "update", conflicts_with = "out")]
    remove: Option<PathBuf>,
    /// Free the removed atoms; without your own ids, this numbers the rest from 0 again
    #[arg(long, requires = "update", conflicts_with = "out")]
    compact: bool,
    /// Save nothing, but read all of a saved dictionary and check it for damage
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["arrays", "out", "ids", "metadata", "cosine", "by", "no_screen"])]
    #[arg(conflicts_with_all = ["update", "remove", "compact"])]
    verify: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum By {
    Distance,
}

/// What an update did.
struct Change {
    removed: usize,
    added: usize,
    /// Without ids of their own: the number of the first that was added; and the atoms' old numbers, if
    /// those have changed.
    first: Option<usize>,
    kept: Option<Vec<u32>>,
}

impl Index {
    pub fn run(self, options: &Options) -> Outcome {
        let ((dictionary, change), path, verb) = match (&self.out, &self.update, &self.verify) {
            (Some(path), ..) => ((self.create(path)?, None), path, "saved"),
            (_, Some(path), _) => (self.change(path)?, path, "left"),
            (.., Some(path)) => {
                Dictionary::verify(path)?;
                ((Dictionary::map(&Engine::cpu(), path)?, None), path, "found no damage to")
            }
            (None, None, None) => unreachable!("clap requires one"),
        };
        let (atoms, width) = (dictionary.entries(), dictionary.width());
        let (precision, metric) = (dictionary.precision(), dictionary.metric());
        if options.json {
            let mut line =
                json!({ "atoms": atoms, "width": width, "precision": precision, "metric": metric });
            if dictionary.has_ids() {
                line["has_ids"] = true.into();
            }
            if let Some(Change { removed, added, first, kept }) = change {
                (line["removed"], line["added"]) = (removed.into(), added.into());
                (line["first"], line["kept"]) = (first.into(), kept.into());
            }
            return print_line(with_metadata(&line, dictionary.metadata()));
        }
        if let Some(Change { removed, added, first, kept }) = change {
            let from = first.map_or(String::new(), |first| format!(", numbered from {first}"));
            note(format_args!("removed {removed} atoms, and added {added}{from}"));
            if kept.is_some() {
                note("they have no ids of their own, so all are now numbered from 0 again");
            }
        }
        let live = dictionary.ids().len();
        note(format_args!(
            "{verb} {live} atoms of width {width} ({precision}, {metric}) in {path:?}"
        ));
        Ok(())
    }

    fn create(&self, path: &Path) -> Outcome<Dictionary> {
        let (arrays, ids) = (self.arrays()?, list("--ids", &self.ids)?);
        let inputs = arrays.iter().flat_map(ArrayReader::paths).chain(&self.metadata);
        require_no_input(
            path,
            &Vec::from_iter(inputs.chain(ids.iter().map(|it| &it.path)).cloned()),
        )?;
        let first = arrays[0].precision();
        let are_alike = arrays.iter().all(|array| array.precision() == first);
        let metric = match (self.cosine, self.by) {
            (true, _) => Metric::Cosine,
            (_, Some(By::Distance)) => Metric::Distance,
            (_, None) => Metric::Dot,
        };
        let ids = ids.as_ref().map(|list| &*list.ids);
        let mut dictionary = arrays::dictionary(&Engine::cpu(), (&arrays, ids), |builder| {
            let precision = if are_alike { first } else { Precision::F32 };
            builder.precision(precision).metric(metric).screen(!self.no_screen)
        })?;
        self.save(&mut dictionary, path).map(|()| dictionary)
    }

    fn change(&self, path: &Path) -> Outcome<(Dictionary, Option<Change>)> {
        let (arrays, ids) = (self.arrays()?, list("--ids", &self.ids)?);
        let (removed, _turn) = (list("--remove", &self.remove)?, take_turn(path));
        let mut dictionary = Dictionary::open(&Engine::cpu(), path)?;
        let (atoms, gone) = (dictionary.atoms(), dictionary.removed().len());
        dictionary.remove_by_id(removed.as_ref().map_or(&[], |list| &list.ids))?;
        arrays::append(&mut dictionary, &arrays, ids.as_ref().map(|list| &*list.ids))?;
        let (removed, added) = (dictionary.removed().len() - gone, dictionary.atoms() - atoms);
        let kept = self.compact.then(|| dictionary.compact()).transpose()?;
        let is_numbered = !dictionary.has_ids();
        let first = (is_numbered && added > 0).then(|| dictionary.atoms() - added);
        let kept = kept.filter(|_| is_numbered && gone + removed > 0);
        self.save(&mut dictionary, path)?;
        Ok((dictionary, Some(Change { removed, added, first, kept })))
    }

    fn arrays(&self) -> Outcome<Vec<ArrayReader>> {
        let arrays = self.arrays.iter().map(ArrayReader::open).collect::<Result<Vec<_>, _>>()?;
        if let Some(odd) = arrays.iter().position(|array| array.width() != arrays[0].width()) {
            let [ours, theirs] = [odd, 0]
                .map(|at| format!("{:?} has width {}", self.arrays[at], arrays[at].width()));
            return Err(Failure::Message(format!("{ours}, but {theirs}")));
        }
        Ok(arrays)
    }

    fn save(&self, dictionary: &mut Dictionary, path: &Path) -> Outcome {
        if let Some(path) = &self.metadata {
            let text = fs::read_to_string(path).map_err(|cause| failed(path, cause))?;
            let text = text.trim_start_matches('\u{feff}');
            dictionary.set_metadata(Some(text)).map_err(|cause| failed(path, cause))?;
        }
        // Stopping in the middle would leave the unfinished file behind, so a first signal lets it end.
        interrupt::defer()?;
        if path.is_file() || !path.exists() {
            interrupt::defer_hangup()?;
        }
        Ok(dictionary.save(path)?)
    }
}

/// The ids that a flag names, which may be a list, a column or a row.
fn list(flag: &str, name: &Option<PathBuf>) -> Outcome<Option<IdArray>> {
    match name.as_ref().map(IdArray::open).transpose()? {
        Some(IdArray { table: Some([rows, columns]), path, .. }) if rows.min(columns) > 1 => {
            Err(failed(&path, format_args!("{flag} takes a list, not a table")))
        }
        list => list.iter().try_for_each(require_no_padding).map(|()| list),
    }
}

/// Waits for any other update in the file's folder, since of two at once the first would be lost. The
/// file itself is replaced, and so cannot hold the lock. A system that cannot lock a folder is no
/// reason to stop.
fn take_turn(path: &Path) -> Option<fs::File> {
    let folder = fs::File::open(path.canonicalize().ok()?.parent()?).ok()?;
    folder.lock().ok().map(|()| folder)
}

/// An object on one line. Parsing the metadata would round their numbers, so they go in as text.
fn with_metadata(object: &Value, metadata: Option<&str>) -> String {
    let mut line = object.to_string();
    if let Some(text) = metadata {
        line.insert_str(
            line.len() - 1,
            &format!(",\"metadata\":{}", text.replace(['\n', '\r'], "")),
        );
    }
    line
}
