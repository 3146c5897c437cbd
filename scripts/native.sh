# shellcheck shell=bash
# Sourced. `native COMMAND ARGUMENT..` runs cargo on the library, the command and the Python module
# together. Their features are then always the same, so all the checks share one build.

native() {
    cargo "$1" --locked --package wgfuse --package wgfuse-cli --package wgfuse-python \
        --features wgfuse-cli/cuda "${@:2}"
}
