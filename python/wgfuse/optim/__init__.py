"""Drop-ins for `torch.optim`, each of which takes one fused step over all its tensors."""

import torch

if [int(part) for part in torch.__version__.split(".")[:2]] < [2, 10]:
    raise ImportError(f"wgfuse.optim needs PyTorch 2.10 or later, not {torch.__version__}")

from ._checkpoint import load_checkpoint, save_checkpoint
from ._optimizers import SGD, Adagrad, Adam, AdamW, Lamb, Lion, Muon, RMSprop, SparseAdam

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "Lamb",
    "Lion",
    "Muon",
    "RMSprop",
    "SparseAdam",
    "load_checkpoint",
    "save_checkpoint",
]
