"""PyTorch's own inputs for its optimizers. Each that is left out is in `EXCEPTIONS`."""

import copy

import pytest
import torch
from common import assert_alike, muon_in_f32, tensors, train
from torch.testing._internal.common_optimizers import optim_db

from wgfuse import optim

INFOS = [info for info in optim_db if hasattr(optim, info.optim_cls.__name__)]

#: The inputs that PyTorch takes and wgfuse refuses, by a setting that they have.
EXCEPTIONS = {
    "capturable": "a step's settings and counts are kernel arguments, which a graph would freeze",
    "differentiable": "the kernels are outside autograd",
}

#: Muon's inputs that wgfuse refuses in its own words, as it does for every rule.
OTHER_ERRORS = {
    "Muon does not support complex parameters": (TypeError, "complex64"),
    "Adjust learning rate function arbitrary is not supported": (ValueError, "arbitrary"),
}


def cases(inputs):
    return [
        pytest.param(info, each, id=f"{info.name}-{n}")
        for info in INFOS
        for n, each in enumerate(inputs(info))
    ]


def test_every_rule_is_there():
    assert {info.name for info in INFOS} == {
        "Adagrad",
        "Adam",
        "AdamW",
        "Muon",
        "RMSprop",
        "SGD",
        "SparseAdam",
    }


# Its inputs for CUDA are those for the CPU, and the capturable ones.
@pytest.mark.parametrize(
    ("info", "given"),
    cases(lambda info: info.optim_inputs_func(device="cuda", dtype=torch.float32)),
)
def test_an_input_gives_pytorchs_result(info, given):
    is_muon = info.name == "Muon"
    params = tensors((10, 5), (6, 6), (3, 20)) if is_muon else tensors((10, 5), (10,), (2, 3, 4))

    def make(cls, **more):
        return cls(copy.deepcopy(params), **copy.deepcopy(given.kwargs), **more)

    if refused := [key for key in EXCEPTIONS if given.kwargs.get(key)]:
        with pytest.raises(NotImplementedError, match=refused[0]):
            make(getattr(optim, info.name))
        return
    is_sparse = info.only_supports_sparse_grads
    pair = (
        make(getattr(optim, info.name)),
        make(info.optim_cls, **{} if is_sparse or is_muon else {"foreach": False}),
    )
    for optimizer in pair if is_sparse else ():
        optimizer.register_step_pre_hook(sparsify)
    with muon_in_f32():
        train(*pair, steps=range(7))
    assert_alike(*pair, tolerance=1e-5)
    torch.testing.assert_close(*(each.state_dict()["state"] for each in pair))


def sparsify(optimizer, *_):
    for param in optimizer.param_groups[0]["params"]:
        param.grad = param.grad.relu().to_sparse()


@pytest.mark.parametrize(
    ("info", "given"),
    cases(lambda info: info.optim_error_inputs_func(device="cpu", dtype=torch.float32)),
)
def test_a_bad_input_gives_pytorchs_error(info, given):
    params, settings = given.optimizer_error_input.params, given.optimizer_error_input.kwargs
    expected = pytest.warns if issubclass(given.error_type, Warning) else pytest.raises
    kind, text = OTHER_ERRORS.get(given.error_regex, (given.error_type, given.error_regex))
    with expected(kind, match=text):
        getattr(optim, info.name)(tensors((2, 2)) if params is None else params, **settings).step()
