//! The caller's own JSON, which is saved with the atoms.

use std::sync::Arc;

use serde::de::IgnoredAny;

use crate::{Dictionary, Error, Result};

impl Dictionary {
    /// The most bytes of metadata, 64 MiB.
    pub const MAX_METADATA: usize = 1 << 26;

    /// Its metadata, as the text that was set, less any white space around it.
    pub fn metadata(&self) -> Option<&str> {
        self.metadata.as_deref()
    }

    /// Sets or removes one JSON value of the caller's, such as the name of the model that made the
    /// atoms. It is saved in the same file.
    ///
    /// # Errors
    /// [`Error::Setting`] if it is not JSON; [`Error::Limit`] past [`Self::MAX_METADATA`].
    pub fn set_metadata(&mut self, json: Option<&str>) -> Result<()> {
        json.map(checked).transpose().map(|metadata| self.metadata = metadata)
    }
}

pub(super) fn checked(json: &str) -> Result<Arc<str>> {
    if json.len() > Dictionary::MAX_METADATA {
        let len = json.len();
        return Err(Error::limit(format!(
            "the metadata has {len} bytes, over the limit of 64 MiB"
        )));
    }
    match serde_json::from_str::<IgnoredAny>(json) {
        Ok(_) => Ok(json.trim().into()),
        Err(cause) => Err(Error::setting("metadata", format!("is not JSON: {cause}"))),
    }
}
