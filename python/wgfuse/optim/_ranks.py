"""Which ranks hold the rest of a parameter, and sums over those."""

import inspect
import itertools
import math
import sys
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

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @classmethod
    def of_new_optimizer(cls, given: "dist.ProcessGroup | None") -> Self:
        # ZeRO keeps its `process_group` to itself, and hands over its share without a word. Only
        # the fact that it is making this optimizer tells that apart from DDP.
        module = sys.modules.get("torch.distributed.optim.zero_redundancy_optimizer")
        frame = inspect.currentframe()
        while module and given is None and frame:
            if frame.f_globals is vars(module) and "self" in frame.f_locals:
                given = getattr(frame.f_locals["self"], "process_group", None)
            frame = frame.f_back
        return cls(given)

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


def shards_of(param: Any) -> Spread:
    """The ranks over which a DTensor is cut up."""
    placements = enumerate(param.placements if is_sharded(param) else ())
    return tuple(
        param.device_mesh.get_group(axis) for axis, it in placements if not it.is_replicate()
    )


def is_flat_shard(param: Tensor) -> bool:
    """The first FSDP steps flat pieces of its parameters as if they were whole."""
    return getattr(param, "_fsdp_flattened", False) or getattr(param, "_is_flat_param", False)


def total(values: Tensor, spread: Spread) -> Tensor:
    """The sum of some f64 numbers over those ranks."""
    for group in spread:
        values = values.to("cuda" if dist.get_backend(group) == "nccl" else "cpu")
        dist.all_reduce(values, group=group)
    return values.cpu()


def agree(squares: dict[Spread, float], *, skips: bool, fails: bool) -> tuple[float, bool, bool]:
    """The norm, given this rank's sums of squares; and whether any rank skips, or has failed."""
    square, flags = 0.0, [float(skips), float(fails)]
    for spread, own in squares.items():
        values = torch.tensor([own, *flags], dtype=torch.float64, device="cpu")
        theirs, *flags = total(values, spread).tolist()
        square += theirs
    return math.sqrt(square), flags[0] > 0, flags[1] > 0
