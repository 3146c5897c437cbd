# shellcheck shell=bash
# Sourced. `with_pytorch PACKAGE..` makes PYTHON an interpreter that has PyTorch and those packages,
# unless it names one already. PyTorch takes several gigabytes. TORCH names its version.

with_pytorch() {
    [ -z "${PYTHON:-}" ] || return 0
    # Not in target/tools, where mypy would find PyTorch and read all of it on each run.
    local folder=$PWD/target/pytorch${TORCH:+-$TORCH}
    PYTHON=$folder/bin/python
    [ -x "$folder/bin/pip" ] || python3 -m venv "$folder"
    "$PYTHON" -m pip install --quiet --disable-pip-version-check --no-compile \
        "torch==${TORCH:-2.16.0}" numpy pytest "$@"
}
