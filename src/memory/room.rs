//! Refusing what cannot fit in the host's memory. A system that overcommits would grant it, and
//! kill the process later.

use crate::{Error, Result};

/// Fails unless there is room for `more` bytes beside the `held` that are already allocated.
pub(crate) fn require_room(what: &dyn std::fmt::Display, held: u128, more: u128) -> Result<()> {
    /// Less than this fits any machine, or fails cleanly.
    const TRIFLE: u128 = 1 << 28;
    let total = held.saturating_add(more);
    if more == 0 || total < TRIFLE {
        return Ok(());
    }
    let limit = match machine_bytes() {
        Some(bytes) if total > bytes => format!("this machine has {}", in_units(bytes)),
        _ if !can_reserve(more) => "the system will not give this process so much".into(),
        _ => return Ok(()),
    };
    Err(Error::OutOfMemory(format!("{what} would need {}, and {limit}", in_units(total))))
}

/// Memory and swap, or as much of the memory as a container is allowed.
fn machine_bytes() -> Option<u128> {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let memory = Some(system.total_memory()).filter(|&bytes| bytes > 0)?;
    let allowed = system.cgroup_limits().map_or(memory, |limits| limits.total_memory);
    // These two add swap files as they are needed.
    let growth = if cfg!(any(target_os = "macos", windows)) { 2 * memory } else { 0 };
    Some(u128::from(allowed) + u128::from(system.total_swap().max(growth)))
}

/// This finds a cap such as `ulimit -v`, and touches no page.
fn can_reserve(bytes: u128) -> bool {
    let mut trial = Vec::<u8>::new();
    let reserved = usize::try_from(bytes).is_ok_and(|bytes| trial.try_reserve_exact(bytes).is_ok());
    std::hint::black_box(trial);
    reserved
}

fn in_units(bytes: u128) -> String {
    match bytes as f64 {
        bytes @ ..1e9 => format!("{:.0} MB", bytes / 1e6),
        bytes @ ..1e12 => format!("{:.1} GB", bytes / 1e9),
        bytes @ ..1e15 => format!("{:.1} TB", bytes / 1e12),
        bytes => format!("{bytes:.1e} bytes"),
    }
}
