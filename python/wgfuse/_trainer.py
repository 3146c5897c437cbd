"""Training a sparse autoencoder on batches as they come."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any, Literal, Self

import numpy as np

from . import _arrays, _native
from ._arrays import Array, Rows
from ._autoencoder import Autoencoder
from ._data import warn
from ._engine import Backend, engine


@dataclass(frozen=True)
class Metrics:
    #: The fraction of the last batch's variance that was unexplained, before its step. It is None
    #: before the first step, and if that batch had no variance or was not finite.
    fvu: float | None
    #: The auxiliary loss, before its weight.
    auxiliary_loss: float
    #: The atoms that have not fired for `dead_after` rows.
    dead: int
    #: The steps that were applied, and those that were skipped as not finite.
    steps: int
    skipped: int
    #: The rows that `drop_outliers` has left out.
    dropped: int = 0


class Trainer:
    """Fits an autoencoder of `atoms` atoms to rows of `width` numbers, with `top` atoms in a code.

    The sizes may be left to `start_from`. Under the `architecture` "batchtopk", `top` is the codes'
    mean length. `auxiliary_weight` adds a loss that revives atoms which have not fired for
    `dead_after` rows; 1/32 is usual. `drop_outliers` leaves out the rows whose norm is above that
    many times the median of the first 4,096.

    `optimizer` names a rule, such as "adam", "adamw" or "lion", and `optimizer_settings` has any of
    its others, such as {"betas": (0.9, 0.99)}. The rate rises for `warm_up` steps, and then follows
    `schedule` down to the last of its `steps`.

    It starts from `sample`, which is rows from all over the data and gives the width too. Given
    none, it starts again from its first batches, once they have a row for each atom, and 2,048.
    """

    def __init__(
        self,
        atoms: int | None = None,
        width: int | None = None,
        top: int | None = None,
        *,
        architecture: Literal["topk", "batchtopk"] = "topk",
        lr: float = 1e-3,
        optimizer: str = "adam",
        optimizer_settings: Mapping[str, Any] | None = None,
        state_precision: Literal["f32", "bf16", "int8"] = "f32",
        schedule: Literal["constant", "linear", "cosine"] = "constant",
        steps: int | None = None,
        warm_up: int = 0,
        drop_outliers: float | None = None,
        max_grad_norm: float | None = None,
        auxiliary_weight: float = 0.0,
        dead_after: int = 1_000_000,
        seed: int = 0,
        start_from: Autoencoder | None = None,
        sample: Array | None = None,
        backend: Backend = "auto",
    ) -> None:
        counts = _arrays.counts(
            atoms=atoms,
            width=width,
            top=top,
            steps=steps,
            warm_up=warm_up,
            dead_after=dead_after,
            seed=seed,
        )
        options = counts | {
            "architecture": architecture,
            "optimizer_settings": json.dumps(dict(optimizer_settings or {}), allow_nan=False),
            "state_precision": state_precision,
            "schedule": schedule,
            "drop_outliers": drop_outliers,
            "lr": float(lr),
            "optimizer": str(optimizer),
            "max_grad_norm": max_grad_norm,
            "auxiliary_weight": float(auxiliary_weight),
        }
        start = None if start_from is None else start_from._native
        rows = None if sample is None else Rows.of("sample", sample).native()
        self._native = _native.Trainer(engine(backend), options, start, rows)

    @classmethod
    def load(
        cls, path: str | PathLike[str], backend: Backend = "auto", *, steps: int | None = None
    ) -> Self:
        """Resumes from a checkpoint, with the settings that the run began with.

        It follows the run's schedule, even one of `wgfuse train`, until `set_lr_factor` is called.
        `steps` is a new number of steps in all, which stretches the schedule.
        """
        self = cls.__new__(cls)
        steps = None if steps is None else _arrays.at_least(0, "steps", steps)
        self._native = _native.Trainer.open(engine(backend), path, steps)
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Writes a checkpoint, which appears whole or not at all."""
        self._native.save(path)

    def step(self, batch: Array, mask: Array | None = None) -> None:
        """Takes one step on all the rows of the last axis, such as a forward hook's output.

        `mask` has the other axes, and is 0 for the rows to leave out, as an attention mask is for
        padding. It warns of outliers and of skipped batches, and raises `Diverged` if the run has.
        """
        if isinstance(batch, tuple):
            raise TypeError("batch is a tuple; if a module gave it, pass output[0]")
        rows = Rows.of("batch", batch)
        if mask is not None:
            flags = _arrays.plain(mask)
            if flags.shape != rows.outer:
                raise ValueError(f"mask has shape {flags.shape}, and the rows {rows.outer}")
            if not np.isin(flags, (0, 1)).all():
                raise ValueError("mask must be 1 for each row to keep, and 0 for the others")
            if not flags.any():
                return
            rows.values = rows.values[flags.reshape(-1) != 0]
        for message in self._native.step(rows.native()):
            warn(message, 1)

    def set_lr_factor(self, factor: float) -> None:
        """Multiplies the learning rate from now on, in place of any schedule."""
        self._native.set_lr_factor(factor)

    def metrics(self) -> Metrics:
        return Metrics(**self._native.metrics())

    def autoencoder(self) -> Autoencoder:
        """A copy of the model as it stands."""
        return Autoencoder(self._native.autoencoder())
