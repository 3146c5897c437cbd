//! Reading a call's options.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::{Result, error::invalid};

/// Reads the JSON of an argument's name and its value.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    let (name, value) = named(text)?;
    read(&name, value)
}

pub fn named(text: &str) -> Result<(String, Value)> {
    Ok(serde_json::from_str(text)?)
}

/// An error names the innermost option at fault, or else `name`.
pub fn read<T: DeserializeOwned>(name: &str, value: Value) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let key = error.path().iter().rev().find_map(|segment| match segment {
            Segment::Map { key } => Some(key.as_str()),
            _ => None,
        });
        invalid(format!("{}: {}", key.unwrap_or(name), error.inner()))
    })
}

/// Calls a builder's method, if its option was given.
pub fn with<B, T>(builder: B, option: Option<T>, method: fn(B, T) -> B) -> B {
    match option {
        Some(value) => method(builder, value),
        None => builder,
    }
}
