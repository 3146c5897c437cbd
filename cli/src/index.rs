//! `wgfuse index`

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use serde_json::json;
use wgfuse::{Dictionary, Engine, Metric, Precision, io::ArrayReader};

use crate::{
    arrays, interrupt,
    options::{ARRAY_HELP, Options},
    output::{Failure, Outcome, note, print_line},
    results::require_no_input,
};

#[derive(Args)]
#[command(after_help = ARRAY_HELP)]
pub struct Index {
    /// The atoms, one to a row, numbered in the order given. If all are f16, or all bf16, they stay so
    #[arg(value_name = "ARRAY", required_unless_present = "verify")]
    arrays: Vec<PathBuf>,
    /// Where to save it; the file appears only when it is complete
    #[arg(long, value_name = "FILE", required_unless_present = "verify")]
    out: Option<PathBuf>,
    /// Score by the cosine [default: by the dot product]
    #[arg(long, conflicts_with = "by")]
    cosine: bool,
    /// Score by squared distance
    #[arg(long)]
    by: Option<By>,
    /// Save nothing, but read all of a saved dictionary and check it for damage
    #[arg(long, value_name = "FILE", conflicts_with_all = ["arrays", "out", "cosine", "by"])]
    verify: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum By {
    Distance,
}

impl Index {
    pub fn run(self, options: &Options) -> Outcome {
        let (dictionary, path, verb) = match (&self.out, &self.verify) {
            (Some(path), _) => (self.save(path)?, path, "saved"),
            (None, Some(path)) => {
                Dictionary::verify(path)?;
                (Dictionary::map(&Engine::cpu(), path)?, path, "found no damage to")
            }
            (None, None) => unreachable!("clap requires one"),
        };
        let (atoms, width) = (dictionary.atoms(), dictionary.width());
        let (precision, metric) = (dictionary.precision(), dictionary.metric());
        if options.json {
            return print_line(
                json!({ "atoms": atoms, "width": width, "precision": precision, "metric": metric }),
            );
        }
        note(format_args!(
            "{verb} {atoms} atoms of width {width} ({precision}, {metric}) in {path:?}"
        ));
        Ok(())
    }

    /// It is made on the CPU, whose screen's codes the file holds.
    fn save(&self, path: &Path) -> Outcome<Dictionary> {
        let arrays = self.arrays.iter().map(ArrayReader::open).collect::<Result<Vec<_>, _>>()?;
        require_no_input(
            path,
            &Vec::from_iter(arrays.iter().flat_map(ArrayReader::paths).cloned()),
        )?;
        let (first, names) = (&arrays[0], &self.arrays);
        if let Some(odd) = arrays.iter().position(|array| array.width() != first.width()) {
            let [ours, theirs] =
                [odd, 0].map(|at| format!("{:?} has width {}", names[at], arrays[at].width()));
            return Err(Failure::Message(format!("{ours}, but {theirs}")));
        }
        let are_alike = arrays.iter().all(|array| array.precision() == first.precision());
        let precision = if are_alike { first.precision() } else { Precision::F32 };
        let metric = match (self.cosine, self.by) {
            (true, _) => Metric::Cosine,
            (_, Some(By::Distance)) => Metric::Distance,
            (_, None) => Metric::Dot,
        };

        let dictionary = arrays::dictionary(&Engine::cpu(), &arrays, |it| {
            it.precision(precision).metric(metric)
        })?;
        // Stopping in the middle would leave the unfinished file behind, so a first signal lets it end.
        interrupt::defer()?;
        if path.is_file() || !path.exists() {
            interrupt::defer_hangup()?;
        }
        Ok(dictionary.save(path).map(|()| dictionary)?)
    }
}
