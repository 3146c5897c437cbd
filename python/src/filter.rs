//! A search's filter, as `wgfuse/_filters.py` hands it over.

use std::ops::Range;

use pyo3::prelude::*;
use wgfuse::{Dictionary, Filtered};

use crate::{
    buffers::Buffer,
    error::{Result, invalid},
};

/// Its ids are in 64 bits, where −1 is the library's own "none".
#[derive(FromPyObject)]
pub struct Filter(Option<Allowed>, Option<Excluded>, Option<Threshold>);

#[derive(FromPyObject)]
enum Allowed {
    Each(Lists),
    /// Whether the array is of bits, and not of ids.
    Common(Buffer, bool),
}

#[derive(FromPyObject)]
enum Excluded {
    OneEach(Buffer),
    Each(Lists),
}

#[derive(FromPyObject)]
enum Threshold {
    Each(Buffer),
    Common(f32),
}

/// Some ids, and each row's start and end among them.
#[derive(FromPyObject)]
struct Lists {
    ids: Buffer,
    spans: Buffer,
}

impl Lists {
    fn of(&self, rows: Range<usize>) -> Result<Vec<&[u64]>> {
        let (ids, spans) = (self.ids.of()?, self.spans.of::<[u64; 2]>()?);
        let list = |&[start, end]: &[u64; 2]| ids.get(start as usize..end as usize);
        let lists = spans.get(rows).and_then(|spans| spans.iter().map(list).collect());
        lists.ok_or_else(|| invalid("the lists do not match the rows"))
    }
}

impl Filter {
    pub const NONE: Self = Self(None, None, None);

    /// The dictionary as these of the rows are to see it.
    pub fn of<'a>(&self, dictionary: &'a Dictionary, rows: Range<usize>) -> Result<Filtered<'a>> {
        let (allowed, excluded);
        let filter = wgfuse::Filter::by_id();
        let filter = match &self.0 {
            None => filter,
            Some(Allowed::Common(ids, false)) => filter.allow(ids.of()?),
            Some(Allowed::Common(bits, true)) => filter.allow_bits(bits.of()?),
            Some(Allowed::Each(lists)) => {
                allowed = lists.of(rows.clone())?;
                filter.allow_each(&allowed)
            }
        };
        let filter = match &self.1 {
            None => filter,
            Some(Excluded::OneEach(ids)) => filter.exclude(ids.of()?.get(rows).unwrap_or_default()),
            Some(Excluded::Each(lists)) => {
                excluded = lists.of(rows)?;
                filter.exclude_each(&excluded)
            }
        };
        Ok(dictionary.filtered(match &self.2 {
            None => filter,
            Some(Threshold::Common(threshold)) => filter.threshold(*threshold),
            Some(Threshold::Each(thresholds)) => filter.thresholds(thresholds.of()?),
        })?)
    }
}
