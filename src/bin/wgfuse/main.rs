//! The `wgfuse` command.

mod array_name;
mod bench;
mod check;
mod data;
mod devices;
mod encode;
mod features;
mod fit;
mod index;
mod interrupt;
mod metric;
mod model;
mod npz;
mod output;
mod progress;
mod results;
mod rule_name;
mod search;
mod shuffle;
mod train;
mod tune;
mod unchanged;

use std::{io::Write, path::PathBuf, process::ExitCode};

use clap::{Args, Parser, Subcommand, ValueEnum, builder::RangedU64ValueParser};
use output::{Failure, Outcome};
use wgfuse::{BackendKind, Engine, EngineBuilder};

/// Fused optimizer steps, exact top-k search and sparse dictionaries, on any GPU or on the CPU.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
struct Options {
    /// Where to run [default: $WGFUSE_BACKEND, or auto]
    #[arg(long, global = true, value_name = "NAME")]
    backend: Option<Backend>,
    /// Print results as lines of JSON
    #[arg(long, global = true)]
    json: bool,
    /// Where wgpu's tuning and pipelines are kept [default: $WGFUSE_CACHE, or your cache folder]
    #[arg(long, global = true, value_name = "DIR")]
    cache: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Backend {
    /// A hardware GPU if there is one, else the CPU
    Auto,
    /// WGSL shaders on the best adapter, even a software one
    Wgpu,
    /// CUDA kernels, in builds with the cuda feature
    Cuda,
    /// Threaded SIMD
    Cpu,
    /// The slow scalar code that defines the right answer
    Reference,
}

#[derive(Subcommand)]
enum Command {
    /// Fit a sparse dictionary to arrays or pictures
    Train(Box<train::Train>),
    /// Turn rows into a trained dictionary's sparse codes
    Encode(encode::Encode),
    /// Show how often each atom of a model fires, and the rows that excite it most
    Features(features::Features),
    /// List the back ends, the adapters and their limits
    Devices,
    /// Find each row's best atoms, exactly
    Search(search::Search),
    /// Save arrays as a dictionary that search can open
    Index(index::Index),
    /// Compare this machine's answers with the reference's, or with recorded cases
    Check(check::Checks),
    /// Time one workload, or a standard table of them
    Bench(bench::Bench),
    /// Find the fastest scoring shader for this adapter, and save the choice
    Tune,
}

impl Options {
    fn builder(&self) -> EngineBuilder {
        let usual = || match std::env::var_os("WGFUSE_CACHE") {
            Some(_) => None,
            None => Some(dirs::cache_dir()?.join("wgfuse")),
        };
        self.cache
            .clone()
            .or_else(usual)
            .into_iter()
            .fold(Engine::builder(), EngineBuilder::cache_folder)
    }

    fn engine(&self) -> wgfuse::Result<Engine> {
        let Some(backend) = self.backend else { return self.builder().build() };
        let kind = match backend {
            Backend::Auto => None,
            Backend::Wgpu => Some(BackendKind::Wgpu),
            Backend::Cuda => Some(BackendKind::Cuda),
            Backend::Cpu => Some(BackendKind::Cpu),
            Backend::Reference => Some(BackendKind::Reference),
        };
        self.builder().backend(kind).build()
    }
}

/// Parses a size from 1 to `most`.
fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

fn run(Cli { options, command }: Cli) -> Outcome {
    match command {
        Command::Train(train) => train.run(&options),
        Command::Encode(encode) => encode.run(&options),
        Command::Features(features) => features.run(&options),
        Command::Devices => devices::run(&options),
        Command::Search(search) => search.run(&options),
        Command::Index(index) => index.run(&options),
        Command::Check(checks) => checks.run(&options),
        Command::Bench(bench) => bench.run(&options),
        Command::Tune => tune::run(&options),
    }
}

fn main() -> ExitCode {
    // With no desktop this is unset, and Mesa then prints an error while wgpu lists the adapters.
    #[cfg(target_os = "linux")]
    #[expect(unsafe_code, reason = "Mesa can be told only through the environment")]
    if std::env::var_os("XDG_RUNTIME_DIR").is_none_or(|folder| folder.is_empty()) {
        // SAFETY: no other thread exists yet.
        unsafe { std::env::set_var("XDG_RUNTIME_DIR", "/run") };
    }
    match run(Cli::parse()) {
        Ok(()) | Err(Failure::ClosedPipe) => ExitCode::SUCCESS,
        Err(Failure::Interrupted) => interrupt::STATUS.into(),
        Err(Failure::Message(message)) => {
            _ = writeln!(std::io::stderr(), "error: {message}");
            ExitCode::FAILURE
        }
    }
}
