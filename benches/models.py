#!/usr/bin/env python3
"""Train sparse autoencoders with wgfuse, sparsify and SAELens, and print held-out FVUs and times.

All warm up for a tenth of the steps and then decay linearly, except Signum, which has no schedule.
Each side is tried at three learning rates on the first seed, and takes its best for the others.
Each figure is the median over the seeds. Every model is scored by wgfuse, from the folder that its
maker saved, and SAELens checks wgfuse's output on its export.

needs: pip install ./python torch transformers eai-sparsify sae-lens
"""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from vectors import MINILM, activations, docstrings, reference

import wgfuse

os.environ["SPARSIFY_DISABLE_TRITON"] = "1"
TOP, RATES = 32, [1e-3, 3e-3, 1e-2]


@dataclass(frozen=True)
class Job:
    rows: Any
    atoms: int
    batch: int
    steps: int
    seed: int
    lr: float
    out: Path

    @property
    def warm_up(self) -> int:
        return self.steps // 10

    def batches(self) -> Iterator[Any]:
        torch.manual_seed(self.seed)
        epochs = (torch.randperm(len(self.rows)).split(self.batch) for _ in itertools.count())
        return (self.rows[it] for epoch in epochs for it in epoch if len(it) == self.batch)


def ours(architecture: str, job: Job) -> None:
    sizes = {"atoms": job.atoms, "top": TOP, "batch": job.batch, "steps": job.steps}
    how: dict[str, Any] = {"architecture": architecture, "schedule": "linear", "backend": "cpu"}
    how |= {"lr": job.lr, "warm_up": job.warm_up, "seed": job.seed}
    wgfuse.train(job.rows, out=job.out, progress=False, **sizes, **how)


def sparsify(optimizer_name: str, job: Job) -> None:
    """The steps of its trainer, which cannot be given activations."""
    from schedulefree import ScheduleFreeWrapper
    from sparsify import SparseCoder, SparseCoderConfig
    from sparsify.sign_sgd import SignSGD

    batches = job.batches()
    coder = SparseCoder(job.rows.shape[1], SparseCoderConfig(num_latents=job.atoms, k=TOP))
    coder.b_dec.data = job.rows.mean(0)
    optimizer: Any
    if optimizer_name == "adam":
        optimizer = torch.optim.Adam(coder.parameters(), job.lr, fused=True)
    else:
        optimizer = ScheduleFreeWrapper(SignSGD(coder.parameters(), job.lr), momentum=0.95)
        optimizer.train()
    for step, batch in zip(range(job.steps), batches):
        if optimizer_name == "adam":
            factor = min((step + 1) / job.warm_up, (job.steps - step) / (job.steps - job.warm_up))
            optimizer.param_groups[0]["lr"] = job.lr * factor
        coder.set_decoder_norm_to_unit_norm()
        coder(batch).fvu.backward()
        coder.remove_gradient_parallel_to_decoder_directions()
        optimizer.step()
        optimizer.zero_grad()
    if optimizer_name != "adam":
        optimizer.eval()
    coder.save_to_disk(job.out)


def saelens(job: Job) -> None:
    from sae_lens import BatchTopKTrainingSAE, BatchTopKTrainingSAEConfig, SAETrainer
    from sae_lens.config import SAETrainerConfig

    batches = job.batches()
    config = BatchTopKTrainingSAEConfig(d_in=job.rows.shape[1], d_sae=job.atoms, k=TOP)
    schedule = {"lr_warm_up_steps": job.warm_up, "lr_decay_steps": job.steps - job.warm_up - 1}
    settings = SAETrainerConfig(job.steps * job.batch, job.batch, job.lr, lr_end=0, **schedule)
    SAETrainer(settings, BatchTopKTrainingSAE(config), batches).fit().save_inference_model(job.out)


def require_same_codes(sae: wgfuse.Autoencoder, rows: Any, folder: Path) -> None:
    """That SAELens gives the model's own output from its export."""
    from sae_lens import SAE

    sae.save(folder, format="saelens")
    theirs = SAE.load_from_disk(folder)(rows).detach()
    same = torch.isclose(theirs, torch.from_numpy(sae.reconstruct(rows)), atol=1e-4).all(1)
    # A score may be within rounding of the cut.
    if not same.float().mean() > 0.995:
        sys.exit(f"SAELens differs on {(~same).sum()} of {len(rows)} rows")


#: Each side's training, and its rates.
Side = tuple[Callable[[Job], None], list[float]]
OURS: dict[str, Side] = {
    "TopK": (partial(ours, "topk"), RATES),
    "BatchTopK": (partial(ours, "batchtopk"), RATES),
}
PEERS: list[tuple[str, str, Side]] = [
    ("TopK", "sparsify, Adam", (partial(sparsify, "adam"), RATES)),
    ("TopK", "sparsify, Signum", (partial(sparsify, "signum"), [3e-4, 1e-3, 3e-3])),
    ("BatchTopK", "SAELens", (saelens, RATES)),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MINILM)
    for name, default in ("atoms", 1536), ("batch", 256), ("steps", 3000), ("seeds", 3):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()

    # Some models' first tokens are far larger than the rest.
    sequences = activations(options.model, 3, 2200, reference() + docstrings())[:, 1:]
    order = torch.randperm(len(sequences), generator=torch.Generator().manual_seed(0))
    parts = order.tensor_split([len(order) // 10])
    held_out, rows = (sequences[part].flatten(0, 1) for part in parts)
    print(f"{len(rows):,} rows, {options.steps * options.batch / len(rows):.1f} epochs\n")

    @cache
    def measure(train: Callable[[Job], None], lr: float, seed: int, steps: int) -> list[float]:
        with tempfile.TemporaryDirectory() as folder:
            job = Job(rows, options.atoms, options.batch, steps, seed, lr, Path(folder, "run"))
            started = time.perf_counter()
            train(job)
            seconds, sae = time.perf_counter() - started, wgfuse.Autoencoder.load(job.out, "cpu")
            require_same_codes(sae, held_out[:4096], Path(folder, "export"))
        scored = sae.evaluate(held_out, progress=False)
        print(lr, seed, steps, scored, seconds, file=sys.stderr, flush=True)
        return [scored.fvu or 0, scored.mean_active, seconds]

    def best(side: Side) -> tuple[float, list[float]]:
        train, rates = side
        first, lr = min((measure(train, lr, 0, options.steps), lr) for lr in rates)
        others = (measure(train, lr, seed, options.steps) for seed in range(1, options.seeds))
        return lr, list(map(statistics.median, zip(first, *others)))

    def reach(name: str, lr: float, fvu: float) -> str:
        """The time of wgfuse's shortest run that does as well, in steps of a sixth."""
        for steps in (options.steps * sixth // 6 for sixth in range(1, 7)):
            runs = (measure(OURS[name][0], lr, seed, steps) for seed in range(options.seeds))
            own, _, seconds = map(statistics.median, zip(*runs))
            if own <= fvu:
                return f"{seconds:.1f} s, in {steps:,} steps"
        return "never"

    print("| Model | Trainer | Rate | FVU | Active | Time | wgfuse reaches that FVU in |")
    print("|---|---|--:|--:|--:|--:|--:|")
    row = "| {} | {} | {:g} | {:.4f} | {:.1f} | {:.1f} s | {} |".format
    for name, side in OURS.items():
        lr, figures = best(side)
        print(row(name, "wgfuse", lr, *figures, ""), flush=True)
        for title, peer in ((title, peer) for own, title, peer in PEERS if own == name):
            their_lr, theirs = best(peer)
            print(row(name, title, their_lr, *theirs, reach(name, lr, theirs[0])), flush=True)


if __name__ == "__main__":
    main()
