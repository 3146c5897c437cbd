#!/usr/bin/env python3
"""Record optimizer runs from PyTorch and timm as case files (format: docs/file-formats.md).

usage: generate.py OUT_DIR        needs: torch, timm, safetensors
"""

import json
import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import timm.optim
import torch
from safetensors.torch import save_file

Settings = dict[str, Any]
Tensors = dict[str, torch.Tensor]

# Ragged on purpose: vector tails, a scalar, and an empty tensor between full ones.
SHAPES = {"w": [9, 7], "none": [0], "bias": [5], "gain": [], "table": [67]}
# For lookups of rows: narrower than a vector, a single column, whole vectors, and not flat.
TABLES = {"words": [23, 5], "counts": [40, 1], "wide": [9, 48], "patches": [11, 2, 3]}
# Square, long, tall, a single row, and of a higher rank.
MATRICES = {"square": [12, 12], "long": [5, 21], "tall": [19, 7], "row": [1, 6], "stack": [3, 4, 9]}

DEFAULTS: dict[str, Settings] = {
    "adam": {
        "betas": [0.9, 0.999],
        "eps": 1e-8,
        "weight_decay": 0.0,
        "amsgrad": False,
        "eps_hat": False,
    },
    "adamw": {
        "betas": [0.9, 0.999],
        "eps": 1e-8,
        "weight_decay": 0.01,
        "amsgrad": False,
        "eps_hat": False,
    },
    "sgd": {"momentum": 0.0, "dampening": 0.0, "nesterov": False, "weight_decay": 0.0},
    "adagrad": {
        "lr_decay": 0.0,
        "initial_accumulator_value": 0.0,
        "eps": 1e-10,
        "weight_decay": 0.0,
    },
    "rmsprop": {
        "alpha": 0.99,
        "eps": 1e-8,
        "weight_decay": 0.0,
        "momentum": 0.0,
        "centered": False,
    },
    "muon": {
        "weight_decay": 0.1,
        "momentum": 0.95,
        "nesterov": True,
        "ns_coefficients": [3.4445, -4.775, 2.0315],
        "eps": 1e-7,
        "ns_steps": 5,
        "adjust_lr_fn": "original",
        "higher_rank": "flatten",
    },
    "lion": {"betas": [0.9, 0.99], "weight_decay": 0.0},
    "lamb": {
        "betas": [0.9, 0.999],
        "eps": 1e-6,
        "weight_decay": 0.01,
        "max_trust_ratio": None,
        "always_adapt": True,
    },
}


def group(rule: str, tensors: list[str] | None = None, **settings: Any) -> Settings:
    """One parameter group with every setting spelled out."""
    common = {"rule": rule, "tensors": tensors or list(SHAPES), "lr": 0.05, "maximize": False}
    return common | DEFAULTS[rule] | settings


class Muon(torch.optim.Optimizer):
    """PyTorch's rounds to bf16, so this is the same iteration in the parameter's own type."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (it,) = self.param_groups
        (param,), mu = it["params"], it["momentum"]
        gradient = -param.grad if it["maximize"] else param.grad
        moment = self.state[param].setdefault("moment", torch.zeros_like(param))
        moment.lerp_(gradient, 1 - mu)
        x = gradient.lerp(moment, mu) if it["nesterov"] else moment
        x = x.flatten(1) if it["higher_rank"] == "flatten" else x
        rows, columns = x.shape[-2:]
        x = x / x.norm(dim=(-2, -1), keepdim=True).clamp(min=it["eps"])
        for a, b, c in torch.tensor(it["ns_coefficients"], dtype=x.dtype).expand(it["ns_steps"], 3):
            gram = x @ x.mT
            x = a * x + (b * gram + c * gram @ gram) @ x
        ratio = {
            "original": math.sqrt(max(1, rows / columns)),
            "match_rms_adamw": 0.2 * math.sqrt(max(rows, columns)),
            "spectral_unclamped": math.sqrt(rows / columns),
        }[it["adjust_lr_fn"]]
        param.mul_(1 - it["lr"] * it["weight_decay"])
        param.sub_(x.reshape(param.shape), alpha=it["lr"] * ratio)


def peer_optimizer(spec: Settings, param: torch.Tensor) -> torch.optim.Optimizer:
    """The peer that defines the right answer; one per tensor, as timm counts steps per group."""
    tensors = [param]
    options = {k: v for k, v in spec.items() if k not in ("rule", "tensors", "eps_hat")}
    if spec["rule"] == "lamb":
        limit = options.pop("max_trust_ratio")
        if limit not in (None, 1.0) or options.pop("maximize"):
            raise ValueError("timm's LAMB clamps only at 1 and cannot maximize")
        return timm.optim.Lamb(tensors, trust_clip=limit == 1.0, max_grad_norm=None, **options)
    if spec["rule"] == "muon":
        return Muon(tensors, options)
    if spec["rule"] == "lion":
        return timm.optim.Lion(tensors, **options)
    names = {
        "adam": "Adam",
        "adamw": "AdamW",
        "sgd": "SGD",
        "adagrad": "Adagrad",
        "rmsprop": "RMSprop",
    }
    optimizer: torch.optim.Optimizer = getattr(torch.optim, names[spec["rule"]])(tensors, **options)
    return optimizer


def run(case: Settings, init: Tensors, grads: list[Tensors], dtype: torch.dtype) -> Tensors:
    """The parameters after the case's last step."""
    params = {name: value.to(dtype).clone().requires_grad_() for name, value in init.items()}
    specs = {name: spec for spec in case["groups"] for name in spec["tensors"]}
    optimizers = {name: peer_optimizer(spec, params[name]) for name, spec in specs.items()}
    updates = dict.fromkeys(params, 0)
    for step, factor in zip(grads, case["lr_factors"], strict=True):
        if case["skip_non_finite"] and not all(g.isfinite().all() for g in step.values()):
            continue
        for name, param in params.items():
            param.grad = step[name].to(dtype) / case["loss_scale"] if name in step else None
        if case["clip_norm"] is not None:
            torch.nn.utils.clip_grad_norm_(params.values(), case["clip_norm"])
        for name in step:
            updates[name] += 1
            spec, live = specs[name], optimizers[name].param_groups[0]
            live["lr"] = spec["lr"] * factor
            if spec.get("eps_hat"):
                live["eps"] = spec["eps"] / (1 - spec["betas"][1] ** updates[name]) ** 0.5
            optimizers[name].step()
    return {name: param.detach() for name, param in params.items()}


def write_case(
    path: Path,
    groups: list[Settings],
    *,
    steps: int = 8,
    shapes: dict[str, list[int]] = SHAPES,
    grad_size: float = 1.0,
    zeroed: tuple[str, ...] = (),
    absent: tuple[tuple[int, str], ...] = (),
    poison: tuple[tuple[int, str, float], ...] = (),
    seed: int = 0,
    **guard: Any,
) -> None:
    """Draw inputs, and record the peers on them."""
    torch.manual_seed(seed)
    case = {"groups": groups, "lr_factors": [1.0] * steps, "clip_norm": None, "loss_scale": 1.0}
    case = case | {"skip_non_finite": False} | guard
    init = {name: torch.randn(shape) * (name not in zeroed) for name, shape in shapes.items()}
    # Gradients shrink tenfold over the run, so that AMSGrad's maximum and the clip both switch.
    sizes = torch.logspace(0, -1, steps) * grad_size * case["loss_scale"]
    grads = [{name: torch.randn(shape) * size for name, shape in shapes.items()} for size in sizes]
    for step, name in absent:
        del grads[step][name]
    for step, name, value in poison:
        grads[step][name].view(-1)[-1] = value
    save_case(path, case, init, grads, partial(run, case, init, grads))


def run_sparse(
    spec: Settings, init: Tensors, rows: list[Tensors], grads: list[Tensors], dtype: torch.dtype
) -> Tensors:
    """The tables after SparseAdam's last step. It sums the gradients of a repeated row."""
    params = {name: value.to(dtype).clone().requires_grad_() for name, value in init.items()}
    options = {key: spec[key] for key in ("lr", "betas", "eps", "maximize")}
    optimizer = torch.optim.SparseAdam(list(params.values()), **options)
    for lookups, step in zip(rows, grads, strict=True):
        optimizer.zero_grad()
        for name, grad in step.items():
            params[name].grad = torch.sparse_coo_tensor(
                lookups[name][None], grad.to(dtype), init[name].shape, check_invariants=True
            )
        optimizer.step()
    return {name: param.detach() for name, param in params.items()}


def write_sparse_case(
    path: Path,
    *,
    steps: int = 8,
    grad_size: float = 1.0,
    absent: tuple[tuple[int, str], ...] = (),
    empty: tuple[tuple[int, str], ...] = (),
    **settings: Any,
) -> None:
    """As `write_case`, for SparseAdam: each gradient is that of some rows of its table."""
    torch.manual_seed(0)
    spec = group("adam", list(TABLES), eps_hat=True, **settings)
    case = {"groups": [spec], "lr_factors": [1.0] * steps, "clip_norm": None, "loss_scale": 1.0}
    case["skip_non_finite"] = False
    init = {name: torch.randn(shape) for name, shape in TABLES.items()}

    def look_up(step: int, name: str) -> torch.Tensor:
        """Odd rows only come in the second half of the run, and every fourth row never does."""
        late = step >= steps // 2
        pool = torch.tensor([i for i in range(len(init[name])) if i % 2 == 0 or late and i % 4 < 3])
        drawn = pool[torch.randint(len(pool), [3 + len(init[name]) // 8 + step % 3])]
        return drawn[:0] if (step, name) in empty else torch.cat([drawn, drawn[:1]])

    rows = [
        {name: look_up(step, name) for name in TABLES if (step, name) not in absent}
        for step in range(steps)
    ]
    grads = [
        {name: torch.randn(len(ids), *TABLES[name][1:]) * size for name, ids in lookups.items()}
        for lookups, size in zip(rows, torch.logspace(0, -1, steps) * grad_size, strict=True)
    ]
    save_case(path, case, init, grads, partial(run_sparse, spec, init, rows, grads), rows)


def save_case(
    path: Path,
    case: Settings,
    init: Tensors,
    grads: list[Tensors],
    peer: Callable[[torch.dtype], Tensors],
    rows: Sequence[Tensors] = (),
) -> None:
    """Run the peer in f64 for the answer and in f32 for the tolerance, and save."""
    want, single = peer(torch.float64), peer(torch.float32)
    error = torch.cat([(want[name] - single[name]).abs().view(-1) for name in want]).max()
    case["tolerance"] = float(f"{max(8 * error.item(), 4e-6):.1e}")
    tensors = {f"init/{name}": value for name, value in init.items()}
    tensors |= {f"want/{name}": value.float() for name, value in want.items()}
    tensors |= {f"grad/{i}/{name}": g for i, step in enumerate(grads) for name, g in step.items()}
    for i, lookups in enumerate(rows):
        tensors |= {f"rows/{i}/{name}": ids.float() for name, ids in lookups.items()}
    save_file(tensors, path.with_suffix(".safetensors"), {"case": json.dumps(case)})


def main(out: Path) -> None:
    inf, nan = float("inf"), float("nan")
    decayed, plain = ["w", "none", "table"], ["bias", "gain"]
    heavy_ball = {"momentum": 0.9, "dampening": 0.5}
    out.mkdir(parents=True, exist_ok=True)

    def case(name: str, *groups: Settings, **options: Any) -> None:
        write_case(out / name, list(groups), **options)

    case("adam", group("adam"))
    case("adam_coupled_decay", group("adam", weight_decay=0.1))
    case("adam_maximize", group("adam", weight_decay=0.1, maximize=True))
    case("adamw", group("adamw", weight_decay=0.5))
    case("adamw_amsgrad", group("adamw", betas=[0.8, 0.9], amsgrad=True))
    case("adamw_tiny_gradients", group("adamw"), grad_size=1e-7)
    case("adamw_eps_hat", group("adamw", eps_hat=True), grad_size=1e-7)
    case("adamw_slow_beta2", group("adamw", betas=[0.9, 0.9999], lr=0.5))
    case("adamw_warm_up", group("adamw"), lr_factors=[0, 0.25, 0.5, 1, 1, 0.7, 0.3, 0.1])
    case("adamw_late_tensor", group("adamw"), absent=((0, "bias"), (1, "bias"), (4, "w")))
    case("adamw_groups", group("adamw", decayed), group("adamw", plain, lr=0.2, weight_decay=0.0))
    case("adamw_clip", group("adamw"), clip_norm=3.0)
    case(
        "adamw_overflow",
        group("adamw"),
        clip_norm=3.0,
        loss_scale=1024.0,
        skip_non_finite=True,
        poison=((0, "table", inf), (3, "gain", nan), (4, "w", -inf)),
    )
    case("sgd", group("sgd", weight_decay=0.1))
    case("sgd_dampening", group("sgd", weight_decay=0.1, **heavy_ball))
    case("sgd_nesterov", group("sgd", momentum=0.9, nesterov=True, weight_decay=0.1))
    case("sgd_late_tensor", group("sgd", **heavy_ball), absent=((0, "w"), (3, "bias")))
    case("sgd_overflow", group("sgd", **heavy_ball), skip_non_finite=True, poison=((0, "w", inf),))
    case("adagrad", group("adagrad", weight_decay=0.1))
    case("adagrad_lr_decay", group("adagrad", lr_decay=0.5, initial_accumulator_value=0.1))
    case("rmsprop", group("rmsprop", lr=0.01, weight_decay=0.1))
    case("rmsprop_tiny_gradients", group("rmsprop", lr=0.01), grad_size=1e-7)
    case("rmsprop_momentum", group("rmsprop", lr=0.01, momentum=0.9, maximize=True))
    case("rmsprop_centered", group("rmsprop", alpha=0.8, centered=True), absent=((0, "bias"),))
    case("rmsprop_centered_momentum", group("rmsprop", alpha=0.8, centered=True, momentum=0.5))
    case("lion", group("lion"))
    case("lion_decay", group("lion", betas=[0.5, 0.8], weight_decay=0.5, maximize=True))
    case("lion_clip", group("lion"), clip_norm=3.0, absent=((0, "bias"), (3, "w")))
    case("lamb", group("lamb"))
    case("lamb_clamped", group("lamb", max_trust_ratio=1.0))
    case("lamb_zero_weights", group("lamb", weight_decay=0.0), zeroed=("bias",))
    case(
        "lamb_plain_without_decay",
        group("lamb", decayed, always_adapt=False),
        group("lamb", plain, always_adapt=False, weight_decay=0.0),
        clip_norm=1.0,
    )
    case("mixed_rules", group("adamw", decayed), group("sgd", plain, **heavy_ball), clip_norm=3.0)
    muon = partial(group, "muon", list(MATRICES))
    case("muon", muon(), shapes=MATRICES)
    case(
        "muon_tiny_gradients",
        muon(adjust_lr_fn="spectral_unclamped"),
        shapes=MATRICES,
        grad_size=1e-7,
    )
    listed = [[4.0848, -6.8946, 2.927], [3.9505, -6.3029, 2.6377], [2.0, -1.5, 0.5]]
    batch = {"higher_rank": "batch", "nesterov": False, "maximize": True}
    case("muon_batch", muon(ns_steps=3, ns_coefficients=listed, **batch), shapes=MATRICES)
    case(
        "muon_and_adamw",
        muon(adjust_lr_fn="match_rms_adamw", ns_steps=7),
        group("adamw", ["bias"]),
        shapes=MATRICES | {"bias": [5]},
        clip_norm=3.0,
        skip_non_finite=True,
        absent=((0, "long"), (3, "square")),
        poison=((2, "bias", nan), (4, "tall", inf)),
    )
    write_sparse_case(out / "sparse_adam")
    write_sparse_case(out / "sparse_adam_tiny_gradients", grad_size=1e-7)
    write_sparse_case(
        out / "sparse_adam_maximize",
        maximize=True,
        absent=((0, "wide"), (3, "words")),
        empty=((0, "patches"), (2, "counts")),
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
