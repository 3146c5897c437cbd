//! One suite, run on every back end.
//!
//! With no adapter the wgpu tests are reported as ignored, unless `WGFUSE_REQUIRE_GPU` is set, as
//! `scripts/test` sets it: then they fail. `WGFUSE_REQUIRE_CUDA` does the same for cuda's.

/// Lists a file's tests by the rigs that they need. One that is left out is dead code to clippy.
macro_rules! suite {
    ($($needs:ident: [$($name:ident,)*],)*) => {
        pub const TESTS: &[crate::rig::Test] = &[$($(crate::rig::Test {
            name: concat!(module_path!(), "::", stringify!($name)),
            needs: crate::rig::Needs::$needs,
            run: $name,
        },)*)*];
    };
}

/// Asserts that a result is an error of one kind, whose message holds some text.
macro_rules! assert_fails {
    ($result:expr, $kind:ident, $text:expr) => {
        match $result.map(drop) {
            Err(error @ wgfuse::Error::$kind { .. }) => {
                assert!(error.to_string().contains($text), "{error} lacks {:?}", $text);
            }
            other => panic!("expected Error::{}, got {other:?}", stringify!($kind)),
        }
    };
}

mod autoencoder;
mod costs;
#[cfg(feature = "cudarc")]
mod cuda;
mod dictionary;
mod engine;
mod faults;
mod gpu;
mod gradients;
mod load;
mod matmul;
mod neural_field;
mod optimizer;
mod rig;
mod tuning;

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use rig::{Rig, Test};
use wgfuse::BackendKind;

fn trial(rig: &'static Rig, test: &'static Test) -> Trial {
    let name = format!("{}::{}", rig.name, test.name.trim_start_matches("suite::"));
    let required = match rig.kind {
        BackendKind::Cuda => "WGFUSE_REQUIRE_CUDA",
        _ => "WGFUSE_REQUIRE_GPU",
    };
    Trial::ignorable_test(name, move || match rig.missing() {
        Some(reason) if std::env::var_os(required).is_some() => Err(reason.into()),
        Some(reason) => Ok(Completion::ignored_with(reason)),
        None => within_the_limit(rig, test).map(|()| Completion::Completed),
    })
}

/// A deadlock fails its test, instead of holding up the suite for ever.
fn within_the_limit(rig: &'static Rig, test: &'static Test) -> Result<(), Failed> {
    const LIMIT: Duration = Duration::from_secs(600);
    let (sender, outcome) = mpsc::channel();
    thread::spawn(move || sender.send((test.run)(rig)));
    match outcome.recv_timeout(LIMIT) {
        Ok(outcome) => Ok(outcome?),
        Err(RecvTimeoutError::Timeout) => Err(format!("it has not ended in {LIMIT:?}").into()),
        Err(RecvTimeoutError::Disconnected) => Err("it panicked".into()),
    }
}

fn main() {
    let own = [
        costs::TESTS,
        engine::TESTS,
        faults::TESTS,
        gradients::TESTS,
        load::TESTS,
        matmul::TESTS,
        neural_field::TESTS,
        tuning::TESTS,
        #[cfg(feature = "cudarc")]
        cuda::TESTS,
    ];
    let tests = [&own[..], optimizer::TESTS, dictionary::TESTS, autoencoder::TESTS].concat();
    let trials = Rig::all().leak().iter().flat_map(|rig| {
        let suited = tests.iter().copied().flatten().filter(|test| rig.suits(test.needs));
        suited.map(move |test| trial(rig, test))
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit();
}
