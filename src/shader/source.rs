//! Embedding the shaders' files.

/// Some files of `shaders`, joined. Comments and indents are left out, since a web page downloads
/// them.
macro_rules! wgsl {
    ($($file:literal),+) => {{
        use $crate::shader::without_comments;
        const TEXT: &str =
            concat!($(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders/", $file, ".wgsl")), "\n"),+);
        const LEN: usize = without_comments::<{ TEXT.len() }>(TEXT).1;
        const CODE: &str = match str::from_utf8(&const { without_comments::<LEN>(TEXT).0 }) {
            Ok(code) => code,
            Err(_) => panic!("only whole characters are left out"),
        };
        CODE
    }};
}
pub(crate) use wgsl;

/// What is left of `text`, which must fit `N` bytes, and its length. Lines keep their numbers.
pub(crate) const fn without_comments<const N: usize>(text: &str) -> ([u8; N], usize) {
    let (mut code, mut len) = ([0; N], 0);
    let (mut rest, mut in_comment) = (text.as_bytes(), false);
    while let [byte, after @ ..] = rest {
        in_comment = matches!(rest, [b'/', b'/', ..]) || (in_comment && *byte != b'\n');
        let is_indent = *byte == b' ' && (len == 0 || code[len - 1] == b'\n');
        if !in_comment && !is_indent {
            code[len] = *byte;
            len += 1;
        }
        rest = after;
    }
    (code, len)
}

#[test]
fn only_comments_and_indents_are_left_out() {
    let (code, len) = without_comments::<64>("// ½\n  let x = a / b; // c / d\n}");
    assert_eq!(&code[..len], b"\nlet x = a / b; \n}");
}
