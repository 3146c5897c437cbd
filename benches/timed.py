"""The work that peers.py times in Python. Each run of this file times one piece of it.

Its argument is JSON: a function's name, the library whose BLAS to report, and the function's
arguments.
"""

import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

# sparsify would otherwise choose its GPU kernels wherever Triton is installed.
os.environ["SPARSIFY_DISABLE_TRITON"] = "1"

EMBEDDING = "embeddings.word_embeddings.weight"

#: B, K, P and s.
Sizes = tuple[int, int, int, int]


@dataclass
class Prepared:
    """Work that follows something which is not timed."""

    before: Callable[[], object]
    work: Callable[[], object]


def median_ms(given: Callable[[], object] | Prepared) -> float:
    """As `wgfuse bench` times: one run uncounted, then a second's worth, at least five."""
    each = given if isinstance(given, Prepared) else Prepared(lambda: None, given)
    each.before()
    each.work()
    times: list[float] = []
    while len(times) < 5 or (len(times) < 1000 and sum(times) < 1):
        each.before()
        start = time.perf_counter()
        each.work()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def torch_step(
    tensors: int, length: int, clip: bool, dtype: str = "float32"
) -> Callable[[], object]:
    import torch

    kind = getattr(torch, dtype)
    params = [torch.randn(length, dtype=kind, requires_grad=True) for _ in range(tensors)]
    for param in params:
        param.grad = torch.randn(length, dtype=kind)
    optimizer = torch.optim.AdamW(params, lr=1e-3, fused=True)

    def step() -> None:
        if clip:
            torch.nn.utils.clip_grad_norm_(params, 1.0, foreach=True)
        optimizer.step()

    return step


def model_step(library: str, model: str, clip: bool) -> Prepared:
    """AdamW on gradients that are new at each step: random ones, or a real backward pass's."""
    import torch

    import wgfuse

    if model == "gpt2":
        from transformers import GPT2Config, GPT2LMHeadModel

        network, tokens = GPT2LMHeadModel(GPT2Config()), torch.randint(50_257, (1, 16))
        params = list(network.parameters())
    else:
        params = [torch.randn(1024, requires_grad=True) for _ in range(1000)]
    optimizer: torch.optim.Optimizer = torch.optim.AdamW(params, fused=True)
    if library == "wgfuse":
        optimizer = wgfuse.optim.AdamW(params, max_grad_norm=1.0 if clip else None)

    def backward() -> None:
        optimizer.zero_grad()
        if model == "gpt2":
            network(tokens, labels=tokens).loss.backward()
        else:
            for param in params:
                param.grad = torch.randn(1024)

    def step() -> None:
        if clip and library == "torch":
            torch.nn.utils.clip_grad_norm_(params, 1.0, foreach=True)
        optimizer.step()

    return Prepared(backward, step)


def torch_sparse_step(rows: int, width: int, share: float) -> Callable[[], object]:
    """Its gradients are sorted and summed beforehand, which is its fastest case."""
    import torch

    table, count = torch.randn(rows, width, requires_grad=True), round(share * rows)
    draws = [(torch.randperm(rows)[None, :count], torch.randn(count, width)) for _ in range(4)]
    turns = itertools.cycle(
        [torch.sparse_coo_tensor(*draw, table.shape).coalesce() for draw in draws]
    )
    optimizer = torch.optim.SparseAdam([table], lr=1e-3)

    def step() -> None:
        table.grad = next(turns)
        optimizer.step()

    return step


def peer_search(library: str, sizes: Sizes) -> Callable[[], object]:
    (x, d), (rows, _, _, top) = vectors(sizes, None), sizes
    if library == "faiss":
        return searching(library, x, d, top)
    if library == "torch":
        import torch

        return lambda: (torch.from_numpy(x) @ torch.from_numpy(d).T).topk(top)
    return (lambda: d @ x[0]) if rows == 1 else (lambda: x @ d.T)


def numpy_matmul(lens: tuple[int, int, int], turns_a: bool, turns_b: bool) -> Callable[[], object]:
    (m, n, k), random = lens, np.random.default_rng(0)
    a = random.standard_normal((k, m) if turns_a else (m, k), dtype=np.float32)
    b = random.standard_normal((n, k) if turns_b else (k, n), dtype=np.float32)
    c = np.empty((m, n), np.float32)
    return lambda: np.matmul(a.T if turns_a else a, b.T if turns_b else b, out=c)


def vectors(sizes: Sizes, data: str | None) -> tuple[Any, Any]:
    """The rows and the atoms, as `wgfuse bench search` takes them from an array."""
    rows, atoms, width, _ = sizes
    if data:
        array = np.load(data).astype(np.float32)
        return array[:rows], array[:atoms]
    random = np.random.default_rng(0)
    x, d = (random.standard_normal((count, width), dtype=np.float32) for count in (rows, atoms))
    return x, d


def allowed(atoms: int, share: float) -> Any:
    return np.random.default_rng(1).permutation(atoms) < share * atoms


def python_search(sizes: Sizes, share: float) -> Callable[[], object]:
    import wgfuse

    x, d = vectors(sizes, None)
    dictionary, allow = wgfuse.Dictionary(d, backend="cpu"), allowed(len(d), share)
    return lambda: dictionary.search(x, sizes[3], allow if share < 1 else None)


def faiss_flat(
    sizes: Sizes, data: str | None, distance: bool, share: float
) -> Callable[[], object]:
    import faiss

    (x, d), top = vectors(sizes, data), sizes[3]
    index = flat("faiss", d, "distance" if distance else "dot")
    if share == 1:
        return lambda: index.search(x, top)
    bits = np.packbits(allowed(len(d), share), bitorder="little")
    return lambda: index.search(
        x, top, params=faiss.SearchParameters(sel=faiss.IDSelectorBitmap(bits))
    )


def faiss_halves(sizes: Sizes, data: str | None, opening: str | None) -> Callable[[], object]:
    """Its fp16 scalar quantiser; opened for each search, if `opening` is "read" or "mapped"."""
    import faiss

    (x, d), top = vectors(sizes, data), sizes[3]
    kind = faiss.ScalarQuantizer.QT_fp16
    index = faiss.IndexScalarQuantizer(d.shape[1], kind, faiss.METRIC_INNER_PRODUCT)
    index.add(d)
    if not opening:
        return lambda: index.search(x, top)
    folder = tempfile.TemporaryDirectory()
    faiss.write_index(index, f"{folder.name}/index")
    flags = faiss.IO_FLAG_MMAP_IFC if opening == "mapped" else 0
    return lambda: faiss.read_index(f"{folder.name}/index", flags).search(x, top)


def flat(library: str, atoms: Any, metric: str = "dot") -> Any:
    """An exact index of wgfuse's or of FAISS's. Their methods are alike."""
    if library == "wgfuse":
        import wgfuse

        return wgfuse.Dictionary(atoms, "dot" if metric == "dot" else "distance", "cpu")
    import faiss

    index = (faiss.IndexFlatIP if metric == "dot" else faiss.IndexFlatL2)(atoms.shape[1])
    index.add(atoms)
    return index


def searching(library: str, x: Any, d: Any, top: int, metric: str = "dot") -> Callable[[], object]:
    if library == "bf16":
        import torch

        rows, atoms = (torch.from_numpy(array).bfloat16() for array in (x, d))
        return lambda: (rows @ atoms.T).topk(top)
    index = flat(library, d, metric)
    # wgfuse makes its codes only for a dictionary that goes on being searched.
    for _ in range(-(-192 // (len(x) + 16))):
        index.search(x, top)
    return lambda: index.search(x, top)


def held_out(library: str, sizes: Sizes, data: str | None, metric: str) -> Callable[[], object]:
    """A search of Gaussian vectors, or of a file's for its last rows."""
    if not data:
        return searching(library, *vectors(sizes, None), sizes[3], metric)
    array = np.load(data)
    return searching(library, array[-sizes[0] :], array[: -sizes[0]], sizes[3], metric)


def awkward(library: str, work: str, sizes: Sizes) -> Callable[[], object]:
    (x, d), top = vectors(sizes, None), sizes[3]
    if work == "build":
        return lambda: flat(library, d).search(x, top)
    if work == "add":

        def add_each() -> None:
            index = flat(library, d[:0])
            for atom in d[:, None]:
                index.add(atom)

        return add_each
    if work == "range":
        # A tenth of a unit row's scores are above this.
        index, x = flat(library, d), x / np.linalg.norm(x, axis=1, keepdims=True)
        return lambda: index.range_search(x, 1.28)
    if work == "identical":
        d[::2] = x[0]
        return searching(library, x, d, top)
    points = d[d[:, 0].argsort()] if work == "sorted" else d
    return searching(library, points, points, top, "distance")


def sparsify_run(data: Any, atoms: int, batch: int) -> tuple[Any, Callable[[], None]]:
    """A new model with s=32, and what takes a step of it as sparsify's trainer does with Adam."""
    import torch
    from sparsify import SparseCoder, SparseCoderConfig

    coder = SparseCoder(data.shape[1], SparseCoderConfig(num_latents=atoms, k=32))
    coder.b_dec.data = data.mean(0)
    optimizer = torch.optim.Adam(coder.parameters(), lr=1e-3, fused=True)
    epochs = (torch.randperm(len(data)).split(batch) for _ in itertools.count())
    batches = (rows for epoch in epochs for rows in epoch if len(rows) == batch)

    def step() -> None:
        optimizer.zero_grad()
        coder(data[next(batches)]).fvu.backward()
        coder.remove_gradient_parallel_to_decoder_directions()
        optimizer.step()
        coder.set_decoder_norm_to_unit_norm()

    return coder, step


def sparsify_step(model: str) -> Callable[[], object]:
    from safetensors.torch import load_file

    return sparsify_run(load_file(model)[EMBEDDING], 4096, 1024)[1]


def mkl() -> str:
    """PyTorch's own MKL, which names its version and instructions only in its log."""
    probe = "import torch; torch.ones(64, 64) @ torch.ones(64, 64)"
    log = subprocess.check_output(["env", "MKL_VERBOSE=1", sys.executable, "-c", probe], text=True)
    banner = log.splitlines()[0]
    version, kernel = re.search(r"MKL ([\d.]+)", banner), re.search(r"AVX[\w-]*", banner)
    return f"MKL {version[1] if version else '?'} {kernel[0] if kernel else 'generic'}"


def blas(library: str) -> str:
    """The BLAS that a library has loaded, with the kernel that it chose."""
    from threadpoolctl import threadpool_info

    if library == "torch":
        import torch

        if torch.backends.mkl.is_available():
            return mkl()
    loaded = [found for found in threadpool_info() if found["user_api"] == "blas"]
    # A wheel carries a copy of its own. Libraries from conda share one.
    own = [found for found in loaded if f"{os.sep}{library}" in found["filepath"]]
    shared = [found for found in loaded if "site-packages" not in found["filepath"]]
    names = {"openblas": "OpenBLAS {version} {architecture}", "mkl": "MKL"}
    return ", ".join(
        names.get(found["internal_api"], "{internal_api}").format_map(found)
        for found in own or shared or loaded
    )


if __name__ == "__main__":
    name, library, *arguments = json.loads(sys.argv[1])
    ms = median_ms(globals()[name](*arguments))
    print(json.dumps({"median_ms": ms, "blas": library and blas(library)}))
