//! All that a device runs but an optimizer's step on its own.

use super::{
    search::{self, Quantise},
    train,
};
use crate::{
    Result,
    backend::{Backend, MatrixView, Op, Scratch, Search, Stepper, TrainOp, View},
    plan::step::Settings,
};

#[derive(Clone)]
pub(crate) enum Work<'a> {
    Move(&'a Op),
    Quantise(Quantise),
    /// Without its earlier operations. It is screened if it has the atoms' codes.
    Search(&'a Search<'a>, Option<MatrixView>),
    /// It plans itself, so that only a program that trains links the planning.
    Train(&'a dyn Plans),
}

pub(crate) trait Plans {
    fn plan(&self, backend: &dyn Backend, scratch: &mut Scratch) -> Result<Planned<'_>>;
}

/// Work as launches. Each back end launches moves in its own way.
pub(crate) enum Planned<'a> {
    Move(&'a Op),
    Quantise(Quantise),
    Search(search::Plan),
    Train(Vec<train::Launch>),
    /// With what comes before it and after it.
    Step(&'a dyn Stepper, &'a Settings, [Vec<train::Launch>; 2]),
}

impl<'a> Work<'a> {
    /// Adds a search with no screen, after its earlier operations.
    pub fn add_search(all: &mut Vec<Self>, search: &'a Search<'a>) {
        all.extend(search.before.iter().map(Self::Move));
        all.push(Self::Search(search, None));
    }

    /// What the host reads after work that ends with a search: its results, and then what any screen
    /// found.
    pub fn outputs(
        all: &[Self],
        backend: &dyn Backend,
        scratch: &mut Scratch,
    ) -> Result<Vec<View>> {
        let Some(Self::Search(op, codes)) = all.last() else { return Ok(Vec::new()) };
        let screening = codes.as_ref().map(|_| search::screening(backend, scratch, 0));
        op.results.views().into_iter().map(Ok).chain(screening).collect()
    }

    pub fn plan(&self, backend: &dyn Backend, scratch: &mut Scratch) -> Result<Planned<'a>> {
        match *self {
            Self::Move(op) => Ok(Planned::Move(op)),
            Self::Quantise(ref op) => Ok(Planned::Quantise(op.clone())),
            Self::Search(op, ref codes) => {
                search::plan(backend, scratch, op, codes.as_ref()).map(Planned::Search)
            }
            Self::Train(work) => work.plan(backend, scratch),
        }
    }
}

impl Plans for TrainOp<'_> {
    fn plan(&self, backend: &dyn Backend, scratch: &mut Scratch) -> Result<Planned<'_>> {
        let launches = match *self {
            Self::Remember { guard, ref from, ref to, at } => {
                Ok(train::remember([guard, from, to], at))
            }
            Self::Search(_) | Self::BatchTop(..) => {
                unreachable!("the learner lists their searches")
            }
            Self::Centre(pass) => train::centre(backend, scratch, pass),
            Self::Backward(pass) => train::backward(backend, scratch, pass),
            Self::Step(pass, stepper, settings) => {
                return Ok(Planned::Step(stepper, settings, train::around_step(pass)));
            }
            Self::NormaliseDecoder(pass) => train::normalise_decoder(backend, scratch, pass),
            Self::CountDead { patience, tally, subset } => {
                train::count_dead(backend, scratch, [patience, tally, subset])
            }
        };
        launches.map(Planned::Train)
    }
}

impl Plans for Vec<train::Launch> {
    fn plan(&self, _: &dyn Backend, _: &mut Scratch) -> Result<Planned<'_>> {
        Ok(Planned::Train(self.clone()))
    }
}
