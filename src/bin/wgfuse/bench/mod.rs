//! `wgfuse bench`

mod plain_loop;
mod plain_shader;
mod search;
mod step;

use std::{
    num::NonZeroUsize,
    time::{Duration, Instant},
};

use clap::{Args, Subcommand};
use serde_json::{Value, json};
use wgfuse::{Engine, check::Random};

use crate::{
    Options,
    output::{Failure, Outcome, note, print_line},
};

#[derive(Args)]
pub struct Bench {
    #[command(subcommand)]
    workload: Option<Workload>,
    /// Timed runs [default: as many as fit a second, from 5 to 1,000]
    #[arg(long, global = true, value_name = "N")]
    runs: Option<NonZeroUsize>,
}

#[derive(Subcommand)]
enum Workload {
    /// An optimizer's step
    Step(step::Step),
    /// A search, from rows on the host to shortlists on the host
    Search(search::Search),
}

/// One workload's result.
struct Measurement {
    title: String,
    median_ms: f64,
    /// The speed in the workload's own unit, for people.
    rate: String,
    /// Its sizes and speed, for programs.
    fields: Value,
}

impl Bench {
    pub fn run(self, options: &Options) -> Outcome {
        let engine = options.engine()?;
        let workloads = self.workload.map_or_else(standard_table, |workload| vec![workload]);
        if !options.json {
            note(format_args!("on {engine}"));
        }
        let clock = Clock { runs: self.runs };
        for workload in workloads {
            let Measurement { title, median_ms, rate, mut fields } = match workload {
                Workload::Step(step) => step.measure(&engine, clock)?,
                Workload::Search(search) => search.measure(&engine, clock)?,
            };
            if options.json {
                fields["backend"] = json!(engine.backend().to_string());
                fields["engine"] = json!(engine.to_string());
                fields["median_ms"] = json!(median_ms);
                print_line(fields)?;
            } else {
                print_line(format_args!("{title:<42} {median_ms:>10.3} ms  {rate}"))?;
            }
        }
        Ok(())
    }
}

fn standard_table() -> Vec<Workload> {
    let steps = [(1, 1 << 24, false), (1, 1 << 24, true), (1000, 1024, false)];
    let searches = [[256, 32_768, 768, 32], [1024, 49_152, 128, 8], [1, 100_000, 384, 10]];
    let steps =
        steps.map(|(tensors, len, clip)| Workload::Step(step::Step::adamw(tensors, len, clip)));
    steps
        .into_iter()
        .chain(searches.map(|sizes| Workload::Search(search::Search::sized(sizes))))
        .collect()
}

#[derive(Clone, Copy)]
struct Clock {
    runs: Option<NonZeroUsize>,
}

impl Clock {
    /// The median time of `work` in milliseconds, after a run that is not counted.
    fn median_ms(self, mut work: impl FnMut() -> Outcome) -> Outcome<f64> {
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
}

/// `rows × width` random numbers, or an error where there is no memory for them.
fn random_values(random: &mut Random, rows: usize, width: usize) -> Outcome<Vec<f32>> {
    let (mut values, len) = (Vec::new(), rows.saturating_mul(width));
    if values.try_reserve_exact(len).is_err() {
        return Err(Failure::Message(format!("out of memory for {rows}×{width} random values")));
    }
    while values.len() < len {
        values.extend(random.normal((len - values.len()).min(1 << 16)));
    }
    Ok(values)
}

fn is_cpu(engine: &Engine) -> bool {
    engine.backend() == wgfuse::BackendKind::Cpu
}
