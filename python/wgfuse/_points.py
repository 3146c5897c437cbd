"""Nearest neighbours in float64, by way of a search in f32."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._arrays import Floats, Ids
from ._dictionary import Dictionary
from ._engine import Backend

Distances: TypeAlias = NDArray[np.float64]

#: A point may be passed over for one whose distance agrees with its own to this share.
_TIE = 1e-6
#: The candidates that are fetched at a time, and the numbers that are compared in float64.
_PASS, _CACHED = 2**18, 2**16


class Points:
    """The search sees them centred and scaled, so that rounding them to f32 loses little.

    Its candidates are then measured in float64. If the rounding could have hidden a nearer point,
    the query is searched again for more.
    """

    def __init__(self, points: NDArray[Any], is_cosine: bool, backend: Backend) -> None:
        self._is_cosine = is_cosine
        self._values = _on_sphere(points, -1) if is_cosine else points.copy()
        sample = self._values[:: -(-len(points) // 255)].astype(np.float64)
        self._centre = np.median(sample, axis=0)
        typical = np.median(np.abs(sample - self._centre).max(axis=1)) or np.abs(sample).max()
        # It is a power of two, which rounds nothing, and under which no square overflows.
        typical = max(
            typical, float(np.abs([self._values.min(), self._values.max()]).max()) / 1e140
        )
        self._scale = np.ldexp(1.0, -np.clip(np.frexp(typical)[1], -1000, 1000))
        self._dictionary = Dictionary(self._rounded(self._values), "distance", backend)

    def __len__(self) -> int:
        return len(self._values)

    def nearest(self, queries: NDArray[Any] | None, k: int) -> tuple[Distances, Ids]:
        """With no queries, they are the points, and none gets itself."""
        are_own = queries is None
        if queries is None:
            queries = _on_sphere(self._values[:, :-2], -2) if self._is_cosine else self._values
        elif self._is_cosine:
            queries = _on_sphere(queries, -2)
        distances, ids = np.empty((len(queries), k)), np.empty((len(queries), k), np.int64)
        unsure, most, places = np.arange(len(queries) if k else 0), len(self) - are_own, k + 1
        while unsure.size:
            places, left = min(places, most), []
            for rows in np.array_split(unsure, -(-unsure.size * places // _PASS) or 1):
                found = self._fetch(queries[rows], places, rows if are_own else None)
                distances[rows], ids[rows], beyond = found[0][:, :k], found[1][:, :k], found[2]
                left.append(rows[(beyond < distances[rows, -1] * (1 - _TIE)) & (places < most)])
            unsure, places = np.concatenate(left), 8 * places
        distances /= self._scale
        return (np.minimum(distances**2 / 2, 2) if self._is_cosine else distances), ids

    def _fetch(
        self, queries: NDArray[Any], places: int, own: Ids | None
    ) -> tuple[Distances, Ids, Distances]:
        """Each query's candidates in order, and how far any other point is at least; all scaled."""
        rounded = self._rounded(queries)
        squares, ids = self._dictionary.search(rounded, places, exclude=own)
        # The two points were each rounded once, and tiny squares may have been flushed to zero.
        slack = 2.0**-23 * np.sqrt(np.vecdot(rounded, rounded), dtype=np.float64) + 2.0**-50
        beyond = np.maximum(np.sqrt(squares[:, -1], dtype=np.float64) - slack, 0)

        distances, step = np.empty(ids.shape), max(_CACHED // (places * queries.shape[1]), 1)
        for first in range(0, len(ids), step):
            rows = slice(first, first + step)
            gaps = np.subtract(
                self._values.take(ids[rows], 0), queries[rows, None], dtype=np.float64
            )
            gaps *= self._scale
            np.sqrt(np.vecdot(gaps, gaps), out=distances[rows])
        astray = np.flatnonzero((distances[:, 1:] <= distances[:, :-1]).any(1))
        order = astray[:, None], np.lexsort((ids[astray], distances[astray]))
        distances[astray], ids[astray] = distances[order], ids[order]
        return distances, ids, beyond

    def _rounded(self, points: NDArray[Any]) -> Floats:
        """Clipping keeps the squares finite, and never puts two points further apart."""
        rounded, step = np.empty(points.shape, np.float32), max(_CACHED // points.shape[1], 1)
        for first in range(0, len(points), step):
            rows = slice(first, first + step)
            rounded[rows] = np.clip((points[rows] - self._centre) * self._scale, -1e15, 1e15)
        return rounded


def _on_sphere(points: NDArray[Any], spare: int) -> Distances:
    """At unit length, where half a squared distance is a cosine distance.

    A point of length 0 is at a cosine distance of 1 from any other, so it gets an axis of its own.
    """
    units = np.zeros((len(points), points.shape[1] + 2))
    largest = np.abs(points).max(axis=1, keepdims=True)
    np.divide(points, largest, out=units[:, :-2], where=largest > 0, dtype=np.float64)
    units[largest[:, 0] == 0, spare] = 1
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    return units
