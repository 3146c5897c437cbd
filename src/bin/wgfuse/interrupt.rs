//! Ctrl-C, for commands that have something to finish first.

use std::sync::{
    Arc, LazyLock,
    atomic::{AtomicBool, Ordering},
};

use signal_hook::consts::{SIGINT, SIGTERM};

use crate::output::{Failure, Outcome};

/// The exit status that shells give to a program that Ctrl-C has ended.
pub const STATUS: u8 = 130;

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From now on Ctrl-C, or a polite kill, only asks to stop.
pub fn defer() -> Outcome {
    let catch = |signal| signal_hook::flag::register(signal, REQUESTED.clone()).map(drop);
    let caught = [SIGINT, SIGTERM].into_iter().try_for_each(catch);
    caught.map_err(|cause| Failure::Message(format!("cannot catch Ctrl-C: {cause}")))
}

/// Fails if a stop has been asked for.
pub fn check() -> Outcome {
    if REQUESTED.load(Ordering::Relaxed) { Err(Failure::Interrupted) } else { Ok(()) }
}
