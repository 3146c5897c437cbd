//! Compiles the HLSL files that its input lists, with the DXC or the FXC that lies beside it. The
//! options are those that wgpu passes.

use std::{error::Error, fs, io, process::ExitCode};

use rayon::prelude::*;
use windows::{
    Win32::Graphics::Direct3D::Fxc::{
        D3DCOMPILE_DEBUG, D3DCOMPILE_ENABLE_STRICTNESS, D3DCOMPILE_SKIP_OPTIMIZATION, D3DCompile,
    },
    core::s,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn dxc(source: &str) -> Result<()> {
    let options = ["-HV", "2018", "-no-warnings", "-Ges"];
    let dxil = hassle_rs::compile_hlsl("shader", source, "main", "cs_6_0", &options, &[])?;
    hassle_rs::validate_dxil(&dxil)?;
    Ok(())
}

fn fxc(source: &str, flags: u32) -> Result<()> {
    let (mut code, mut messages) = (None, None);
    // SAFETY: the pointers outlive the call.
    let compiled = unsafe {
        D3DCompile(
            source.as_ptr().cast(),
            source.len(),
            s!("shader"),
            None,
            None,
            s!("main"),
            s!("cs_5_1"),
            D3DCOMPILE_ENABLE_STRICTNESS | flags,
            0,
            &mut code,
            Some(&mut messages),
        )
    };
    compiled.map_err(|error| match messages {
        // SAFETY: a blob owns that many bytes.
        Some(blob) => String::from_utf8_lossy(unsafe {
            std::slice::from_raw_parts(blob.GetBufferPointer().cast(), blob.GetBufferSize())
        })
        .into(),
        None => error.into(),
    })
}

fn main() -> Result<ExitCode> {
    let name = std::env::args().nth(1).unwrap_or_default();
    let compile: fn(&str) -> Result<()> = match name.as_str() {
        "dxc" => dxc,
        "fxc" => |source| fxc(source, 0),
        "fxc-debug" => |source| fxc(source, D3DCOMPILE_DEBUG | D3DCOMPILE_SKIP_OPTIMIZATION),
        _ => return Err("usage: hlsl dxc|fxc|fxc-debug <PATHS".into()),
    };
    let files = io::stdin().lines().collect::<io::Result<Vec<_>>>()?;
    let check = |file: &str| compile(&fs::read_to_string(file)?);
    let fails = |file: &&String| check(file).inspect_err(|e| eprintln!("{file}: {e}")).is_err();
    let failed = files.par_iter().filter(fails).count();
    println!("{name} compiles {} of {} variants.", files.len() - failed, files.len());
    Ok(u8::from(failed > 0 || files.is_empty()).into())
}
