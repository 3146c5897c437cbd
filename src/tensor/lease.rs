//! Whether memory still holds the tensors that its handles name.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

/// Shared by all handles to some memory.
#[derive(Clone, Default)]
pub(crate) struct Lease(Arc<Terms>);

#[derive(Default)]
struct Terms {
    has_ended: AtomicBool,
    /// The lease of the whole, if this one is for a part. It ends with that.
    outer: Option<Lease>,
}

impl Lease {
    /// For a part of this memory that may be replaced by itself.
    pub fn inner(&self) -> Self {
        Self(Arc::new(Terms { has_ended: false.into(), outer: Some(self.clone()) }))
    }

    /// Makes the handles stale, since the tensors have other memory now.
    pub fn end(&self) {
        self.0.has_ended.store(true, SeqCst);
    }

    pub fn has_ended(&self) -> bool {
        self.0.has_ended.load(SeqCst) || self.0.outer.as_ref().is_some_and(Self::has_ended)
    }
}
