//! `wgfuse check`

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use wgfuse::{check::Check, io::ArrayFile};

use crate::{
    options::Options,
    output::{Failure, Outcome, print_line},
};

#[derive(Args)]
pub struct Checks {
    /// Recorded runs to replay, in place of the built-in checks
    #[arg(value_name = "CASE")]
    cases: Vec<PathBuf>,
}

impl Checks {
    pub fn run(self, options: &Options) -> Outcome {
        let checks = match &*self.cases {
            [] => Check::built_in(),
            cases => cases.iter().map(|path| read_case(path)).collect::<wgfuse::Result<_>>()?,
        };
        let engine = options.engine()?;
        // The exit status is the verdict, so it is reached even if nobody reads the lines.
        let report = |line: String| match print_line(line) {
            Err(Failure::ClosedPipe) => Ok(()),
            printed => printed,
        };

        let mut failed = 0;
        for check in &checks {
            let (passed, detail) = match check.run(&engine) {
                Ok(outcome) => (outcome.passed(), outcome.to_string()),
                Err(error) => (false, error.to_string()),
            };
            failed += usize::from(!passed);
            let (name, backend) = (check.name(), engine.backend().to_string());
            report(match options.json {
                true => {
                    json!({ "backend": backend, "check": name, "passed": passed, "detail": detail })
                        .to_string()
                }
                false => format!(
                    "{:<5}{:<28} {detail}",
                    if passed { "ok" } else { "FAIL" },
                    name.escape_debug().to_string()
                ),
            })?;
        }
        match failed {
            0 if options.json => Ok(()),
            0 => report(format!("{} checks passed on {engine}", checks.len())),
            _ => Err(Failure::Message(format!(
                "{failed} of {} checks failed on {engine}",
                checks.len()
            ))),
        }
    }
}

fn read_case(path: &Path) -> wgfuse::Result<Check> {
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    Check::from_case(&name, &ArrayFile::open(path)?)
}
