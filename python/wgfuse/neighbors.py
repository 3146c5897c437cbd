"""Exact neighbour graphs for scikit-learn, and for what takes its transformers: scanpy and UMAP."""

from __future__ import annotations

from numbers import Integral
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from ._arrays import Ids
from ._engine import Backend
from ._points import Distances, Points

__all__ = ["KNeighborsTransformer"]

Mode: TypeAlias = Literal["distance", "connectivity"]


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """As scikit-learn's, for dense data: turns points into the graph of their nearest neighbours.

    n_neighbors
        The neighbours of each point. In distance mode a row has one entry more, since a point is
        its own nearest.
    mode
        "distance" for the distances, or "connectivity" for ones.
    metric
        "euclidean" or "cosine". Distances are true ones, not squares, and are computed in float64.
    backend
        Where the search runs, as for `wgfuse.Dictionary`.
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        mode: Mode = "distance",
        metric: Literal["euclidean", "cosine"] = "euclidean",
        backend: Backend = "auto",
    ) -> None:
        self.n_neighbors, self.mode, self.metric, self.backend = n_neighbors, mode, metric, backend

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Keeps a copy of the points, one to a row."""
        _require_count(self.n_neighbors)
        _require_one_of("mode", self.mode, "distance", "connectivity")
        _require_one_of("metric", self.metric, "euclidean", "cosine")
        self._points = Points(self._checked(X, reset=True), self.metric == "cosine", self.backend)
        self.n_samples_fit_ = self._n_features_out = len(self._points)
        self.effective_metric_ = self.metric
        return self

    def transform(self, X: ArrayLike) -> csr_matrix:
        """A row for each of these points, with its nearest fitted points first."""
        return self.kneighbors_graph(self._given(X), self._entries(), self.mode)

    def fit_transform(self, X: ArrayLike, y: object = None) -> csr_matrix:
        """As `fit` and `transform`, but a row starts with its own point, even among duplicates."""
        self.fit(X)
        self._require_enough(self._entries(), self.n_samples_fit_)
        distances, ids = self._points.nearest(None, self._entries() - 1)
        own = np.arange(len(ids))
        return self._graph(np.insert(distances, 0, 0, 1), np.insert(ids, 0, own, 1), self.mode)

    def kneighbors(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> tuple[Distances, Ids] | Ids:
        """The distances to each point's neighbours, and their indices.

        With no X, they are those of the fitted points, other than themselves.
        """
        distances, ids = self._nearest(X, n_neighbors)
        return (distances, ids) if return_distance else ids

    def kneighbors_graph(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        mode: Mode = "connectivity",
    ) -> csr_matrix:
        """The same, as a graph."""
        return self._graph(*self._nearest(X, n_neighbors), mode)

    def _entries(self) -> int:
        return self.n_neighbors + (self.mode == "distance")

    def _checked(self, X: ArrayLike, *, reset: bool) -> NDArray[Any]:
        return np.asarray(validate_data(self, X, dtype=[np.float64, np.float32], reset=reset))

    @staticmethod
    def _given(X: ArrayLike | None) -> ArrayLike:
        if X is None:
            raise ValueError("X must be an array, not None")
        return X

    def _nearest(self, X: ArrayLike | None, count: int | None) -> tuple[Distances, Ids]:
        check_is_fitted(self)
        count = self.n_neighbors if count is None else count
        _require_count(count)
        queries = None if X is None else self._checked(X, reset=False)
        self._require_enough(count, self.n_samples_fit_ - (X is None))
        return self._points.nearest(queries, count)

    def _require_enough(self, wanted: int, there_are: int) -> None:
        if wanted > there_are:
            fitted = f"n_samples = {self.n_samples_fit_} were fitted"
            raise ValueError(f"n_neighbors calls for {wanted} points in each row, but {fitted}")

    def _graph(self, distances: Distances, ids: Ids, mode: Mode) -> csr_matrix:
        _require_one_of("mode", mode, "distance", "connectivity")
        values = distances.ravel() if mode == "distance" else np.ones(ids.size)
        starts = np.arange(0, ids.size + 1, ids.shape[1])
        return csr_matrix((values, ids.ravel(), starts), shape=(len(ids), self.n_samples_fit_))


def _require_count(count: object) -> None:
    if not isinstance(count, Integral) or int(count) < 1:
        raise ValueError(f"n_neighbors must be a whole number of at least 1, not {count!r}")


def _require_one_of(name: str, value: object, *choices: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")
