"""Runs that move between PyTorch and wgfuse's own checkpoints."""

import copy
import json
from pathlib import Path

import pytest
import safetensors
import torch
from common import RULES, assert_alike, assert_same, params_of, tensors, train

from wgfuse import optim

FIXTURES = Path(__file__).parents[2] / "tests/fixtures"


def start(cls, seed, **settings):
    model = dict(zip(["a", "b", "c", "idle"], tensors((70, 71), (3,), (), (2,), seed=seed)))
    groups = [{"params": [model["a"]]}, {"params": [model["b"], model["c"]], "maximize": True}]
    return model, cls(groups, **settings)


@pytest.mark.parametrize(("name", "settings"), RULES)
@pytest.mark.parametrize("source", [optim, torch.optim])
@pytest.mark.parametrize("to", [optim, torch.optim])
@pytest.mark.parametrize("steps", [0, 3])
def test_a_run_goes_on_with_its_own_settings(tmp_path, name, settings, source, to, steps):
    model, first = start(getattr(source, name), 0, **settings)
    train(first, steps=range(steps))
    optim.save_checkpoint(tmp_path / "run", model, first)
    # PyTorch's Adagrad takes this from its constructor, whatever its groups say.
    fixed = {key: value for key, value in settings.items() if key == "initial_accumulator_value"}
    other, second = start(getattr(to, name), 1, **fixed)
    train(second, steps=[9])
    optim.load_checkpoint(tmp_path / "run", other, second)
    assert torch.equal(other["idle"], model["idle"]) and other["idle"].requires_grad
    train(first, second, steps=range(3, 6))
    (assert_same if source is to else assert_alike)(first, second)


@pytest.mark.parametrize("name", ["AdamW", "Lion", "Lamb"])
@pytest.mark.parametrize("state", [None, "bf16", "int8"])
def test_bf16_weights_compact_state_and_clipping_resume_exactly(tmp_path, name, state):
    model = torch.nn.Linear(70, 71).bfloat16()
    other = copy.deepcopy(model)
    first = getattr(optim, name)(
        model.parameters(), lr=0.01, max_grad_norm=2, state_precision=state
    )
    second = getattr(optim, name)(other.parameters(), state_precision=state)
    train(first)
    optim.save_checkpoint(tmp_path / "run", model, first)
    optim.load_checkpoint(tmp_path / "run", other, second)
    train(first, second)
    assert_same(first, second)


def test_frozen_parameters_stay_so_and_nothing_is_dropped_without_a_word(tmp_path):
    model, other = torch.nn.BatchNorm1d(3), torch.nn.BatchNorm1d(3)
    model.bias.requires_grad_(False)
    with pytest.warns(UserWarning, match="buffers"):
        optim.save_checkpoint(tmp_path / "run", model, torch.optim.Adam(model.parameters()))
    optim.load_checkpoint(
        tmp_path / "run", other, adam := optim.Adam(other.parameters(), max_grad_norm=2)
    )
    assert (other.weight.requires_grad, other.bias.requires_grad, adam.max_grad_norm) == (
        True,
        False,
        2,
    )


def test_a_run_from_rust_loads_with_its_values():
    path = FIXTURES / "checkpoint-v3.safetensors"
    with safetensors.safe_open(path, "pt") as file:
        manifest, saved = (
            json.loads(file.metadata()["wgfuse"]),
            {key: file.get_tensor(key) for key in file.keys()},
        )
    model = {name: torch.zeros_like(saved[f"weight/{name}"]) for name in manifest["tensors"]}
    name, entry = min(manifest["tensors"].items())
    [rule] = [g["settings"] for g in manifest["settings"]["groups"] if g["name"] == entry["group"]]
    [cls] = [getattr(optim, it) for it in optim.__all__ if it.lower() == rule["rule"]]
    with pytest.warns(UserWarning, match="not carried over"):
        optim.load_checkpoint(path, model, optimizer := cls([model[name]], state_precision="f32"))
    assert optimizer.param_groups[0]["lr"] == rule["lr"] * manifest["settings"]["lr_factor"]
    assert all(torch.equal(param, saved[f"weight/{key}"]) for key, param in model.items())
    state = optimizer.state[model[name]]
    saved[f"ema/{name}"] = saved[f"average/{name}"]
    assert optimizer.ema_decay == manifest["settings"]["average_decay"]
    assert len(state) > 2 and all(
        torch.equal(value, saved[f"{key}/{name}"].float()) for key, value in state.items()
    )


@pytest.mark.parametrize("to", [optim, torch.optim])
def test_some_tensors_load_by_name_and_the_rest_are_left_alone(tmp_path, to):
    (model, first), (other, second), (twin, third) = (start(to.AdamW, seed) for seed in (0, 1, 1))
    train(first), train(second, third, steps=[9])
    optim.save_checkpoint(tmp_path / "run", model, first)
    optim.load_checkpoint(tmp_path / "run", {"b": other["b"]}, second)
    for name, (params, source) in {
        "a": (twin, third),
        "b": (model, first),
        "c": (twin, third),
    }.items():
        got, want = (
            (other[name], second.state[other[name]]),
            (params[name], source.state[params[name]]),
        )
        torch.testing.assert_close(got, want, rtol=0, atol=0)
    with pytest.raises(ValueError, match="only the checkpoint has 'a'"):
        module = torch.nn.ParameterDict({"b": other["b"]})
        optim.load_checkpoint(tmp_path / "run", module, to.AdamW(module.parameters()))


def test_a_checkpoint_that_does_not_fit_changes_nothing(tmp_path):
    model, adamw = start(optim.AdamW, 0)
    train(adamw)
    optim.save_checkpoint(path := tmp_path / "run", model, adamw)
    other, sgd = start(torch.optim.SGD, 1)
    before = copy.deepcopy(params_of(sgd))
    for error, text, arguments in [
        (ValueError, "rule='adamw'", (path, other, sgd)),
        (ValueError, "only the model has 'new'", (path, other | {"new": torch.ones(1)}, sgd)),
        (ValueError, "optimizer lacks it", (path, copy.deepcopy(other), sgd)),
        (ValueError, "has shape", (path, other | {"idle": torch.ones(1)}, sgd)),
        (ValueError, "groups of their own", (path, other, optim.AdamW(params_of(sgd)))),
        (ValueError, "not a wgfuse checkpoint", (FIXTURES / "run/sae.safetensors", other, sgd)),
        (TypeError, "Adamax", (path, other, torch.optim.Adamax(params_of(sgd)))),
        (FileNotFoundError, "none", (tmp_path / "none", other, sgd)),
    ]:
        with pytest.raises(error, match=text):
            optim.load_checkpoint(*arguments)
    torch.testing.assert_close(params_of(sgd), before, rtol=0, atol=0)
