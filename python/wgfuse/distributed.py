"""Search of a collection that is spread over the ranks of a `torch.distributed` group."""

import zlib
from collections.abc import Callable
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
import torch.distributed as dist

from . import _arrays
from ._arrays import Array, Floats, Ids, Rows
from ._dictionary import Dictionary, Metric
from ._engine import Backend

__all__ = ["ShardedDictionary"]

T = TypeVar("T")


class ShardedDictionary:
    """Each rank holds some atoms, which are numbered in the order of the ranks.

    Every rank of `group` must make the same calls in the same order, this one too. If any rank's
    call fails, all of them raise. `atoms` may have no rows, or be a `Dictionary`, such as one from
    a file; that must then keep its length.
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
            return {"width": self._local.width, "metric": self._local.metric}, len(self._local)

        self._group = group
        if dist.get_rank(group) < 0:
            raise ValueError("this process is not in the group")
        self._starts = [0, *accumulate(self._together(build))]
        rank = dist.get_rank(group)
        #: The ids of this rank's own atoms.
        self.ids = range(self._starts[rank], self._starts[rank + 1])

    def __len__(self) -> int:
        """The number of atoms on all the ranks."""
        return self._starts[-1]

    def search(
        self, rows: Array, k: int, allow: Array | None = None, exclude: Array | None = None
    ) -> tuple[Floats, Ids]:
        """As `Dictionary.search` of the whole collection. Every rank passes the same arguments.

        Only the shortlists are exchanged, with checksums by which the arguments are compared.
        """

        def search_here() -> tuple[dict[str, object], tuple[Floats, Ids]]:
            if len(self._local) != len(self.ids):
                raise RuntimeError("this rank's dictionary has changed its length")
            values, _, precision = Rows.of("rows", rows).native()
            allowed, excluded = self._own_allowed(allow), self._own_excluded(exclude, len(values))
            alike = {
                "rows": (values.shape, precision, _checksum(values)),
                "k": int(k),
                "allow": allowed[0],
                "exclude": excluded[0],
            }
            return alike, self._local.search(rows, k, allowed[1], excluded[1])

        found = self._together(search_here)
        scores = np.hstack([scores for scores, _ in found])
        ids = np.hstack(
            [np.where(ids < 0, -1, ids + start) for (_, ids), start in zip(found, self._starts)]
        )
        costs = scores if self._local.metric == "distance" else -scores
        # It is stable, so ties stay in the order of the ids.
        order = np.lexsort((costs, ids < 0))[:, :k]
        return np.take_along_axis(scores, order, 1), np.take_along_axis(ids, order, 1)

    def _own_allowed(self, allow: Array | None) -> tuple[int | None, Array | None]:
        """A checksum of the whole, and this rank's part."""
        if allow is None:
            return None, None
        array = _arrays.allowed(allow, len(self))
        if array.dtype != np.bool_:
            ids = np.unique(array)
            return _checksum(ids), ids[self._is_own(ids)] - self.ids.start
        return _checksum(np.packbits(array)), array[self.ids.start : self.ids.stop]

    def _own_excluded(self, exclude: Array | None, rows: int) -> tuple[int | None, Array | None]:
        if exclude is None:
            return None, None
        ids = _arrays.excluded(exclude, len(self), rows)
        return _checksum(ids), np.where(self._is_own(ids), ids - self.ids.start, -1)

    def _is_own(self, ids: Ids) -> Any:
        return (ids >= self.ids.start) & (ids < self.ids.stop)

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
