from os import PathLike
from typing import Any, Literal, NoReturn, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _arrays, _native
from ._arrays import Array, Floats, Ids, Rows
from ._engine import Backend, engine

Metric: TypeAlias = Literal["dot", "cosine", "distance"]

#: The numbers that are added at a time when a dictionary is built.
_BATCH = 2**26


class Dictionary:
    """Vectors (*atoms*) to search exactly, like FAISS's flat index.

    `atoms` is K×P: a NumPy array or anything with DLPack, in any layout. It is copied, and stays
    f16 or bf16 if it is so; any other numbers become f32. `metric` is the dot product, the cosine
    or the squared Euclidean distance. Threads may share a dictionary.
    """

    def __init__(self, atoms: Array, metric: Metric = "dot", backend: Backend = "auto") -> None:
        rows = _matrix("atoms", atoms)
        most = -(-_BATCH // rows.values.shape[1])
        self._engine = engine(backend)
        self._native = _native.Dictionary(self._engine, rows.native(0, most), metric)
        for first in range(most, len(rows), most):
            self._native.append(rows.native(first, first + most))

    @classmethod
    def load(
        cls, path: str | PathLike[str], backend: Backend = "auto", *, mmap: bool = False
    ) -> Self:
        """Reads and checks a file from `save` or from `wgfuse index`, and then needs it no more.

        With `mmap` it opens at once, unchecked. Nothing may then write into the file or shorten it,
        which would give wrong results or end this process.
        """
        self = cls.__new__(cls)
        self._engine = engine(backend)
        self._native = _native.Dictionary.open(self._engine, path, mmap)
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Writes one file, which appears whole or not at all. A removed atom is saved as zeros."""
        self._native.save(path)

    def __len__(self) -> int:
        """The number of atoms, with any that were removed since the last `compact`."""
        return self._native.about()[0]

    @property
    def width(self) -> int:
        return self._native.about()[1]

    @property
    def metric(self) -> str:
        return self._native.about()[2]

    @property
    def precision(self) -> str:
        """How the atoms are stored: "f32", "f16" or "bf16"."""
        return self._native.about()[3]

    @property
    def backend(self) -> str:
        return self._engine.backend

    def __repr__(self) -> str:
        return "<Dictionary of {}×{}, {}, {}, on {}>".format(*self._native.about(), self.backend)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Dictionary cannot be pickled or copied: use save and load")

    def add(self, atoms: Array) -> int:
        """Gives more atoms the next ids, and returns the first."""
        return self._native.append(_matrix("atoms", atoms).native())

    def remove(self, ids: Array) -> None:
        """Takes atoms out of every later search. All ids stay as they are."""
        self._native.remove(_arrays.numbers("ids", ids, len(self)))

    def compact(self) -> Ids:
        """Frees the removed atoms, numbers the rest from 0, and returns each one's old id.

        If Ctrl-C interrupts it, nothing has changed.
        """
        return self._native.compact(lambda ids: np.frombuffer(ids, np.int64))

    def search(
        self, rows: Array, k: int, allow: Array | None = None, exclude: Array | None = None
    ) -> tuple[Floats, Ids]:
        """Each row's `k` highest scores, or nearest atoms, best first; and their ids. Both are B×k.

        Ties go to the lower id, and a NaN is never chosen. An unused slot has the id −1 and the
        worst infinity as its score. `allow` is the ids that may be chosen, or a bool for each atom.
        `exclude` has an id for each row that the row may not get, or −1.
        """
        given, k = _matrix("rows", rows), _arrays.at_least(1, "k", k)
        atoms = 0 if allow is None and exclude is None else len(self)
        narrowing = *_allowed(allow, atoms), _excluded(exclude, atoms, len(given)), None, None
        return _arrays.lists(self._native.search(given, k, narrowing), given.outer)

    def range_search(
        self,
        rows: Array,
        threshold: float | Array,
        allow: Array | None = None,
        exclude: Array | None = None,
        *,
        max_results: int = 100_000_000,
    ) -> tuple[Ids, Floats, Ids]:
        """Every atom that scores strictly above `threshold` or, by distance, strictly below it.

        Returns `offsets`, `scores` and `ids`. Row b's matches, best first, are those from
        `offsets[b]` to `offsets[b + 1]`. `threshold` is one number, or one for each atom. More than
        `max_results` matches in all raises `TooManyMatches`, a ValueError.
        """
        given, atoms = _matrix("rows", rows), len(self)
        cap = _arrays.at_least(0, "max_results", max_results)
        limits = _arrays.floats("threshold", threshold)
        one, each = (float(limits), None) if limits.ndim == 0 else (None, limits)
        narrowing = *_allowed(allow, atoms), _excluded(exclude, atoms, len(given)), one, each
        offsets, scores, ids = self._native.range_search(given, cap, narrowing)
        return (
            np.frombuffer(offsets, np.int64),
            np.frombuffer(scores, np.float32),
            np.frombuffer(ids, np.int64),
        )


def _matrix(name: str, given: Array) -> Rows:
    rows = Rows.of(name, given)
    if len(rows.outer) > 1:
        raise ValueError(f"{name} must have 1 or 2 dimensions, not {len(rows.outer) + 1}")
    return rows


def _allowed(allow: Array | None, atoms: int) -> tuple[NDArray[Any] | None, NDArray[Any] | None]:
    """As a list, or else as bits."""
    if allow is None:
        return None, None
    array = _arrays.allowed(allow, atoms)
    if array.dtype != np.bool_:
        return array.astype(np.uint32), None
    return None, np.packbits(array, bitorder="little")


def _excluded(exclude: Array | None, atoms: int, rows: int) -> NDArray[np.uint32] | None:
    return None if exclude is None else _arrays.excluded(exclude, atoms, rows).astype(np.uint32)
