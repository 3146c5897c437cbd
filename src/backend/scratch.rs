use std::collections::HashMap;

use crate::{
    Result,
    backend::{Array, Backend, MatrixView, Placement, View},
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
        let view = match self.views.remove(name) {
            Some(view) if view.len >= len => view,
            outgrown => {
                // Cached bind groups may keep the old buffer alive, so there must be few of those.
                let ample = outgrown.map_or(0, |old| old.len + old.len / 4);
                let len = len.max(ample.min(backend.limits().binding));
                backend.allocate(name, len, Placement::default())?.whole()
            }
        };
        let part = view.slice(0..len);
        self.views.insert(name, view);
        Ok(part)
    }

    /// The same, unless it is longer than a binding: then it is new, in several pieces.
    pub fn matrix(
        &mut self,
        backend: &dyn Backend,
        name: &'static str,
        (rows, width): (usize, usize),
    ) -> Result<MatrixView> {
        let len = rows.saturating_mul(width);
        let array = match len <= backend.limits().binding {
            true => self.get(backend, name, len.max(1))?.slice(0..len).into(),
            false => Array::matrix(backend, name, rows, width)?,
        };
        Ok(MatrixView::new(array, rows, width))
    }
}
