import copy
import inspect
import pickle
import tracemalloc

import numpy as np
import pytest
import torch

import wgfuse

RANDOM = np.random.default_rng(0)
ATOMS = RANDOM.integers(-4, 5, (1500, 20)).astype(np.float32)
ROWS = RANDOM.integers(-4, 5, (6, 20)).astype(np.float32)
IDS = 2**53 - 1 - RANDOM.permutation(1500) * 2**40


def best(passes, k):
    """The ids that sorting gives, among the atoms that pass for each row."""
    order = np.argsort(np.where(passes, -ROWS @ ATOMS.T, np.inf), axis=1, kind="stable")[:, :k]
    return np.where(np.take_along_axis(passes | np.zeros((6, 1), bool), order, 1), IDS[order], -1)


@pytest.mark.parametrize("backend", ["cpu", "reference", "wgpu"])
def test_ids_outlast_every_change(backend, tmp_path):
    store = wgfuse.Dictionary(np.empty((0, 20)), backend=backend)
    assert store.add(-ATOMS, IDS) is None and store.has_ids and store.backend == backend
    store.update(IDS[::-1], ATOMS[::-1])
    store.remove({*IDS[::3].tolist(), 5})
    live, flags = np.arange(1500) % 3 > 0, RANDOM.random(1500) < 0.5
    for change in store.compact, lambda: store.save(tmp_path / "store"), store.compact:
        assert len(store) == 1000 and np.array_equal(store.ids, IDS[live])
        assert np.array_equal(store.get(IDS[live]), ATOMS[live])
        assert np.array_equal(store.search(ROWS, 9)[1], best(live, 9))
        assert np.array_equal(store.search(ROWS, 9, flags[live])[1], best(live & flags, 9))
        passing = live & (ROWS @ ATOMS.T > 80)
        assert np.array_equal(store.search(ROWS, 9, threshold=80)[1], best(passing, 9))
        assert set(store.range_search(ROWS, 80)[2]) == set(IDS[passing.any(0)]) != set()
        change()
    assert np.array_equal(wgfuse.Dictionary.load(tmp_path / "store").ids, store.compact())
    assert [each in store for each in (IDS[1], IDS[0], -1, "a")] == [True, False, False, False]
    assert store.get(IDS[1]).shape == (20,) and store.get([]).shape == (0, 20)


def test_lists_for_each_row_come_in_any_form():
    store = wgfuse.Dictionary(ATOMS, backend="cpu", ids=IDS)
    passes = RANDOM.random((6, 1500)) < np.array([[0.5], [0], [0.003], [0.1], [1], [0.5]])
    lists = [IDS[row] for row in passes]
    for given in (
        lists,
        tuple(row.tolist() for row in lists),
        [set(row.tolist()) for row in lists],
        [torch.from_numpy(row) for row in lists],
        [row.astype(np.uint64) for row in lists],
        np.array(lists, object),
        np.where(passes, IDS, -1),
    ):
        assert np.array_equal(store.search(ROWS, 8, allow=given)[1], best(passes, 8))
        assert np.array_equal(store.search(ROWS, 8, exclude=given)[1], best(~passes, 8))
    assert np.array_equal(store.search(ROWS, 8, [lists[0]] * 6)[1], best(passes[0], 8))


def test_lists_follow_their_rows_through_the_batches():
    store, rows = wgfuse.Dictionary([[1], [2], [3]], backend="cpu"), np.arange(70_000)
    found = store.search(np.ones((70_000, 1)), 1, np.c_[rows % 3, (rows + 1) % 3], rows % 3)
    assert np.array_equal(found[1][:, 0], (rows + 1) % 3)


@pytest.mark.parametrize(
    ("error", "text", "call"),
    [
        (ValueError, "more than once", lambda d: d.add(np.eye(2), [3, 3])),
        (ValueError, "has already", lambda d: d.add(np.eye(2), [3, 7])),
        (ValueError, "not -1", lambda d: d.add(np.eye(2), [3, -1])),
        (ValueError, str(2**53), lambda d: d.add(np.eye(2), [3, 2**53])),
        (ValueError, str(2**70), lambda d: d.remove([7, 2**70])),
        (TypeError, "whole numbers", lambda d: d.add(np.eye(2), [3, 4.5])),
        (TypeError, "whole numbers", lambda d: d.add(np.eye(2), ["a", "b"])),
        (TypeError, "not bools", lambda d: d.search([1, 0], 1, [[True]])),
        (ValueError, str(2**63), lambda d: d.add(np.eye(2), [2**63, 8])),
        (TypeError, "no order", lambda d: d.add(np.eye(2), {3, 4})),
        (TypeError, "no order", lambda d: d.update({7}, [1, 1])),
        (TypeError, "no order", lambda d: d.get({7})),
        (TypeError, "no order", lambda d: d.search([1, 0], 1, exclude={7})),
        (TypeError, "no order", lambda d: wgfuse.Dictionary(np.eye(2), ids={3, 4})),
        (TypeError, "keys must be strings", lambda d: setattr(d, "metadata", [{"a": {7: "b"}}])),
        (ValueError, "must be given", lambda d: d.add(np.eye(2))),
        (ValueError, "1 ids for 2", lambda d: d.add(np.eye(2), [3])),
        (ValueError, "1 ids for 2", lambda d: wgfuse.Dictionary(np.eye(2), ids=[3])),
        (KeyError, "the id 3", lambda d: d.update([7, 3], np.eye(2))),
        (KeyError, "the id 3", lambda d: d.get([3])),
        (ValueError, "not -2", lambda d: d.search([1, 0], 1, exclude=[[-2]])),
        (TypeError, "JSON", lambda d: setattr(d, "metadata", {1})),
        (ValueError, "not JSON", lambda d: setattr(d, "metadata", [np.nan])),
        (ValueError, "precision", lambda d: wgfuse.Dictionary([[1]], precision="int8")),
    ],
)
def test_bad_input_changes_nothing(error, text, call):
    store = wgfuse.Dictionary([[1, 2]], backend="cpu", ids=[7])
    before = pickle.dumps(store)
    with pytest.raises(error, match=text):
        call(store)
    assert pickle.dumps(store) == before


def test_metadata_and_settings_survive_a_file_and_a_pickle(tmp_path):
    store = wgfuse.Dictionary(ATOMS, "cosine", "cpu", ids=IDS, precision="f16", screen=False)
    assert store.metadata is None
    store.metadata = given = {"model": "naïve", "texts": []}
    store.metadata["texts"].append(2**70)
    given["texts"].append("\ud83d")
    store.save(tmp_path / "store")
    assert (tmp_path / "store").stat().st_size < 1500 * (2 * 20 + 8 + 8) + 1000
    loaded = wgfuse.Dictionary.load(tmp_path / "store", "cpu")
    for each in loaded, pickle.loads(pickle.dumps(store)), copy.copy(store):
        assert each.metadata == {"model": "naïve", "texts": [2**70, "\ud83d"]} and repr(
            each
        ) == repr(store)
        np.testing.assert_equal(each.search(ROWS, 5), store.search(ROWS, 5))
        units = ATOMS / np.linalg.norm(ATOMS, axis=1, keepdims=True)
        np.testing.assert_allclose(each.get(IDS), units, atol=1e-6)
        each.remove(IDS)
    assert len(store) == 1500


@pytest.mark.parametrize("backend", ["cpu", "wgpu"])
@pytest.mark.parametrize("metric", ["dot", "cosine", "distance"])
def test_knn_equals_a_dictionary(backend, metric):
    forms = (
        ATOMS,
        ATOMS.astype("f2"),
        ATOMS.astype("f8"),
        ATOMS[::2],
        ATOMS[:0],
        torch.tensor(ATOMS),
    )
    for atoms, rows in zip(forms * 2, [ROWS[0]] * 6 + [ATOMS[:250]] * 6):
        want = wgfuse.Dictionary(atoms, metric, backend).search(rows, 4)
        np.testing.assert_equal(wgfuse.knn(rows, atoms, 4, metric, backend), want)


def test_knn_copies_no_atoms(monkeypatch):
    atoms = np.ones((100_000, 64), np.float32)
    atoms.flags.writeable = False
    monkeypatch.delattr(wgfuse._native, "Dictionary")
    tracemalloc.start()
    assert wgfuse.knn(atoms[0], atoms, 2, backend="cpu")[1].tolist() == [[0, 1]]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


def test_help_is_readable():
    for _, method in inspect.getmembers(wgfuse.Dictionary, inspect.isroutine):
        assert not inspect.isfunction(method) or len(str(inspect.signature(method))) < 250
