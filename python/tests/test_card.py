"""Real CUDA tensors, beside PyTorch on the same card. They are skipped where there is none."""

import copy
import math

import numpy as np
import pytest
import torch
from common import (
    RULES,
    assert_alike,
    assert_same,
    give_gradients,
    muon_in_f32,
    params_of,
    tensors,
    train,
    twins,
)
from fresh import run_python

import wgfuse
from wgfuse import optim

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs an NVIDIA card")
SHAPES = (5, 7), (33,), (), (300, 1001), (0,)
MATRICES = (10, 5), (64, 64), (64, 64), (130, 700)


def on_card(*shapes, dtype=torch.float32):
    return [each.detach().cuda().requires_grad_() for each in tensors(*shapes, dtype=dtype)]


def keep_busy():
    """Holds up the current stream, so that work on another would run too early."""
    torch.cuda._sleep(50_000_000)


def train_clipped(ours, theirs):
    """PyTorch's gradients are clipped by hand, at our limit if there is one."""
    for step in range(4):
        train(ours, steps=[step])
        give_gradients(theirs, step)
        if limit := ours.max_grad_norm:
            norm = torch.nn.utils.clip_grad_norm_(params_of(theirs), limit)
            assert ours.grad_norm == pytest.approx(norm.item())
        theirs.step()


@pytest.mark.parametrize("limit", [None, 1.0])
@pytest.mark.parametrize(("name", "settings"), RULES)
def test_a_rule_gives_pytorchs_result(name, settings, limit):
    ours, theirs = twins(name, on_card(*SHAPES), {"max_grad_norm": limit}, **settings)
    train_clipped(ours, theirs)
    assert_alike(ours, theirs, tolerance=1e-5)
    torch.testing.assert_close(ours.state_dict()["state"], theirs.state_dict()["state"])


def test_muon_gives_pytorchs_result():
    pair = [module.Muon(on_card(*MATRICES), lr=0.02) for module in (optim, torch.optim)]
    with muon_in_f32():
        train(*pair)
    assert_alike(*pair, tolerance=1e-5)


@pytest.mark.parametrize(
    ("name", "own", "dtype", "tolerance"),
    [
        ("Lion", {}, torch.float32, 2e-6),
        ("Lamb", {"ema_decay": 0.5}, torch.float32, 2e-6),
        # A last bit can tip a random rounding the other way.
        ("AdamW", {"state_precision": "bf16"}, torch.float32, 1e-4),
        ("AdamW", {"state_precision": "int8"}, torch.float32, 1e-3),
        ("AdamW", {}, torch.bfloat16, 2**-7),
    ],
)
def test_what_pytorch_lacks_gives_the_cpus_result(name, own, dtype, tolerance):
    card, host = on_card(*SHAPES, dtype=dtype), tensors(*SHAPES, dtype=dtype)
    train(*(getattr(optim, name)(params, lr=1e-3, **own) for params in (card, host)))
    torch.testing.assert_close(card, host, rtol=tolerance, atol=tolerance, check_device=False)


@pytest.mark.parametrize("name", ["SparseAdam", "SGD", "Adagrad"])
def test_sparse_gradients_give_pytorchs_result(name):
    pair = [getattr(module, name)(on_card((50, 8)), lr=0.1) for module in (optim, torch.optim)]
    for optimizer in pair:
        for rows in [1, 7, 7], [7, 49]:
            optimizer.zero_grad()
            picked = torch.nn.functional.embedding(
                torch.tensor(rows).cuda(), params_of(optimizer)[0], sparse=True
            )
            picked.square().sum().backward()
            optimizer.step()
    assert_alike(*pair)


def test_odd_layouts_and_both_devices_share_one_norm():
    def params():
        flat, wide, image = (each.detach() for each in on_card((1001,), (6, 8), (2, 3, 4, 5)))
        last = image.contiguous(memory_format=torch.channels_last)
        return [flat[1:], wide[:, ::2], last, *tensors((9,))]

    ours, theirs = optim.AdamW(params(), max_grad_norm=1), torch.optim.AdamW(params())
    train_clipped(ours, theirs)
    assert_alike(ours, theirs)


def test_a_skipped_step_leaves_no_trace():
    skipping, spared = (optim.AdamW(on_card(*SHAPES), skip_nonfinite=it) for it in (True, False))
    give_gradients(skipping, 0)
    params_of(skipping)[3].grad[-1, -1] = math.nan
    skipping.step()
    train(skipping, spared)
    assert_same(skipping, spared)


def test_a_run_resumes_from_a_state_a_copy_and_a_checkpoint(tmp_path):
    first = optim.AdamW(on_card(*SHAPES))
    train(first)
    loaded, opened = (optim.AdamW(copy.deepcopy(params_of(first))) for _ in range(2))
    loaded.load_state_dict(first.state_dict())
    for call, each in (optim.save_checkpoint, first), (optim.load_checkpoint, opened):
        call(tmp_path / "run", {str(i): p for i, p in enumerate(params_of(each))}, each)
    others = [loaded, opened, copy.deepcopy(first)]
    train(first, *others)
    for other in others:
        assert_same(first, other)


def test_a_scaler_skips_an_overflow():
    pair = twins("AdamW", on_card((9,)), lr=0.1)
    for optimizer in pair:
        scaler = torch.amp.GradScaler("cuda", 1024)
        for factor in 1, math.inf, 1:
            optimizer.zero_grad()
            scaler.scale(factor * params_of(optimizer)[0].square().sum()).backward()
            scaler.step(optimizer), scaler.update()
        assert scaler.get_scale() == 512
    assert_alike(*pair)


@pytest.mark.parametrize("stream", [torch.cuda.default_stream, torch.cuda.Stream])
def test_a_step_takes_its_turn_on_the_current_stream_and_does_not_wait(stream):
    sgd = optim.SGD([param := torch.zeros(1 << 20).cuda()], lr=1, max_grad_norm=1e9)
    param.grad = torch.zeros_like(param)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream()):
        sgd.step()
        keep_busy()
        param.grad.fill_(1)
        sgd.step()
        assert not torch.cuda.current_stream().query()
        param.grad.fill_(2)
        assert param.unique().tolist() == [-1]


def test_steps_may_change_streams():
    ours, theirs = twins("AdamW", on_card(*SHAPES))
    for step, stream in enumerate([torch.cuda.Stream(), torch.cuda.default_stream()] * 2):
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            keep_busy()
            train(ours, theirs, steps=[step])
    assert_alike(ours, theirs)


def test_a_compiled_step_steps():
    ours, theirs = twins("AdamW", on_card(*SHAPES), lr=0.1)
    step = torch.compile(lambda: ours.step())
    for seed in range(3):
        give_gradients(ours, seed), give_gradients(theirs, seed)
        step(), theirs.step()
    assert_alike(ours, theirs)


def test_a_graph_cannot_capture_a_step():
    ours, theirs = twins("AdamW", on_card(*SHAPES))
    train(ours, theirs)
    with (
        pytest.raises(NotImplementedError, match="graph"),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
    ):
        params_of(ours)[0].grad.add_(1)
        ours.step()
    train(ours, theirs)
    assert_alike(ours, theirs)


@pytest.mark.parametrize("name", ["AdamW", "Muon"])
def test_a_step_finds_room_when_pytorchs_cache_has_it_all(name):
    script = f"""
import torch, wgfuse
(weights := torch.ones(1000, 1000, device="cuda", requires_grad=True)).sum().backward()
hoard, size = [], 1 << 36
while size >= 1 << 19:
    try:
        hoard.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
    except torch.OutOfMemoryError:
        size //= 2
del hoard[0]
wgfuse.optim.{name}([weights], max_grad_norm=1.0).step()
assert weights.max() < 1
"""
    run_python(script)


def test_nccl_carries_the_norm_and_the_shortlists(tmp_path):
    script = f"""
import torch, torch.distributed as dist, wgfuse
from torch.distributed.fsdp import fully_shard
dist.init_process_group("nccl", "file://{tmp_path}/store", rank=0, world_size=1)
model = fully_shard(torch.nn.Linear(4, 1, bias=False).cuda())
lamb = wgfuse.optim.Lamb(model.parameters(), max_grad_norm=1.0)
model(torch.ones(4).cuda()).sum().backward()
lamb.step()
assert abs(lamb.grad_norm - 2) < 1e-6
assert wgfuse.distributed.ShardedDictionary([[1], [3], [2]]).search([[1]], 1)[1] == 1
dist.destroy_process_group()
"""
    run_python(script)


@pytest.mark.parametrize("backend", ["auto", "cuda"])
def test_a_search_takes_tensors_on_the_card(backend):
    atoms = torch.randint(-9, 10, (20_000, 256), generator=torch.Generator().manual_seed(0)).float()
    dictionary = wgfuse.Dictionary(atoms.cuda(), backend=backend)
    assert dictionary.backend == "cuda"
    want = wgfuse.Dictionary(atoms, backend="cpu").search(atoms[:500], 10)
    np.testing.assert_array_equal(dictionary.search(atoms[:500].cuda().bfloat16(), 10), want)


def test_a_trainer_takes_batches_on_the_card():
    rows = tensors((512, 32))[0].detach()
    fvus = []
    for backend, batch in ("cuda", rows.cuda()), ("cpu", rows):
        trainer = wgfuse.Trainer(256, 32, top=8, backend=backend)
        for _ in range(100):
            trainer.step(batch, torch.ones(512, device=batch.device))
        fvus.append(trainer.autoencoder().evaluate(batch).fvu)
    assert fvus[0] == pytest.approx(fvus[1], rel=0.02)
    assert trainer.autoencoder().to_torch().cuda()(rows.cuda()).is_cuda
