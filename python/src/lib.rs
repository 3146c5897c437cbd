//! `wgfuse._native`, which only the Python package calls. `wgfuse/_native.pyi` has its types.

mod buffers;
mod dictionary;
mod dlpack;
mod engine;
mod error;
mod operands;
mod pool;
mod rule;
mod run;
mod step;
mod trainer;

#[pyo3::pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use super::{
        dictionary::Dictionary,
        dlpack::retype_bf16,
        engine::Engine,
        operands::Operands,
        rule::Rule,
        run::Run,
        step::Step,
        trainer::{Autoencoder, Trainer},
    };
}
