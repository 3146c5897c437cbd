# shellcheck shell=bash
# Sourced. `use_target TARGET` makes cargo able to build for it: through rustup or, where that
# cannot add it, with conda-forge's build of the oldest supported Rust, through micromamba.
# `use_toolchain` makes cargo the one that the code is linted with, whose lints do not change.

use_toolchain() {
    local pinned=1.95.0
    if [[ $(rustc --version) != "rustc $pinned "* ]]; then
        rustup toolchain install $pinned --profile minimal --component clippy,rustfmt
        export RUSTUP_TOOLCHAIN=$pinned
    fi
}

use_target() {
    local target=$1 oldest=1.94.0 prefix
    if [ ! -d "$(rustc --print target-libdir --target "$target")" ] &&
        ! rustup target add "$target" 2>/dev/null; then
        prefix="${XDG_CACHE_HOME:-$HOME/.cache}/wgfuse/rust-$oldest-$target"
        if [ ! -d "$prefix/lib/rustlib/$target" ]; then
            micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge \
                rust=$oldest "rust-std-$target=$oldest"
        fi
        export PATH="$prefix/bin:$PATH"
    fi
}
