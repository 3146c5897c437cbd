//! The command, run as a user runs it.

mod archives;
mod commands;
mod data;
mod diverging;
mod figures;
mod files;
mod index;
mod search;
mod store;
mod stored_runs;
#[cfg(unix)]
mod stress;
mod train;

use std::{
    path::Path,
    process::{Command, Output},
};

/// A folder to run the command in.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        let path = self.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
        self
    }

    /// The command with these words, on the CPU unless they say otherwise.
    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_wgfuse"));
        command
            .args(words.split_whitespace())
            .current_dir(self.path())
            .env("WGFUSE_BACKEND", "cpu")
            .env("WGFUSE_CACHE", "");
        command
    }

    #[track_caller]
    fn stdout(&self, words: &str) -> String {
        let Output { status, stdout, stderr } = self.command(words).output().unwrap();
        assert!(status.success(), "{words}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    #[track_caller]
    fn stderr(&self, words: &str) -> String {
        let Output { status, stderr, .. } = self.command(words).output().unwrap();
        let stderr = String::from_utf8(stderr).unwrap();
        assert!(status.success(), "{words}: {stderr}");
        stderr
    }

    #[track_caller]
    fn assert_fails(&self, words: &str, cause: &str) {
        assert_fails(&mut self.command(words), cause);
    }
}

/// The command exits with 1, and its last word is one line that names the cause.
#[track_caller]
fn assert_fails(command: &mut Command, cause: &str) {
    let output = command.output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    let line = stderr.lines().last().unwrap_or_default();
    assert!(
        line.starts_with("error: ") && line.contains(cause),
        "{command:?}: {stderr} lacks {cause:?}"
    );
    assert_eq!(output.status.code(), Some(1));
}

fn npy(version: u8, descr: &str, fortran_order: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran_order { "True" } else { "False" };
    let header =
        format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}\n");
    let len = (header.len() as u32).to_le_bytes();
    [
        b"\x93NUMPY",
        &[version, 0][..],
        &len[..if version == 1 { 2 } else { 4 }],
        header.as_bytes(),
        data,
    ]
    .concat()
}

fn plain_npy(shape: &str, values: &[f32]) -> Vec<u8> {
    npy(1, "<f4", false, shape, &values.iter().flat_map(|x| x.to_le_bytes()).collect::<Vec<_>>())
}

/// Tensors by name, type, shape and bytes, after a header with `padding` spaces.
fn safetensors(tensors: &[(&str, &str, &[usize], &[u8])], padding: usize) -> Vec<u8> {
    let (mut header, mut data) = (serde_json::Map::new(), Vec::new());
    for &(name, dtype, shape, bytes) in tensors {
        let offsets = [data.len(), data.len() + bytes.len()];
        header.insert(
            name.into(),
            serde_json::json!({ "dtype": dtype, "shape": shape, "data_offsets": offsets }),
        );
        data.extend(bytes);
    }
    let header = serde_json::Value::from(header).to_string() + &" ".repeat(padding);
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}
