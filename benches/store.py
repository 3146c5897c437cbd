#!/usr/bin/env python3
"""Time own ids, filters for each row, `knn` and neighbour graphs, and print a table of ratios.

The sides of a comparison take turns, and a time is the median of its turns. FAISS's and
scikit-learn's threads sleep when idle, so that they do not slow wgfuse's turn. On a processor with
AVX-512, set OPENBLAS_CORETYPE=SkylakeX, since FAISS's OpenBLAS may not know it.

needs: pip install ./python faiss-cpu scikit-learn pynndescent
"""

import argparse
import itertools
import os
import re
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import numpy as np

import wgfuse

Work = Callable[[], object]
#: A title, wgfuse's work, and the others' by name.
Comparison = tuple[str, Work, dict[str, Work]]

RANDOM = np.random.default_rng(0)


def gaussian(rows: int, width: int) -> Any:
    return RANDOM.standard_normal((rows, width), np.float32)


def ready(atoms: Any, **options: Any) -> wgfuse.Dictionary:
    """With its codes made."""
    dictionary = wgfuse.Dictionary(atoms, backend="cpu", **options)
    dictionary.search(atoms[:200], 1)
    return dictionary


def own_ids() -> Iterator[Comparison]:
    atoms, rows = gaussian(1_000_000, 64), gaussian(256, 64)
    ids = RANDOM.permutation(1_000_000) << 30
    own, plain, small = ready(atoms, ids=ids), ready(atoms), ready(atoms[:10_000], ids=ids[:10_000])
    for some in rows[:1], rows:
        yield (
            f"1M own ids, B={len(some)} P=64 s=10",
            partial(own.search, some, 10),
            {"no ids": partial(plain.search, some, 10)},
        )

    def churn(store: wgfuse.Dictionary) -> Work:
        new = itertools.count(1, 2)

        def work() -> None:
            for each in itertools.islice(new, 100):
                store.add(rows[0], each)
                store.get(each)
                store.remove(each)

        return work

    yield "1M own ids: add, get and remove 100, one by one", churn(own), {"10,000": churn(small)}


def filters() -> Iterator[Comparison]:
    store, rows, k = ready(gaussian(100_000, 384)), gaussian(1000, 384), 10

    def dropping(places: int, passes: Callable[[Any], Any]) -> Work:
        def work() -> object:
            ids = store.search(rows, places)[1]
            return np.take_along_axis(ids, np.argsort(~passes(ids), 1, kind="stable")[:, :k], 1)

        return work

    def is_not_in(table: Any, ids: Any) -> Any:
        return (ids[..., None] != table[:, None]).all(2)

    def is_owned(owners: Any, askers: Any, ids: Any) -> Any:
        return owners[ids] == askers[:, None]

    for count in 5, 100:
        table = store.search(rows, 2 * count)[1][:, ::2]
        yield (
            f"each of 1,000 queries excludes {count}, K=100,000 P=384 s=10",
            partial(store.search, rows, k, exclude=table.tolist()),
            {"fetch and drop": dropping(k + count, partial(is_not_in, table))},
        )
    for tenants in 2, 10, 100:
        owners, askers = RANDOM.integers(tenants, size=100_000), RANDOM.integers(tenants, size=1000)
        owned = [np.flatnonzero(owners == tenant) for tenant in range(tenants)]
        yield (
            f"the same queries, from {tenants} tenants",
            partial(store.search, rows, k, allow=[owned[asker] for asker in askers]),
            {
                "fetch twice the need and drop": dropping(
                    2 * k * tenants, partial(is_owned, owners, askers)
                )
            },
        )


def one_search() -> Iterator[Comparison]:
    import faiss

    atoms, rows = gaussian(100_000, 384), gaussian(4096, 384)
    dot = faiss.METRIC_INNER_PRODUCT
    yield (
        "knn, B=1 K=100,000 P=384 s=10",
        lambda: wgfuse.knn(rows[:1], atoms, 10, backend="cpu"),
        {"faiss.knn": lambda: faiss.knn(rows[:1], atoms, 10, dot)},
    )
    built = ready(atoms)
    yield (
        "knn, B=4,096",
        lambda: wgfuse.knn(rows, atoms, 10, backend="cpu"),
        {
            "faiss.knn": lambda: faiss.knn(rows, atoms, 10, dot),
            "a built dictionary": lambda: built.search(rows, 10),
        },
    )


def graphs(sizes: list[int]) -> Iterator[Comparison]:
    from pynndescent import PyNNDescentTransformer
    from sklearn.datasets import make_blobs
    from sklearn.neighbors import KNeighborsTransformer

    ours = wgfuse.neighbors.KNeighborsTransformer(n_neighbors=15, backend="cpu")
    others = {
        "pynndescent": PyNNDescentTransformer(n_neighbors=15, n_jobs=-1),
        "scikit-learn": KNeighborsTransformer(n_neighbors=15, algorithm="brute", n_jobs=-1),
    }
    # This compiles it.
    others["pynndescent"].fit_transform(gaussian(5000, 50))
    for size in sizes:
        points = make_blobs(size, 50, centers=30, center_box=(-2, 2), random_state=0)[0].astype(
            "f4"
        )
        yield (
            f"a graph of {size:,}×50 in 30 clusters, with 15 neighbours",
            partial(ours.fit_transform, points),
            {
                name: partial(other.fit_transform, points)
                for name, other in others.items()
                if size == sizes[0] or name == "pynndescent"
            },
        )


def medians(sides: list[Work]) -> list[float]:
    """In milliseconds, of at least three turns and at least five seconds."""
    times: list[list[float]] = [[] for _ in sides]
    while len(times[0]) < 3 or sum(map(sum, times)) < 5:
        for side, own in zip(sides, times):
            start = time.perf_counter()
            side()
            own.append(time.perf_counter() - start)
    return [1000 * statistics.median(own) for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="ids, filters, knn or graphs")
    parser.add_argument("--points", type=int, nargs="+", default=[100_000], help="in each graph")
    options = parser.parse_args()
    groups = {
        "ids": own_ids(),
        "filters": filters(),
        "knn": one_search(),
        "graphs": graphs(options.points),
    }
    print("| Workload | wgfuse | Beside | Speed-up |\n|---|--:|---|--:|")
    for name, group in groups.items():
        for title, work, others in group if re.search(options.only, name) else ():
            ours, *times = medians([work, *others.values()])
            shown = [f"{ms:,.0f} ms" if ms >= 100 else f"{ms:.3g} ms" for ms in (ours, *times)]
            beside = "; ".join(f"{other} {ms}" for other, ms in zip(others, shown[1:]))
            ratios = "; ".join(f"{ms / ours:.2f}" for ms in times)
            print(f"| {title} | {shown[0]} | {beside} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
