"""The parameters that take one fused step together."""

import ctypes
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from operator import attrgetter, is_not
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._engine import engine
from . import _ranks, _state
from ._blocks import Blocks
from ._ranks import Spread
from ._rules import Group, kind_of
from ._staging import Staged, Staging, require_apart

#: Those whose memory is as they describe it. Any other subclass is staged.
_PLAIN = [Tensor, torch.nn.Parameter, Blocks]

_torch = ctypes.CDLL("torch_cpu.dll" if sys.platform == "win32" else torch._C.__file__)
_native.use_torch_threads(
    ctypes.c_size_t.from_buffer(_torch.torch_parallel_for).value,
    ctypes.c_size_t.from_buffer(_torch.torch_get_num_threads).value,
)


@cache
def _on_stream(card: int, stream: int) -> _native.Engine:
    return _native.Engine.on_stream(card, stream)


class Bucket:
    """They are on one device, and spread over the same ranks."""

    def __init__(self, card: int, spread: Spread, shards: Spread) -> None:
        self.card, self.spread = card, spread
        #: That part of the spread over which each tensor is cut into shards.
        self.shards = shards
        self.params: list[Tensor] = []
        self.groups: list[int] = []
        self.has_flat_shards = False
        #: Those that have a tensor of which this rank holds only a part.
        self.sharded_groups: set[int] = set()
        self._step: tuple[_native.Engine, _native.Step] | None = None

    def native(self) -> _native.Step:
        if self.card < 0:
            now = engine("cpu")
        elif torch.cuda.is_current_stream_capturing():
            raise NotImplementedError("wgfuse's step cannot be captured in a CUDA graph")
        else:
            now = _on_stream(self.card, torch.cuda.current_stream(self.card).cuda_stream)
        if self._step is None or self._step[0] is not now:
            self._step = now, _native.Step(now)
        return self._step[1]


class Update:
    """A bucket's step, with its tensors found and checked. Nothing changes until its `calls`."""

    def __init__(
        self,
        bucket: Bucket,
        optimizer: torch.optim.Optimizer,
        rules: list[_native.Rule],
        decay: float | None,
    ) -> None:
        self._bucket, self._optimizer, self._decay = bucket, optimizer, decay
        kind, params = kind_of(optimizer), bucket.params
        if kind == "Lamb" and bucket.has_flat_shards:
            raise NotImplementedError("Lamb needs whole tensors or DTensors, so use FSDP2")
        if kind == "Muon" and any(rules[group].is_muon for group in bucket.sharded_groups):
            raise NotImplementedError("Muon needs whole matrices, not shards: use DDP or ZeRO")
        self._staging = Staging(kind, optimizer.defaults, decay is not None)
        self._gradients = list(map(attrgetter("grad"), params))
        states = list(map(optimizer.state.get, params))
        #: Under LAMB, a sharded tensor's raw update waits here for its norms over all the ranks.
        self._raw: dict[int, Staged] = {}
        self._norms = None
        if kind == "Lamb" and bucket.shards:
            self._norms = torch.zeros(len(params), 2, dtype=torch.float32, device=params[0].device)
        copied = []

        def stage(index: int) -> Staged:
            param, group = params[index], bucket.groups[index]
            staged = self._staging.stage(
                param, states[index] or {}, rules[group], optimizer.param_groups[group]
            )
            if staged.weights.data_ptr() != _state.local(param).data_ptr():
                copied.append(param)
            if self._norms is not None:
                if param.dtype != torch.float32:
                    raise NotImplementedError("Lamb steps a DTensor only in float32")
                raw = torch.zeros_like(staged.weights), self._norms[index]
                staged = self._raw[index] = staged._replace(raw=raw)
            return staged

        # DLPack does not tell of a view that negates.
        is_negated = any(map(Tensor.is_neg, filter(partial(is_not, None), self._gradients)))
        columns = params, self._gradients, states, bucket.groups
        self._operands = _native.Operands(
            _PLAIN, bucket.card, (rules, decay), columns, stage, is_negated or kind == "SparseAdam"
        )
        if copied:
            require_apart(self._stepped())
        self._native = bucket.native()

    def _stepped(self) -> list[Tensor]:
        return [
            p for p, gradient in zip(self._bucket.params, self._gradients) if gradient is not None
        ]

    def last_norm(self) -> Callable[[], float | None]:
        """What fetches the norm that its step measures. It keeps no tensor alive."""
        return self._native.last_norm

    def measure(self) -> float:
        return self._native.measure(self._operands)

    def calls(
        self, clip: float | None, scale: float, norm: float | None
    ) -> list[Callable[[], object]]:
        """What takes the step, in a form that `call_all` keeps whole through a Ctrl-C."""
        card = self._bucket.card
        calls: list[Callable[[], object]] = [
            partial(self._native.take, self._operands, clip, scale, norm)
        ]
        if self._norms is not None:
            stream = torch.cuda.current_stream(card) if card >= 0 else None
            calls.append(partial(_native.call_aside, partial(self._trust, self._norms, stream)))
        torch.autograd.graph.increment_version(self._stepped())
        return calls + self._staging.commits(self._optimizer.state)

    def _trust(self, own_norms: Tensor, stream: torch.cuda.Stream | None) -> None:
        """Ends LAMB's step on shards."""
        with nullcontext() if stream is None else torch.cuda.stream(stream):
            squares = _ranks.total(
                own_norms.double().square(), self._bucket.shards, self._bucket.card
            )
            norms = squares.sqrt().tolist()
            for index, staged in self._raw.items():
                group = self._optimizer.param_groups[self._bucket.groups[index]]
                update: Any = staged.raw
                rate = float(group["lr"]) * _trust_ratio(group, *norms[index])
                staged.weights.sub_(update[0], alpha=rate)
                if self._decay is not None:
                    staged.state["ema"].lerp_(staged.weights, 1 - self._decay)


def _trust_ratio(group: Group, weights: float, update: float) -> float:
    if not (weights and update and (group["always_adapt"] or group["weight_decay"])):
        return 1.0
    limit = group["max_trust_ratio"]
    return weights / update if limit is None else min(weights / update, float(limit))
