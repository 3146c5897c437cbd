#!/usr/bin/env python3
"""Search many shapes on one thread, and print those where wgfuse does worst.

Each is beside the faster of FAISS's flat index and NumPy's product with a partition. They take
turns in one process, which is fair since no pool has threads to spin.

needs: pip install ./python faiss-cpu
"""

import argparse
import itertools
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

for pool in ("RAYON", "OMP", "OPENBLAS"):
    os.environ[f"{pool}_NUM_THREADS"] = "1"

import numpy as np  # noqa: E402
from peers import shown, titled  # noqa: E402
from timed import Sizes, searching, vectors  # noqa: E402

ROWS, ATOMS = (1, 3, 16, 512), (100, 2000, 50_000)
WIDTHS, TOPS = (2, 16, 128, 768), (1, 10, 1000)


def with_numpy(x: Any, d: Any, top: int) -> object:
    scores = x @ d.T
    if top == 1:
        best = scores.argmax(1)[:, None]
        return np.take_along_axis(scores, best, 1), best
    best = np.argpartition(scores, -top, 1)[:, -top:]
    kept = np.take_along_axis(scores, best, 1)
    order = np.argsort(-kept, 1)
    return np.take_along_axis(kept, order, 1), np.take_along_axis(best, order, 1)


def medians_ms(sizes: Sizes, seconds: float) -> dict[str, float]:
    (x, d), top = vectors(sizes, None), sizes[3]
    sides: dict[str, Callable[[], object]] = {
        "wgfuse": searching("wgfuse", x, d, top),
        "FAISS": searching("faiss", x, d, top),
        "NumPy": lambda: with_numpy(x, d, top),
    }
    times: dict[str, list[float]] = {name: [] for name in sides}
    end = time.perf_counter() + seconds
    while len(times["wgfuse"]) < 3 or time.perf_counter() < end:
        for name, work in sides.items():
            start = time.perf_counter()
            work()
            times[name].append(time.perf_counter() - start)
    return {name: 1e3 * statistics.median(each) for name, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--show", type=int, default=10, help="how many of the worst [10]")
    parser.add_argument("--seconds", type=float, default=0.2, help="for each shape [0.2]")
    options = parser.parse_args()

    results = []
    for sizes in itertools.product(ROWS, ATOMS, WIDTHS, TOPS):
        if sizes[3] <= sizes[1]:
            times = medians_ms(sizes, options.seconds)
            ours = times.pop("wgfuse")
            ms, name = min((ms, name) for name, ms in times.items())
            results.append((ms / ours, sizes, ours, f"{name} {shown(ms)}"))
    results.sort()
    print("| Shape | wgfuse | The faster peer | Speed-up |\n|---|--:|---|--:|")
    for ratio, sizes, ours, theirs in results[: options.show]:
        print(f"| {titled(sizes)} | {shown(ours)} | {theirs} | {ratio:.2f} |")
    ratios = [result[0] for result in results]
    ahead, median = sum(ratio >= 1 for ratio in ratios), statistics.median(ratios)
    print(f"\nwgfuse is ahead on {ahead} of {len(ratios)} shapes, by a median of {median:.2f}.")


if __name__ == "__main__":
    main()
