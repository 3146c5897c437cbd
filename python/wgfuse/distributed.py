"""Search of a collection that is spread over the ranks of a `torch.distributed` group."""

import zlib
from collections.abc import Callable
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
import torch.distributed as dist

from . import _arrays, _filters
from ._arrays import Array, Floats, Ids, Rows
from ._dictionary import Dictionary, Metric
from ._engine import Backend
from ._filters import Lists, Selection, Space

__all__ = ["ShardedDictionary"]

T = TypeVar("T")


class ShardedDictionary:
    """Each rank holds some atoms, which are numbered in the order of the ranks.

    Every rank of `group` must make the same calls in the same order, this one too. If any rank's
    call fails, all of them raise. `atoms` may have no rows, or be a `Dictionary`, such as one from
    a file; that must then keep its length. If every rank's has ids of its own, searches take and
    return those, and only a mask of bools needs the lengths kept. No two ranks should have the same
    id, which is not checked.
    """

    def __init__(
        self,
        atoms: Array | Dictionary,
        metric: Metric | None = None,
        group: dist.ProcessGroup | None = None,
        backend: Backend = "auto",
    ) -> None:
        def build() -> tuple[dict[str, object], int]:
            self._local = (
                atoms
                if isinstance(atoms, Dictionary)
                else Dictionary(atoms, metric or "dot", backend)
            )
            if metric not in (None, self._local.metric):
                raise ValueError(f"the dictionary's metric is {self._local.metric}, not {metric}")
            local = self._local
            return {"width": local.width, "metric": local.metric, "ids": local.has_ids}, len(local)

        self._group = group
        if dist.get_rank(group) < 0:
            raise ValueError("this process is not in the group")
        self._starts = [0, *accumulate(self._together(build))]
        rank = dist.get_rank(group)
        self._part = range(self._starts[rank], self._starts[rank + 1])
        self._space = Space(len(self), self._local.has_ids)

    @property
    def ids(self) -> range | Ids:
        """The ids of this rank's own atoms."""
        return self._local.ids if self._space.are_own else self._part

    def __len__(self) -> int:
        """The number of atoms on all the ranks."""
        return self._starts[-1]

    def search(
        self,
        rows: Array,
        k: int,
        allow: Selection | None = None,
        exclude: Selection | None = None,
        threshold: float | None = None,
    ) -> tuple[Floats, Ids]:
        """As `Dictionary.search` of the whole collection. Every rank passes the same arguments.

        Only the shortlists are exchanged, with checksums by which the arguments are compared.
        """

        def search_here() -> tuple[dict[str, object], tuple[Floats, Ids]]:
            if not self._space.are_own:
                self._require_same_length()
            values, _, precision = Rows.of("rows", rows).native()
            allowed = self._own_allowed(allow, len(values))
            excluded = self._own_excluded(exclude, len(values))
            limit = None if threshold is None else _arrays.floats("threshold", threshold).item()
            alike = {
                "rows": (values.shape, precision, _checksum(values)),
                "k": int(k),
                "allow": allowed[0],
                "exclude": excluded[0],
                "threshold": limit,
            }
            scores, ids = self._local.search(rows, k, allowed[1], excluded[1], limit)
            if not self._space.are_own:
                ids[ids >= 0] += self._part.start
            return alike, (scores, ids)

        found = self._together(search_here)
        scores = np.hstack([scores for scores, _ in found])
        ids = np.hstack([ids for _, ids in found])
        costs = scores if self._local.metric == "distance" else -scores
        # It is stable, so ties stay in the order of the ranks and their atoms.
        order = np.lexsort((costs, ids < 0))[:, :k]
        return np.take_along_axis(scores, order, 1), np.take_along_axis(ids, order, 1)

    def _require_same_length(self) -> None:
        if len(self._local) != len(self._part):
            raise RuntimeError("this rank's dictionary has changed its length")

    def _own_allowed(self, allow: Selection | None, rows: int) -> tuple[object, Selection | None]:
        """A checksum of the whole, and this rank's part."""
        if allow is None:
            return None, None
        given = _filters.allowed(allow, self._space, rows)
        if isinstance(given, Lists):
            return self._own_lists(given)
        if given.dtype == np.bool_:
            self._require_same_length()
            return _checksum(np.packbits(given)), given[self._part.start : self._part.stop]
        ids = np.unique(given)
        own = self._own(ids)
        return _checksum(ids), own[own >= 0]

    def _own_excluded(
        self, exclude: Selection | None, rows: int
    ) -> tuple[object, Selection | None]:
        if exclude is None:
            return None, None
        given = _filters.excluded(exclude, self._space, rows)
        return (
            self._own_lists(given)
            if isinstance(given, Lists)
            else (_checksum(given), self._own(given))
        )

    def _own_lists(self, lists: Lists) -> tuple[object, Lists]:
        # Ranks may have a set's ids in different orders, and share different rows' lists.
        sums = np.concatenate([[0], np.cumsum(lists.ids * (lists.ids ^ 0x5DEECE66D) + 1)])
        return _checksum(np.diff(sums[lists.spans])), Lists(self._own(lists.ids), lists.spans)

    def _own(self, ids: Ids) -> Ids:
        """As this rank's dictionary knows them, with −1 for another rank's numbers."""
        if self._space.are_own:
            return ids
        start, stop = self._part.start, self._part.stop
        return np.where((ids >= start) & (ids < stop), ids - start, -1)

    def _together(self, work: Callable[[], tuple[dict[str, object], T]]) -> list[T]:
        """Every rank's result. `work` also gives what must be alike on all of them."""
        outcomes: list[Any] = [None] * dist.get_world_size(self._group)
        try:
            own: object = work()
        except BaseException as error:
            # Only a built-in class is sure to exist on the other ranks.
            usual = (ValueError, TypeError, IndexError, MemoryError)
            kind = next((kind for kind in usual if isinstance(error, kind)), RuntimeError)
            dist.all_gather_object(
                outcomes, kind(f"rank {dist.get_rank(self._group)} failed: {error!r}"), self._group
            )
            raise
        dist.all_gather_object(outcomes, own, self._group)
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        for rank, (alike, _) in enumerate(outcomes):
            for name, value in alike.items():
                if value != outcomes[0][0].get(name):
                    raise ValueError(f"ranks 0 and {rank} differ in their {name}")
        return [result for _, result in outcomes]


def _checksum(array: Any) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8))
