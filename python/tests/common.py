import copy
import sys
from contextlib import contextmanager
from unittest import mock

import torch

import wgfuse.optim

#: Each class that PyTorch has too, with settings that use all its moments.
RULES = [
    ("Adam", {"lr": 0.01, "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {"lr": 0.01, "betas": (0.8, 0.99)}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.5}),
    ("SGD", {"lr": 0.1, "weight_decay": 0.1, "maximize": True}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("RMSprop", {"lr": 0.01, "momentum": 0.5, "centered": True}),
]


def tensors(*shapes, seed=0, dtype=torch.float32):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(shape, generator=generator).to(dtype).requires_grad_() for shape in shapes]


@contextmanager
def muon_in_f32():
    """Within this, PyTorch's Muon runs its own iteration without rounding it to bf16."""

    class Unrounded:
        bfloat16 = torch.float32

        def __getattr__(self, name):
            return getattr(torch, name)

    with (
        mock.patch.object(sys.modules["torch.optim._muon"], "torch", Unrounded()),
        mock.patch.object(torch.Tensor, "bfloat16", torch.Tensor.clone),  # as 2.10 rounds
    ):
        yield


def params_of(optimizer):
    return [param for group in optimizer.param_groups for param in group["params"]]


def twins(name, params, ours=None, **settings):
    """Our optimizer and PyTorch's plain one, each with its own copy of the parameters."""
    theirs = getattr(torch.optim, name)(copy.deepcopy(params), **settings, foreach=False)
    return getattr(wgfuse.optim, name)(params, **settings, **ours or {}), theirs


def give_gradients(optimizer, seed):
    params = params_of(optimizer)
    for param, gradient in zip(params, tensors(*(p.shape for p in params), seed=1000 + seed)):
        param.grad = torch.empty_like(param).copy_(gradient.detach())


def train(*optimizers, steps=range(4)):
    for step in steps:
        for optimizer in optimizers:
            give_gradients(optimizer, step)
            optimizer.step()


def assert_alike(ours, theirs, tolerance=2e-6):
    torch.testing.assert_close(params_of(ours), params_of(theirs), rtol=tolerance, atol=tolerance)


def assert_same(ours, theirs):
    assert_alike(ours, theirs, tolerance=0)
