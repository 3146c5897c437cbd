//! Ctrl-C, for commands that have something to finish first.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::output::{Failure, Outcome};

/// The exit status that shells give to a program that Ctrl-C has ended.
pub const STATUS: u8 = 130;

static REQUESTED: AtomicBool = AtomicBool::new(false);

/// From now on a first Ctrl-C, or a polite kill, only asks to stop. A second does not wait.
pub fn defer() -> Outcome {
    let handler = || {
        if REQUESTED.swap(true, Ordering::Relaxed) {
            std::process::exit(STATUS.into());
        }
    };
    ctrlc::set_handler(handler)
        .map_err(|cause| Failure::Message(format!("cannot catch Ctrl-C: {cause}")))
}

/// Fails if a stop has been asked for.
pub fn check() -> Outcome {
    if REQUESTED.load(Ordering::Relaxed) { Err(Failure::Interrupted) } else { Ok(()) }
}
