"""A parameter's state: as a step needs it, and as PyTorch's own optimizers would hold it."""

import math
import sys
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from .. import _native
from ._blocks import Blocks

State: TypeAlias = dict[str, Any]

PRECISIONS = {torch.float32: "f32", torch.bfloat16: "bf16"}
_DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "int8": torch.uint8}


def is_sharded(tensor: Tensor) -> bool:
    # If that has not been imported there is no DTensor, and importing it takes a second.
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def local(tensor: Any) -> Tensor:
    """This rank's part, as a plain tensor on the same memory."""
    part: Tensor = tensor.detach().to_local() if is_sharded(tensor) else tensor.detach()
    return part


def as_numpy(tensor: Tensor) -> Any:
    """In f32, flat, row by row."""
    return local(tensor).to("cpu", torch.float32).contiguous().view(-1).numpy()


def from_bytes(values: bytearray, dtype: type) -> Tensor:
    return torch.from_numpy(np.frombuffer(values, dtype))


def require_steppable(param: Tensor) -> None:
    if param.dtype not in PRECISIONS:
        raise TypeError(f"wgfuse steps parameters in float32 or bfloat16, not {param.dtype}")
    if param.device.type not in ("cpu", "cuda") or (param.is_cuda and torch.version.hip):
        raise NotImplementedError(
            f"wgfuse steps parameters on the CPU or on CUDA, not on {param.device}"
        )
    if param.layout != torch.strided:
        raise NotImplementedError(f"wgfuse steps dense parameters, not {param.layout}")


def conformed(param: Tensor, state: State, rule: _native.Rule, *, copy: bool = False) -> State:
    """The same state, with each moment that it has in the form that the rule keeps."""
    new = {key: value for key, value in state.items() if value is not None}
    if param.dtype not in PRECISIONS:
        # A step would refuse it, if it ever had a gradient.
        return new
    for name in rule.moments:
        if name in new:
            new[name] = _moment(param, name, new[name], rule, copy)
    if "ema" in new:
        new["ema"] = _laid_out(param, "ema", new["ema"], torch.float32, copy)
    if "step" in new:
        new["step"] = counter(new["step"], copy)
    return new


def begun(param: Tensor, state: State, rule: _native.Rule, initial: float) -> State:
    """The same, with whatever it lacks for a step. A sum starts at `initial`, and the rest at 0."""
    new = conformed(param, state, rule)
    lacking = [name for name in rule.moments if name not in new]
    if len(lacking) == len(rule.moments) > 0 or "step" not in new:
        # For the rules that PyTorch does not count, all that matters is whether a moment has begun.
        new["step"] = counter(0 if lacking or not rule.moments else 1, copy=False)
    dtype = _dtype(param, rule)
    for name in lacking:
        fresh = torch.full_like(
            param, initial, dtype=torch.bfloat16 if dtype == torch.uint8 else dtype
        )
        new[name] = _moment(param, name, fresh, rule, copy=False)
    return new


def portable(param: Tensor, state: State, rule: _native.Rule) -> State:
    """The same state with any 8-bit moments in a type that holds them exactly."""
    packed = [
        name for name in rule.moments if getattr(state.get(name), "dtype", None) == torch.uint8
    ]
    return (
        state | {name: _unpacked(param, name, state[name], rule) for name in packed}
        if packed
        else state
    )


def _dtype(param: Tensor, rule: _native.Rule) -> torch.dtype:
    return _DTYPES[rule.format(PRECISIONS[param.dtype], local(param).numel())[0]]


def _moment(param: Tensor, name: str, value: Tensor, rule: _native.Rule, copy: bool) -> Tensor:
    dtype = _dtype(param, rule)
    _require_shape(param, name, value)
    if value.dtype == torch.uint8:
        if dtype == torch.uint8:
            return Blocks.of(value.to(param.device, copy=copy), param.shape)
        value = _unpacked(param, name, value, rule)
    value = value.detach().to_dense() if value.is_sparse else value
    if dtype == torch.uint8:
        blocks = rule.pack(name, as_numpy(torch.empty_like(param, dtype=value.dtype).copy_(value)))
        return Blocks.of(from_bytes(blocks, np.uint8).to(param.device), param.shape)
    return _laid_out(param, name, value, dtype, copy)


def _laid_out(param: Tensor, name: str, value: Tensor, dtype: torch.dtype, copy: bool) -> Tensor:
    """In that type, and with its elements in the order of the parameter's."""
    _require_shape(param, name, value)
    ours, theirs = local(param), local(value)
    fits = (value.dtype, value.device, is_sharded(value)) == (
        dtype,
        param.device,
        is_sharded(param),
    )
    if (
        fits
        and not copy
        and (theirs.stride() == ours.stride() or theirs.is_contiguous() and not is_dense(ours))
    ):
        return value
    return torch.empty_like(param, dtype=dtype, requires_grad=False).copy_(value.detach())


def _require_shape(param: Tensor, name: str, value: Tensor) -> None:
    # Plain bytes, as in a pickle from before there were `Blocks`, do not tell.
    shape = getattr(
        value, "weights_shape", param.shape if value.dtype == torch.uint8 else value.shape
    )
    if shape != param.shape:
        raise ValueError(f"{name} has shape {tuple(shape)}, and its parameter {tuple(param.shape)}")


def _unpacked(param: Tensor, name: str, blocks: Tensor, rule: _native.Rule) -> Tensor:
    _require_shape(param, name, blocks)
    # Another rank's shard may be small enough to be in f32, and all must be of one type.
    moment = torch.empty_like(param, dtype=torch.float32 if is_sharded(param) else torch.bfloat16)
    part = local(moment)
    values = rule.unpack(name, blocks.as_subclass(Tensor).cpu().contiguous().numpy(), part.numel())
    part.copy_(from_bytes(values, np.float32).view(part.shape))
    return moment


def counter(step: Any, copy: bool) -> Tensor:
    """A scalar on the host that holds so many updates, and can hold one more."""
    count = float(step)
    if not (0 <= count < 2**32 - 1 and math.floor(count) == count):
        raise ValueError(f"step must be a whole number of updates, not {count}")
    # PyTorch's own type, for as long as that can count.
    dtype = torch.float32 if count < 2**24 else torch.float64
    if not copy and type(step) is Tensor and step.is_cpu and step.dtype in (dtype, torch.float64):
        return step
    return torch.tensor(count, dtype=dtype, device="cpu")


def is_dense(tensor: Tensor) -> bool:
    """Whether its elements fill their memory, in any order."""
    order = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
    return tensor.permute(order).is_contiguous()
