use std::collections::HashMap;

use crate::{
    Result,
    backend::{Backend, Placement, View},
};

/// Working memory by name, kept from one call to the next. It holds whatever was left in it.
#[derive(Default)]
pub(crate) struct Scratch {
    views: HashMap<&'static str, View>,
    /// The back end's count of faults when those were allocated.
    faults: u64,
}

impl Scratch {
    pub fn get(&mut self, backend: &dyn Backend, name: &'static str, len: usize) -> Result<View> {
        // A browser refuses an allocation only later, so after any fault none can be trusted.
        if self.faults != backend.faults() {
            *self = Self { views: HashMap::new(), faults: backend.faults() };
        }
        let view = match self.views.remove(name).filter(|view| view.len >= len) {
            Some(view) => view,
            None => backend.allocate(name, len, Placement::default())?.whole(),
        };
        let part = view.slice(0..len);
        self.views.insert(name, view);
        Ok(part)
    }
}
