"""Move a run between a wgfuse checkpoint and PyTorch. Copy this file into your project.

It carries the weights, moments and step counts of Adam, AdamW, SparseAdam, SGD, AdaGrad, RMSprop
and timm's Lion, by tensor name, and which tensors are frozen. Settings stay with each side: build
the PyTorch optimizer with those in the returned manifest. Each tensor in `params` must be in the
checkpoint, with the same shape, rule and moments. Anything else is a ValueError, and then nothing
has changed. Tensors that `params` leaves out are left alone, on both sides.

An optimizer of another class is taken to follow the checkpoint's rule, unless the keys of its state
show otherwise. With several PyTorch optimizers, make one call for each.

needs: torch, safetensors, numpy
"""

import json
import math
import os
import shutil
import tempfile
import zlib
from dataclasses import dataclass
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

VERSION = 3
MAX_STEP = 2**32 - 1

# Each rule's moments, and the setting that turns one on. Both sides use these names.
ADAM = {"exp_avg": None, "exp_avg_sq": None, "max_exp_avg_sq": "amsgrad"}
MOMENTS: dict[str, dict[str, str | None]] = {
    "adam": ADAM,
    "adamw": ADAM,
    "sgd": {"momentum_buffer": "momentum"},
    "adagrad": {"sum": None},
    "rmsprop": {"square_avg": None, "momentum_buffer": "momentum", "grad_avg": "centered"},
    "lion": {"exp_avg": None},
    "lamb": {"exp_avg": None, "exp_avg_sq": None},
}
# PyTorch counts no steps for these.
UNCOUNTED = ("sgd", "lion")
# The classes whose rule is known, in lower case.
CLASSES = ("adam", "adamw", "sparseadam", "sgd", "adagrad", "rmsprop", "lion")

Params = dict[str, torch.nn.Parameter]
Tensors = dict[str, torch.Tensor]


def to_pytorch(path: str, params: Params, optimizer: torch.optim.Optimizer) -> Any:
    """Load a checkpoint into `dict(model.named_parameters())` and their optimizer.

    It replaces the optimizer's state for those tensors. One that the optimizer does not hold gets
    only its weights, and a frozen one stops requiring a gradient. Returns the manifest.
    """
    saved = _Checkpoint(path)
    saved.require_params(params)
    for name, param in params.items():
        if param.numel() and any(n > 1 and not by for n, by in zip(param.shape, param.stride())):
            raise ValueError(f"{name} is an expanded view, which cannot be written")
    states = {
        name: _state_for_pytorch(saved, name, params[name], rule, optimizer)
        for name, rule in _rules_in_pytorch(saved, params, optimizer).items()
    }

    for name, param in params.items():
        with torch.no_grad():
            param.copy_(saved.tensors[f"weight/{name}"])
        if saved.manifest["tensors"][name]["frozen"]:
            param.requires_grad_(False)
            param.grad = None
        if states.get(name):
            optimizer.state[param] = states[name]
        else:
            optimizer.state.pop(param, None)
    return saved.manifest


def from_pytorch(template: str, params: Params, optimizer: torch.optim.Optimizer, out: str) -> None:
    """Write PyTorch's state to `out` atomically, with the settings of any checkpoint of the model.

    A tensor that the optimizer does not hold keeps the template's moments and count. One that
    requires no gradient is frozen, and one that the optimizer trains is unfrozen. If no tensor
    requires a gradient, as with master weights, the template says which are frozen.

    A moving average, which PyTorch's optimizers do not keep, starts again from the weights, unless
    its tensor was frozen and has not changed.
    """
    out = os.path.realpath(out)
    if os.path.exists(out) and not os.path.isfile(out):
        raise ValueError(f"{out} is not a regular file")
    text, tensors = _gather(_Checkpoint(template), params, optimizer)
    tensors["crc32"] = _integer(_checksum(text, tensors))

    with tempfile.TemporaryDirectory(prefix=".wgfuse-", dir=os.path.dirname(out)) as folder:
        draft = os.path.join(folder, "checkpoint")
        save_file(tensors, draft, {"wgfuse": text})
        with open(draft, "rb+") as file:
            os.fsync(file.fileno())
        if os.path.exists(out):
            shutil.copymode(out, draft)
        os.replace(draft, out)


def require_shape(name: str, param: torch.Tensor, saved: torch.Tensor) -> None:
    if param.shape != saved.shape:
        raise ValueError(f"{name} has shape {tuple(param.shape)}, not {tuple(saved.shape)}")


@dataclass
class _Rule:
    """How one side steps a tensor."""

    name: str
    settings: dict[str, Any]
    # PyTorch's SparseAdam, which counts in a plain int.
    sparse: bool = False
    # For a class whose rule is not known, the keys of its state. The rest is the checkpoint's.
    keys: set[str] | None = None

    def moments(self) -> list[str]:
        if self.name not in MOMENTS:
            raise ValueError(f"this script does not know the rule {self.name!r}")
        kept = MOMENTS[self.name].items()
        return [kind for kind, switch in kept if switch is None or self.settings.get(switch)]

    def state_keys(self) -> list[str]:
        return self.moments() + ["step"] * (self.name not in UNCOUNTED)

    def decays(self) -> bool:
        """A checkpoint may leave the setting out, and only AdamW's default is not 0."""
        return bool(self.settings.get("weight_decay", self.name == "adamw"))

    def require_keys(self, name: str, keys: set[str]) -> None:
        if not keys - {"step"}:
            return
        if lacking := set(self.state_keys()) - keys:
            raise ValueError(f"PyTorch's state for {name} lacks {min(lacking)}")
        if extra := keys & set().union(*MOMENTS.values()) - set(self.moments()):
            raise ValueError(f"{name} has {min(extra)} only in PyTorch")

    def require_same(self, name: str, pytorch: "_Rule") -> None:
        self.require_keys(name, pytorch.keys or set())
        # Without weight decay, Adam and AdamW are one rule.
        adams = {self.name, pytorch.name} == {"adam", "adamw"}
        if self.name != pytorch.name and (not adams or self.decays() or pytorch.decays()):
            raise ValueError(
                f"{name} is stepped by {self.name} in the checkpoint, but {pytorch.name} in PyTorch"
            )
        for kind, switch in MOMENTS[self.name].items():
            if (kind in self.moments()) != (kind in pytorch.moments()):
                side = "the checkpoint" if kind in self.moments() else "PyTorch"
                raise ValueError(f"{name} has {switch}, and so {kind}, only in {side}")


class _Checkpoint:
    """A file whose checksum matches, with just the tensors that its manifest calls for."""

    def __init__(self, path: str) -> None:
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                self.tensors: Tensors = {key: file.get_tensor(key) for key in file.keys()}
        except SafetensorError as cause:
            raise ValueError(f"{path} is not a readable safetensors file: {cause}") from cause
        if "wgfuse" not in metadata:
            raise ValueError(f"{path} is not a wgfuse checkpoint")
        self.path, self.text = path, metadata["wgfuse"]
        try:
            self.manifest = json.loads(self.text)
            version = self.manifest["version"]
            if version not in range(1, VERSION + 1):
                raise ValueError(f"{path} has version {version}: this script reads 1 to {VERSION}")
            if "crc32" in self.tensors:
                if self.integer("crc32") != _checksum(self.text, self.tensors):
                    raise ValueError(f"{path} is damaged: its checksum does not match")
            settings = self.manifest["settings"]
            self.averages = settings.get("average_decay") is not None
            groups = {group["name"]: group["settings"] for group in settings["groups"]}
            self.rules = {
                name: _Rule(groups[entry["group"]]["rule"], groups[entry["group"]])
                for name, entry in self.manifest["tensors"].items()
            }
            self.require_contents()
        except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as cause:
            raise ValueError(f"{path} has a damaged manifest: {cause!r}") from cause

    def get(self, key: str) -> torch.Tensor:
        if key not in self.tensors:
            raise ValueError(f"{self.path} lacks {key}")
        return self.tensors[key]

    def integer(self, key: str) -> int:
        value = self.get(key)
        if value.dtype != torch.int64 or value.numel() != 1:
            raise ValueError(f"{self.path} has {key} as something other than one I64")
        return int(value.item())

    def require_contents(self) -> None:
        expected = {"crc32"}
        for name, entry in self.manifest["tensors"].items():
            if not (entry["frozen"] | entry["has_state"]):
                raise ValueError(f"{self.path} has no state for {name}, which is not frozen")
            if entry.get("weights", "f32") not in ("f32", "bf16"):
                raise ValueError(f"{self.path} has {name} in unknown precision {entry['weights']}")
            if not 0 <= (count := self.integer(f"step/{name}")) <= MAX_STEP:
                raise ValueError(f"{self.path} counts {count} steps for {name}")
            weight = self.get(f"weight/{name}")
            moments = self.rules[name].moments() if entry["has_state"] else []
            kinds = ["weight", *moments] + ["average"] * (self.averages and entry["has_state"])
            for kind in kinds:
                array = self.get(f"{kind}/{name}")
                if array.dtype == torch.uint8 and kind in moments:
                    fits = array.shape == (math.ceil(weight.numel() / 32), 36)
                else:
                    fits = array.is_floating_point() and array.shape == weight.shape
                if not fits:
                    raise ValueError(f"{self.path} has {kind}/{name} in the wrong shape or type")
            expected.update(f"{kind}/{name}" for kind in [*kinds, "step"])
        if extra := self.tensors.keys() - expected:
            raise ValueError(f"{self.path} holds {min(extra)}, which its settings have no use for")

    def require_params(self, params: Params) -> None:
        if lacking := params.keys() - self.rules.keys():
            raise ValueError(f"only the model has {_some(sorted(lacking))}")
        names: dict[int, str] = {}
        for name, param in params.items():
            require_shape(name, param, self.tensors[f"weight/{name}"])
            if names.setdefault(id(param), name) != name:
                raise ValueError(f"{names[id(param)]} and {name} are one tensor in PyTorch")
            if not param.is_floating_point() or param.layout != torch.strided:
                raise ValueError(f"{name} is not a dense tensor of floats")


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def _integer(value: int) -> torch.Tensor:
    return torch.tensor(value, dtype=torch.int64, device="cpu")


def _for_file(array: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """A copy in row-major order. SGD's momentum is sparse where the gradients are."""
    copy = torch.empty(array.shape, dtype=dtype, device="cpu")
    return copy.copy_(array.detach().to_dense())


def _checksum(text: str, tensors: Tensors) -> int:
    checksum = zlib.crc32(text.encode())
    for key in sorted(tensors.keys() - {"crc32"}):
        checksum = zlib.crc32(key.encode(), checksum)
        if tensors[key].numel():
            checksum = zlib.crc32(tensors[key].flatten().view(torch.uint8).numpy().data, checksum)
    return checksum


def _require_no_alias(
    saved: _Checkpoint, params: Params, optimizer: torch.optim.Optimizer, unnamed: torch.Tensor
) -> None:
    """A model's `state_dict()` has aliases of its parameters, by which no state can be found."""
    if unnamed.layout != torch.strided or not unnamed.data_ptr():
        return
    for name, param in params.items():
        if (param.data_ptr(), param.shape) == (unnamed.data_ptr(), unnamed.shape):
            stepped = saved.integer(f"step/{name}") and saved.rules[name].moments()
            if stepped or optimizer.state.get(unnamed):
                raise ValueError(f"{name} is an alias of the optimizer's tensor, not that tensor")


def _rules_in_pytorch(
    saved: _Checkpoint, params: Params, optimizer: torch.optim.Optimizer
) -> dict[str, _Rule]:
    """The rule of each of `params` that the optimizer holds."""
    # Accelerate's wrapper, for one, shares its groups and state with the optimizer inside.
    inner = type(getattr(optimizer, "optimizer", optimizer))
    known = [base.__name__.lower() for base in inner.__mro__ if base.__name__.lower() in CLASSES]
    names = {id(param): name for name, param in params.items()}
    rules = {}
    for group in optimizer.param_groups:
        for param in group["params"]:
            name = names.get(id(param))
            if name is None:
                _require_no_alias(saved, params, optimizer, param)
            elif not known:
                # timm's Lamb, which has no state to tell it by until it has stepped.
                grouped = "lamb" in inner.__name__.lower() and "grad_averaging" in group
                if grouped and saved.integer(f"step/{name}"):
                    raise ValueError(f"{inner.__name__} counts steps for a group, not a tensor")
                state = optimizer.state.get(param, {})
                keys = {key for key, value in state.items() if value is not None}
                placement = {key: group.get(key) for key in ("fused", "capturable")}
                rule = saved.rules[name]
                rules[name] = _Rule(rule.name, rule.settings | placement, keys=keys)
            elif known[0] == "sparseadam":
                rules[name] = _Rule("adam", group, sparse=True)
            elif known[0] == "adam" and group.get("decoupled_weight_decay"):
                rules[name] = _Rule("adamw", group)
            else:
                rules[name] = _Rule(known[0], group)
    return rules


def _state_for_pytorch(
    saved: _Checkpoint,
    name: str,
    param: torch.Tensor,
    rule: _Rule,
    optimizer: torch.optim.Optimizer,
) -> dict[str, Any]:
    """A tensor's state, as the optimizer itself would have made it."""
    count, moments = 0, {}
    if saved.manifest["tensors"][name]["has_state"]:
        saved.rules[name].require_same(name, rule)
        count = saved.integer(f"step/{name}")
        moments = {kind: saved.tensors[f"{kind}/{name}"] for kind in rule.moments()}

    fused = rule.settings.get("fused")
    unknown = rule.keys is not None
    if count == 0:
        if unknown:
            # Only the class knows how its state begins, and its constructor may have made that.
            return dict(optimizer.state.get(param, {}))
        if rule.name == "adagrad":
            # Its constructor makes the state, and older versions of its step cannot.
            initial = optimizer.defaults["initial_accumulator_value"]
            moments = moments or {"sum": torch.full_like(param, initial)}
        elif rule.name == "sgd":
            # A first step takes the gradient for its buffer, as it does from zeros if nothing is
            # dampened. The fused step needs those: it fails if only some tensors have a buffer.
            zeros = rule.moments() if fused and not rule.settings["dampening"] else []
            moments = {kind: torch.zeros_like(param) for kind in zeros}
        elif not any(moment.any() for moment in moments.values()):
            moments = {}
    if any(moment.dtype == torch.uint8 for moment in moments.values()):
        raise ValueError(f"{name} has int8 state: load it into f32 state and save that")

    # The fused step walks a weight and its moments in memory order, so their strides must agree.
    state: dict[str, Any] = {
        kind: torch.empty_like(param).copy_(moment) for kind, moment in moments.items()
    }
    if unknown or (state and rule.name not in UNCOUNTED):
        double = torch.get_default_dtype() == torch.float64 and not fused
        dtype = torch.float64 if double else torch.float32
        device = param.device if fused or rule.settings.get("capturable") else "cpu"
        state["step"] = count if rule.sparse else torch.tensor(count, dtype=dtype, device=device)
    return state


def _state_from_pytorch(
    name: str, param: torch.Tensor, rule: _Rule, state: dict[str, Any], earlier: int
) -> tuple[int, Tensors]:
    """A tensor's count, and its moments if they have begun. `earlier` is the template's count."""
    state = {key: value for key, value in state.items() if value is not None}
    if not rule.moments() and "step" not in state:
        return earlier, {}
    if not state:
        return 0, {}
    for key in rule.state_keys():
        if key not in state:
            raise ValueError(f"PyTorch's state for {name} lacks {key}")
    for kind in rule.moments():
        require_shape(f"PyTorch's {kind} for {name}", state[kind], param)
    moments = {kind: _for_file(state[kind], torch.float32) for kind in rule.moments()}
    if "step" not in state:
        # All that matters to an uncounted rule is whether its moment has begun.
        return max(earlier, 1), moments
    count = float(state["step"])
    if count < 0 or not count.is_integer():
        raise ValueError(f"PyTorch counts {count} steps for {name}")
    return min(int(count), MAX_STEP), moments


def _gather(
    saved: _Checkpoint, params: Params, optimizer: torch.optim.Optimizer
) -> tuple[str, Tensors]:
    """The new manifest and tensors. None shares the template's memory, so it can be replaced."""
    saved.require_params(params)
    rules = _rules_in_pytorch(saved, params, optimizer)
    autograd = any(param.requires_grad for param in params.values())
    manifest = json.loads(saved.text)
    left_out = saved.rules.keys() - params.keys()
    tensors = {
        key: array.clone()
        for key, array in saved.tensors.items()
        if key != "crc32" and key.partition("/")[2] in left_out
    }
    for name, param in params.items():
        if param.is_meta:
            raise ValueError(f"{name} is on the meta device, so it has no values")
        entry, rule = manifest["tensors"][name], saved.rules[name]
        was_frozen, had_state = entry["frozen"], entry["has_state"]
        count = saved.integer(f"step/{name}")
        moments: Tensors = {}
        if name in rules:
            state = optimizer.state.get(param, {})
            count, moments = _state_from_pytorch(name, param, rules[name], state, count)
        elif had_state:
            moments = {kind: saved.tensors[f"{kind}/{name}"].clone() for kind in rule.moments()}
        if autograd and (name in rules or not param.requires_grad):
            entry["frozen"] = not param.requires_grad
        trained = count > 0 and any(moment.any() for moment in moments.values())
        entry["has_state"] = had_state or trained or not entry["frozen"]

        weight = _for_file(
            param, torch.bfloat16 if entry.get("weights") == "bf16" else torch.float32
        )
        tensors[f"weight/{name}"] = weight
        tensors[f"step/{name}"] = _integer(count if entry["has_state"] else 0)
        if not entry["has_state"]:
            continue
        if name in rules:
            rule.require_same(name, rules[name])
        initial = rule.settings.get("initial_accumulator_value", 0.0)
        for kind in rule.moments():
            if kind not in moments:
                moments[kind] = torch.full_like(weight, initial, dtype=torch.float32)
            tensors[f"{kind}/{name}"] = moments[kind]
        if saved.averages:
            before = saved.tensors[f"weight/{name}"].to(weight.dtype)
            if was_frozen and had_state and torch.equal(weight, before):
                average = saved.tensors[f"average/{name}"].clone()
            elif count == 0:
                # The NaN whose bits are all ones: it has not begun.
                average = torch.full_like(weight, -1, dtype=torch.int32).view(torch.float32)
            else:
                average = _for_file(weight, torch.float32)
            tensors[f"average/{name}"] = average
    return saved.text if manifest == saved.manifest else json.dumps(manifest), tensors
