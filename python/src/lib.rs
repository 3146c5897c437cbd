//! `wgfuse._native`, which only the Python package calls. `wgfuse/_native.pyi` has its types.

mod aside;
mod autoencoder;
mod buffers;
mod checkpoint;
mod dictionary;
mod dlpack;
mod engine;
mod error;
mod filter;
mod fork;
mod observer;
mod operands;
mod pool;
mod rule;
mod run;
mod search;
mod signals;
mod step;
mod threads;
mod trainer;
mod turns;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use super::{
        autoencoder::Autoencoder,
        checkpoint::Run,
        dictionary::{Dictionary, search_in_place},
        dlpack::retype_bf16,
        engine::Engine,
        error::{Diverged, TooManyMatches},
        fork::{after_fork, before_fork},
        operands::Operands,
        rule::Rule,
        run::train,
        signals::{call_all, call_aside},
        step::Step,
        threads::use_torch_threads,
        trainer::Trainer,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
