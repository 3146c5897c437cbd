"""All that the optimizers have in common."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from operator import is_
from typing import Any, Literal, TypeAlias, overload

import torch
from torch import Tensor

from .. import _native
from . import _ranks, _state
from ._bucket import Bucket, Update
from ._ranks import Partition
from ._rules import SETTINGS, Group, kind_in, kind_of, rule_of

StatePrecision: TypeAlias = Literal["f32", "bf16", "int8"]

#: The constructors' own keywords. They are in `defaults` if they were given, and no group inherits
#: them, so that a `state_dict` has just PyTorch's keys.
_KEYWORDS = ("max_grad_norm", "skip_nonfinite", "ema_decay", "state_precision", "process_group")
#: Keys of a group that say how this optimizer works, and which loading a state leaves alone.
_OWN = ("foreach", "fused", "capturable", *_KEYWORDS)


class Fused(torch.optim.Optimizer):
    """It goes before one of PyTorch's classes, whose constructor and settings it keeps."""

    _partition: Partition
    #: The parameters, their devices and their groups' sizes, and the buckets for those.
    _sorted: tuple[list[Tensor], object, list[Bucket]] | None = None
    #: The last step's, or what fetches it from a card.
    _norm: float | Callable[[], float | None] | None = None
    _shows_averages = False
    _may_hold_averages = True

    def _configure(
        self,
        max_grad_norm: float | None,
        skip_nonfinite: bool | None,
        ema_decay: float | None,
        state_precision: StatePrecision | None,
        process_group: "torch.distributed.ProcessGroup | None",
    ) -> None:
        """Ends each constructor."""
        if any(group.get("capturable") for group in self.param_groups):
            # Only here, since torch.compile sets it too. A step that is captured is refused then.
            raise NotImplementedError("wgfuse's optimizers do not support capturable=True")
        self._set_default("max_grad_norm", max_grad_norm)
        self._set_default("skip_nonfinite", skip_nonfinite)
        self._set_default("ema_decay", ema_decay)
        self._set_default("state_precision", state_precision)
        self._share_out(Partition.of_new_optimizer(process_group))
        self._limits()
        for group, rule in zip(self.param_groups, self._rules()):
            # Adagrad's constructor has made its state.
            for param in filter(self.state.get, group["params"]):
                self.state[param] = _state.conformed(param, self.state[param], rule)

    def _share_out(self, partition: Partition) -> None:
        self._partition = partition
        self._set_default("process_group", None if partition.group is None else partition)
        # With this, GradScaler leaves unscaling and skipping to `step`, so that ranks can agree to
        # skip. Trainers then treat the optimizer as `fused=True`, so it is only for those who need
        # it: ranks with plain tensors of their own, one of which would otherwise skip alone.
        self._step_supports_amp_scaling = partition.group is not None

    def _set_default(self, key: str, value: object) -> None:
        if value is None:
            self.defaults.pop(key, None)
        else:
            self.defaults[key] = value

    def _shared(self, key: str) -> Any:
        """A keyword that holds for all the groups. ZeRO puts its keywords into every one."""
        default = self.defaults.get(key)
        value, *others = {group.get(key, default) for group in self.param_groups}
        if others:
            raise ValueError(f"{key} is over all the groups, so they cannot differ in it")
        return value

    def _set_shared(self, key: str, value: object) -> None:
        self._set_default(key, value)
        for group in self.param_groups:
            if key in group:
                group[key] = value

    @property
    def max_grad_norm(self) -> float | None:
        """The limit on the norm of all the gradients together. It may be changed between steps."""
        limit = self._shared("max_grad_norm")
        return None if limit is None else float(limit)

    @max_grad_norm.setter
    def max_grad_norm(self, limit: float | None) -> None:
        self._set_shared("max_grad_norm", limit)

    @property
    def skip_nonfinite(self) -> bool:
        """Whether a NaN or an infinity in any gradient cancels the whole step."""
        return bool(self._shared("skip_nonfinite"))

    @skip_nonfinite.setter
    def skip_nonfinite(self, skips: bool) -> None:
        self._set_shared("skip_nonfinite", skips)

    @property
    def ema_decay(self) -> float | None:
        """The decay of the weights' moving average, which starts as the weights."""
        decay = self._shared("ema_decay")
        return None if decay is None else float(decay)

    @ema_decay.setter
    def ema_decay(self, decay: float | None) -> None:
        self._set_shared("ema_decay", decay)

    @property
    def grad_norm(self) -> float | None:
        """The norm of the last step's gradients, unscaled and before clipping.

        It is None unless that step measured it, for `max_grad_norm` or `skip_nonfinite`.
        """
        return self._norm() if callable(self._norm) else self._norm

    @contextmanager
    def ema(self) -> Iterator[None]:
        """Within this, the parameters hold their averages, as for validating or saving a model."""
        if self.ema_decay is None:
            raise ValueError("there is no average without ema_decay")
        if self._partition.is_zeros:
            raise NotImplementedError(
                "under ZeRO a rank has only its share of the averages: read them from the "
                "state_dict, after consolidate_state_dict"
            )
        averages = {p: state["ema"] for p, state in self.state.items() if "ema" in state}
        own = {param: param.detach().clone() for param in averages}
        before, self._shows_averages = self._shows_averages, True
        try:
            _native.call_all([partial(p.detach().copy_, mean) for p, mean in averages.items()])
            yield
        finally:
            _native.call_all([partial(p.detach().copy_, values) for p, values in own.items()])
            self._shows_averages = before

    def _require_own_weights(self, action: str) -> None:
        if self._shows_averages:
            raise RuntimeError(f"cannot {action} within `with optimizer.ema():`")

    def _forget_averages(self) -> None:
        """Those that a step has left behind would be wrong if they were taken up again."""
        for state in self.state.values():
            state.pop("ema", None)

    @property
    def state_precision(self) -> StatePrecision | None:
        """The moments' precision, for the groups that name none. `None` is the parameters' own."""
        return self.defaults.get("state_precision")

    @state_precision.setter
    def state_precision(self, precision: StatePrecision | None) -> None:
        self._set_default("state_precision", precision)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        inherited = [key for key in _KEYWORDS if key in self.defaults and key not in param_group]
        super().add_param_group(param_group)
        for key in inherited:
            del self.param_groups[-1][key]

    def _precision(self, group: Group) -> str | None:
        precision: str | None = group.get("state_precision", self.state_precision)
        return precision

    def _rule(self, group: Group) -> _native.Rule:
        if group.get("differentiable"):
            raise NotImplementedError("wgfuse's optimizers do not support differentiable=True")
        return rule_of(self, group, self._precision(group))

    def _rules(self) -> list[_native.Rule]:
        return list(map(self._rule, self.param_groups))

    def _limits(self) -> tuple[float | None, bool, float | None]:
        """The limit to clip at, whether to skip, and the average's decay."""
        limit, skips, decay = self.max_grad_norm, self.skip_nonfinite, self.ema_decay
        if limit is not None and not limit > 0:
            raise ValueError(f"max_grad_norm must be positive, or None, not {limit}")
        if decay is not None and not 0 <= decay < 1:
            raise ValueError(f"ema_decay must be at least 0 and below 1, or None, not {decay}")
        if (limit is not None or skips) and self._partition.is_unknown:
            raise RuntimeError(
                "wgfuse cannot find the ranks of this PyTorch's ZeRO, to clip or skip over them"
            )
        return (None if limit == math.inf else limit), skips, decay

    def _measures(self) -> bool:
        """It never raises, since all ranks must agree on it."""
        limit, skips = self.defaults.get("max_grad_norm"), self.defaults.get("skip_nonfinite")
        return any(
            group.get("max_grad_norm", limit) is not None or group.get("skip_nonfinite", skips)
            for group in self.param_groups
        )

    def _buckets(self) -> list[Bucket]:
        lists = [group["params"] for group in self.param_groups]
        params = list(chain.from_iterable(lists))
        shape = list(map(Tensor.get_device, params)), _sizes(self.param_groups)
        if self._sorted and self._sorted[1] == shape and all(map(is_, self._sorted[0], params)):
            return self._sorted[2]
        buckets: dict[object, Bucket] = {}
        for group, members in enumerate(lists):
            for param in members:
                shards = _ranks.shards_of(param)
                key = param.get_device(), self._partition.around(shards), shards
                bucket = buckets.get(key) or buckets.setdefault(key, Bucket(*key))
                bucket.params.append(param)
                bucket.groups.append(group)
                bucket.has_flat_shards |= _ranks.is_flat_shard(param)
                if _ranks.is_flat_shard(param) or any(ranks.size() > 1 for ranks in shards):
                    bucket.sharded_groups.add(group)
        self._sorted = params, shape, list(buckets.values())
        return self._sorted[2]

    @overload
    def step(self, closure: None = None) -> None: ...

    @overload
    def step(self, closure: Callable[[], float]) -> float: ...

    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """Updates every parameter that has a gradient. The gradients are left as they are."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._step()
        return loss

    # It is one fused call already, and reads memory by address, which no trace can follow.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _step(self) -> None:
        buckets = self._buckets()
        card = max((bucket.card for bucket in buckets), default=-1)
        # GradScaler may set these two for the length of the call.
        scale, overflow = getattr(self, "grad_scale", None), getattr(self, "found_inf", None)
        # Each rank must join the same sums, whatever its own parameters and gradients are.
        squares = dict.fromkeys([self._partition.spread, *(it.spread for it in buckets)], 0.0)
        measures, self._norm = self._measures(), None
        must_agree = measures or overflow is not None or kind_of(self) == "Lamb"
        is_joint = must_agree and (any(squares) or len(buckets) > 1)
        try:
            self._require_own_weights("step")
            (clip, may_skip, decay), rules = self._limits(), self._rules()
            if measures and not any(squares) and any(it.has_flat_shards for it in buckets):
                raise ValueError("to clip under FullyShardedDataParallel, pass its process_group")
            updates = [Update(bucket, self, rules, decay) for bucket in buckets]
            # A step that only clips measures for itself, and so need not wait for a card.
            measures_first = measures and (is_joint or may_skip or clip is None)
            if measures_first:
                for bucket, update in zip(buckets, updates):
                    squares[bucket.spread] += update.measure() ** 2
        except Exception:
            if is_joint:
                _ranks.agree(squares, card, skips=False, fails=True)
            raise

        norm, skips = math.sqrt(sum(squares.values())), bool(overflow)
        if is_joint:
            norm, skips, fails = _ranks.agree(squares, card, skips=skips, fails=False)
            if fails:
                raise RuntimeError("the step failed on another rank, so none was taken")
        scale = 1.0 if scale is None else float(scale)
        self._norm = norm / scale if measures_first or (measures and not updates) else None
        if not (skips or (may_skip and not math.isfinite(norm))):
            how = clip, scale, norm if clip and measures_first else None
            if decay is None and self._may_hold_averages:
                self._forget_averages()
            self._may_hold_averages = decay is not None
            _native.call_all([call for update in updates for call in update.calls(*how)])
            if measures and self._norm is None:
                self._norm = updates[0].last_norm()

    def state_dict(self) -> dict[str, Any]:
        """As PyTorch's own optimizer would give it. 8-bit moments are given as their values."""

        def unpack(_: object, saved: dict[str, Any]) -> None:
            for group, packed in zip(self.param_groups, saved["param_groups"]):
                for param, key in zip(group["params"], packed["params"]):
                    if state := saved["state"].get(key):
                        saved["state"][key] = _state.portable(param, state, self._rule(group))

        with self.register_state_dict_post_hook(unpack, prepend=True):
            return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes its own state or PyTorch's, and converts the moments to its own precision."""
        states: dict[Any, Any] = {}

        # PyTorch would cast each moment to its parameter's type, so the state goes round it.
        def convert(_: object, saved: dict[str, Any]) -> dict[str, Any]:
            groups, rest = [], dict(saved["state"])
            if _sizes(saved["param_groups"]) != _sizes(self.param_groups):
                # PyTorch refuses it.
                return saved
            for ours, theirs in zip(self.param_groups, saved["param_groups"]):
                if lacking := [key for key in SETTINGS[kind_of(self)][:2] if key not in theirs]:
                    raise ValueError(f"the state is another optimizer's: it has no {lacking[0]}")
                if kind_in(self, ours) != kind_in(self, theirs):
                    raise ValueError("a group of the state differs from this one in use_muon")
                loaded = {
                    k: value for k, value in (self.defaults | theirs).items() if k not in _OWN
                }
                groups.append(loaded | {key: ours[key] for key in _OWN if key in ours})
                rule = self._rule(groups[-1])
                for param, key in zip(ours["params"], theirs["params"]):
                    if key in rest:
                        states[param] = _state.conformed(param, rest.pop(key), rule, copy=True)
            return saved | {"state": rest, "param_groups": groups}

        def restore(_: object) -> None:
            if kind_of(self) == "SparseAdam":
                for state in filter(None, states.values()):
                    state["step"] = int(state["step"])
            self.state.update(states)

        with (
            self.register_load_state_dict_pre_hook(convert),
            self.register_load_state_dict_post_hook(restore, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def __getstate__(self) -> dict[str, Any]:
        own = {key: self.defaults.get(key) for key in _KEYWORDS if key != "process_group"}
        return super().__getstate__() | own | {"_partition": self._partition}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Loading a state calls it too, with only that."""
        state, defaults = dict(state), dict(state.get("defaults") or self.defaults)
        own = {key: state.pop(key) for key in _KEYWORDS if key in state}
        super().__setstate__(state)
        # PyTorch has added one that not every constructor takes.
        self.defaults, self._may_hold_averages = defaults, True
        for key, value in own.items():
            self._set_default(key, value)
        self._share_out(self._partition)


def _sizes(groups: list[Group]) -> list[int]:
    return [len(group["params"]) for group in groups]
