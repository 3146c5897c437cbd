//! Compiles and validates each HLSL file in a folder, with the DXC that lies beside this program.

use std::{error::Error, fs, path::Path, process::ExitCode};

use rayon::prelude::*;

fn compile(path: &Path) -> Result<(), Box<dyn Error>> {
    // The options are those that wgpu passes.
    let options = ["-HV", "2018", "-no-warnings", "-Ges"];
    let source = fs::read_to_string(path)?;
    let dxil = hassle_rs::compile_hlsl("shader", &source, "main", "cs_6_0", &options, &[])?;
    hassle_rs::validate_dxil(&dxil)?;
    Ok(())
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let folder = std::env::args().nth(1).ok_or("usage: dxc FOLDER")?;
    let files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut files = files.collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|path| path.extension().is_some_and(|extension| extension == "hlsl"));

    let fails = |path: &Path| compile(path).inspect_err(|e| eprintln!("{path:?}: {e}")).is_err();
    let failed = files.par_iter().filter(|path| fails(path)).count();
    println!("{} of {} variants compile.", files.len() - failed, files.len());
    Ok(u8::from(failed > 0 || files.is_empty()).into())
}
