"""The native step on a card's memory and a stream of the caller's, under the CUDA emulator.

PyTorch cannot keep tensors there, so a small class stands in for them. `scripts/test-python cuda`
runs this.
"""

import ctypes as c
import json
import os

import numpy as np
import pytest
import torch
from fresh import run_python

import wgfuse.optim  # which gives the step its threads
from wgfuse import _native

DRIVER = c.CDLL("libcuda.so")
STREAM = c.c_void_p()


class DLTensor(c.Structure):
    _fields_ = [
        ("data", c.c_void_p),
        ("device", c.c_int32 * 2),
        ("ndim", c.c_int32),
        ("dtype", c.c_uint8 * 4),
        ("shape", c.c_void_p),
        ("strides", c.c_void_p),
        ("byte_offset", c.c_uint64),
    ]


@c.CFUNCTYPE(c.c_int, c.py_object, c.POINTER(DLTensor))
def describe(tensor, out):
    shape = tensor.shape.ctypes.data
    out[0] = DLTensor(tensor.address, (tensor.device, 0), 1, (2, 32, 1, 0), shape, shape + 8)
    return 0


API = (c.c_uint64 * 7)(1, 0, 0, 0, 0, c.cast(describe, c.c_void_p).value, 0)
NAME = b"dlpack_exchange_api"
new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(
    ("PyCapsule_New", c.pythonapi)
)


class Tensor:
    __dlpack_c_exchange_api__ = new_capsule(API, NAME, None)

    def __init__(self, values, on_card):
        self.values, self.device = np.array(values, np.float32), 2 if on_card else 1
        self.shape = np.array([self.values.size, 1])
        self.address = c.c_void_p(self.values.ctypes.data)
        if on_card:
            size, self.address = c.c_size_t(self.values.nbytes), c.c_void_p()
            assert DRIVER.cuMemAllocAsync(c.byref(self.address), size, STREAM) == 0
            assert DRIVER.cuMemcpyHtoDAsync_v2(self.address, self.values.ctypes, size, STREAM) == 0

    def read(self):
        if self.device == 2:
            size = c.c_size_t(self.values.nbytes)
            assert DRIVER.cuMemcpyDtoHAsync_v2(self.values.ctypes, self.address, size, STREAM) == 0
            assert DRIVER.cuStreamSynchronize(STREAM) == 0
        return self.values


def run(engine, card):
    random, lengths, step = np.random.default_rng(0), [5000, 3, 77], _native.Step(engine)
    weights = [Tensor(random.normal(size=n), card == 0) for n in lengths]
    states = [
        {"step": Tensor([0], False)}
        | {name: Tensor(np.zeros(n), card == 0) for name in ("exp_avg", "exp_avg_sq")}
        for n in lengths
    ]
    norms = []
    for turn in range(4):
        rule = _native.Rule(
            json.dumps({"rule": "adamw", "lr": 0.1 / (1 + turn), "eps": 0.01}), None
        )
        gradients = [Tensor(random.normal(size=n), card == 0) for n in lengths]
        gradients[turn % 3] = None
        columns = (weights, gradients, states, [0] * 3)
        operands = _native.Operands([Tensor], card, ([rule], None), columns, None, False)
        norms.append(step.measure(operands))
        step.take(operands, 1.0, 2.0, 100.0 if turn == 2 else None)
    return np.concatenate(
        [norms, *(each.read() for each in weights + [state["step"] for state in states])]
    )


def open_the_stream():
    context = c.c_void_p()
    assert (
        DRIVER.cuDevicePrimaryCtxRetain(c.byref(context), 0) == DRIVER.cuCtxSetCurrent(context) == 0
    )
    assert DRIVER.cuStreamCreate(c.byref(STREAM), 0) == 0


def step_beside_a_cache_that_has_all_the_memory():
    open_the_stream()
    step = _native.Step(_native.Engine.on_stream(0, STREAM.value))
    weights, gradient, cache = Tensor([1], True), Tensor([2], True), []
    for size in (c.c_size_t(1 << power) for power in range(20, -1, -1)):
        while DRIVER.cuMemAllocAsync(c.byref(address := c.c_void_p()), size, STREAM) == 0:
            cache.append(address)
    rule = _native.Rule(json.dumps({"rule": "sgd", "lr": 1}), None)
    columns = [weights], [gradient], [{}], [0]
    operands = _native.Operands([Tensor], 0, ([rule], None), columns, None, False)

    with pytest.raises(MemoryError):
        step.take(operands, None, 1.0, None)
    torch.cuda.empty_cache = lambda: [DRIVER.cuMemFreeAsync(each, STREAM) for each in cache]
    step.take(operands, None, 1.0, None)
    assert weights.read() == -1


def test_a_step_takes_room_from_pytorchs_cache():
    call = step_beside_a_cache_that_has_all_the_memory.__name__
    folder = os.path.dirname(__file__)
    script = f"import sys; sys.path.append({folder!r}); import {__name__}; {__name__}.{call}()"
    run_python(script, EMULATED_CUDA="full")


def test_a_card_gives_the_cpus_result():
    assert wgfuse.Dictionary([[1], [2]], backend="cuda").search([1], 1)[1] == 1
    open_the_stream()
    engine = _native.Engine.on_stream(0, STREAM.value)
    got, want = run(engine, 0), run(_native.Engine("cpu", 0), -1)
    assert engine.backend == "cuda" and got[-3:].tolist() == [2, 3, 3]
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, equal_nan=False)


def test_a_card_is_chosen_by_its_number():
    script = """
import pytest, wgfuse
assert wgfuse.Dictionary([[1]], backend="cuda:1").backend == "cuda"
with pytest.raises(RuntimeError, match="number 2"):
    wgfuse.Dictionary([[1]], backend="cuda:2")
"""
    run_python(script, EMULATED_CUDA="pair")


def test_auto_says_why_it_passed_over_a_card():
    script = """
import pytest, wgfuse
with pytest.warns(RuntimeWarning, match="passed over cuda: the device failed"):
    assert wgfuse.Dictionary([[1]]).backend != "cuda"
"""
    run_python(script, EMULATED_CUDA="refusing")
