//! Ctrl-C and its kin, for commands that have something to finish first.

#![expect(unsafe_code, reason = "signal handlers")]

use std::{
    ffi::c_int,
    io,
    ops::ControlFlow,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    time::Instant,
};

use signal_hook::{
    consts::{SIGINT, SIGTERM},
    low_level,
};

use crate::output::{Failure, Outcome};

/// The exit status that shells give to a program that Ctrl-C has ended.
pub const STATUS: u8 = 130;

/// `timeout` and other wrappers deliver one signal twice, within fewer milliseconds than this.
const ECHO_MS: u64 = 30;

static REQUESTED: AtomicBool = AtomicBool::new(false);

/// From now on Ctrl-C or a polite kill only asks to stop, and ends the process if it comes again.
pub fn defer() -> Outcome {
    let caught = [SIGINT, SIGTERM].into_iter().try_for_each(catch);
    caught.map_err(|cause| Failure::Message(format!("cannot catch Ctrl-C: {cause}")))
}

/// From now on a hangup only asks to stop. A terminal that closes may send several, so no number
/// of them ends the process: call this once the files are open, since a pipe may never open.
pub fn defer_hangup() -> Outcome {
    catch_hangup().map_err(|cause| Failure::Message(format!("cannot catch a hangup: {cause}")))
}

/// Fails if a stop has been asked for.
pub fn check() -> Outcome {
    if REQUESTED.load(Relaxed) { Err(Failure::Interrupted) } else { Ok(()) }
}

/// The same as an observer's answer.
pub fn flow() -> ControlFlow<()> {
    if check().is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
}

fn catch(signal: c_int) -> io::Result<()> {
    static FIRST_MS: AtomicU64 = AtomicU64::new(u64::MAX);
    static START: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
    let start = *START;
    let handler = move || {
        REQUESTED.store(true, Relaxed);
        let now = start.elapsed().as_millis() as u64;
        if now.saturating_sub(FIRST_MS.fetch_min(now, Relaxed)) > ECHO_MS {
            _ = low_level::emulate_default_handler(signal);
        }
    };
    // SAFETY: atomics, the clock and that emulation are all async-signal-safe.
    unsafe { low_level::register(signal, handler) }.map(drop)
}

#[cfg(unix)]
fn catch_hangup() -> io::Result<()> {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills that in.
    let ignored = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    };
    if ignored {
        // As under `nohup`.
        return Ok(());
    }
    // SAFETY: the handler only stores to an atomic.
    unsafe { low_level::register(libc::SIGHUP, || REQUESTED.store(true, Relaxed)) }.map(drop)
}

#[cfg(not(unix))]
fn catch_hangup() -> io::Result<()> {
    Ok(())
}
