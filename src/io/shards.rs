//! A model in several safetensors files, and the JSON that says which has each tensor.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use serde::Deserialize;

use super::header::{Header, listing, quoted};
use crate::Result;

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

/// The text of a file that begins as a JSON object. A safetensors file may, but then has zeros.
pub(super) fn as_json(bytes: &[u8]) -> Option<&[u8]> {
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
    (text.starts_with(b"{") && !bytes.iter().take(8).any(|&byte| byte == 0)).then_some(text)
}

/// The header of the index at `path`, and its shards, which lie beside it.
pub(super) fn open(origin: String, path: &Path, json: &[u8]) -> Result<(Header, Vec<PathBuf>)> {
    let mut shards = Vec::new();
    let index = serde_json::from_slice(json)
        .map_err(|cause| format!("is JSON, but no index of safetensors shards: {cause}"));
    let parsed = index.and_then(|Index { weight_map }| {
        let files = Vec::from_iter(BTreeSet::from_iter(weight_map.values().cloned()));
        if let Some(file) =
            files.iter().find(|&file| Path::new(file).file_name() != Some(file.as_ref()))
        {
            return Err(format!("names the shard {}, which is not a file beside it", quoted(file)));
        }
        shards.extend(files.iter().map(|file| path.with_file_name(file)));
        let member = |(name, file)| (name, files.partition_point(|other| *other < file));
        listing(weight_map.into_iter().map(member))
    });
    Ok((Header::new(origin, parsed)?, shards))
}
