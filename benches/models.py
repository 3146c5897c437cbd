#!/usr/bin/env python3
"""Train sparse autoencoders with wgfuse and with sparsify, and print a table of their held-out FVU.

Both take the same number of Adam steps at a constant 1e-3, with 2,048 atoms, s=32 and batches of
512, and otherwise their defaults. sparsify scores both models. Each figure is the median over the
seeds. The activations are those of Python's language reference, which comes with Python.

needs: cargo build --release
       pip install torch transformers eai-sparsify
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peers import WGFUSE
from timed import sparsify_run
from vectors import DISTILGPT2, MINILM, activations, token_embeddings

ATOMS, BATCH = 2048, 512


def split(items: Any) -> tuple[Any, Any]:
    """Those to train on, and a random tenth to hold out."""
    order = torch.randperm(len(items), generator=torch.Generator().manual_seed(0))
    return items[order[len(items) // 10 :]], items[order[: len(items) // 10]]


def data_sets() -> Iterator[tuple[str, Any, Any]]:
    train, held_out = split(activations(DISTILGPT2, 3))
    yield "distilgpt2, layer 3, without first tokens", train[:, 1:], held_out[:, 1:]
    yield "the same, trained with them and scored without", train, held_out[:, 1:]
    yield "MiniLM, layer 3", *split(activations(MINILM, 3))
    yield "MiniLM's word embeddings", *split(token_embeddings(MINILM))


def ours(folder: Path, steps: int, seed: int) -> tuple[Any, float]:
    # It must be imported after timed.py, which tells it to stay on the CPU.
    from sparsify import SparseCoder

    options = f"--atoms={ATOMS} --top=32 --batch={BATCH} --steps={steps} --seed={seed}".split()
    command = [str(WGFUSE), "--json", "--backend=cpu", "train", str(folder / "train.npy"), *options]
    run = folder / "run"
    done = subprocess.run([*command, f"--out={run}", "--overwrite"], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return SparseCoder.load_from_disk(run), json.loads(done.stdout)["step_ms"]


def theirs(train: Any, steps: int, seed: int) -> tuple[Any, float]:
    torch.manual_seed(seed)
    coder, step = sparsify_run(train, ATOMS, BATCH)
    started = time.perf_counter()
    for _ in range(steps):
        step()
    return coder, 1e3 * (time.perf_counter() - started) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()

    print("| Data | FVU | sparsify's | Lower by | A step | sparsify's | Its time ÷ ours |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for title, *parts in data_sets():
        train, held_out = (part.reshape(-1, part.shape[-1]) for part in parts)
        rounds = []
        with tempfile.TemporaryDirectory() as folder:
            np.save(Path(folder) / "train.npy", train.numpy())
            for seed in range(options.seeds):
                runs = ours(Path(folder), options.steps, seed), theirs(train, options.steps, seed)
                with torch.no_grad():
                    rounds.append([x for sae, ms in runs for x in (sae(held_out).fvu.item(), ms)])
        fvu, ms, their_fvu, their_ms = map(statistics.median, zip(*rounds))
        print(
            f"| {title} | {fvu:.3f} | {their_fvu:.3f} | {1 - fvu / their_fvu:.0%} "
            f"| {ms:.1f} ms | {their_ms:.0f} ms | {their_ms / ms:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
