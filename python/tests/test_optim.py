"""What a drop-in for torch.optim owes its users."""

import copy
import inspect
import io
import math
import multiprocessing
import os
import pickle
import sys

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
from fresh import run_python

from wgfuse import optim

SHAPES = [(5, 7), (), (0, 3), (4097,), (2, 3, 4, 5)]
each_rule = pytest.mark.parametrize(("name", "settings"), RULES)


@pytest.mark.parametrize("name", ["Adam", "AdamW", "SparseAdam", "SGD", "Adagrad", "RMSprop"])
def test_a_signature_is_pytorchs_and_five_keywords(name):
    ours, theirs = (
        [
            (p.name, p.kind, p.default)
            for p in inspect.signature(getattr(of, name)).parameters.values()
        ]
        for of in (optim, torch.optim)
    )
    assert ours[:-5] == theirs
    own = ["max_grad_norm", "skip_nonfinite", "ema_decay", "state_precision", "process_group"]
    assert [name for name, *_ in ours[-5:]] == own


@each_rule
def test_steps_and_state_are_pytorchs(name, settings):
    ours, theirs = twins(name, tensors(*SHAPES), **settings)
    train(ours, theirs)
    assert_alike(ours, theirs)
    ours, theirs = ours.state_dict(), theirs.state_dict()
    torch.testing.assert_close(ours["state"], theirs["state"])
    assert ours["param_groups"][0] | {"foreach": False} == theirs["param_groups"][0]


def test_lion_and_lamb_follow_their_formulas():
    weights = torch.tensor([30.0, 40.0], requires_grad=True)
    weights.grad = torch.ones(2)
    optim.Lamb([weights], lr=0.01, weight_decay=0).step()
    assert weights[0].item() == pytest.approx(29.9)
    optim.Lamb([weights], lr=0.01, weight_decay=0, always_adapt=False).step()
    assert weights[0].item() == pytest.approx(29.89)
    weights.grad = torch.tensor([-5.0, 0.0])
    optim.Lion([weights], lr=0.5, weight_decay=1).step()
    assert weights.tolist() == pytest.approx([29.89 / 2 + 0.5, 39.89 / 2])


@each_rule
def test_clipping_is_over_all_groups_and_leaves_the_gradients(name, settings):
    params = tensors(*SHAPES)
    groups = [{"params": params[:2], "lr": 0.05}, {"params": params[2:]}]
    ours, theirs = twins(name, groups, {"max_grad_norm": 3.0}, **settings)
    for step in range(4):
        give_gradients(ours, step), give_gradients(theirs, step)
        before = params[0].grad.clone()
        torch.nn.utils.clip_grad_norm_(params_of(theirs), 3.0)
        ours.step(), theirs.step()
        assert torch.equal(params[0].grad, before)
    assert_alike(ours, theirs)


@pytest.mark.parametrize("name", ["AdamW", "SGD"])
def test_a_scheduler_changes_the_rate_and_the_momentum(name):
    settings = {"momentum": 0.5} if name == "SGD" else {}
    pair = twins(name, tensors(*SHAPES), lr=torch.tensor(0.1), **settings)
    schedulers = [torch.optim.lr_scheduler.OneCycleLR(each, 0.1, total_steps=9) for each in pair]
    for step in range(8):
        train(*pair, steps=[step])
        [scheduler.step() for scheduler in schedulers]
    assert_alike(*pair)


@each_rule
def test_tensors_come_go_and_move(name, settings):
    pair = twins(name, tensors(*SHAPES), **settings)
    for step in range(6):
        for optimizer in pair:
            if step == 3:
                new = tensors((3,), seed=9)
                optimizer.add_param_group({"params": new, "lr": 0.5})
                if type(optimizer) is torch.optim.Adagrad:
                    # PyTorch 2.10's makes its state only in the constructor.
                    optimizer.state.update(torch.optim.Adagrad(new, **settings).state)
            give_gradients(optimizer, step)
            params = params_of(optimizer)
            params[step % 5].grad = None
            params[0].data = params[0].data.clone()
            versions = [param._version for param in params]
            optimizer.step()
            assert [p._version > old for p, old in zip(params, versions)] == [
                p.grad is not None for p in params
            ]
    assert_alike(*pair)


def test_a_negated_view_and_a_group_with_coupled_decay():
    pair = twins(
        "AdamW", [{"params": tensors((9,)), "decoupled_weight_decay": False}], weight_decay=0.5
    )
    train(*pair)
    for optimizer in pair:
        params_of(optimizer)[0].grad = torch._neg_view(torch.ones(9))
        optimizer.step()
    assert_alike(*pair)


def test_momentum_may_begin_later():
    pair = twins("SGD", tensors((9,)), lr=0.1, dampening=0.5)
    train(*pair)
    for optimizer in pair:
        optimizer.param_groups[0]["momentum"] = 0.9
    train(*pair)
    assert_alike(*pair)


LAYOUTS = {
    "row-major": lambda x: x.contiguous(),
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "gapped": lambda x: torch.zeros(*x.shape, 2, dtype=x.dtype)[..., 1].copy_(x),
    "unaligned": lambda x: (
        torch.frombuffer(bytearray(x.nbytes + 1), dtype=x.dtype, offset=1).view(x.shape).copy_(x)
    ),
    "offset": lambda x: torch.zeros(x.numel() + 1, dtype=x.dtype)[1:].view(x.shape).copy_(x),
}


@pytest.mark.parametrize("weights", LAYOUTS)
@pytest.mark.parametrize("gradient", LAYOUTS)
@pytest.mark.parametrize("state", ["f32", "int8"])
def test_any_mix_of_layouts_gives_the_same_bits(weights, gradient, state):
    plain = optim.AdamW(tensors((9, 8, 8, 8)), state_precision=state)
    param = LAYOUTS[weights](params_of(plain)[0].detach().clone()).requires_grad_()
    ours = optim.AdamW([param], state_precision=state)
    for step in range(4):
        train(plain, steps=[step])
        param.grad = LAYOUTS[gradient](params_of(plain)[0].grad)
        ours.step()
        if step == 1:
            param.data = LAYOUTS[gradient](param.data)
    assert_same(ours, plain)


def test_parameters_that_overlap_are_refused_and_interleaved_ones_are_not():
    def step(*views):
        for view in views:
            view.grad = torch.ones(view.shape)
        optim.SGD(views, lr=1).step()

    base = torch.zeros(4, 4)
    for views in (
        [base[:3], base[2:]],
        [base[:, 0], base[1]],
        [base[0, 0].expand(3)],
        [base[:, 1], base[:, 1]],
    ):
        with pytest.raises(ValueError, match="overlap"):
            step(*views)
    assert not base.any()
    step(base[:, ::2], base[:, 1::2])
    assert base.eq(-1).all()


@pytest.mark.parametrize("name", ["SparseAdam", "SGD", "Adagrad"])
@pytest.mark.parametrize("sparse_dims", [1, 2])
def test_sparse_gradients(name, sparse_dims):
    [param] = tensors((9, 4, 3))
    settings = {"lr": 0.1} | ({"initial_accumulator_value": 1.0} if name == "Adagrad" else {})
    pair = [getattr(of, name)([copy.deepcopy(param)], **settings) for of in (optim, torch.optim)]
    for rows in [1, 7, 1], [], [7, 2]:
        indices = torch.tensor([rows, [row % 4 for row in rows]], dtype=torch.int64)[:sparse_dims]
        values = torch.randn(len(rows), *param.shape[sparse_dims:])
        for optimizer in pair:
            params_of(optimizer)[0].grad = torch.sparse_coo_tensor(indices, values, param.shape)
            optimizer.step()
    assert_alike(*pair)
    torch.testing.assert_close(*(each.state_dict()["state"] for each in pair))
    assert torch.equal(params_of(pair[0])[0][0], param[0])


def test_small_updates_add_up_in_bf16():
    param = torch.ones(4096, dtype=torch.bfloat16, requires_grad=True)
    sgd = optim.SGD([param], lr=1e-4)
    for _ in range(1000):
        param.grad = torch.ones_like(param)
        sgd.step()
    assert param.float().mean().item() == pytest.approx(0.9, abs=0.002)
    assert param.float().std() < 0.03


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("state", [None, "f32", "bf16", "int8"])
@pytest.mark.parametrize("name", ["AdamW", "Lion", "Lamb", "RMSprop"])
def test_a_run_resumes_exactly_in_any_precision(name, dtype, state):
    def start(params):
        return getattr(optim, name)(params, lr=0.01, state_precision=state)

    whole = start(tensors((70, 71), (3,), dtype=dtype))
    train(whole)
    torch.save(whole.state_dict(), file := io.BytesIO())
    resumed = start(copy.deepcopy(params_of(whole)))
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    kinds = {"f32": torch.float32, "bf16": torch.bfloat16, "int8": torch.uint8, None: dtype}
    moments = [
        value for key, value in resumed.state[params_of(resumed)[0]].items() if key != "step"
    ]
    assert {moment.dtype for moment in moments} == {kinds[state]}

    copies = [resumed, copy.deepcopy(whole), pickle.loads(pickle.dumps(whole))]
    train(whole, *copies, steps=range(4, 8))
    for each in copies:
        assert_same(each, whole)


@each_rule
def test_state_goes_to_pytorch_and_back(name, settings):
    ours, theirs = twins(name, tensors(*SHAPES), **settings)
    _, plain = twins(name, tensors(*SHAPES), **settings)
    for step, (source, to) in enumerate([(ours, theirs), (theirs, ours), (ours, theirs)]):
        train(source, plain, steps=[2 * step, 2 * step + 1])
        to.load_state_dict(source.state_dict())
        for old, new in zip(params_of(to), params_of(source)):
            old.data.copy_(new)
    assert_alike(theirs, plain)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_int8_state_goes_to_pytorch_as_its_values():
    ours, theirs = twins("Adam", tensors((5000,)), {"state_precision": "int8"})
    train(ours, theirs)
    want = theirs.state[params_of(theirs)[0]]["exp_avg_sq"]
    theirs.load_state_dict(ours.state_dict())
    torch.testing.assert_close(
        theirs.state[params_of(theirs)[0]]["exp_avg_sq"], want, rtol=0.3, atol=0
    )


def test_grad_scaler_unscales_clips_and_skips():
    ours, theirs = twins(
        "SGD", tensors((9,)), {"max_grad_norm": 1.0}, lr=0.1, momentum=0.9, dampening=0.5
    )
    scalers = [torch.amp.GradScaler("cpu", init_scale=1024) for _ in range(2)]
    for step, factor in enumerate([math.inf, 1, 0.01, math.nan, 2]):
        for optimizer, scaler in zip((ours, theirs), scalers):
            optimizer.zero_grad()
            scaler.scale(factor * params_of(optimizer)[0].square().sum()).backward()
            if optimizer is theirs or step == 4:
                scaler.unscale_(optimizer)
            if optimizer is theirs:
                torch.nn.utils.clip_grad_norm_(params_of(theirs), 1.0)
            scaler.step(optimizer), scaler.update()
    assert_alike(ours, theirs)
    assert scalers[0].get_scale() == 256


def test_closures_and_hooks_run_once():
    [param], seen = tensors((2,)), []
    adam = optim.Adam([param])
    adam.register_step_pre_hook(lambda *_: seen.append("before"))
    adam.register_step_post_hook(lambda *_: seen.append("after"))
    adam.register_load_state_dict_post_hook(lambda it: seen.append(len(it.state)))

    def closure():
        (loss := param.sum()).backward()
        return loss

    want = param.sum().item()
    with torch.no_grad():
        assert adam.step(closure).item() == want
    adam.load_state_dict(adam.state_dict())
    assert seen == ["before", "after", 1]


def step_and_exit(optimizer):
    optimizer.step()
    os._exit(0 if optimizer.state[params_of(optimizer)[0]]["step"] == 2 else 1)


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_can_step():
    adam = optim.Adam(tensors((1 << 20,)))
    train(adam, steps=[0])
    child = multiprocessing.get_context("fork").Process(
        target=step_and_exit, args=[adam], daemon=True
    )
    child.start(), child.join(60)
    assert child.exitcode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_so_can_one_that_imports_wgfuse_only_then():
    script = """
import os, signal, torch
torch.set_num_threads(2)
w = torch.ones(1 << 20)
w.grad = w.exp()
if child := os.fork():
    print(os.waitpid(child, 0)[1])
else:
    signal.alarm(60)
    import wgfuse
    wgfuse.optim.SGD([w], lr=1).step()
    os._exit(0 if w[-1] < 0 else 1)
"""
    assert run_python(script) == "0\n"


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_threads_are_pytorchs():
    script = """
import os, numpy, torch, wgfuse
def threads_after_a_step(size):
    w = torch.from_numpy(numpy.ones(size, "float32"))
    w.grad = torch.from_numpy(numpy.ones(size, "float32"))
    kept.append(wgfuse.optim.SGD([w], lr=1))
    kept[-1].step()
    assert not w.numpy().any()
    return len(os.listdir("/proc/self/task"))
kept = []
torch.set_num_threads(3)
before, after = threads_after_a_step(1), threads_after_a_step(1 << 20)
torch.ones(1 << 20).exp()
print(after - before, threads_after_a_step(1 << 20) - before)
"""
    assert run_python(script) == "2 2\n"


@pytest.mark.parametrize(
    ("error", "text", "make"),
    [
        (ValueError, "eps", lambda p: optim.Adam(p, eps=0)),
        (ValueError, "lr must be finite", lambda p: optim.Lion(p, lr=math.nan)),
        (ValueError, "betas", lambda p: optim.Lamb(p, betas=(1, 0.5))),
        (ValueError, "max_grad_norm", lambda p: optim.Adam(p, max_grad_norm=0)),
        (
            ValueError,
            "over all the groups",
            lambda p: optim.Adam([{"params": p, "max_grad_norm": 1}, {"params": []}]),
        ),
        (ValueError, "precision", lambda p: optim.Adam(p, state_precision="fp8")),
        (ValueError, "state", lambda p: optim.Adagrad(p, state_precision="int8")),
        (NotImplementedError, "capturable", lambda p: optim.Adam(p, capturable=True)),
        (NotImplementedError, "differentiable", lambda p: optim.SGD(p, differentiable=True)),
    ],
)
def test_a_bad_setting_is_refused_at_once(error, text, make):
    with pytest.raises(error, match=text):
        make(tensors((2,)))


@pytest.mark.parametrize(
    ("error", "text", "odd"),
    [
        (TypeError, "float64", torch.zeros(2, dtype=torch.float64)),
        (TypeError, "float16", torch.zeros(2, dtype=torch.float16)),
        (TypeError, "complex64", torch.zeros(2, dtype=torch.complex64)),
        (NotImplementedError, "meta", torch.zeros(2, device="meta")),
        (RuntimeError, "sparse gradients", torch.zeros(2)),
    ],
)
def test_a_tensor_that_cannot_be_stepped_changes_nothing(error, text, odd):
    [good] = tensors((2,))
    before, adam = good.clone(), optim.Adam([good, odd])
    good.grad = torch.ones(2)
    odd.grad = torch.ones(2).to_sparse() if "sparse" in text else torch.ones_like(odd)
    with pytest.raises(error, match=text):
        adam.step()
    assert torch.equal(good, before) and not adam.state


def test_a_state_that_does_not_fit_changes_nothing():
    adam, other = optim.Adam(tensors((2,)), lr=0.5), optim.Adam(tensors((3,)))
    train(adam, other)
    with pytest.raises(ValueError, match="shape"):
        adam.load_state_dict(other.state_dict())
    with pytest.raises(ValueError, match="another optimizer's"):
        adam.load_state_dict(torch.optim.SGD(tensors((2,))).state_dict())
    assert adam.param_groups[0]["lr"] == 0.5 and len(adam.state) == 1


@pytest.mark.parametrize("name", ["Adam", "AdamW", "RMSprop", "Lion", "Lamb"])
def test_an_optimizer_made_from_the_defaults_of_another_is_the_same(name):
    first = getattr(optim, name)(tensors((5000,)), max_grad_norm=9.0, state_precision="bf16")
    first.max_grad_norm = 0.5
    first.load_state_dict(first.state_dict())
    first.add_param_group({"params": tensors((3,))})
    second = type(first)(copy.deepcopy(params_of(first)), **copy.deepcopy(first).defaults)
    assert (second.max_grad_norm, second.state_precision) == (0.5, "bf16")
    train(first, second)
    assert_same(first, second)
    assert not {"max_grad_norm", "state_precision"} & first.state_dict()["param_groups"][1].keys()


@pytest.mark.parametrize(
    "change",
    [
        lambda moment: moment.__setitem__(slice(32, 40), 0),
        lambda moment: moment.data.__setitem__(slice(32, 40), 0),
        lambda moment: moment[32:40].zero_(),
        lambda moment: moment.index_fill_(0, torch.tensor([32]), 0),
        lambda moment: moment.narrow(0, 32, 8),
        lambda moment: torch.cat([moment, moment]),
        lambda moment: moment.mul_(2),
        lambda moment: moment.numpy(),
        lambda moment: torch._foreach_mul_([moment], 2),
        lambda moment: torch.mul(moment, 2, out=moment),
    ],
)
def test_an_int8_moment_cannot_be_changed_in_part(change):
    adam = optim.Adam(tensors((128, 64)), state_precision="int8")
    train(adam)
    before, [state] = adam.state_dict()["state"], adam.state.values()
    with pytest.raises(TypeError, match="state_dict"):
        change(state["exp_avg"])
    torch.testing.assert_close(adam.state_dict()["state"], before, rtol=0, atol=0)


def test_an_int8_moment_can_be_moved_or_cleared_whole():
    ours, fresh = (optim.Adam(tensors((128, 64)), state_precision="int8") for _ in range(2))
    train(ours)
    [state] = ours.state.values()
    state["exp_avg"] = torch.zeros_like(state["exp_avg"]).to("cpu").clone()
    torch._foreach_zero_([state["exp_avg_sq"], state["step"]])
    params_of(fresh)[0].data.copy_(params_of(ours)[0])
    train(ours, fresh)
    assert_same(ours, fresh)


@pytest.mark.parametrize("state", ["bf16", "int8"])
def test_a_weight_that_was_reshaped_does_not_step_on_its_old_state(state):
    [param] = tensors((128, 64))
    adam = optim.Adam([param], state_precision=state)
    train(adam)
    param.data = param.data.view(64, 128)
    with pytest.raises(ValueError, match="has shape"):
        train(adam)


def test_the_count_goes_past_what_f32_can_hold(tmp_path):
    [param] = tensors((2,))
    adam = optim.Adam([param])
    train(adam)
    adam.state[param]["step"].fill_(2**24 - 2)
    train(adam, steps=range(5))
    assert adam.state[param]["step"].item() == 2**24 + 3
    optim.save_checkpoint(tmp_path / "run", {"w": param}, adam)
    optim.load_checkpoint(tmp_path / "run", {"w": param}, adam)
    assert adam.state[param]["step"].item() == 2**24 + 3


def test_a_limit_in_a_group_is_saved_and_loaded(tmp_path):
    model = dict(zip("w", tensors((2,))))
    saved, loaded = (optim.SGD([{"params": model["w"], "max_grad_norm": x}]) for x in (0.5, 9.0))
    optim.save_checkpoint(tmp_path / "run", model, saved)
    optim.load_checkpoint(tmp_path / "run", model, loaded)
    assert loaded.max_grad_norm == loaded.param_groups[0]["max_grad_norm"] == 0.5
