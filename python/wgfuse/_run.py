"""A whole training run, as the command makes it."""

import json
from pathlib import Path
from typing import Literal

from . import _arrays, _native
from ._autoencoder import Autoencoder, Summary
from ._data import Data, Name, Progress, parts
from ._engine import Backend, engine


def train(
    data: Data,
    *,
    validate: Data | None = None,
    out: Name | None = None,
    resume: bool = False,
    overwrite: bool = False,
    save_every: float = 300,
    atoms: int | None = None,
    top: int | None = None,
    architecture: Literal["topk", "batchtopk"] | None = None,
    steps: int | None = None,
    batch: int | None = None,
    lr: float | None = None,
    seed: int | None = None,
    rule: str | None = None,
    state: Literal["f32", "bf16", "int8"] | None = None,
    schedule: Literal["constant", "linear", "cosine"] | None = None,
    warm_up: int | None = None,
    clip_norm: float | None = None,
    auxiliary_weight: float | None = None,
    dead_after: int | None = None,
    patch: int | None = None,
    drop_outliers: float | None = None,
    backend: Backend = "auto",
    progress: bool = True,
) -> Autoencoder:
    """Trains a sparse autoencoder on arrays or files, exactly as `wgfuse train` does.

    Each keyword is that command's flag, and None is its default or a resumed run's own value. The
    run is kept in `out`, or in a new folder `wgfuse-run`. Ctrl-C saves it there, and either this or
    the command can resume it. The model's `summary` has the last figures.
    """
    counts = _arrays.counts(
        atoms=atoms,
        top=top,
        steps=steps,
        batch=batch,
        seed=seed,
        warm_up=warm_up,
        dead_after=dead_after,
        patch=patch,
    )
    options = counts | {
        "out": out,
        "resume": bool(resume),
        "overwrite": bool(overwrite),
        "save_every": save_every,
        "architecture": architecture,
        "lr": lr,
        "rule": rule,
        "state": state,
        "schedule": schedule,
        "clip_norm": clip_norm,
        "auxiliary_weight": auxiliary_weight,
        "drop_outliers": drop_outliers,
    }
    rows, held_out = parts("data", data), None if validate is None else parts("validate", validate)
    with Progress(progress) as hear:
        folder, figures = _native.train(engine(backend), rows, held_out, options, hear)
    model = Autoencoder.load(folder, backend)
    model.summary = Summary(Path(folder), **json.loads(figures))
    return model
