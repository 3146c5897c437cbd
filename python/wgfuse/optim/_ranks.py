"""Which ranks hold the rest of a parameter, and sums over those."""

import itertools
import math
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor

from ._state import is_sharded

#: The groups to sum over in turn. There are none for a tensor that every rank holds whole.
Spread: TypeAlias = tuple["dist.ProcessGroup", ...]


@dataclass(frozen=True)
class Partition:
    """The ranks among which plain tensors have been shared out, if any."""

    group: "dist.ProcessGroup | None"
    #: Whether ZeRO has shared them out, so that each rank also has copies of the others' tensors.
    is_zeros: bool = False

    @property
    def is_unknown(self) -> bool:
        """Whether ZeRO's ranks could not be found."""
        return self.is_zeros and self.group is None

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @classmethod
    def of_new_optimizer(cls, given: "dist.ProcessGroup | Self | None") -> Self:
        if isinstance(given, Partition):
            return given
        # ZeRO keeps its `process_group` to itself, and hands over its share without a word. Only
        # the fact that it is making this optimizer tells that apart from DDP.
        if given is not None or not (variables := list(_variables_of_zero())):
            return cls(given)
        groups = (getattr(each, "process_group", None) for each in variables)
        group = next((each for each in groups if isinstance(each, dist.ProcessGroup)), None)
        return cls(group, is_zeros=True)

    @property
    def spread(self) -> Spread:
        return () if self.group is None else (self.group,)

    def around(self, shards: Spread) -> Spread:
        """The spread of a tensor that is also cut into shards."""
        for ours, theirs in itertools.product(self.spread, shards):
            if (
                len({*dist.get_process_group_ranks(ours)} & {*dist.get_process_group_ranks(theirs)})
                > 1
            ):
                raise ValueError(
                    "process_group has ranks that a DTensor is sharded over: leave it out"
                )
        return shards + self.spread


def _variables_of_zero() -> Iterator[object]:
    """Those of ZeRO's own calls that are under way in this thread."""
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        module = frame.f_globals.get("__name__", "")
        if module.startswith("torch.distributed") and "zero" in module.lower():
            yield from frame.f_locals.values()


def shards_of(param: Any) -> Spread:
    """The ranks over which a DTensor is cut up."""
    placements = enumerate(param.placements if is_sharded(param) else ())
    return tuple(
        param.device_mesh.get_group(axis) for axis, it in placements if not it.is_replicate()
    )


def is_flat_shard(param: Tensor) -> bool:
    """The first FSDP steps flat pieces of its parameters as if they were whole."""
    return getattr(param, "_fsdp_flattened", False) or getattr(param, "_is_flat_param", False)


def total(values: Tensor, spread: Spread, card: int) -> Tensor:
    """The sum of some f64 numbers over those ranks. `card` is the parameters', or −1."""
    for group in spread:
        # Such as "cpu:gloo,cuda:nccl".
        devices = [pair.split(":")[0] for pair in dist.get_backend_config(group).split(",")]
        values = values.to("cpu" if "cpu" in devices else f"cuda:{card}" if card >= 0 else "cuda")
        dist.all_reduce(values, group=group)
    return values.cpu()


def agree(
    squares: dict[Spread, float], card: int, *, skips: bool, fails: bool
) -> tuple[float, bool, bool]:
    """The norm, given this rank's sums of squares; and whether any rank skips, or has failed."""
    square, flags = 0.0, [float(skips), float(fails)]
    for spread, own in squares.items():
        values = torch.tensor([own, *flags], dtype=torch.float64, device="cpu")
        theirs, *flags = total(values, spread, card).tolist()
        square += theirs
    return math.sqrt(square), flags[0] > 0, flags[1] > 0
