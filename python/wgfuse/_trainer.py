"""Sparse autoencoders, and their trainer."""

import math
from dataclasses import dataclass
from os import PathLike
from typing import Self

import numpy as np

from . import _arrays, _native
from ._arrays import Array, Floats, Ids, Rows
from ._engine import Backend, engine


class Autoencoder:
    """A trained model. It comes from `Trainer.autoencoder` or from `load`."""

    def __init__(self, native: _native.Autoencoder) -> None:
        if not isinstance(native, _native.Autoencoder):
            raise TypeError("an Autoencoder comes from Autoencoder.load or Trainer.autoencoder")
        self._native = native
        self.atoms, self.width, self.top = native.sizes()
        #: Whether b_dec is subtracted from a row before it is encoded.
        self.centres_rows = native.centres_rows()

    @classmethod
    def load(cls, folder: str | PathLike[str], backend: Backend = "auto") -> Self:
        """Opens a folder from wgfuse, sparsify or SAELens, or Gemma Scope's params.npz."""
        return cls(_native.Autoencoder.open(engine(backend), folder))

    def save(self, folder: str | PathLike[str]) -> None:
        self._native.save(folder)

    def weights(self) -> dict[str, Floats]:
        """Copies of its tensors, as sparsify names them; and a JumpReLU model's "threshold"."""
        matrix = self.atoms, self.width
        shapes = {
            "encoder.weight": matrix,
            "encoder.bias": matrix[:1],
            "W_dec": matrix,
            "b_dec": matrix[1:],
            "threshold": matrix[:1],
        }
        layers = (np.frombuffer(layer, np.float32) for layer in self._native.layers())
        return {name: layer.reshape(shape) for (name, shape), layer in zip(shapes.items(), layers)}

    def encode(self, rows: Array) -> tuple[Floats, Ids]:
        """The activations and ids of each row's atoms, strongest first.

        The last axis of `rows` becomes one of `top` slots or, for a JumpReLU model, as many as
        the longest code takes. An unused slot has 0 and the id −1.
        """
        given = Rows.of("rows", rows)
        return _arrays.lists(self._native.encode(given), given.outer)

    def decode(self, activations: Array, ids: Array) -> Floats:
        """The rows that codes stand for. They may have any number of slots, and −1 is no atom."""
        values, given = _arrays.floats("activations", activations), _arrays.plain(ids)
        if values.shape != given.shape or values.ndim == 0:
            raise ValueError(
                f"activations of shape {values.shape} and ids of shape {given.shape} are no codes"
            )
        atoms = _arrays.ids("ids", given, self.atoms, or_none=True).astype(np.uint32)
        outer = values.shape[:-1]
        rows = self._native.decode(math.prod(outer), atoms, values.reshape(-1))
        return np.frombuffer(rows, np.float32).reshape(*outer, self.width)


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


class Trainer:
    """Fits an autoencoder of `atoms` atoms to rows of `width` numbers, with `top` atoms in a code.

    The sizes may be left to `start_from`. `optimizer` names a rule, such as "adam", "adamw" or
    "lion". `auxiliary_weight` adds a loss that revives atoms which have not fired for `dead_after`
    rows; 1/32 is usual.

    `sample` is rows from all over the data, best one for each atom or more. Starting from those
    gives a better model than starting from random atoms, and they give the width too.
    """

    def __init__(
        self,
        atoms: int | None = None,
        width: int | None = None,
        top: int | None = None,
        *,
        lr: float = 1e-3,
        optimizer: str = "adam",
        max_grad_norm: float | None = None,
        auxiliary_weight: float = 0.0,
        dead_after: int = 1_000_000,
        seed: int = 0,
        start_from: Autoencoder | None = None,
        sample: Array | None = None,
        backend: Backend = "auto",
    ) -> None:
        counts = {
            "atoms": atoms,
            "width": width,
            "top": top,
            "dead_after": dead_after,
            "seed": seed,
        }
        options = {
            **{
                name: n if n is None else _arrays.at_least(0, name, n) for name, n in counts.items()
            },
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

        One from `wgfuse train` follows that run's schedule, until `set_lr_factor` is called.
        `steps` is a new number of steps in all, which stretches the schedule.
        """
        self = cls.__new__(cls)
        steps = None if steps is None else _arrays.at_least(0, "steps", steps)
        self._native = _native.Trainer.open(engine(backend), path, steps)
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Writes a checkpoint, which appears whole or not at all."""
        self._native.save(path)

    def step(self, batch: Array) -> None:
        """Takes one step on all the rows of the last axis, such as a forward hook's output."""
        if isinstance(batch, tuple):
            raise TypeError("batch is a tuple; if a module gave it, pass output[0]")
        self._native.step(Rows.of("batch", batch).native())

    def set_lr_factor(self, factor: float) -> None:
        """Multiplies the learning rate from now on, for a schedule."""
        self._native.set_lr_factor(factor)

    def metrics(self) -> Metrics:
        return Metrics(**self._native.metrics())

    def autoencoder(self) -> Autoencoder:
        """A copy of the model as it stands."""
        return Autoencoder(self._native.autoencoder())
