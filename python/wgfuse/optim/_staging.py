"""Stand-ins for the tensors that a step cannot walk as they lie, and their way back."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from . import _state
from ._state import State, local


class Staged(NamedTuple):
    """What the library steps in a parameter's place."""

    weights: Tensor
    gradient: Tensor
    state: State
    #: The weights' own, under Muon; or as the rows that a sparse gradient's indices choose among.
    shape: Sequence[int] | None
    indices: Tensor | None = None
    #: For LAMB's raw update, and its two norms.
    raw: tuple[Tensor, Tensor] | None = None


class Staging:
    """One step's stand-ins. No parameter and no state changes until its `commits` are called."""

    def __init__(self, kind: str, defaults: dict[str, Any], has_averages: bool) -> None:
        self._kind, self._has_averages = kind, has_averages
        self._initial = float(defaults.get("initial_accumulator_value", 0))
        #: Each original, and its copy.
        self._copies: list[tuple[Tensor, Tensor]] = []
        self._states: list[tuple[Tensor, State, bool]] = []

    @torch.no_grad()
    def stage(
        self, param: Tensor, state: State, rule: _native.Rule, group: dict[str, Any]
    ) -> Staged:
        _state.require_steppable(param)
        gradient = self._gradient(param, group)
        state, weights = _state.begun(param, state, rule, self._initial), local(param)
        precision, is_counted = rule.format(_state.PRECISIONS[param.dtype], weights.numel())
        names = list(rule.moments)
        if self._has_averages:
            names.append("ema")
            if "ema" not in state:
                state["ema"] = torch.empty_like(param, dtype=torch.float32).copy_(param.detach())
        else:
            state.pop("ema", None)
        self._states.append((param, state, is_counted or self._has_averages))

        # Rows, blocks and matrices go by the order of the elements' indices.
        by_index = gradient.is_sparse or precision == "int8" or rule.is_muon
        moments = {name: local(state[name]) for name in names}
        is_flat = weights.is_contiguous() if by_index else _state.is_dense(weights)
        dense = [weights, *moments.values(), *([] if gradient.is_sparse else [gradient])]
        # A card takes halves only in pairs.
        is_padded = any(each.is_cuda and (each.data_ptr() | each.nbytes) % 4 for each in dense)

        def stand_in(tensor: Tensor, is_written: bool = True) -> Tensor:
            if tensor.dtype == torch.uint8:
                return tensor
            if is_padded:
                whole = tensor.new_zeros(tensor.numel() + tensor.numel() % 2)
                copy = whole[: tensor.numel()].view(tensor.shape)
            elif _is_plain(tensor) and (
                tensor.stride() == weights.stride() if is_flat else tensor.is_contiguous()
            ):
                return tensor
            else:
                strides = (
                    weights.stride()
                    if is_flat
                    else torch.empty(tensor.shape, device="meta").stride()
                )
                whole = copy = torch.empty_strided(
                    tensor.shape, strides, dtype=tensor.dtype, device=tensor.device
                )
            copy.copy_(tensor)
            if is_written:
                self._copies.append((tensor, copy))
            return whole

        flat = {"step": state["step"]} | {
            name: stand_in(moment) for name, moment in moments.items()
        }
        if not gradient.is_sparse:
            shape = weights.shape if rule.is_muon else None
            return Staged(stand_in(weights), stand_in(gradient, is_written=False), flat, shape)
        outer = gradient.shape[: gradient.sparse_dim()]
        strides = torch.tensor(
            torch.empty(outer, device="meta").stride(), dtype=torch.int64, device="cpu"
        )
        rows = (gradient._indices().cpu() * strides[:, None]).sum(0).to(torch.int32)
        values = gradient._values().to("cpu", torch.float32).resolve_neg().contiguous()
        width = math.prod(gradient.shape[len(outer) :])
        return Staged(stand_in(weights), values, flat, (math.prod(outer), width), rows)

    def _gradient(self, param: Any, group: dict[str, Any]) -> Tensor:
        gradient, kind = param.grad, self._kind
        if gradient.dtype not in (torch.float32, torch.bfloat16, torch.float16):
            raise TypeError(
                f"wgfuse takes gradients in float32, bfloat16 or float16, not {gradient.dtype}"
            )
        if gradient.shape != param.shape or gradient.device != param.device:
            raise RuntimeError("a gradient has another shape or device than its parameter")
        if _state.is_sharded(param) and gradient.placements != param.placements:
            gradient = gradient.redistribute(placements=param.placements)
        gradient = local(gradient)
        if not gradient.is_sparse:
            if kind == "SparseAdam":
                raise RuntimeError(
                    "SparseAdam does not support dense gradients, please consider Adam instead"
                )
            return gradient.to_dense() if gradient.layout != torch.strided else gradient
        if kind == "SGD" and (group["momentum"] or group["weight_decay"]):
            # Those move the rows that have no gradient too.
            return gradient.to_dense()
        if kind == "Adagrad" and group["weight_decay"]:
            raise RuntimeError("weight_decay option is not compatible with sparse gradients")
        if kind not in ("SparseAdam", "SGD", "Adagrad"):
            raise RuntimeError(
                f"{kind} does not support sparse gradients, please consider SparseAdam instead"
            )
        return gradient

    def commits(self, states: dict[Tensor, State]) -> list[Callable[[], object]]:
        """What must follow the step. None of them runs Python's own instructions."""
        calls: list[Callable[[], object]] = [partial(to.copy_, copy) for to, copy in self._copies]
        begun = {}
        for param, state, is_counted in self._states:
            if self._kind == "SparseAdam":
                state["step"] = int(state["step"]) + 1
            elif not is_counted:
                del state["step"]
            if param in states:
                calls.append(partial(states[param].update, state))
            elif state:
                begun[param] = state
        return [*calls, partial(states.update, begun)]


def _is_plain(tensor: Tensor) -> bool:
    # A tensor that is mapped from a file may start at any byte.
    is_aligned = tensor.data_ptr() % tensor.element_size() == 0
    return type(tensor) is Tensor and is_aligned and not tensor.is_neg()


def require_apart(params: list[Tensor]) -> None:
    """Refuses views that share an element. The library checks only what it steps in place."""
    by_storage: dict[int, list[Tensor]] = {}
    for part in map(local, params):
        if part.numel() and part.layout == torch.strided:
            by_storage.setdefault(part.untyped_storage().data_ptr(), []).append(part)
    for parts in by_storage.values():
        if len(parts) == 1 and _state.is_dense(parts[0]):
            continue
        # A flag for every two bytes.
        taken = torch.zeros(
            parts[0].untyped_storage().nbytes() // 2, dtype=torch.bool, device="cpu"
        )
        for part in parts:
            size = part.element_size() // 2
            strides = (*(stride * size for stride in part.stride()), 1)
            taken.as_strided((*part.shape, size), strides, int(part.storage_offset()) * size).fill_(
                True
            )
        if taken.count_nonzero() < sum(part.nbytes // 2 for part in parts):
            raise ValueError("some parameters overlap in memory, or one overlaps itself")
