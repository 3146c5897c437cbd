"""A parameter group's settings as one of the library's rules."""

import functools
import json
import math
from typing import Any, TypeAlias

import torch

from .. import _native

Group: TypeAlias = dict[str, Any]

_ADAM = ("betas", "eps", "weight_decay", "amsgrad")

#: Each class's settings beside `lr` and `maximize`. The library gives them the same names.
SETTINGS = {
    "AdamW": _ADAM,
    "Adam": _ADAM,
    "SparseAdam": ("betas", "eps"),
    "SGD": ("momentum", "dampening", "nesterov", "weight_decay"),
    "Adagrad": ("lr_decay", "initial_accumulator_value", "eps", "weight_decay"),
    "RMSprop": ("alpha", "eps", "weight_decay", "momentum", "centered"),
    "Lion": ("betas", "weight_decay"),
    "Lamb": ("betas", "eps", "weight_decay", "max_trust_ratio", "always_adapt"),
}
_FLAGS = ("maximize", "amsgrad", "nesterov", "centered", "always_adapt")


def kind_of(optimizer: torch.optim.Optimizer) -> str:
    """Which of `SETTINGS` it is. Another library's class of the same name may differ."""
    for base in type(optimizer).__mro__:
        if base.__name__ in SETTINGS and base.__module__.startswith(("torch.optim.", "wgfuse.")):
            return base.__name__
    known = ", ".join(SETTINGS)
    raise TypeError(f"{type(optimizer).__name__} is none of torch.optim's or wgfuse's {known}")


def settings_of(optimizer: torch.optim.Optimizer, group: Group) -> dict[str, Any]:
    """As a checkpoint holds them. Schedulers may have made tensors of any."""
    kind = kind_of(optimizer)
    settings = {key: _plain(key, group[key]) for key in ("lr", "maximize", *SETTINGS[kind])}
    if kind == "SparseAdam":
        return {"rule": "adam", "eps_hat": True, **settings}
    if kind == "SGD" and not settings["momentum"]:
        # A schedule may take the momentum through 0, where these have no effect.
        settings |= {"dampening": 0.0, "nesterov": False}
    if kind == "Adagrad":
        # PyTorch starts every group's sums at the optimizer's own value.
        key = "initial_accumulator_value"
        settings[key] = _plain(key, optimizer.defaults[key])
    if kind in ("Adam", "AdamW"):
        is_decoupled = group.get("decoupled_weight_decay", kind == "AdamW")
        return {"rule": "adamw" if is_decoupled else "adam", **settings}
    return {"rule": kind.lower(), **settings}


def rule_of(optimizer: torch.optim.Optimizer, group: Group, state: str | None) -> _native.Rule:
    return _rule(tuple(settings_of(optimizer, group).items()), state)


@functools.lru_cache(maxsize=4096)
def _rule(settings: tuple[tuple[str, Any], ...], state: str | None) -> _native.Rule:
    return _native.Rule(json.dumps(dict(settings)), state)


def _plain(key: str, value: Any) -> Any:
    if key in _FLAGS:
        return bool(value)
    if key == "betas":
        return tuple(_plain("each of betas", beta) for beta in value)
    if key == "max_trust_ratio" and value is None:
        return None
    number = float(value.detach() if isinstance(value, torch.Tensor) else value)
    if not math.isfinite(number):
        raise ValueError(f"{key} must be finite, not {number}")
    return number
