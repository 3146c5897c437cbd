//! All that a device runs but an optimizer's step.

use super::{search, train};
use crate::{
    Result,
    backend::{Backend, Op, Scratch, Search, TrainOp},
};

#[derive(Clone, Copy)]
pub(crate) enum Work<'a> {
    Move(&'a Op),
    /// Without its earlier operations.
    Search(&'a Search<'a>),
    Train(&'a TrainOp<'a>),
}

/// Work as launches. Each back end launches moves in its own way.
pub(crate) enum Planned<'a> {
    Move(&'a Op),
    Search(search::Plan),
    Train(Vec<train::Launch>),
}

impl<'a> Work<'a> {
    /// A search, after its earlier operations.
    pub fn of(search: &'a Search<'a>) -> impl Iterator<Item = Self> {
        search.before.iter().map(Self::Move).chain([Self::Search(search)])
    }

    pub fn plan(self, backend: &dyn Backend, scratch: &mut Scratch) -> Result<Planned<'a>> {
        let launches = match self {
            Self::Move(op) => return Ok(Planned::Move(op)),
            Self::Search(op) => return search::plan(backend, scratch, op).map(Planned::Search),
            Self::Train(TrainOp::Search(op)) => return Self::Search(op).plan(backend, scratch),
            Self::Train(TrainOp::Centre(pass)) => train::centre(backend, scratch, pass),
            Self::Train(TrainOp::Backward(pass)) => train::backward(backend, scratch, pass),
            Self::Train(TrainOp::NormaliseDecoder(pass)) => {
                train::normalise_decoder(backend, scratch, pass)
            }
            Self::Train(&TrainOp::CountDead { patience, tally, subset }) => {
                train::count_dead(backend, scratch, [patience, tally, subset])
            }
        };
        launches.map(Planned::Train)
    }
}

/// What each of a launch's items takes.
#[derive(Clone, Copy)]
pub(crate) enum Worker {
    Thread,
    /// Threads that add up their shares: a warp where there are warps, and else a workgroup.
    Team,
    Workgroup,
}
