# With this, `help` shows the types by their short names.
from __future__ import annotations

import json
from numbers import Integral
from os import PathLike
from typing import Any, Literal, Self, TypeAlias, overload

import numpy as np

from . import _arrays, _filters, _native
from ._arrays import Array, Floats, Ids, Rows
from ._engine import Backend, engine
from ._filters import Selection, Space

Metric: TypeAlias = Literal["dot", "cosine", "distance"]
Precision: TypeAlias = Literal["f32", "f16", "bf16"]

#: The numbers that are added at a time when a dictionary is built.
_BATCH = 2**26


class Dictionary:
    """Vectors (*atoms*) to search exactly, like FAISS's flat index.

    `atoms` is K×P: a NumPy array or anything with DLPack, in any layout. It is copied. `metric` is
    "dot", "cosine" or "distance", the squared Euclidean one. Threads may share a dictionary.

    `ids` are your own, from 0 to 2**53 - 1, one for each atom. Every call then takes and returns
    them. Without them, atoms are numbered from 0 as they are added.

    `precision` is "f32", "f16" or "bf16". By default halves stay as they are, and any other numbers
    become f32. `screen=False` does without the quantised copy, which makes searches several times
    as fast but takes 2 bytes for each number, in memory and in the file.
    """

    #: The metadata once they have been handed out, and so may change; and their JSON at that time.
    _metadata: tuple[Any, str] | None = None

    def __init__(
        self,
        atoms: Array,
        metric: Metric = "dot",
        backend: Backend = "auto",
        *,
        ids: Array | None = None,
        precision: Precision | None = None,
        screen: bool = True,
    ) -> None:
        rows = _matrix("atoms", atoms)
        own = None if ids is None else _arrays.ids("ids", ids)
        if own is not None and len(own) != len(rows):
            raise ValueError(f"there are {len(own)} ids for {len(rows)} vectors")
        options = _options(metric, precision or rows.precision, screen, None)
        self._backend, self._engine = backend, engine(backend)
        self._native = _built(self._engine, rows, own, options)

    @classmethod
    def load(
        cls, path: str | PathLike[str], backend: Backend = "auto", *, mmap: bool = False
    ) -> Self:
        """Reads and checks a file from `save` or from `wgfuse index`, and then needs it no more.

        With `mmap` the atoms are neither read first nor checked. Nothing may then write into the
        file or shorten it, which would give wrong results or end this process.
        """
        self = cls.__new__(cls)
        self._backend, self._engine = backend, engine(backend)
        self._native = _native.Dictionary.open(self._engine, path, mmap)
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Writes one file with the ids and the metadata, which appears whole or not at all.

        A removed atom is saved as zeros.
        """
        self._store_metadata()
        self._native.save(path)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the file that `save` would write."""
        self._store_metadata()
        return {
            **vars(self),
            "_engine": None,
            "_metadata": None,
            "_native": self._native.to_bytes(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._engine = engine(self._backend)
        self._native = _native.Dictionary.from_bytes(self._engine, state["_native"])

    def __len__(self) -> int:
        """The number of atoms. Without your own ids, it counts removed ones until `compact`."""
        return self._native.about()[0]

    def __contains__(self, id: object) -> bool:
        """Whether an atom that has not been removed has this id."""
        return isinstance(id, Integral) and 0 <= int(id) < 2**53 and self._native.has(int(id))

    @property
    def width(self) -> int:
        """The numbers in each atom."""
        return self._native.about()[1]

    @property
    def metric(self) -> str:
        """How it scores: "dot", "cosine" or "distance"."""
        return self._native.about()[2]

    @property
    def precision(self) -> str:
        """How the atoms are stored: "f32", "f16" or "bf16"."""
        return self._native.about()[3]

    @property
    def has_ids(self) -> bool:
        """Whether its ids are your own."""
        return self._native.about()[4]

    @property
    def backend(self) -> str:
        """The back end that it runs on."""
        return self._engine.backend

    @property
    def ids(self) -> Ids:
        """The ids of the atoms that have not been removed, in the order of their adding."""
        return np.frombuffer(self._native.ids(), np.int64)

    @property
    def metadata(self) -> Any:
        """One JSON value of your own, of up to 64 MiB, which is saved with the atoms.

        It is None at first. You may change it in place. As in any JSON, its keys must be strings.
        """
        if self._metadata is None:
            value = json.loads(self._native.metadata() or "null")
            self._metadata = value, _json(value)
        return self._metadata[0]

    @metadata.setter
    def metadata(self, value: Any) -> None:
        text = _json(value)
        self._native.set_metadata(None if value is None else text)
        self._metadata = value, text

    def _store_metadata(self) -> None:
        if self._metadata and (text := _json(self._metadata[0])) != self._metadata[1]:
            self._native.set_metadata(text)
            self._metadata = self._metadata[0], text

    def __repr__(self) -> str:
        length, width, metric, precision, _ = self._native.about()
        return f"<Dictionary of {length}×{width}, {metric}, {precision}, on {self.backend}>"

    @overload
    def add(self, atoms: Array, ids: None = None) -> int: ...
    @overload
    def add(self, atoms: Array, ids: Array) -> None: ...
    def add(self, atoms: Array, ids: Array | None = None) -> int | None:
        """Adds atoms, with new `ids` if the others have them.

        Without ids they get the next numbers, and it returns the first.
        """
        own = None if ids is None else _arrays.ids("ids", ids)
        first = self._native.append(_matrix("atoms", atoms).native(), own)
        return first if own is None else None

    def get(self, ids: Array) -> Floats:
        """The atoms that have these ids, in f32. For the cosine, each has unit length.

        An id that is not there raises KeyError. `d.search(d.get(ids), k, exclude=ids)` finds their
        neighbours.
        """
        given = _arrays.whole("ids", ids)
        values = self._native.get(_arrays.ids("ids", given))
        return np.frombuffer(values, np.float32).reshape(*given.shape, self.width)

    def update(self, ids: Array, atoms: Array) -> None:
        """Overwrites the atoms that have these ids. One that is not there raises KeyError."""
        self._native.update(_arrays.ids("ids", ids), _matrix("atoms", atoms).native())

    def remove(self, ids: Array | set[int]) -> None:
        """Takes atoms out of every later search. The others' ids stay as they are.

        An id of your own that is not there is no error, and one that is removed can be used again.
        """
        self._native.remove(self._space().ids("ids", _arrays.unordered(ids)))

    def compact(self) -> Ids:
        """Frees the removed atoms, and returns the ids that the rest had.

        Your own ids stay as they are. Without them, the atoms are numbered from 0 again. If Ctrl-C
        interrupts it, nothing has changed.
        """
        return self._native.compact(lambda ids: np.frombuffer(ids, np.int64))

    def search(
        self,
        rows: Array,
        k: int,
        allow: Selection | None = None,
        exclude: Selection | None = None,
        threshold: float | Array | None = None,
    ) -> tuple[Floats, Ids]:
        """Each row's `k` highest scores, or nearest atoms, best first; and their ids. Both are B×k.

        Ties go to the atom that was added first, and a NaN is never chosen. An unused slot has the
        id −1 and the worst infinity as its score.

        allow
            The ids that may be chosen; or `len(self)` bools; or a list of ids for each row.
        exclude
            For each row, an id that it may not get, or −1; or a list of ids for each row.
        threshold
            What a score must be strictly above, or a distance below. It may be one for each atom.
        """
        given, k = _matrix("rows", rows), _arrays.at_least(1, "k", k)
        narrowing = self._filter(allow, exclude, threshold, given)
        return _arrays.lists(self._native.search(given, k, narrowing), given.outer)

    def range_search(
        self,
        rows: Array,
        threshold: float | Array,
        allow: Selection | None = None,
        exclude: Selection | None = None,
        *,
        max_results: int = 100_000_000,
    ) -> tuple[Ids, Floats, Ids]:
        """As `search`, but it finds every atom that passes the threshold.

        Returns `offsets`, `scores` and `ids`. Row b's matches, best first, are those from
        `offsets[b]` to `offsets[b + 1]`. More than `max_results` matches in all raises
        `TooManyMatches`, a ValueError.
        """
        given, cap = _matrix("rows", rows), _arrays.at_least(0, "max_results", max_results)
        narrowing = self._filter(allow, exclude, _arrays.floats("threshold", threshold), given)
        offsets, scores, ids = self._native.range_search(given, cap, narrowing)
        return (
            np.frombuffer(offsets, np.int64),
            np.frombuffer(scores, np.float32),
            np.frombuffer(ids, np.int64),
        )

    def _space(self) -> Space:
        length, *_, has_ids = self._native.about()
        return Space(length, has_ids)

    def _filter(
        self,
        allow: Selection | None,
        exclude: Selection | None,
        threshold: float | Array | None,
        rows: Rows,
    ) -> _filters.Native:
        if allow is None and exclude is None and threshold is None:
            return None, None, None
        return _filters.native(allow, exclude, threshold, self._space(), len(rows))


def knn(
    rows: Array, atoms: Array, k: int, metric: Metric = "dot", backend: Backend = "auto"
) -> tuple[Floats, Ids]:
    """As `Dictionary(atoms, metric).search(rows, k)`, for one search of arrays that you keep.

    On the CPU it reads the atoms where they lie, if they are C-contiguous f32 or halves and the
    metric is not the cosine. It quantises them only if there are enough rows to repay that.
    """
    given, stored, k = _matrix("rows", rows), _matrix("atoms", atoms), _arrays.at_least(1, "k", k)
    opened, options = engine(backend), _options(metric, stored.precision, True, len(given))
    found = None
    if stored.is_native():
        found = _native.search_in_place(opened, stored.native(), options, given, k)
    if found is None:
        found = _built(opened, stored, None, options).search(given, k, (None, None, None))
    return _arrays.lists(found, given.outer)


def _options(metric: str, precision: str, screen: bool, rows: int | None) -> dict[str, object]:
    return {"metric": metric, "precision": str(precision), "screen": bool(screen), "rows": rows}


def _built(
    on: _native.Engine, atoms: Rows, ids: Ids | None, options: dict[str, object]
) -> _native.Dictionary:
    built = _native.Dictionary(on, atoms.native(0, 0), options)
    most = -(-_BATCH // atoms.values.shape[1])
    for first in range(0, max(len(atoms), 1), most):
        own = None if ids is None else ids[first : first + most]
        built.append(atoms.native(first, first + most), own)
    return built


def _matrix(name: str, given: Array) -> Rows:
    rows = Rows.of(name, given)
    if len(rows.outer) > 1:
        raise ValueError(f"{name} must have 1 or 2 dimensions, not {len(rows.outer) + 1}")
    return rows


def _json(value: Any) -> str:
    try:
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    except (TypeError, ValueError) as cause:
        raise TypeError(f"the metadata must be JSON: {cause}") from None
    _require_text_keys(value)
    # Half of a surrogate pair, as from a string that a page has cut, can only be escaped.
    return text.encode("utf-8", "backslashreplace").decode()


def _require_text_keys(value: Any) -> None:
    """Any other would come back as a string, beside which a later one could then be added."""
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise TypeError(f"the metadata's keys must be strings, not {key!r}")
        value = list(value.values())
    for each in value if isinstance(value, (list, tuple)) else ():
        _require_text_keys(each)
