//! Which of a dictionary's copies a search goes to.

use super::{Dictionary, Routing, resident::Resident, routing::cores};
use crate::{
    Error, Result,
    plan::search::Workload,
    results::{Reason, Route},
};

impl Dictionary {
    /// The copy that a search of this size goes to first.
    pub(super) fn route(&self, work: &Workload) -> Result<(&Resident, Route)> {
        let (copy, reason) = match (self.engine.device(), self.routing, self.device_failure.get()) {
            (None, ..) => (&self.on_host, Reason::NoDevice),
            (_, Routing::Off, _) => (&self.on_host, Reason::Off),
            (_, Routing::Required, _) => (&self.on_device, Reason::Required),
            (_, Routing::Auto, Some(cause)) => (&self.on_host, Reason::DeviceFailed(cause.clone())),
            (Some(device), Routing::Auto, None) => {
                let listed = self.on_host.as_ref().and_then(|copy| copy.listed.as_ref());
                let atoms = listed.map_or(work.atoms, |listed| listed.scored());
                match device.rates.lock().device_pays(&Workload { atoms, ..*work }, cores()) {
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
