//! Embedding the shaders' files.

/// Some files of `shaders`, joined.
macro_rules! wgsl {
    ($($file:literal),+) => {
        concat!($(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders/", $file, ".wgsl")), "\n"),+)
    };
}
pub(crate) use wgsl;
