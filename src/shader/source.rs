//! Embedding the shaders' files.

/// Some files of `shaders`, joined. A page does not download their comments.
macro_rules! wgsl {
    ($($file:literal),+) => {{
        const WHOLE: &str =
            concat!($(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders/", $file, ".wgsl")), "\n"),+);
        #[cfg(target_family = "wasm")]
        {
            const BARE: [u8; WHOLE.len()] = $crate::shader::without_comments(WHOLE);
            const { if let Ok(bare) = str::from_utf8(&BARE) { bare } else { WHOLE } }
        }
        #[cfg(not(target_family = "wasm"))]
        WHOLE
    }};
}
pub(crate) use wgsl;

/// They become spaces, which compress to almost nothing.
#[cfg(target_family = "wasm")]
pub(crate) const fn without_comments<const LEN: usize>(source: &str) -> [u8; LEN] {
    let (source, mut bare, mut at, mut is_comment) = (source.as_bytes(), [b' '; LEN], 0, false);
    while at < LEN {
        is_comment =
            source[at] != b'\n' && (is_comment || source[at] == b'/' && source[at + 1] == b'/');
        if !is_comment {
            bare[at] = source[at];
        }
        at += 1;
    }
    bare
}
