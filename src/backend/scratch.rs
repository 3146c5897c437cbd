use std::collections::HashMap;

use crate::{
    Result,
    backend::{Backend, Placement, View},
};

/// Working memory by name, kept from one call to the next. It holds whatever was left in it.
#[derive(Default)]
pub(crate) struct Scratch(HashMap<&'static str, View>);

impl Scratch {
    pub fn get(&mut self, backend: &dyn Backend, name: &'static str, len: usize) -> Result<View> {
        let view = match self.0.remove(name).filter(|view| view.len >= len) {
            Some(view) => view,
            None => backend.allocate(name, len, Placement::default())?.whole(),
        };
        let part = view.slice(0..len);
        self.0.insert(name, view);
        Ok(part)
    }
}
