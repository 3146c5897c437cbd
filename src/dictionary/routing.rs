use std::sync::LazyLock;

use crate::{Engine, Error, Result};

/// Where a [`Dictionary`](crate::Dictionary) has rows from the host scored.
///
/// The default is `Required` if the engine's GPU was asked for by name or is the caller's, `Auto`
/// if [`Engine::auto_async`] chose it, and `Off` on an engine with no device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Routing {
    /// On the CPU. The atoms are kept only on the host.
    Off,
    /// On the device if that should be faster, transfers included; otherwise, or if the device
    /// fails, on the CPU. The atoms are kept on both. The two may round a score differently.
    Auto,
    /// On the device, or not at all. A dictionary over device memory has no other mode.
    Required,
}

impl Routing {
    /// The mode that a dictionary gets, given what was asked for.
    pub(super) fn resolve(
        wanted: Option<Self>,
        engine: &Engine,
        views_tensors: bool,
    ) -> Result<Self> {
        match (engine.device(), wanted) {
            (None, Some(Self::Required)) => Err(Error::Unavailable(format!(
                "routing requires a device, but the engine is {engine}"
            ))),
            (None, _) => Ok(wanted.unwrap_or(Self::Off)),
            (Some(_), Some(Self::Off | Self::Auto)) if views_tensors => Err(Error::setting(
                "routing",
                "must be Required for a dictionary over device memory",
            )),
            (Some(device), _) if device.named || views_tensors => {
                Ok(wanted.unwrap_or(Self::Required))
            }
            (Some(_), _) => Ok(wanted.unwrap_or(Self::Auto)),
        }
    }
}

/// The threads of the current pool that can run at once.
pub(super) fn cores() -> usize {
    static PRESENT: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(usize::MAX, usize::from));
    rayon::current_num_threads().min(*PRESENT)
}
