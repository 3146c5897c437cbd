//! Where the rows and the columns of a rebuilt tensor come from.

use super::{
    RowSource,
    active_rows::rows_of,
    edit::Sources,
    model::{Declaration, Home},
};
use crate::{
    Engine, Error, Result,
    backend::{Array, Backend, Columns},
    memory::Shape,
};

/// A rebuilt tensor's sources, checked and in the engine's memory.
pub(super) struct Rebuild {
    /// A word for each new row.
    pub rows: Array,
    pub columns: Option<Columns>,
}

impl Rebuild {
    /// Changes `tensor` to what it will be. With no `rows`, it keeps all that it has.
    pub fn new(
        engine: &Engine,
        tensor: &mut Declaration,
        rows: Option<(Sources, Option<Home>)>,
        columns: Option<Sources>,
    ) -> Result<Self> {
        let Declaration { name, shape, home, .. } = tensor;
        let count = rows_of(name, shape)?.rows;
        let (rows, new_home) = rows.unwrap_or_else(|| (Sources::listed(0..count), None));
        if matches!(home, Home::Buffers(_)) != new_home.is_some() {
            let problem = match new_home {
                None => "is in the caller's buffers, so it needs rebuild_buffers",
                Some(_) => "is not in the caller's buffers, so it needs rebuild",
            };
            return Err(Error::tensor(name, problem));
        }
        let rows = words(engine, (name, "row"), count, rows)?;
        let columns =
            columns.map(|sources| columns_of(engine, name, shape, sources)).transpose()?;
        shape[0] = rows.len();
        if let Some(columns) = &columns {
            shape[1] = columns.sources.len();
            crate::tensor::checked_len(name, shape)?;
            rows_of(name, shape)?;
        }
        if let Some(new_home) = new_home {
            *home = new_home;
        }
        Ok(Self { rows, columns })
    }
}

fn columns_of(engine: &Engine, name: &str, shape: &[usize], sources: Sources) -> Result<Columns> {
    let [_, from_count, ref rest @ ..] = *shape else {
        return Err(Error::tensor(name, format!("of shape {shape:?} has no columns")));
    };
    let sources = words(engine, (name, "column"), from_count, sources)?;
    let most = engine.as_backend().limits().reach();
    if sources.len() > most {
        return Err(Error::limit(format!("an edit can give {name:?} at most {most} columns")));
    }
    Ok(Columns { sources, from_count, depth: rest.iter().product() })
}

/// A word for each new row or column, of which the tensor had `count`.
fn words(
    engine: &Engine,
    (name, noun): (&str, &str),
    count: usize,
    sources: Sources,
) -> Result<Array> {
    let listed = match sources {
        Sources::Listed(listed) => listed,
        Sources::InMemory(words) if Shape::of(words.shape()).width == 1 => {
            return words.on(engine).cloned();
        }
        Sources::InMemory(words) => {
            let problem =
                format!("needs a source for each new {noun}, not a shape of {:?}", words.shape());
            return Err(Error::tensor(name, problem));
        }
    };
    let old = |index: usize| match index < count {
        true => Ok(index as u32),
        false => Err(Error::tensor(name, format!("has {count} {noun}s, so no {noun} {index}"))),
    };
    let words = listed.into_iter().map(|source| match source {
        RowSource::Keep(index) => old(index),
        RowSource::Copy(index) => old(index).map(|index| index | Sources::COPY),
        RowSource::Zero => Ok(u32::MAX),
    });
    uploaded(engine.as_backend(), &words.collect::<Result<Vec<_>>>()?)
}

pub(super) fn uploaded(backend: &dyn Backend, sources: &[u32]) -> Result<Array> {
    let array = Array::matrix(backend, "sources", sources.len(), 1)?;
    array.write(backend, sources).map(|()| array)
}
