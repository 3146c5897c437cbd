//! `wgfuse._native`, which only the Python package calls. `wgfuse/_native.pyi` has its types.

mod aside;
mod buffers;
mod dictionary;
mod dlpack;
mod engine;
mod error;
mod filter;
mod fork;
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
        dictionary::{Dictionary, search_in_place},
        dlpack::retype_bf16,
        engine::Engine,
        error::TooManyMatches,
        fork::{after_fork, before_fork},
        operands::Operands,
        rule::Rule,
        run::Run,
        signals::{call_all, call_aside},
        step::Step,
        threads::use_torch_threads,
        trainer::{Autoencoder, Trainer},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
