"""A parameter group's settings as one of the library's rules."""

import functools
import json
import math
import operator
from collections.abc import Callable, Sized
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
    "Muon": (
        "ns_steps",
        "momentum",
        "nesterov",
        "weight_decay",
        "ns_coefficients",
        "eps",
        "adjust_lr_fn",
        "higher_rank",
    ),
}
#: Those that a group may lack.
_OPTIONAL = {"maximize": False, "higher_rank": None}


def kind_of(optimizer: torch.optim.Optimizer) -> str:
    """Which of `SETTINGS` it is. Another library's class of the same name may differ."""
    return _kind(type(optimizer).__mro__)


@functools.lru_cache(maxsize=64)
def _kind(bases: tuple[type, ...]) -> str:
    for base in bases:
        if base.__name__ in SETTINGS and base.__module__.startswith(("torch.optim.", "wgfuse.")):
            return base.__name__
    known = ", ".join(SETTINGS)
    raise TypeError(f"{bases[0].__name__} is none of torch.optim's or wgfuse's {known}")


def kind_in(optimizer: torch.optim.Optimizer, group: Group) -> str:
    kind = kind_of(optimizer)
    return "AdamW" if kind == "Muon" and not group.get("use_muon", True) else kind


def settings_of(optimizer: torch.optim.Optimizer, group: Group) -> dict[str, Any]:
    """As a checkpoint holds them. Schedulers may have made tensors of any."""
    kind, given = kind_in(optimizer, group), _OPTIONAL | group
    settings = {key: plain(given[key]) for key, plain in _READERS[kind]}
    if kind == "SparseAdam":
        return {"rule": "adam", "eps_hat": True, **settings}
    if kind == "SGD" and not settings["momentum"]:
        # A schedule may take the momentum through 0, where these have no effect.
        settings |= {"dampening": 0.0, "nesterov": False}
    if kind == "Adagrad":
        # PyTorch starts every group's sums at the optimizer's own value.
        key = "initial_accumulator_value"
        settings[key] = _number(optimizer.defaults[key])
    if kind in ("Adam", "AdamW"):
        is_decoupled = group.get("decoupled_weight_decay", kind == "AdamW")
        return {"rule": "adamw" if is_decoupled else "adam", **settings}
    return {"rule": kind.lower(), **settings}


def rule_of(optimizer: torch.optim.Optimizer, group: Group, state: str | None) -> _native.Rule:
    return _rule(tuple(settings_of(optimizer, group).items()), state)


@functools.lru_cache(maxsize=4096)
def _rule(settings: tuple[tuple[str, Any], ...], state: str | None) -> _native.Rule:
    for key, value in settings:
        if not _is_finite(value):
            raise ValueError(f"{key} must be finite, not {value}")
    return _native.Rule(json.dumps(dict(settings)), state)


def _is_finite(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_finite, value))
    return not isinstance(value, float) or math.isfinite(value)


def _number(value: Any) -> float:
    if type(value) is float:
        return value
    return float(value.detach() if isinstance(value, torch.Tensor) else value)


def _numbers(values: Any) -> tuple[float, ...]:
    return tuple(map(_number, values))


def _coefficients(given: Any) -> tuple[Any, ...]:
    """One triple, or one for each step."""
    is_one = not any(isinstance(each, Sized) and getattr(each, "ndim", 1) for each in given)
    return _numbers(given) if is_one else tuple(map(_numbers, given))


#: What makes plain data of each setting that is not a number.
_PLAIN: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("maximize", "amsgrad", "nesterov", "centered", "always_adapt"), bool),
    "betas": _numbers,
    "ns_coefficients": _coefficients,
    "ns_steps": operator.index,
    "adjust_lr_fn": lambda name: name or "original",
    "higher_rank": lambda name: name,
    "max_trust_ratio": lambda limit: None if limit is None else _number(limit),
}
_READERS: dict[str, list[tuple[str, Callable[[Any], Any]]]] = {
    kind: [(key, _PLAIN.get(key, _number)) for key in ("lr", "maximize", *keys)]
    for kind, keys in SETTINGS.items()
}
