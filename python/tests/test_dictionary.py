import signal
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch

import wgfuse

RANDOM = np.random.default_rng(0)
#: Small integers, which every back end and precision scores exactly.
ATOMS = RANDOM.integers(-4, 5, (1500, 20)).astype(np.float32)
ROWS = RANDOM.integers(-4, 5, (7, 20)).astype(np.float32)
SCORES = {"dot": ROWS @ ATOMS.T, "distance": ((ROWS[:, None] - ATOMS) ** 2).sum(2)}
BEST = np.argsort(-SCORES["dot"], axis=1, kind="stable")[:, :5]


@pytest.mark.parametrize("backend", ["cpu", "reference", "wgpu"])
@pytest.mark.parametrize("metric", ["dot", "distance"])
def test_searches_equal_sorting(backend, metric):
    dictionary = wgfuse.Dictionary(ATOMS[:1000], metric, backend)
    assert (dictionary.add(ATOMS[1000:]), len(dictionary), dictionary.backend) == (
        1000,
        1500,
        backend,
    )
    dictionary.remove(np.arange(0, 1500, 7))
    merits = SCORES[metric] * (1 if metric == "dot" else -1)
    flags, exclude = (
        np.arange(1500) % 3 > 0,
        merits.argmax(1) * [1, 1, 1, 1, 1, 1, 0] - [0, 0, 0, 0, 0, 0, 1],
    )
    allowed = flags & (np.arange(1500) % 7 > 0) & (np.arange(1500) != exclude[:, None])
    order = np.argsort(np.where(allowed, -merits, np.inf), axis=1, kind="stable")
    for allow in (
        flags,
        np.flatnonzero(flags),
        torch.from_numpy(flags),
        set(np.flatnonzero(flags).tolist()),
    ):
        scores, ids = dictionary.search(ROWS, 9, allow, exclude)
        assert (scores.dtype, ids.dtype) == (np.float32, np.int64)
        assert np.array_equal(ids, order[:, :9])
        assert np.array_equal(scores, np.take_along_axis(SCORES[metric], ids, 1))

    threshold = 60 if metric == "dot" else 150
    passes = allowed & (merits > (threshold if metric == "dot" else -threshold))
    for limit in threshold, np.full(1500, threshold):
        offsets, scores, ids = dictionary.range_search(ROWS, limit, flags, exclude)
        assert np.array_equal(np.diff(offsets), passes.sum(1)) and offsets[-1] > 20
        assert np.array_equal(
            ids, np.concatenate([row[:n] for row, n in zip(order, passes.sum(1))])
        )


def test_unused_slots_are_marked_as_in_faiss():
    scores, ids = wgfuse.Dictionary([[3, 4], [np.nan, 0]], "cosine", "cpu").search([6, 8], 3)
    assert (scores.tolist(), ids.tolist()) == ([[1, -np.inf, -np.inf]], [[0, -1, -1]])
    scores, ids = wgfuse.Dictionary(np.empty((0, 2)), "distance", "cpu").search([6, 8], 1)
    assert (scores.tolist(), ids.tolist()) == ([[np.inf]], [[-1]])
    assert wgfuse.Dictionary(ATOMS, backend="cpu").search(ROWS[:0], 4)[1].shape == (0, 4)


class Foreign:
    """It speaks only the oldest DLPack."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, stream=None):
        return self.tensor.__dlpack__()

    def __dlpack_device__(self):
        return 1, 0


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    ("convert", "precision"),
    [
        (np.asfortranarray, "f32"),
        (unaligned, "f32"),
        (np.ndarray.tolist, "f32"),
        (lambda x: x[::-1, ::-1].copy()[::-1, ::-1], "f32"),
        (lambda x: x.astype(">f8"), "f32"),
        (lambda x: x.astype(np.int8), "f32"),
        (lambda x: x.astype(">f2"), "f16"),
        (lambda x: torch.tensor(x, requires_grad=True) * 1, "f32"),
        (lambda x: torch.tensor(x).half(), "f16"),
        (lambda x: torch.tensor(x).bfloat16().T.contiguous().T, "bf16"),
        (lambda x: Foreign(torch.tensor(x).bfloat16()), "bf16"),
    ],
)
def test_any_array_will_do(convert, precision):
    dictionary = wgfuse.Dictionary(convert(ATOMS), backend="cpu")
    assert dictionary.precision == precision
    assert np.array_equal(dictionary.search(convert(ROWS), 5)[1], BEST)


def test_many_rows_are_searched_in_parts():
    count = 2**15 + 9
    dictionary, rows = wgfuse.Dictionary([[2], [1]], backend="cpu"), np.ones((count, 1))
    exclude = np.arange(count) // 3 % 2
    assert np.array_equal(dictionary.search(rows, 1, exclude=exclude)[1][:, 0], 1 - exclude)
    offsets, _, ids = dictionary.range_search(rows, 0, exclude=exclude, max_results=count)
    assert np.array_equal(offsets, np.arange(count + 1)) and np.array_equal(ids, 1 - exclude)
    with pytest.raises(wgfuse.TooManyMatches, match="max_results"):
        dictionary.range_search(rows, 0, exclude=exclude, max_results=count - 1)


def test_rows_are_converted_a_batch_at_a_time():
    rows = np.broadcast_to(np.float64(1), (2**19, 64))
    dictionary = wgfuse.Dictionary(rows[:1], backend="cpu")
    tracemalloc.start()
    scores, _ = dictionary.search(rows, 1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (scores == 64).all() and peak < rows.size


def test_files_open_and_compacting_renumbers(tmp_path):
    fixture = Path(__file__).parents[2] / "tests/fixtures/dictionary-v1-distance.safetensors"
    dictionary = wgfuse.Dictionary.load(fixture, "cpu")
    assert (dictionary.metric, dictionary.precision, dictionary.width) == ("distance", "bf16", 18)
    assert dictionary.compact().tolist() == [0, 1, *range(3, 1029)]
    dictionary.save(tmp_path / "saved")
    assert len(wgfuse.Dictionary.load(str(tmp_path / "saved"))) == 1028
    (tmp_path / "cut").write_bytes(fixture.read_bytes()[:-1])
    with pytest.raises(ValueError, match="truncated"):
        wgfuse.Dictionary.load(tmp_path / "cut")
    with pytest.raises(FileNotFoundError):
        wgfuse.Dictionary.load(tmp_path / "none")


def test_a_file_is_read_and_checked_unless_it_is_mapped(tmp_path):
    path, other = tmp_path / "file", tmp_path / "other"
    wgfuse.Dictionary(ATOMS, backend="cpu").save(path)
    read, mapped = wgfuse.Dictionary.load(path), wgfuse.Dictionary.load(path, mmap=True)
    assert np.array_equal(mapped.search(ROWS, 5)[1], BEST)
    damaged = bytearray(path.read_bytes())
    damaged[-100] ^= 1
    other.write_bytes(damaged)
    with pytest.raises(ValueError, match="checksum"):
        wgfuse.Dictionary.load(other)
    assert len(wgfuse.Dictionary.load(other, mmap=True)) == 1500

    del mapped
    path.write_bytes(b"")
    read.add(np.zeros(20))
    read.save(path)
    for each in read, wgfuse.Dictionary.load(path):
        assert len(each) == 1501 and np.array_equal(each.search(ROWS, 5)[1], BEST)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i4", "i8"])
def test_flags_that_are_not_bools_are_not_taken_for_ids(dtype):
    dictionary, flags = wgfuse.Dictionary(np.eye(4), backend="cpu"), np.array([0, 0, 1, 1], dtype)
    for search in dictionary.search, dictionary.range_search:
        with pytest.raises(ValueError, match="bools"):
            search(np.ones(4), 1, allow=flags)
    with pytest.raises(ValueError, match="not a flag for each"):
        dictionary.remove(flags)
    assert dictionary.search(np.ones(4), 3, allow=flags[1:])[1].tolist() == [[0, 1, -1]]


@pytest.mark.parametrize(
    ("error", "text", "call"),
    [
        (ValueError, "width 3", lambda d: d.search([1, 2, 3], 1)),
        (ValueError, "dimensions", lambda d: d.search(np.ones((1, 1, 2)), 1)),
        (ValueError, "k must be", lambda d: d.search([1, 2], 0)),
        (TypeError, "integer", lambda d: d.search([1, 2], 1.5)),
        (TypeError, "complex", lambda d: d.search([1j, 2], 1)),
        (TypeError, "masked", lambda d: d.add(np.ma.masked_equal([[1, 2]], 1))),
        (IndexError, "allow has -1", lambda d: d.search([1, 2], 1, allow=[-1])),
        (IndexError, "has 4294967296", lambda d: d.remove([2**32])),
        (TypeError, "whole numbers", lambda d: d.remove([0.5])),
        (ValueError, "allow has shape", lambda d: d.search([1, 2], 1, allow=[True, False])),
        (ValueError, "has 2 lists", lambda d: d.search([1, 2], 1, allow=[[0], [0]])),
        (ValueError, "each of 2 rows", lambda d: d.search(np.eye(2), 1, exclude=[[0, 0]])),
        (ValueError, "for 1 rows", lambda d: d.search([1, 2], 1, exclude=[0, 0])),
        (ValueError, "NaN", lambda d: d.range_search([1, 2], np.nan)),
        (ValueError, "metric", lambda d: wgfuse.Dictionary([[1]], "l2")),
        (ValueError, "backend", lambda d: wgfuse.Dictionary([[1]], backend="tpu")),
    ],
)
def test_bad_input_is_one_of_pythons_errors(error, text, call):
    with pytest.raises(error, match=text):
        call(wgfuse.Dictionary([[1, 2]], backend="cpu"))


def test_threads_search_while_another_adds():
    dictionary, results = wgfuse.Dictionary(ATOMS, backend="cpu"), []
    work = [lambda: results.extend(dictionary.search(ROWS, 5)[1] for _ in range(20))] * 3
    work.append(lambda: [dictionary.add(np.zeros((50, 20))) for _ in range(20)])
    threads = [threading.Thread(target=each) for each in work]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert len(results) == 60 and all(np.array_equal(ids, BEST) for ids in results)


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
def test_a_search_of_hours_needs_no_pytorch_and_answers_ctrl_c():
    script = """
import os, signal, sys, threading, numpy, wgfuse
dictionary = wgfuse.Dictionary(numpy.random.rand(200_000, 64), backend="cpu")
assert "torch" not in sys.modules
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
dictionary.search(numpy.broadcast_to(numpy.random.rand(64), (20_000_000, 64)), 1)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert done.returncode == -signal.SIGINT and b"KeyboardInterrupt" in done.stderr
