"""The norm, skipping and the average."""

import copy
import math

import pytest
import torch
from common import (
    RULES,
    assert_alike,
    assert_same,
    give_gradients,
    params_of,
    tensors,
    train,
    twins,
)

from wgfuse import optim

SHAPES = (5, 7), (33,), ()


@pytest.mark.parametrize(
    "own", [{"max_grad_norm": 1}, {"max_grad_norm": math.inf}, {"skip_nonfinite": True}]
)
def test_the_norm_is_that_before_clipping(own):
    ours, theirs = twins("AdamW", tensors(*SHAPES), own)
    assert ours.grad_norm is None
    for step in range(3):
        train(ours, steps=[step])
        give_gradients(theirs, step)
        norm = torch.nn.utils.clip_grad_norm_(params_of(theirs), own.get("max_grad_norm", math.inf))
        theirs.step()
        assert ours.grad_norm == pytest.approx(norm.item())
    assert_alike(ours, theirs)
    ours.max_grad_norm, ours.skip_nonfinite = None, False
    train(ours)
    assert ours.grad_norm is None


@pytest.mark.parametrize("limit", [None, 1])
@pytest.mark.parametrize(("name", "settings"), RULES)
def test_a_skipped_step_leaves_no_trace(name, settings, limit):
    own = {"max_grad_norm": limit, "ema_decay": 0.5}
    skipping = getattr(optim, name)(tensors(*SHAPES), **settings, **own, skip_nonfinite=True)
    spared = getattr(optim, name)(tensors(*SHAPES), **settings, **own)
    for step, poison in enumerate([math.nan, math.inf, -math.inf]):
        give_gradients(skipping, step)
        params_of(skipping)[1].grad[-1] = poison
        skipping.step()
        assert not math.isfinite(skipping.grad_norm)
        train(skipping, spared, steps=[step])
    assert_alike(skipping, spared)
    torch.testing.assert_close(skipping.state_dict()["state"], spared.state_dict()["state"])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["AdamW", "SGD", "Lamb"])
def test_the_average_follows_the_weights_and_is_in_the_state(name, dtype):
    params = [*tensors(*SHAPES, dtype=dtype), torch.ones(4, 6)[:, ::2]]
    optimizer = getattr(optim, name)(params, lr=0.1, ema_decay=0.75)
    want = [param.detach().float().clone() for param in params]
    for step in range(5):
        train(optimizer, steps=[step])
        for mean, param in zip(want, params):
            mean.lerp_(param.detach().float(), 0.25)
    twin = getattr(optim, name)(copy.deepcopy(params), lr=0.1, ema_decay=0.75)
    twin.load_state_dict(optimizer.state_dict())

    with pytest.raises(RuntimeError, match="within"), optimizer.ema():
        slack = 1e-6 if dtype == torch.float32 else 0.03
        torch.testing.assert_close([p.float() for p in params], want, atol=slack, rtol=0)
        optimizer.step()
    train(optimizer, twin)
    assert_same(optimizer, twin)
    for ours, theirs in zip(optimizer.state.values(), twin.state.values()):
        assert ours["ema"].dtype == torch.float32 and torch.equal(ours["ema"], theirs["ema"])


def test_a_bad_decay_is_named():
    with pytest.raises(ValueError, match="ema_decay"):
        optim.SGD(tensors((2,)), ema_decay=1)
    with pytest.raises(ValueError, match="ema_decay"), optim.SGD(tensors((2,))).ema():
        pass


@pytest.mark.parametrize("strides", [1, 2])
def test_an_average_that_was_switched_off_starts_afresh(strides):
    sgd = optim.SGD([param := torch.ones(6)[::strides]], lr=1, ema_decay=0.5)
    param.grad = torch.ones_like(param)
    for sgd.ema_decay in 0.5, None, None, 0.5:
        sgd.step()
    assert sgd.state[param]["ema"].unique().tolist() == [-2.5]


@pytest.mark.parametrize("call", [optim.save_checkpoint, optim.load_checkpoint])
def test_no_checkpoint_takes_the_average_for_the_weights(call, tmp_path):
    named = {"w": torch.ones(2)}
    sgd = optim.SGD(named.values(), ema_decay=0.5)
    optim.save_checkpoint(tmp_path / "run", named, sgd)
    with pytest.raises(RuntimeError, match="within"), sgd.ema():
        call(tmp_path / "run", named, sgd)
