//! `wgfuse bench`

mod active_rows;
mod append;
mod clock;
mod matmul;
mod plain_loop;
mod plain_shader;
mod search;
mod step;
mod train;

use std::num::NonZeroUsize;

use clap::{Args, Subcommand};
use clock::{Clock, Timing};
use serde_json::{Value, json};
use wgfuse::{BackendKind, Engine, KernelTime, Routing, check::Random};

use crate::{
    options::Options,
    output::{Failure, Outcome, note, print_line},
};

#[derive(Args)]
pub struct Bench {
    #[command(subcommand)]
    workload: Option<Workload>,
    /// Timed runs [default: as many as fit a second, from 5 to 1,000]
    #[arg(long, global = true, value_name = "N")]
    runs: Option<NonZeroUsize>,
    /// Give each kernel's time too, from one more run
    #[arg(long, global = true)]
    profile: bool,
}

#[derive(Subcommand)]
enum Workload {
    /// An optimizer's step
    Step(step::Step),
    /// A search, from rows on the host to shortlists on the host
    Search(search::Search),
    /// A matrix product
    Matmul(matmul::Matmul),
    /// Building a dictionary, some atoms at a time
    Append(append::Append),
    /// A training step, on a batch from the host
    Train(train::Train),
}

/// One workload's result.
struct Measurement {
    title: String,
    timing: Timing,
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
        let clock = Clock { runs: self.runs, profiles: self.profile };
        workloads.into_iter().try_for_each(|workload| {
            let measurement = match workload {
                Workload::Step(step) => step.measure(&engine, clock)?,
                Workload::Search(search) => search.measure(&engine, clock)?,
                Workload::Matmul(matmul) => matmul.measure(&engine, clock)?,
                Workload::Append(append) => append.measure(&engine, clock)?,
                Workload::Train(train) => train.measure(&engine, clock)?,
            };
            match options.json {
                true => print_line(measurement.into_json(&engine)),
                false => measurement.print(),
            }
        })
    }
}

fn milliseconds(kernel: &KernelTime) -> f64 {
    1e3 * kernel.time.as_secs_f64()
}

impl Measurement {
    fn into_json(self, engine: &Engine) -> Value {
        let Self { timing, mut fields, .. } = self;
        fields["backend"] = json!(engine.backend().to_string());
        fields["engine"] = json!(engine.to_string());
        fields["median_ms"] = json!(timing.median_ms);
        fields["dispatches"] = json!(timing.dispatches);
        fields["submits"] = json!(timing.submits);
        if let Some(kernels) = timing.kernels {
            let each =
                |k: &KernelTime| json!({ "name": k.name, "calls": k.calls, "ms": milliseconds(k) });
            fields["kernels"] = kernels.iter().map(each).collect();
        }
        fields
    }

    fn print(self) -> Outcome {
        let Self { title, timing: Timing { median_ms, dispatches, kernels, .. }, mut rate, .. } =
            self;
        if dispatches > 0 {
            rate += &format!(", {dispatches} dispatches");
        }
        print_line(format_args!("{title:<42} {median_ms:>10.3} ms  {rate}"))?;
        let kernels = kernels.unwrap_or_default();
        let total = kernels.iter().map(milliseconds).sum::<f64>().max(f64::MIN_POSITIVE);
        kernels.iter().try_for_each(|kernel @ KernelTime { name, calls, .. }| {
            let (ms, share) = (milliseconds(kernel), 100.0 * milliseconds(kernel) / total);
            print_line(format_args!("  {name:<40} {ms:>10.3} ms  {share:>3.0}% in {calls}"))
        })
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

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("it must be from 0 to 1")
}

/// That share of the numbers below `count`, in random order.
fn random_share(random: &mut Random, count: usize, share: f64) -> Outcome<Vec<u32>> {
    let keys = random_values(random, 1, count)?;
    let mut numbers = Vec::from_iter(0..count as u32);
    numbers.sort_unstable_by(|&a, &b| keys[a as usize].total_cmp(&keys[b as usize]));
    numbers.truncate((share * count as f64).round() as usize);
    Ok(numbers)
}

fn is_cpu(engine: &Engine) -> bool {
    engine.backend() == BackendKind::Cpu
}

/// Keeps a dictionary to the engine's own back end.
fn routing(engine: &Engine) -> Routing {
    match engine.backend() {
        BackendKind::Cpu | BackendKind::Reference => Routing::Off,
        _ => Routing::Required,
    }
}
