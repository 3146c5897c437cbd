"""Moves a run between a PyTorch optimizer and a checkpoint that Rust and JavaScript can resume."""

import json
import warnings
from collections.abc import Mapping
from itertools import chain
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from .. import _native
from . import _state
from ._base import Fused
from ._rules import SETTINGS, Group, kind_in, kind_of, rule_of, settings_of

Model: TypeAlias = torch.nn.Module | Mapping[str, Tensor]


def save_checkpoint(
    path: str | PathLike[str], model: Model, optimizer: torch.optim.Optimizer
) -> None:
    """Writes the weights, moments, counts and settings, in a file that appears whole or not at all.

    `model` is a module, or its parameters by name. The optimizer may be wgfuse's or torch.optim's.
    A parameter that it does not train is saved as frozen.
    """
    params, members = _named(model, optimizer, is_whole=True)
    groups = []
    for group, named in zip(optimizer.param_groups, members):
        chosen = optimizer._precision(group) if isinstance(optimizer, Fused) else None
        groups.append((rule_of(optimizer, group, chosen), chosen or "f32", list(named.values())))
    if isinstance(model, torch.nn.Module) and (
        buffers := model.state_dict().keys() & dict(model.named_buffers())
    ):
        warnings.warn(
            f"buffers such as {min(buffers)!r} are not saved: keep them yourself", stacklevel=2
        )
    trained = {name for names in members for name in names.values()}
    tensors = [(name, p.shape, _state.PRECISIONS.get(p.dtype, "f32")) for name, p in params.items()]
    limits = optimizer._limits() if isinstance(optimizer, Fused) else (None, False, None)
    run = _native.Run(tensors, groups, limits, [name for name in params if name not in trained])

    for name, param in params.items():
        run.write(name, None, _state.as_numpy(param))
    for rule, _, names in groups:
        for name in names:
            state = _state.portable(params[name], optimizer.state.get(params[name], {}), rule)
            moments = [moment for moment in rule.moments if state.get(moment) is not None]
            for moment in moments:
                run.write(name, moment, _state.as_numpy(state[moment].to_dense()))
            if limits[2] is not None and "ema" in state:
                run.write(name, "ema", _state.as_numpy(state["ema"]))
            run.write_count(name, int(state.get("step", bool(moments))))
    run.save(path, [name for name in trained if _is_frozen(params[name], params)])


def load_checkpoint(
    path: str | PathLike[str], model: Model, optimizer: torch.optim.Optimizer
) -> None:
    """Gives the parameters their saved weights, and the optimizer its state and settings.

    `model` is a module with all of the file's tensors, or any of them by name, which leaves the
    rest alone, apart from the settings of a group that they share. The shapes must be the file's,
    and the rule the optimizer's. Otherwise it is a ValueError, and nothing changes. A parameter
    that was frozen is frozen again.
    """
    is_whole = isinstance(model, torch.nn.Module)
    params, members = _named(model, optimizer, is_whole=is_whole)
    run, text = _native.Run.open(path)
    manifest, shapes = json.loads(text), dict(run.shapes())
    if is_whole and (others := shapes.keys() - params.keys()):
        raise ValueError(
            f"only the checkpoint has {min(others)!r}: to load a part of it, pass those by name"
        )
    for name in sorted(params):
        if name not in shapes:
            raise ValueError(f"only the model has {name!r}")
        if shapes[name] != list(params[name].shape):
            raise ValueError(
                f"{name!r} has shape {shapes[name]} in the file, not {list(params[name].shape)}"
            )

    def read(name: str, moment: str | None) -> Tensor:
        return _state.from_bytes(run.read(name, moment), np.float32).view(shapes[name])

    rules, entries = {name: json.loads(rule) for name, rule in run.rules()}, manifest["tensors"]
    saved: dict[str, Any] = optimizer.state_dict()
    decay = manifest["settings"]["average_decay"] if isinstance(optimizer, Fused) else None
    trained = {name for names in members for name in names.values()}
    if len(trained) < sum(len(group["params"]) for group in saved["param_groups"]):
        # These may be copies of the optimizer's parameters, as in a `state_dict`.
        for name in sorted(params.keys() - trained):
            if entries[name]["has_state"]:
                raise ValueError(f"{name!r} has state in the file, and the optimizer lacks it")
    for group, names in zip(saved["param_groups"], members):
        stepped = [name for name in names.values() if entries[name]["has_state"]]
        for rule in _one_rule(manifest, rules, stepped):
            group.update(_settings(optimizer, group, rule, stepped[0]))
        moments = rule_of(optimizer, group, None).moments + ["ema"] * (decay is not None)
        for place, name in names.items():
            key = group["params"][place]
            count = run.read_count(name) if name in stepped else 0
            if count or (name in stepped and kind_of(optimizer) == "Adagrad"):
                # A fused step walks a parameter and its moments in one order.
                like = torch.empty_like(params[name], dtype=torch.float32)
                state = {moment: like.clone().copy_(read(name, moment)) for moment in moments}
                saved["state"][key] = state | _count(optimizer, count)
            elif kind_of(optimizer) != "Adagrad":
                saved["state"].pop(key, None)
    _warn_of_losses(manifest["settings"], optimizer)

    optimizer.load_state_dict(saved)
    if isinstance(optimizer, Fused):
        guard = manifest["settings"]["guard"]
        optimizer.max_grad_norm = guard["clip_norm"] or optimizer.max_grad_norm
        optimizer.ema_decay = optimizer.ema_decay if decay is None else decay
        if guard["skip_non_finite"]:
            optimizer.skip_nonfinite = True
    for name, param in params.items():
        with torch.no_grad():
            param.copy_(read(name, None))
    for name in trained:
        if entries[name]["frozen"]:
            params[name].requires_grad_(False).grad = None


def _named(
    model: Model, optimizer: torch.optim.Optimizer, *, is_whole: bool
) -> tuple[dict[str, Tensor], list[dict[int, str]]]:
    """The parameters by name, and each group's names by their places in it."""
    kind_of(optimizer)
    if isinstance(optimizer, Fused):
        optimizer._require_own_weights("save or load a checkpoint")
    params: dict[str, Tensor] = {}
    params.update(model.named_parameters() if isinstance(model, torch.nn.Module) else model)
    names: dict[Tensor, str] = {}
    for name, param in params.items():
        if names.setdefault(param, name) != name:
            raise ValueError(f"{names[param]!r} and {name!r} are one tensor")
        if _state.is_sharded(param):
            raise NotImplementedError("for DTensors, use torch.distributed.checkpoint")
        if param.dtype not in (*_state.PRECISIONS, torch.float16):
            raise TypeError(f"{name!r} is {param.dtype}, which a checkpoint cannot hold")
    groups = [group["params"] for group in optimizer.param_groups]
    if is_whole and any(param not in names for param in chain.from_iterable(groups)):
        raise ValueError("the optimizer has a parameter that the model does not")
    return params, [{at: names[p] for at, p in enumerate(own) if p in names} for own in groups]


def _is_frozen(param: Tensor, params: dict[str, Tensor]) -> bool:
    # Master weights need no autograd, so where none requires a gradient that says nothing.
    return not param.requires_grad and any(other.requires_grad for other in params.values())


def _one_rule(manifest: Any, rules: dict[str, Any], names: list[str]) -> list[dict[str, Any]]:
    """The rule of these tensors, at the rate that it has now. There is none for no tensors."""
    groups = {group["name"]: group for group in manifest["settings"]["groups"]}
    own = [manifest["tensors"][name]["group"] for name in names]
    for name, group in zip(names, own):
        if groups[group]["column_scales"]:
            raise ValueError(f"{name!r} has column scales, which PyTorch lacks")
        if rules[group] != rules[own[0]]:
            raise ValueError(
                f"{names[0]!r} and {name!r} differ in their settings, so need groups of their own"
            )
    return [
        rules[group] | {"lr": rules[group]["lr"] * manifest["settings"]["lr_factor"]}
        for group in own[:1]
    ]


def _settings(
    optimizer: torch.optim.Optimizer, group: Group, rule: dict[str, Any], name: str
) -> Group:
    """A saved rule's settings as a group's, if this optimizer can follow them."""
    kind, rule = kind_in(optimizer, group), {key: _tuples(value) for key, value in rule.items()}
    settings = {key: rule[key] for key in ("lr", "maximize", *SETTINGS[kind]) if key in rule}
    if rule.get("maximize") and not isinstance(optimizer, Fused) and "maximize" not in group:
        raise ValueError(f"{name!r} was stepped with maximize=True, unlike this {kind}")
    if kind == "Adam":
        settings["decoupled_weight_decay"] = rule["rule"] == "adamw"
    followed = settings_of(optimizer, group | settings)
    for key in ("rule", *rule):
        value = rule[key]
        if value != followed.get(key, False):
            raise ValueError(f"{name!r} was stepped with {key}={value!r}, unlike this {kind}")
    return settings


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _count(optimizer: torch.optim.Optimizer, count: int) -> dict[str, Any]:
    kind = kind_of(optimizer)
    if kind == "SparseAdam":
        return {"step": count}
    is_counted = kind not in ("SGD", "Muon") or isinstance(optimizer, Fused)
    return {"step": _state.counter(count, copy=False)} if is_counted else {}


def _warn_of_losses(settings: dict[str, Any], optimizer: torch.optim.Optimizer) -> None:
    guard, is_theirs = settings["guard"], not isinstance(optimizer, Fused)
    lost = {
        "moving average": settings["average_decay"] is not None and is_theirs,
        "average's warm-up": settings.get("average_warm_up"),
        "skipping of steps that are not finite": guard["skip_non_finite"] and is_theirs,
        "loss scale": guard["loss_scale"]["initial"] != 1,
        "clipping": guard["clip_norm"] is not None and is_theirs,
    }
    for what in filter(lost.get, lost):
        warnings.warn(f"the checkpoint's {what} is not carried over", stacklevel=3)
