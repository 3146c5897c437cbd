# shellcheck shell=bash
# Sourced. `with_pytorch PACKAGE..` makes PYTHON an interpreter that has PyTorch and those packages,
# unless it names one already. PyTorch takes several gigabytes.

with_pytorch() {
    [ -z "${PYTHON:-}" ] || return 0
    # Not in target/tools, where mypy would find PyTorch and read all of it on each run.
    PYTHON=$PWD/target/pytorch/bin/python
    [ -x target/pytorch/bin/pip ] || python3 -m venv target/pytorch
    "$PYTHON" -m pip install --quiet --disable-pip-version-check --no-compile torch==2.13.0 numpy pytest "$@"
}
