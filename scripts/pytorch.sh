# shellcheck shell=bash
# Sourced after install.sh. `with_pytorch` makes PYTHON an interpreter that has PyTorch and what the
# tests use with it, unless it names one already. That takes several gigabytes. TORCH names its version.

with_pytorch() {
    [ -z "${PYTHON:-}" ] || return 0
    # Not in target/tools, where mypy would find PyTorch and read all of it on each run.
    local folder=$PWD/target/pytorch${TORCH:+-$TORCH}
    PYTHON=$folder/bin/python
    [ -x target/tools/bin/uv ] || pip_install uv
    [ -x "$PYTHON" ] || python3 -m venv --without-pip "$folder"
    target/tools/bin/uv pip install --quiet --python "$PYTHON" \
        "torch==${TORCH:-2.16.0}" numpy pytest expecttest setuptools safetensors lightning \
        accelerate mypy scikit-learn tqdm
}
