//! Checks that an engine gives the right answers on this machine, and that a backward pass gives the
//! right [`Gradients`].
//!
//! ```
//! use wgfuse::{Engine, check::Check};
//!
//! let engine = Engine::cpu();
//! for check in Check::built_in() {
//!     let outcome = check.run(&engine)?;
//!     assert!(outcome.passed(), "{}: {outcome}", check.name());
//! }
//! # Ok::<(), wgfuse::Error>(())
//! ```

#[cfg(feature = "io")]
mod case;
mod gradients;
mod matmuls;
mod outcome;
mod searches;
mod steps;
mod training;

pub use gradients::Gradients;
pub use outcome::Outcome;

pub use crate::numbers::Random;
use crate::{Engine, Result};

/// One comparison of an engine with the reference, or with a recorded run.
#[derive(Clone, Debug)]
pub struct Check {
    name: String,
    kind: Kind,
}

#[derive(Clone, Debug)]
enum Kind {
    Steps(steps::Steps),
    Search(searches::Search),
    Matmul(matmuls::Matmuls),
    Training(training::Training),
    #[cfg(feature = "io")]
    Case(case::Case),
}

impl Check {
    /// Every rule, the guard, searches and matrix products of many shapes, and the trainer, on
    /// data that they make.
    pub fn built_in() -> Vec<Self> {
        let steps = steps::all().into_iter().map(|(name, steps)| (name, Kind::Steps(steps)));
        let searches =
            searches::all().into_iter().map(|(name, search)| (name, Kind::Search(search)));
        let matmuls = matmuls::ALL.map(|(name, matmuls)| (name, Kind::Matmul(matmuls)));
        let training = training::all().into_iter().map(|(name, run)| (name, Kind::Training(run)));
        steps
            .chain(searches)
            .chain(matmuls)
            .chain(training)
            .map(|(name, kind)| Self { name: name.into(), kind })
            .collect()
    }

    /// An optimizer's run as another library recorded it. `docs/file-formats.md` has the format.
    ///
    /// # Errors
    /// [`Error::Format`](crate::Error::Format) if the file is no such case.
    #[cfg(feature = "io")]
    pub fn from_case(name: &str, file: &crate::io::ArrayFile) -> Result<Self> {
        Ok(Self { name: name.into(), kind: Kind::Case(case::Case::read(file)?) })
    }

    /// What it checks.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs it. A wrong answer is an [`Outcome`] that has not passed.
    ///
    /// # Errors
    /// Whatever keeps the engine from answering at all.
    #[cfg(not(target_family = "wasm"))]
    pub fn run(&self, engine: &Engine) -> Result<Outcome> {
        pollster::block_on(self.run_async(engine))
    }

    /// As `run`, yielding while a device works.
    ///
    /// # Errors
    /// As `run`.
    pub async fn run_async(&self, engine: &Engine) -> Result<Outcome> {
        match &self.kind {
            Kind::Steps(steps) => steps.run(engine).await,
            Kind::Search(search) => search.run(engine).await,
            Kind::Matmul(matmuls) => matmuls.run(engine).await,
            Kind::Training(training) => training.run(engine).await,
            #[cfg(feature = "io")]
            Kind::Case(case) => case.run(engine).await,
        }
    }
}
