"""Exact top-k search, sparse autoencoders and, in `wgfuse.optim`, fused optimizers for PyTorch."""

import importlib
from types import ModuleType

from ._autoencoder import Autoencoder, Evaluation, Feature, Summary
from ._dictionary import Dictionary, knn
from ._native import VERSION, Diverged, TooManyMatches
from ._run import train
from ._trainer import Metrics, Trainer

__all__ = [
    "Autoencoder",
    "Dictionary",
    "Diverged",
    "Evaluation",
    "Feature",
    "Metrics",
    "Summary",
    "TooManyMatches",
    "Trainer",
    "evaluate",
    "features",
    "knn",
    "train",
]
#: The methods of these names, which take the model first.
evaluate, features = Autoencoder.evaluate, Autoencoder.features
__version__ = VERSION


def __getattr__(name: str) -> ModuleType:
    # These import PyTorch or scikit-learn, so they wait until they are wanted.
    if name in ("optim", "distributed", "neighbors"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
