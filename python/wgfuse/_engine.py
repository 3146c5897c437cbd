"""One engine for each back end, since opening a GPU is slow."""

import functools
import os
from typing import Literal, TypeAlias

from . import _native

Backend: TypeAlias = Literal["auto", "cpu", "cuda", "wgpu", "reference"]


def engine(backend: Backend) -> _native.Engine:
    # A forked child cannot use its parent's GPU.
    return _open(backend, os.getpid())


@functools.cache
def _open(backend: Backend, _process: int) -> _native.Engine:
    return _native.Engine(None if backend == "auto" else backend)
