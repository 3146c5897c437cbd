import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.utils.estimator_checks import parametrize_with_checks

from wgfuse.neighbors import KNeighborsTransformer

RANDOM = np.random.default_rng(0)
POINTS = RANDOM.standard_normal((1300, 6))


@parametrize_with_checks(
    [KNeighborsTransformer(), KNeighborsTransformer(mode="connectivity", metric="cosine")]
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("backend", ["cpu", "wgpu"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_it_gives_scikit_learns_graphs(backend, metric, mode):
    settings = {"n_neighbors": 7, "mode": mode, "metric": metric}
    ours = KNeighborsTransformer(**settings, backend=backend)
    theirs = neighbors.KNeighborsTransformer(**settings)
    for call in (
        lambda it: it.fit_transform(POINTS[50:]),
        lambda it: it.transform(POINTS[:50]),
        lambda it: it.kneighbors_graph(n_neighbors=3, mode="distance"),
    ):
        got, want = call(ours), call(theirs)
        assert (type(got), got.shape, got.dtype) == (type(want), want.shape, want.dtype)
        np.testing.assert_equal([got.indptr, got.indices], [want.indptr, want.indices])
        np.testing.assert_allclose(got.data, want.data, atol=1e-12, equal_nan=False)


def test_each_point_is_first_among_its_duplicates():
    graph = KNeighborsTransformer(n_neighbors=3).fit_transform(np.repeat(POINTS[:20], 10, 0))
    ids = graph.indices.reshape(200, 4)
    assert graph.nnz == 800 and not graph.data.any()
    assert np.array_equal(ids[:, 0], np.arange(200)) and (ids[:, 1:] != ids[:, :1]).all()
    assert (ids // 10 == ids[:, :1] // 10).all()


@pytest.mark.parametrize(
    "points",
    [
        POINTS + 1e9,
        POINTS * 1e100,
        POINTS * 1e-100,
        POINTS + 1e9 * (np.arange(1300) % 3)[:, None],
        POINTS * np.r_[1e30, 1e25, np.ones(1298)][:, None],
        (POINTS * 1e30).astype(np.float32),
    ],
    ids=["far", "huge", "tiny", "far apart", "outliers", "huge in f32"],
)
def test_what_f32_cannot_tell_apart_is_still_right(points):
    got = KNeighborsTransformer().fit_transform(points).data.reshape(-1, 6)
    np.testing.assert_allclose(got, np.sort(cdist(points, points))[:, :6], 1e-6, equal_nan=False)


def test_a_point_of_no_length_is_at_a_cosine_distance_of_one():
    graph = KNeighborsTransformer(n_neighbors=3, metric="cosine").fit_transform(
        [[0, 0], [0, 0], [2, 0], [-1, 0]]
    )
    want = [[0, 1, 1, 1], [1, 0, 1, 1], [1, 1, 0, 2], [1, 1, 2, 0]]
    np.testing.assert_allclose(graph.toarray(), want, equal_nan=False)


@pytest.mark.parametrize(
    "settings", [{"n_neighbors": 0}, {"n_neighbors": 4}, {"mode": "l2"}, {"metric": "manhattan"}]
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        KNeighborsTransformer(**{"n_neighbors": 2, **settings}).fit_transform(POINTS[:4])
