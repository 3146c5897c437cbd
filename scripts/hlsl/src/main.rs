//! Compiles the HLSL files that its input lists, with the DXC or the FXC that lies beside it. The
//! options are those that wgpu passes.

mod fxc;

use std::{error::Error, fs, io, process::ExitCode};

use rayon::prelude::*;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn dxc(source: &str) -> Result<()> {
    let options = ["-HV", "2018", "-no-warnings", "-Ges"];
    let dxil = hassle_rs::compile_hlsl("shader", source, "main", "cs_6_0", &options, &[])?;
    hassle_rs::validate_dxil(&dxil)?;
    Ok(())
}

fn main() -> Result<ExitCode> {
    let name = std::env::args().nth(1).unwrap_or_default();
    let compile: fn(&str) -> Result<()> = match name.as_str() {
        "dxc" => dxc,
        "fxc" => |source| fxc::compile(source, 0),
        "fxc-debug" => |source| fxc::compile(source, fxc::DEBUG | fxc::SKIP_OPTIMIZATION),
        _ => return Err("usage: hlsl dxc|fxc|fxc-debug <PATHS".into()),
    };
    let files = io::stdin().lines().collect::<io::Result<Vec<_>>>()?;
    let check = |file: &str| compile(&fs::read_to_string(file)?);
    let fails = |file: &&String| check(file).inspect_err(|e| eprintln!("{file}: {e}")).is_err();
    let failed = files.par_iter().filter(fails).count();
    println!("{name} compiles {} of {} variants.", files.len() - failed, files.len());
    Ok(u8::from(failed > 0 || files.is_empty()).into())
}
