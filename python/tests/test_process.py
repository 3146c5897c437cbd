"""What shares a process with wgfuse: other libraries, threads, signals and forks."""

import ctypes.util
import itertools
import multiprocessing
import os
import signal
import sys
import threading
import types

import numpy as np
import pytest
import torch
from common import assert_same, give_gradients, params_of, tensors, train
from fresh import run_python

import wgfuse
from wgfuse import _engine, _native, optim

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="it forks, and reads /proc"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
]
ATOMS = np.random.default_rng(0).standard_normal((20_000, 32), np.float32)


@pytest.mark.skipif(not ctypes.util.find_library("EGL_mesa"), reason="it needs Mesa's EGL")
def test_pytorch_can_be_loaded_after_a_search(monkeypatch):
    monkeypatch.delenv("WGPU_BACKEND", raising=False)
    script = """
import importlib.util, numpy, wgfuse
wgfuse.Dictionary(numpy.eye(3))
import torch
torch.optim.AdamW(torch.nn.Linear(4, 1).parameters())
if importlib.util.find_spec("triton"):
    import triton
assert "libEGL" not in open("/proc/self/maps").read()
"""
    run_python(script)


def test_an_optimizer_is_freed_with_the_collector_off():
    script = """
import gc, weakref, torch, wgfuse
gc.disable()
(weights := torch.ones(2, requires_grad=True)).sum().backward()
adam = wgfuse.optim.AdamW([weights], max_grad_norm=1.0)
adam.step()
alive = weakref.ref(adam)
del adam
assert alive() is None
"""
    run_python(script)


def test_an_old_pytorch_is_refused_on_import():
    script = """
import sys, types, pytest
sys.modules["torch"] = types.SimpleNamespace(__version__="2.9.1+cpu")
with pytest.raises(ImportError, match=r"PyTorch 2.10 or later, not 2.9.1"):
    import wgfuse.optim
"""
    run_python(script)


def test_the_card_is_pytorchs_current_one_unless_it_is_named(monkeypatch):
    opened = []
    monkeypatch.setattr(_engine, "_open", lambda backend, card, _: opened.append((backend, card)))
    _engine.engine("auto")
    cuda = types.SimpleNamespace(is_initialized=lambda: True, current_device=lambda: 5)
    monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
    for backend in "auto", "cuda", "cuda:2", "cpu":
        _engine.engine(backend)
    assert opened == [("auto", 0), ("auto", 5), ("cuda", 5), ("cuda", 2), ("cpu", 0)]


def test_a_tensor_on_another_card_is_copied():
    class Elsewhere(torch.Tensor):
        def __dlpack__(self, **_):
            raise BufferError("Can't export tensors on a different CUDA device index")

        def cpu(self):
            return self.as_subclass(torch.Tensor)

    atoms = torch.eye(3).as_subclass(Elsewhere)
    assert wgfuse.Dictionary(atoms, backend="cpu").search(atoms[2], 1)[1] == 2


def test_one_search_sees_one_numbering():
    dictionary = wgfuse.Dictionary(np.arange(2000)[:, None], backend="cpu")
    dictionary.remove([0])
    compacting, alarms = threading.Thread(target=dictionary.compact), []

    # A handler runs between two batches.
    def between_batches(_, frame):
        if frame.f_code.co_name == "search" and not alarms:
            alarms.append(len(dictionary))
            compacting.start()
            compacting.join(0.5)
            alarms.append(len(dictionary))

    rows, usual = np.ones((300_000, 1), np.float32), signal.signal(signal.SIGALRM, between_batches)
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    try:
        _, ids = dictionary.search(rows, 1)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0), signal.signal(signal.SIGALRM, usual)
    compacting.join()
    assert alarms == [2000, 2000]
    assert (ids == 1999).all() and dictionary.search([1], 1)[1] == 1998


def in_a_child(work):
    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start(), child.join(30)
    child.kill()
    assert child.exitcode == 0


def test_a_child_can_use_what_other_threads_were_inside():
    dictionary = wgfuse.Dictionary(ATOMS, backend="cpu")
    trainer = wgfuse.Trainer(512, 32, 4, backend="cpu")
    done = threading.Event()

    def add():
        dictionary.remove([dictionary.add(ATOMS[:1])])
        dictionary.compact()

    def search():
        assert dictionary.search(ATOMS[:500], 1, allow=[7])[1].tolist() == [[7]] * 500

    def repeat(work):
        while not done.is_set():
            work()

    works = [add, search, lambda: trainer.step(ATOMS[:2000])]
    threads = [threading.Thread(target=repeat, args=[work]) for work in works]
    [thread.start() for thread in threads]
    try:
        for _ in range(8):
            in_a_child(lambda: [work() for work in works])
        assert all(thread.is_alive() for thread in threads)
    finally:
        done.set()
        [thread.join() for thread in threads]


def test_a_child_is_refused_its_parents_gpu_and_ends_in_good_order():
    script = """
import os, signal, numpy, pytest, wgfuse
dictionary = wgfuse.Dictionary(numpy.eye(3), backend="wgpu")
trainer = wgfuse.Trainer(4, 3, 1, backend="wgpu")
sae = trainer.autoencoder()
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
    assert dictionary.backend == "wgpu" and dictionary.search([0, 1, 0], 1)[1] == 1
else:
    signal.alarm(30)
    for call in dictionary.add, trainer.step, sae.encode, lambda x: dictionary.search(x, 1):
        with pytest.raises(RuntimeError, match="forked"):
            call(numpy.eye(3))
    with pytest.raises(RuntimeError, match="forked"):
        wgfuse.Dictionary(numpy.eye(3), backend="wgpu")
    os.environ["WGPU_BACKEND"] = "vulkan"
    with pytest.warns(RuntimeWarning, match="forked"):
        assert wgfuse.Dictionary(numpy.eye(3)).search([0, 1, 0], 1)[1] == 1
"""
    run_python(script)


def interrupted(call, instruction):
    """Whether `call` lasted until Ctrl-C was pressed, at one of the lines that it runs."""
    lines = itertools.count()

    def trace(frame, event, _):
        if event == "line" and next(lines) == instruction:
            signal.raise_signal(signal.SIGINT)
        return trace if "wgfuse" in frame.f_code.co_filename.split(os.sep)[-3:] else None

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
        signal.signal(signal.SIGINT, previous)
    return False


def test_ctrl_c_at_any_line_leaves_a_step_whole_or_not_begun():
    def after(steps):
        gapped = [torch.ones(3, 2)[:, 0].requires_grad_() for _ in range(2)]
        adam = optim.Adam([*gapped, *tensors((3,))], lr=0.1)
        train(adam, steps=range(steps))
        give_gradients(adam, steps)
        return adam

    for first in 0, 1:
        wanted, line = [after(first), after(first + 1)], 0
        while interrupted((adam := after(first)).step, line):
            is_taken = not torch.equal(params_of(adam)[2], params_of(wanted[0])[2])
            assert_same(adam, wanted[is_taken])
            torch.testing.assert_close(
                *(it.state_dict()["state"] for it in (adam, wanted[is_taken]))
            )
            line += 1
        assert line > 100


def test_a_call_that_ctrl_c_ends_is_made_again():
    made = []

    def call():
        made.append(len(made))
        if len(made) == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        _native.call_all([call, call])
    assert made == [0, 1, 2]


def test_ctrl_c_while_compacting_changes_nothing():
    script = """
import _thread, signal, sys, threading, numpy, pytest, wgfuse
signal.signal(signal.SIGINT, signal.default_int_handler)
dictionary = wgfuse.Dictionary(numpy.random.rand(200_000, 32), backend="cpu")
dictionary.remove([0])
# The other thread then runs only once the GIL has been released for the work.
sys.setswitchinterval(100)
go = threading.Event()
threading.Thread(target=lambda: go.wait() and _thread.interrupt_main()).start()
with pytest.raises(KeyboardInterrupt):
    go.set()
    dictionary.compact()
assert len(dictionary) == 200_000 and dictionary.compact()[0] == 1
"""
    run_python(script)
