#!/usr/bin/env python3
"""Time `wgfuse.optim` beside `torch.optim`, and train a small GPT with both.

The sides take turns, and on the CPU each gets a process of its own. A time is the median of the
rounds'.

needs: pip install ./python torch
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
from timed import Prepared, median_ms

import wgfuse

Shapes = list[list[int]]
BLOCK = [[768, 768], [2304, 768], [3072, 768], [768, 3072]]


def waited_for(work: Callable[[], object]) -> Callable[[], object]:
    on_card = torch.get_default_device().type == "cuda"
    return (lambda: (work(), torch.cuda.synchronize())) if on_card else work


def step(side: str, name: str, shapes: Shapes, settings: dict[str, Any]) -> Prepared:
    """One step, on gradients that are new."""
    params = [torch.randn(shape, requires_grad=True) for shape in shapes]
    gradients = [torch.randn(shape) for shape in shapes]
    how = {side: True} if side in ("fused", "foreach") else {}
    library = wgfuse.optim if side == "wgfuse" else torch.optim
    optimizer = getattr(library, name)(params, **settings, **how)

    def backward() -> None:
        for param, gradient in zip(params, gradients):
            param.grad = gradient.clone()

    return Prepared(waited_for(backward), waited_for(optimizer.step))


def plain_iteration(side: str, shapes: Shapes) -> Callable[[], object]:
    """Only Muon's products, in f32."""
    wide = [np.random.default_rng(0).standard_normal(sorted(it), np.float32) for it in shapes]
    wide = [each / np.linalg.norm(each) for each in wide]
    matrices: list[Any] = wide if side == "numpy" else list(map(torch.from_numpy, wide))

    def work() -> None:
        for x in matrices:
            for _ in range(5):
                gram = x @ x.T
                x = 3.4445 * x + (-4.775 * gram + 2.0315 * (gram @ gram)) @ x

    return work


class Gpt(torch.nn.Module):  # type: ignore[misc]
    """Over bytes, with four blocks of width 128."""

    LENGTH = 64

    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.places = (
            torch.nn.Embedding(256, 128),
            torch.nn.Embedding(self.LENGTH, 128),
        )
        options: dict[str, Any] = {"dropout": 0, "batch_first": True, "norm_first": True}
        blocks = (torch.nn.TransformerEncoderLayer(128, 4, 512, **options) for _ in range(4))
        self.blocks, self.head = torch.nn.ModuleList(blocks), torch.nn.Linear(128, 256)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        x = self.tokens(text[:, :-1]) + self.places.weight
        mask = torch.nn.Transformer.generate_square_subsequent_mask(self.LENGTH)
        for block in self.blocks:
            x = block(x, mask, is_causal=True)
        logits = self.head(torch.nn.functional.layer_norm(x, [128]))
        return torch.nn.functional.cross_entropy(logits.mT, text[:, 1:])


def training(side: str, name: str, steps: int) -> dict[str, Any]:
    """Clipped steps on Python's language reference: the mean loss of each fifth, and their time."""
    torch.manual_seed(0)
    model, text = Gpt(), torch.tensor(list("".join(topics.values()).encode()))
    hidden = [p for p in model.blocks.parameters() if p.ndim == 2 and name == "Muon"]
    rest = [p for p in model.parameters() if all(p is not other for other in hidden)]
    optimizers: list[torch.optim.Optimizer]
    if side == "wgfuse":
        groups = [{"params": hidden}, {"params": rest, "use_muon": False, "lr": 3e-3}]
        optimizers = [wgfuse.optim.Muon(groups, 0.02, max_grad_norm=1.0)]
    else:
        optimizers = [torch.optim.AdamW(rest, 3e-3, weight_decay=0.1, fused=True)]
        optimizers += [torch.optim.Muon(hidden, 0.02)] if hidden else []
    losses, times = [], []
    for _ in range(steps):
        batch = text[torch.randint(len(text) - Gpt.LENGTH, (8, 1)) + torch.arange(Gpt.LENGTH + 1)]
        start = time.perf_counter()
        model.zero_grad()
        (loss := model(batch)).backward()
        if side != "wgfuse":
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        for optimizer in optimizers:
            optimizer.step()
        losses.append(loss.item())
        times.append(time.perf_counter() - start)
    fifths = np.reshape(losses, (5, -1)).mean(1).round(3).tolist()
    return {"ms": 1000 * statistics.median(times), "losses": fifths}


def comparisons(on_card: bool) -> Iterator[tuple[str, dict[str, list[Any]]]]:
    """Each title, with each side's function and its arguments. wgfuse's comes first."""
    for title, name, shapes, settings in (
        ("AdamW, 1,000 × 1,024", "AdamW", [[1024]] * 1000, {}),
        ("AdamW, 2 × 4,096", "AdamW", [[4096]] * 2, {}),
        ("SGD, 4 × 262,144", "SGD", [[262_144]] * 4, {}),
        ("SGD with momentum, 4 × 262,144", "SGD", [[262_144]] * 4, {"momentum": 0.9}),
    ):
        sides = "wgfuse", "fused", "foreach"
        yield title, {side: ["step", side, name, shapes, settings] for side in sides}
    for title, shapes in ("100 matrices of 64×64", [[64, 64]] * 100), ("a block of GPT-2", BLOCK):
        muons: dict[str, list[Any]]
        muons = {side: ["step", side, "Muon", shapes, {}] for side in ("wgfuse", "torch")}
        plain = {f"{side} in f32": ["plain_iteration", side, shapes] for side in ("numpy", "torch")}
        yield f"Muon, {title}", muons | (plain if shapes is BLOCK and not on_card else {})
    for name in "AdamW", "Muon":
        whole = {side: ["training", side, name, 200] for side in ("wgfuse", "torch")}
        yield f"a whole step of a small GPT, {name}", whole


def measure(function: str, *arguments: object) -> Any:
    work = globals()[function](*arguments)
    return work if isinstance(work, dict) else {"ms": median_ms(work)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="rows whose titles match")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cuda", action="store_true", help="keep the tensors on a card")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        print(json.dumps(measure(*json.loads(options.side))))
        return
    if options.cuda:
        torch.set_default_device("cuda")

    def run(side: list[Any]) -> Any:
        if options.cuda:
            return measure(*side)
        return json.loads(
            subprocess.check_output([sys.executable, __file__, "--side", json.dumps(side)])
        )

    print("| Workload | wgfuse | Beside | Speed-up |\n|---|--:|---|--:|")
    for title, sides in comparisons(options.cuda):
        if re.search(options.only, title):
            rounds = [list(map(run, sides.values())) for _ in range(options.rounds)]
            ours, *times = (statistics.median(it["ms"] for it in own) for own in zip(*rounds))
            beside = "; ".join(f"{name} {ms:.3g} ms" for name, ms in zip(list(sides)[1:], times))
            ratios = "; ".join(f"{ms / ours:.2f}" for ms in times)
            losses = [result["losses"] for result in rounds[0] if "losses" in result]
            print(f"| {title} | {ours:.3g} ms | {beside} | {ratios} |", *losses, flush=True)


if __name__ == "__main__":
    main()
