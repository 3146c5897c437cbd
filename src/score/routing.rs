use std::sync::LazyLock;

use super::{Dictionary, resident::Resident};
use crate::{
    Engine, Error, Result,
    search::{Reason, Route, tiles::Workload},
};

/// Where a [`Dictionary`] has rows from the host scored.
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

impl Dictionary {
    /// The copy that a search of this size goes to first.
    pub(super) fn route(&self, work: &Workload) -> Result<(&Resident, Route)> {
        let (copy, reason) = match (self.engine.device(), self.routing, self.device_failure.get()) {
            (None, ..) => (&self.on_host, Reason::NoDevice),
            (_, Routing::Off, _) => (&self.on_host, Reason::Off),
            (_, Routing::Required, _) => (&self.on_device, Reason::Required),
            (_, Routing::Auto, Some(cause)) => (&self.on_host, Reason::DeviceFailed(cause.clone())),
            (Some(device), Routing::Auto, None) => {
                match device.rates.lock().device_pays(work, cores()) {
                    true => (&self.on_device, Reason::AboveBreakEven),
                    false => (&self.on_host, Reason::BelowBreakEven),
                }
            }
        };
        let copy = copy.as_ref().ok_or_else(|| self.missing_device_copy())?;
        Ok((copy, Route { backend: copy.engine.backend(), reason }))
    }

    /// Where a search goes after failing on its first route; or the error, if nowhere.
    pub(super) fn reroute(&self, failed: &Route, error: Error) -> Result<(&Resident, Route)> {
        match &self.on_host {
            Some(copy) if failed.backend.is_device() => {
                if matches!(error, Error::Device(_)) {
                    self.device_failure.get_or_init(|| error.to_string());
                }
                let reason = Reason::DeviceFailed(error.to_string());
                Ok((copy, Route { backend: copy.engine.backend(), reason }))
            }
            _ => Err(error),
        }
    }

    pub(super) fn missing_device_copy(&self) -> Error {
        match self.device_failure.get() {
            Some(cause) => Error::Device(format!("the dictionary's copy was lost: {cause}")),
            None => Error::Unsupported("this dictionary keeps no atoms on a device".into()),
        }
    }
}
