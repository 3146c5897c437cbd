//! The `wgfuse` command.

mod arrays;
mod bench;
mod check;
mod curves;
mod data;
mod devices;
mod encode;
mod features;
mod index;
mod interrupt;
mod npz;
mod options;
mod output;
mod patches;
mod progress;
mod queries;
mod report;
mod results;
mod search;
mod train;
mod tune;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use options::Options;
use output::{Failure, Outcome};

/// Fused optimizer steps, exact top-k search and sparse dictionaries, on any GPU or on the CPU.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    command: Command,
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

fn fail(message: &str, status: u8) -> ExitCode {
    output::note(format_args!("error: {message}"));
    status.into()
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
        Err(Failure::Message(message)) => fail(&message, 1),
        Err(Failure::Usage(message)) => fail(&message, 2),
    }
}
