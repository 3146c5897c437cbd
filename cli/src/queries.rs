//! The rows of `wgfuse search`, and what each may get.

use std::{
    ops::Range,
    path::{Path, PathBuf},
    rc::Rc,
};

use clap::Args;
use wgfuse::{
    Dictionary, Filter, Filtered, Matrix,
    io::{ArrayReader, IdArray},
};

use crate::output::{Failure, Outcome, failed};

pub enum Queries {
    Array(ArrayReader),
    /// With its live ids.
    Saved(Rc<Dictionary>, Vec<u64>),
}

/// Where a batch of rows is kept.
#[derive(Default)]
pub struct Room(Vec<u8>, Vec<f32>);

impl Queries {
    pub fn saved(dictionary: Rc<Dictionary>) -> Self {
        let ids = dictionary.ids();
        Self::Saved(dictionary, ids)
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Array(array) => array.rows(),
            Self::Saved(_, ids) => ids.len(),
        }
    }

    pub fn width(&self) -> usize {
        match self {
            Self::Array(array) => array.width(),
            Self::Saved(dictionary, _) => dictionary.width(),
        }
    }

    pub fn id(&self, row: usize) -> u64 {
        if let Self::Saved(_, ids) = self { ids[row] } else { row as u64 }
    }

    pub fn read<'a>(&self, rows: Range<usize>, room: &'a mut Room) -> wgfuse::Result<Matrix<'a>> {
        match self {
            Self::Array(array) => array.read(rows, &mut room.0),
            Self::Saved(dictionary, ids) => {
                room.1 = dictionary.get(&ids[rows]).wait()?;
                Matrix::new(&room.1, dictionary.width())
            }
        }
    }
}

#[derive(Args)]
pub struct Narrowing {
    /// Keep the atoms whose value or magnitude (see --by) is above T, or whose squared distance is below it
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    pub threshold: Option<f32>,
    /// Choose only among these ids, as integers: one list, or a table with a list for each row, padded with -1
    #[arg(long, value_name = "ARRAY")]
    allow: Option<PathBuf>,
    /// Never give a row these ids: one for each row, or such a table
    #[arg(long, value_name = "ARRAY")]
    exclude: Option<PathBuf>,
    /// Never give a row the atom that has its own number or, for saved rows, its own id
    #[arg(long)]
    exclude_self: bool,
}

/// The same, with its files read.
pub struct Filters<'a> {
    flags: &'a Narrowing,
    queries: &'a Queries,
    allowed: Option<IdArray>,
    excluded: Option<IdArray>,
}

impl Narrowing {
    pub fn read<'a>(&'a self, queries: &'a Queries) -> Outcome<Filters<'a>> {
        let open = |name: &Option<PathBuf>| name.as_ref().map(IdArray::open).transpose();
        let (allowed, mut excluded) = (open(&self.allow)?, open(&self.exclude)?);
        if let Some(list) = allowed.as_ref().filter(|list| list.table.is_none()) {
            require_no_padding(list)?;
        }
        if let Some(list) = &mut excluded {
            list.table.get_or_insert([list.ids.len(), 1]);
        }
        for IdArray { table, path, .. } in allowed.iter().chain(&excluded) {
            if let Some([lists, _]) = table.filter(|[lists, _]| *lists != queries.len()) {
                let rows = queries.len();
                return Err(failed(path, format_args!("it has ids for {lists} rows, not {rows}")));
            }
        }
        Ok(Filters { flags: self, queries, allowed, excluded })
    }
}

impl Filters<'_> {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.allowed.iter().chain(&self.excluded).map(|list| &*list.path)
    }

    /// The dictionary as these rows are to see it.
    pub fn of<'a>(&self, dictionary: &'a Dictionary, rows: Range<usize>) -> Outcome<Filtered<'a>> {
        let (allowed, excluded, lists): (Vec<_>, Vec<_>, Vec<_>);
        let mut filter = Filter::by_id();
        match &self.allowed {
            Some(list) if list.table.is_none() => filter = filter.allow(&list.ids),
            Some(table) => {
                allowed = rows.clone().map(|row| row_of(table, row)).collect();
                filter = filter.allow_each(&allowed);
            }
            None => {}
        }
        if self.excluded.is_some() || self.flags.exclude_self {
            excluded = rows.map(|row| self.excluded(dictionary, row)).collect::<Outcome<_>>()?;
            lists = excluded.iter().map(Vec::as_slice).collect();
            filter = filter.exclude_each(&lists);
        }
        if let Some(threshold) = self.flags.threshold {
            filter = filter.threshold(threshold);
        }
        Ok(dictionary.filtered(filter)?)
    }

    fn excluded(&self, dictionary: &Dictionary, row: usize) -> Outcome<Vec<u64>> {
        let mut ids = self.excluded.as_ref().map_or(Vec::new(), |table| row_of(table, row).into());
        if self.flags.exclude_self {
            let have_ids = matches!(self.queries, Queries::Saved(saved, _) if saved.has_ids());
            if have_ids != dictionary.has_ids() {
                let problem = "--exclude-self needs both the rows and the atoms to have ids of their \
                               own, or neither; --exclude takes an id for each row";
                return Err(Failure::Message(problem.into()));
            }
            ids.extend(Some(self.queries.id(row)).filter(|&id| dictionary.find(id).is_some()));
        }
        Ok(ids)
    }
}

pub fn require_no_padding(list: &IdArray) -> Outcome {
    match list.ids.contains(&Filter::NO_ID) {
        true => Err(failed(&list.path, "it holds -1, and ids are from 0 to 2⁵³ − 1")),
        false => Ok(()),
    }
}

fn row_of(table: &IdArray, row: usize) -> &[u64] {
    let columns = table.table.map_or(0, |[_, columns]| columns);
    &table.ids[row * columns..][..columns]
}
