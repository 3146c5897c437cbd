"""Drop-ins for `torch.optim`, each of which takes one fused step over all its tensors."""

from ._checkpoint import load_checkpoint, save_checkpoint
from ._optimizers import SGD, Adagrad, Adam, AdamW, Lamb, Lion, RMSprop, SparseAdam

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "Lamb",
    "Lion",
    "RMSprop",
    "SparseAdam",
    "load_checkpoint",
    "save_checkpoint",
]
