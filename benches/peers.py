#!/usr/bin/env python3
"""Time wgfuse beside PyTorch, FAISS and NumPy, and print a table of ratios.

Each comparison takes turns, several rounds over, so that a noisy machine slows all sides alike. A
time is the median of the rounds' medians. Everything uses all cores. OpenBLAS picks a slow kernel
on processors that are newer than it, and its threads can fight OpenMP's, so each peer is first
tried on every kernel that fits and with either pool held back, and then timed at its fastest.

needs: cargo build --release
       pip install ./python torch faiss-cpu safetensors eai-sparsify threadpoolctl py-cpuinfo
"""

import argparse
import itertools
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from timed import EMBEDDING, Sizes

HERE = Path(__file__).resolve().parent
WGFUSE = HERE.parent / "target/release/wgfuse"

#: OpenBLAS's kernels for x86-64, and the processor flag that each needs.
KERNELS = {"SkylakeX": "avx512vl", "Haswell": "avx2"}

#: Ways to keep OpenMP's idle threads from spinning on the cores that OpenBLAS's need.
THREADINGS = [
    [],
    ["OMP_WAIT_POLICY=passive"],
    ["OMP_NUM_THREADS=1", f"OPENBLAS_NUM_THREADS={os.cpu_count()}"],
]

OPENINGS = {"read": ["--open"], "mapped": ["--open", "--mmap"]}

Command = list[str]


@dataclass
class Side:
    """A command that prints JSON, and the field of it that is a time in milliseconds."""

    command: Command
    field: str = "median_ms"
    #: What the time is divided by, to compare workloads of different sizes.
    per: float = 1.0
    #: The library whose matrix product it spends its time in, if any.
    blas_of: str | None = None


@dataclass
class Comparison:
    title: str
    ours: Side
    peers: dict[str, Side]


def peer(function: str, *arguments: object, blas_of: str | None = None) -> Side:
    """Each peer gets a process to itself, since idle thread pools spin and slow their rivals."""
    command = [sys.executable, str(HERE / "timed.py"), json.dumps([function, blas_of, *arguments])]
    return Side(command, blas_of=blas_of)


def at_its_best(name: str, side: Side, flags: list[str]) -> tuple[str, Side]:
    """A peer on its fastest kernel, and its name with that kernel's."""
    if not side.blas_of:
        return name, side
    first = run(tuple(side.command))["blas"]
    if "OpenBLAS" not in first:
        return f"{name} ({first})", side
    forced = [[f"OPENBLAS_CORETYPE={kernel}"] for kernel, flag in KERNELS.items() if flag in flags]
    command = side.command
    for settings in (THREADINGS, [[], *forced]):
        commands = [["env", *setting, *command] for setting in settings]
        trials = [(run(tuple(command)), command) for command in commands * 2]
        result, command = min(trials, key=lambda trial: trial[0]["median_ms"])
    return f"{name} ({result['blas']})", replace(side, command=command)


def bench(backend: str, *arguments: object) -> Command:
    return [str(WGFUSE), "--json", "--backend", backend, "bench", *map(str, arguments)]


def step(backend: str, tensors: int, length: int, *options: str) -> Command:
    return bench(backend, "step", "--tensors", tensors, "--len", length, *options)


def search(backend: str, sizes: Sizes, *options: str) -> Command:
    flags = [f"--{flag}={size}" for flag, size in zip(("rows", "atoms", "width", "top"), sizes)]
    return bench(backend, "search", *flags, *options)


def shown(ms: float) -> str:
    return f"{ms:,.0f} ms" if ms >= 100 else f"{ms:.3g} ms"


def titled(sizes: Sizes) -> str:
    return "B={:,} K={:,} P={:,} s={}".format(*sizes)


def steps() -> Iterator[Comparison]:
    large = 1 << 24
    for rule in (
        "adamw",
        "adam",
        "amsgrad",
        "sgd",
        "momentum",
        "adagrad",
        "rmsprop",
        "lion",
        "lamb",
    ):
        ours = step("cpu", 1, large, "--rule", rule)
        peers = {"plain loop": Side(ours, "plain_loop_ms")}
        if rule == "adamw":
            peers["PyTorch fused"] = peer("torch_step", 1, large, False)
        yield Comparison(f"cpu {rule}, 1 × 16M", Side(ours), peers)
    for state in ("bf16", "int8"):
        ours = step("cpu", 1, large, "--state", state)
        peers = {"PyTorch fused, f32": peer("torch_step", 1, large, False)}
        yield Comparison(f"cpu adamw, {state} state, 1 × 16M", Side(ours), peers)
    yield Comparison(
        "cpu adamw, everything bf16, 1 × 16M",
        Side(step("cpu", 1, large, "--state=bf16", "--weights=bf16", "--gradients=bf16")),
        {
            "PyTorch fused, f32": peer("torch_step", 1, large, False),
            "bf16": peer("torch_step", 1, large, False, "bfloat16"),
        },
    )
    table = step("cpu", 1, 1_000_000 * 48, "--rule=adam")
    for share, way in ((0.1, "mask"), (0.1, "indices"), (0.5, "mask"), (1, "mask")):
        peers = {"dense": Side(table)}
        if share == 0.1:
            peers["SparseAdam"] = peer("torch_sparse_step", 1_000_000, 48, share)
        ours = [*table, "--width=48", f"--active={share}", *["--indices"] * (way == "indices")]
        title = f"cpu adam, 1M rows of 48, {share:.0%} active by {way}"
        yield Comparison(title, Side(ours), peers)
    ours = step("wgpu", 1, large)
    peers = {"plain shader": Side(ours, "plain_loop_ms")}
    yield Comparison("wgpu adamw, 1 × 16M", Side(ours), peers)
    for state in ("bf16", "int8"):
        ours, peers = (
            step("wgpu", 1, large, "--state", state),
            {"f32": Side(step("wgpu", 1, large))},
        )
        yield Comparison(f"wgpu adamw, {state} state, 1 × 16M", Side(ours), peers)
    for tensors, length, clip in ((1000, 1024, False), (1, large, True), (1000, 1024, True)):
        yield Comparison(
            f"cpu adamw{', clipped' * clip}, {tensors:,} × {length:,}",
            Side(step("cpu", tensors, length, *["--clip"] * clip)),
            {"PyTorch fused": peer("torch_step", tensors, length, clip)},
        )
    for backend in ("cpu", "wgpu"):
        yield Comparison(
            f"{backend} adamw, 100,000 × 1,024, for each 1,000",
            Side(step(backend, 100_000, 1024), per=100),
            {
                "1,000 × 1,024": Side(step(backend, 1000, 1024)),
                "1,000 × 102,400, for each 100th": Side(step(backend, 1000, 102_400), per=100),
            },
        )
    yield Comparison(
        "wgpu adamw, 1,000 × 1,024",
        Side(step("wgpu", 1000, 1024)),
        {"1 × 1,024,000": Side(step("wgpu", 1, 1_024_000))},
    )


def searches() -> Iterator[Comparison]:
    """From Rust."""
    wide, narrow, single = (256, 32_768, 768, 32), (1024, 49_152, 128, 8), (1, 100_000, 384, 10)

    def peers(sizes: Sizes, *libraries: str) -> dict[str, Side]:
        names = {"faiss": "FAISS", "torch": "PyTorch", "numpy": "NumPy's bare product"}
        return {names[name]: peer("peer_search", name, sizes, blas_of=name) for name in libraries}

    for sizes, other in ((wide, "torch"), (single, "numpy")):
        ours = Side(search("cpu", sizes))
        yield Comparison(f"cpu search {titled(sizes)}", ours, peers(sizes, "faiss", other))
    ours = Side(search("cpu", wide, "--no-screen"))
    yield Comparison(f"cpu search, no screen, {titled(wide)}", ours, peers(wide, "faiss"))
    for sizes in (wide, narrow):
        for data in ("equal", "ascending"):
            command = search("cpu", sizes, "--data", data)
            plain = {"no screen": Side([*command, "--no-screen"])}
            yield Comparison(f"cpu search, {data} scores, {titled(sizes)}", Side(command), plain)
    ours = Side(search("wgpu", wide))
    yield Comparison(f"wgpu search {titled(wide)}", ours, peers(wide, "numpy"))
    for sizes in ((8, 131_072, 256, 10), (256, 65_536, 384, 10)):
        command = search("wgpu", sizes)
        plain = {"no screen": Side([*command, "--no-screen"])}
        yield Comparison(f"wgpu search {titled(sizes)}", Side(command), plain)


def products() -> Iterator[Comparison]:
    """From Rust. Each is beside a search of as many multiplications, or NumPy's product."""
    wide, gradient = (256, 8192, 768), (64, 64, 65_536)
    for name, a, b in (("A·B", 0, 0), ("A·Bᵀ", 0, 1), ("Aᵀ·B", 1, 0), ("Aᵀ·Bᵀ", 1, 1)):
        transposes = ["--transpose-a"] * a + ["--transpose-b"] * b
        for backend, (m, n, k) in itertools.product(("wgpu", "cpu"), (wide, gradient)):
            if (m, n, k) == gradient and name != "Aᵀ·B":
                continue
            ours = bench(backend, "matmul", f"--rows={m}", f"--columns={n}", f"--terms={k}")
            plain = search(backend, (*wide, 1), "--no-screen", "--resident")
            peers = {"the search": Side(plain, per=math.prod(wide) / (m * n * k))}
            if backend == "cpu":
                peers = {"NumPy": peer("numpy_matmul", (m, n, k), a, b, blas_of="numpy")}
            title = f"{backend} matmul {name}, {m:,} × {n:,} of {k:,} terms"
            yield Comparison(title, Side(ours + transposes), peers)


def beside_faiss(folder: Path | None, flags: list[str]) -> Iterator[Comparison]:
    """Both from Python. PyTorch's bf16, which is not exact, joins where it has instructions."""
    gaussian = (256, 32_768, 768, 32), (1024, 49_152, 128, 8), (512, 200_000, 384, 10)
    sets: list[tuple[str, Sizes, str | None]] = [("Gaussian", sizes, None) for sizes in gaussian]
    for file in sorted(folder.glob("*.npy")) if folder else []:
        count, width = np.load(file, mmap_mode="r").shape
        sets.append((file.stem, (256, count - 256, width, 32 if width > 512 else 10), str(file)))
    for name, sizes, data in sets:
        ours, bf16 = (peer("held_out", it, sizes, data, "dot") for it in ("wgfuse", "bf16"))
        peers = {"FAISS": peer("held_out", "faiss", sizes, data, "dot", blas_of="faiss")}
        if {"avx512_bf16", "amx_bf16", "bf16"} & set(flags):
            peers["PyTorch in bf16"] = bf16
        yield Comparison(f"batch search, {name}, {titled(sizes)}", ours, peers)


def awkward_shapes() -> Iterator[Comparison]:
    def alone(function: str, *arguments: object) -> Side:
        pools = [f"{pool}_NUM_THREADS=1" for pool in ("RAYON", "OMP", "OPENBLAS")]
        return Side(["env", *pools, *peer(function, *arguments).command])

    def both(title: str, function: str, *arguments: object) -> Comparison:
        ours, theirs = (alone(function, it, *arguments) for it in ("wgfuse", "faiss"))
        return Comparison(f"one thread, {title}", ours, {"FAISS": theirs})

    for atoms, width in ((8, 2), (8, 50), (64, 16), (256, 32), (1024, 2), (1024, 8), (1024, 50)):
        sizes = (30_000, atoms, width, 1)
        yield both(f"k-means' assignment, {titled(sizes)}", "held_out", sizes, None, "distance")
    table, large = (1, 30_522, 384, 10), (1, 100_000, 384, 10)
    yield both(f"build and search, {titled(table)}", "awkward", "build", table)
    yield both("2,000 adds of one vector, P=384", "awkward", "add", (1, 2000, 384, 1))
    yield both(f"half the vectors identical, {titled(large)}", "awkward", "identical", large)
    long = (1, 30_522, 384, 1000)
    yield both(titled(long), "held_out", long, None, "dot")
    matches = "a range search that finds a tenth, B=1 K=100,000 P=128"
    yield both(matches, "awkward", "range", (1, 100_000, 128, 1))
    graphs = (alone("awkward", "wgfuse", it, (1, 30_000, 2, 15)) for it in ("sorted", "shuffled"))
    title = "one thread, a graph of 30,000 sorted points, P=2 s=15"
    yield Comparison(title, next(graphs), {"shuffled": next(graphs)})


def collections(data: str | None) -> Iterator[Comparison]:
    """Distances, filters, halves and files; on Gaussian vectors, or on those of an npy file."""
    wide, single, name, source = (256, 32_768, 768, 32), (1, 1_000_000, 384, 10), "collection", []
    if data:
        count, width = np.load(data, mmap_mode="r").shape
        wide, single = (256, count, width, 32), (1, count, width, 10)
        name, source = "embeddings", ["--data", data]

    for distance, share in ((False, 1), (True, 1), (False, 0.5), (False, 0.01)):
        options = ["--distance"] * distance + [f"--allow={share}"] * (share < 1)
        how = "by distance" if distance else f"{share:.0%} allowed" if share < 1 else "by value"
        flat = peer("faiss_flat", wide, data, distance, share, blas_of="faiss" * (share == 1))
        ours = Side(search("cpu", wide, *source, *options))
        yield Comparison(f"cpu {name}, {how}, {titled(wide)}", ours, {"FAISS": flat})

    halves, title = search("cpu", single, *source, "--precision=f16"), f"f16, {titled(single)}"
    quantiser = {"FAISS fp16": peer("faiss_halves", single, data, None)}
    yield Comparison(f"cpu {name}, {title}", Side(halves), quantiser)
    for way, flags in OPENINGS.items():
        opened = {"FAISS fp16": peer("faiss_halves", single, data, way)}
        yield Comparison(f"cpu {name}, {way} and searched, {title}", Side(halves + flags), opened)
    if not data:
        append = bench("cpu", "append", "--atoms=100000", "--width=384", "--precision=f16")
        at_once = {"one build": Side([*append, "--batch=100000"])}
        yield Comparison(
            f"cpu {name}, 1,000 appends of 100", Side([*append, "--batch=100"]), at_once
        )


def from_python() -> Iterator[Comparison]:
    for model, title in (
        ("small", "1,000 × 1,024, new gradients"),
        ("gpt2", "GPT-2, after backward"),
    ):
        for clip in (False, True):
            ours, theirs = (
                peer("model_step", library, model, clip) for library in ("wgfuse", "torch")
            )
            yield Comparison(
                f"Python adamw{', clipped' * clip}, {title}", ours, {"PyTorch fused": theirs}
            )
    for sizes in ((256, 32_768, 768, 32), (1, 100_000, 384, 10)):
        for share in (1, 0.5, 0.01):
            rust = search("cpu", sizes, *[f"--allow={share}"] * (share < 1))
            title = f"Python search, {share:.0%} allowed, {titled(sizes)}"
            yield Comparison(title, peer("python_search", sizes, share), {"Rust": Side(rust)})


def training(minilm: str | None, folder: str) -> Iterator[Comparison]:
    if minilm:
        options = f"--atoms=4096 --top=32 --steps=100 --overwrite --out={folder}".split()
        ours = [str(WGFUSE), "--json", "--backend=cpu", "train", f"{minilm}:{EMBEDDING}", *options]
        yield Comparison(
            "cpu training step, MiniLM's embedding, B=1,024 K=4,096 s=32",
            Side(ours, "step_ms"),
            {"sparsify": peer("sparsify_step", minilm, blas_of="torch")},
        )


def memory() -> str:
    """The bytes of a dictionary of halves, as a multiple of those of its atoms."""
    sizes = (1, 1_000_000, 384, 10)
    commands = (
        search("cpu", sizes, "--precision=f16", "--runs=1", *more) for more in ([], ["--no-screen"])
    )
    on, off = (
        run(tuple(each))["dictionary_bytes"] / (2 * sizes[1] * sizes[2]) for each in commands
    )
    return f"1M × 384 in f16 takes {on:.2f}× its atoms with the screen, and {off:.2f}× without."


def run(command: tuple[str, ...]) -> Any:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def measure(sides: list[Side], rounds: int) -> list[float]:
    commands = dict.fromkeys(tuple(side.command) for side in sides)
    results: list[dict[tuple[str, ...], Any]] = [
        {command: run(command) for command in commands} for _ in range(rounds)
    ]
    return [
        statistics.median(result[tuple(side.command)][side.field] for result in results) / side.per
        for side in sides
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minilm", metavar="FILE", help="all-MiniLM-L6-v2's model.safetensors")
    parser.add_argument("--embeddings", metavar="FILE", help="sentence embeddings, as an npy file")
    parser.add_argument("--vectors", metavar="FOLDER", type=Path, help="from vectors.py")
    parser.add_argument("--only", default="", metavar="REGEX", help="rows whose titles match")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    from cpuinfo import get_cpu_info

    cpu = get_cpu_info()
    engine = run((str(WGFUSE), "--json", "--backend=cpu", "devices"))["engine"]
    model = f"family {cpu.get('family')}, model {cpu.get('model')}"
    print(f"{os.cpu_count()} cores of {cpu.get('brand_raw')} ({model}); wgfuse on {engine}")
    folder, flags = tempfile.TemporaryDirectory(), cpu.get("flags", [])
    real = collections(options.embeddings) if options.embeddings else ()
    tables = {
        "Steps": steps(),
        "Batches": beside_faiss(options.vectors, flags),
        "Awkward shapes": awkward_shapes(),
        "Searches": searches(),
        "Matrix products": products(),
        "Collections": itertools.chain(collections(None), real),
        "From Python": from_python(),
        "Training": training(options.minilm, folder.name),
    }
    for heading, table in tables.items():
        if chosen := [
            comparison for comparison in table if re.search(options.only, comparison.title)
        ]:
            print(
                f"\n### {heading}\n\n| Workload | wgfuse | Beside | Speed-up |\n|---|--:|---|--:|"
            )
        for comparison in chosen:
            peers = dict(at_its_best(name, side, flags) for name, side in comparison.peers.items())
            ours, *times = measure([comparison.ours, *peers.values()], options.rounds)
            beside = "; ".join(f"{name} {shown(ms)}" for name, ms in zip(peers, times))
            ratios = "; ".join(f"{ms / ours:.2f}" for ms in times)
            print(f"| {comparison.title} | {shown(ours)} | {beside} | {ratios} |", flush=True)
    if re.search(options.only, "cpu collection, memory"):
        print(f"\n{memory()}")


if __name__ == "__main__":
    main()
