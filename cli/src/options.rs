//! What the commands' arguments share.

use std::path::{Path, PathBuf};

use clap::{
    Args, ValueEnum,
    builder::{PossibleValue, PossibleValuesParser, RangedU64ValueParser},
};
use wgfuse::{BackendKind, Engine, EngineBuilder, Rule};

pub const ARRAY_HELP: &str = "An ARRAY is FILE or FILE:NAME, in npy, npz, safetensors or fvecs. For a model in shards, name its index.json.";

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Options {
    /// Where to run [default: $WGFUSE_BACKEND, or auto]
    #[arg(long, global = true, value_name = "NAME")]
    pub backend: Option<Backend>,
    /// Print results as lines of JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Where wgpu's tuning and pipelines are kept [default: $WGFUSE_CACHE, or your cache folder]
    #[arg(long, global = true, value_name = "DIR")]
    cache: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Backend {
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

impl Options {
    pub fn builder(&self) -> EngineBuilder {
        let usual = || match std::env::var_os("WGFUSE_CACHE") {
            Some(_) => None,
            None => Some(dirs::cache_dir()?.join("wgfuse")),
        };
        match self.cache.clone().or_else(usual) {
            Some(folder) => Engine::builder().cache_folder(folder),
            None => Engine::builder(),
        }
    }

    pub fn engine(&self) -> wgfuse::Result<Engine> {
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
pub fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

/// Parses the name of an update rule.
pub fn rule_names() -> PossibleValuesParser {
    let presets = [("amsgrad", "AdamW with AMSGrad"), ("momentum", "SGD with momentum")];
    let presets = presets.map(|(name, help)| PossibleValue::new(name).help(help));
    // Muon cannot take a model's biases.
    let names = Rule::NAMES.iter().filter(|&&name| name != "muon");
    PossibleValuesParser::new(names.map(PossibleValue::new).chain(presets))
}

/// Whether a file's extension is one of these, in either case.
pub fn ends_in(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|it| endings.iter().any(|wanted| it.eq_ignore_ascii_case(wanted)))
}
