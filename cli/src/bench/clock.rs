use std::{
    num::NonZeroUsize,
    time::{Duration, Instant},
};

use wgfuse::{Engine, KernelTime};

use crate::output::Outcome;

#[derive(Clone, Copy)]
pub struct Clock {
    pub runs: Option<NonZeroUsize>,
    pub profiles: bool,
}

/// What one run of a workload takes.
pub struct Timing {
    pub median_ms: f64,
    pub dispatches: u64,
    pub submits: u64,
    /// If they were asked for, from a run of their own.
    pub kernels: Option<Vec<KernelTime>>,
}

impl Clock {
    /// The median time of `work` in milliseconds, after a run that is not counted.
    pub fn median_ms(self, mut work: impl FnMut() -> Outcome) -> Outcome<f64> {
        work()?;
        let (mut times, started) = (Vec::new(), Instant::now());
        let (least, most) = self.runs.map_or((5, 1000), |runs| (runs.get(), runs.get()));
        while times.len() < least
            || (times.len() < most && started.elapsed() < Duration::from_secs(1))
        {
            let start = Instant::now();
            work()?;
            times.push(start.elapsed());
        }
        times.sort_unstable();
        Ok(1e3 * times[times.len() / 2].as_secs_f64())
    }

    /// The same for work on an engine, which must have ended when `work` returns.
    pub fn time(self, engine: &Engine, mut work: impl FnMut() -> Outcome) -> Outcome<Timing> {
        let mut before = engine.counters();
        let median_ms = self.median_ms(|| {
            before = engine.counters();
            work()
        })?;
        let after = engine.counters();
        let profile = || {
            engine.start_timing()?;
            work()?;
            Outcome::Ok(engine.stop_timing().wait()?)
        };
        Ok(Timing {
            median_ms,
            dispatches: after.dispatches - before.dispatches,
            submits: after.submits - before.submits,
            kernels: self.profiles.then(profile).transpose()?,
        })
    }
}
