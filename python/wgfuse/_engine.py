"""One engine for each back end and card, since opening a GPU is slow."""

import functools
import os
import re
import sys
import warnings
from typing import Literal, TypeAlias

from . import _native

#: Or "cuda:N", for one of several cards.
Backend: TypeAlias = Literal["auto", "cpu", "cuda", "wgpu", "reference"] | str

if sys.platform != "win32":
    os.register_at_fork(
        before=_native.before_fork,
        after_in_parent=_native.after_fork,
        after_in_child=_native.after_fork,
    )


def engine(backend: Backend) -> _native.Engine:
    card = _current_card() if backend in ("auto", "cuda") else 0
    if named := re.fullmatch("cuda:([0-9]{1,9})", backend):
        backend, card = "cuda", int(named[1])
    # A forked child cannot use its parent's GPU.
    return _open(backend, card, os.getpid())


def _current_card() -> int:
    """PyTorch's, if it is using one. Each of a machine's ranks chooses its own that way."""
    cuda = sys.modules.get("torch.cuda")
    return int(cuda.current_device()) if cuda and cuda.is_initialized() else 0


@functools.cache
def _open(backend: str, card: int, _process: int) -> _native.Engine:
    opened = _native.Engine(None if backend == "auto" else backend, card)
    for gpu in opened.passed_over:
        message = f"wgfuse is using {opened.backend}, having passed over {gpu}"
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    return opened
