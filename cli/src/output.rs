//! Printing, and how a command ends.

use std::{
    io::{self, ErrorKind, Write},
    path::Path,
};

pub type Outcome<T = ()> = Result<T, Failure>;

pub enum Failure {
    /// Whoever was reading has stopped, as `head` does. That is no error.
    ClosedPipe,
    Interrupted,
    Message(String),
    /// A flag has a value that it can never take.
    Usage(String),
}

/// For an error whose setting, if it has one, is a flag's.
pub fn usage(error: wgfuse::Error) -> Failure {
    match error {
        wgfuse::Error::Setting { name, problem, .. } => {
            Failure::Usage(format!("--{} {problem}", name.replace('_', "-")))
        }
        error => error.into(),
    }
}

/// What went wrong with a file, after its name.
pub fn failed(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::Message(format!("{path:?}: {cause}"))
}

impl From<wgfuse::Error> for Failure {
    fn from(error: wgfuse::Error) -> Self {
        match error {
            wgfuse::Error::Io { cause, .. } if cause.kind() == ErrorKind::BrokenPipe => {
                Self::ClosedPipe
            }
            wgfuse::Error::Interrupted => Self::Interrupted,
            error => Self::Message(error.to_string()),
        }
    }
}

/// Writes to standard output, where `print!` would panic on a closed pipe.
pub fn print(text: &str) -> Outcome {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).map_err(|cause| {
        match cause.kind() {
            ErrorKind::BrokenPipe => Failure::ClosedPipe,
            _ => Failure::Message(format!("writing to standard output: {cause}")),
        }
    })
}

pub fn print_line(line: impl std::fmt::Display) -> Outcome {
    print(&format!("{line}\n"))
}

/// Tells the user something that is not a result.
pub fn note(line: impl std::fmt::Display) {
    _ = writeln!(io::stderr(), "{line}");
}
