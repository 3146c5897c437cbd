"""Trained models, and what they make of some data."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from . import _arrays, _native
from ._arrays import Array, Floats, Ids, Rows
from ._data import Data, Name, Progress, parts
from ._engine import Backend, engine

if TYPE_CHECKING:
    from ._module import AutoencoderModule


@dataclass(frozen=True)
class Evaluation:
    rows: int
    #: The fraction of the variance that is unexplained. It is None for a transcoder that was given
    #: no targets, and if there is no variance.
    fvu: float | None
    #: The median row's squared error, over the median squared distance from the columns' medians.
    median_row_fvu: float | None
    #: The mean number of atoms in a code, or L0.
    mean_active: float
    #: The atoms that no row uses.
    dead: int
    #: The number of rows that lie far out, if they are few and hold most of the variance.
    outliers: int


@dataclass(frozen=True)
class Feature:
    atom: int
    #: The share of the rows on which it fires, and its mean and its largest activation there.
    firing_rate: float
    mean_activation: float
    max_activation: float
    #: The numbers of the rows that excite it most, best first, and its activation on each.
    rows: list[int]
    activations: list[float]


@dataclass(frozen=True)
class Summary:
    """How a run ended: what `wgfuse train --json` prints."""

    out: Path
    fvu: float
    median_row_fvu: float | None
    mean_active: float
    dead: int
    atoms: int
    top: int
    rows: int
    dropped: int
    width: int
    steps: int
    skipped: int
    step_ms: float | None
    validation_fvu: float | None = None


class Autoencoder:
    """A trained model. It comes from `train`, `Trainer.autoencoder` or `load`."""

    def __init__(self, native: _native.Autoencoder) -> None:
        if not isinstance(native, _native.Autoencoder):
            raise TypeError("an Autoencoder comes from Autoencoder.load or Trainer.autoencoder")
        self._native = native
        self.atoms, self.width, self.output_width, self.top = native.sizes()
        #: Whether b_dec is subtracted from a row before it is encoded.
        self.centres_rows = native.centres_rows()
        #: Whether its output stands for another array than its input.
        self.is_transcoder = native.is_transcoder()
        #: How its run ended, if `train` returned it.
        self.summary: Summary | None = None

    @classmethod
    def load(cls, folder: Name, backend: Backend = "auto", *, transcoder: bool = False) -> Self:
        """Opens a folder from wgfuse, sparsify, SAELens or Gemma Scope.

        Pass `transcoder=True` for one whose files do not say so, as Gemma Scope 1's do not.
        """
        return cls(_native.Autoencoder.open(engine(backend), folder, bool(transcoder)))

    def save(self, folder: Name, format: Literal["sparsify", "saelens"] | None = None) -> None:
        """By default in sparsify's format, or in SAELens's if only that can express the model."""
        self._native.save(folder, format)

    def weights(self) -> dict[str, Floats]:
        """Copies of its tensors, as sparsify names them; and a JumpReLU model's "threshold"."""
        shapes = {
            "encoder.weight": (self.atoms, self.width),
            "encoder.bias": (self.atoms,),
            "W_dec": (self.atoms, self.output_width),
            "b_dec": (self.output_width,),
            "threshold": (self.atoms,),
            "W_skip": (self.output_width, self.width),
        }
        return {
            name: np.frombuffer(layer, np.float32).reshape(shape)
            for (name, shape), layer in zip(shapes.items(), self._native.layers())
            if layer is not None
        }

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
        return np.frombuffer(rows, np.float32).reshape(*outer, self.output_width)

    def reconstruct(self, rows: Array) -> Floats:
        """The model's output: what the rows' codes decode as, plus any skip connection's part."""
        given = Rows.of("rows", rows)
        output = np.frombuffer(self._native.reconstruct(given), np.float32)
        return output.reshape(*given.outer, self.output_width)

    def evaluate(
        self,
        data: Data,
        targets: Data | None = None,
        *,
        drop_outliers: float | None = None,
        progress: bool = True,
    ) -> Evaluation:
        """Scores the model on arrays or files. A transcoder's FVU needs a target for each row.

        `drop_outliers` leaves out the rows whose norm is above that many times the median.
        """
        rows, wanted = parts("data", data), None if targets is None else parts("targets", targets)
        with Progress(progress) as hear:
            return Evaluation(**self._native.evaluate(rows, wanted, drop_outliers, hear))

    def features(
        self,
        data: Data,
        top: int = 10,
        *,
        drop_outliers: float | None = None,
        progress: bool = True,
    ) -> list[Feature]:
        """How each atom fires, and its `top` rows. Rows are numbered through all of the data."""
        rows, top = parts("data", data), _arrays.at_least(1, "top", top)
        with Progress(progress) as hear:
            found = self._native.features(rows, top, drop_outliers, hear)
        return [Feature(**feature) for feature in json.loads(found)]

    def to_torch(self) -> "AutoencoderModule":
        """A copy as a `torch.nn.Module`, to splice into a network or to differentiate."""
        from ._module import AutoencoderModule

        return AutoencoderModule(self.weights(), self.top, self.centres_rows)
