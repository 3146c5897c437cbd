"""scripts/pytorch_checkpoint.py, on files in the format of docs/file-formats.md."""

import copy
import json
import os
import zlib
from pathlib import Path

import pytest
import pytorch_checkpoint
import torch
from pytorch_checkpoint import from_pytorch, to_pytorch
from safetensors import safe_open
from safetensors.torch import save_file
from torch.optim import SGD, Adagrad, Adam, Adamax, AdamW, RAdam, RMSprop, SparseAdam

FIXTURES = Path(__file__).parents[1] / "fixtures"
SHAPES = {"conv": [4, 3, 2, 2], "bias": [4], "gain": [], "none": [0]}
NEVER_TRAINED = {"frozen": True, "has_state": False}


class Lion(torch.optim.Optimizer):
    """timm's, which has this name and state. Importing that takes torchvision."""

    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for param in (param for param in group["params"] if param.grad is not None):
                moment = self.state[param].setdefault("exp_avg", torch.zeros_like(param))
                param -= group["lr"] * moment.lerp(param.grad, 0.1).sign()
                moment.lerp_(param.grad, 0.01)


# For each: its class, the settings that both sides share, and its moments.
RULES = {
    "adam": (Adam, {}, ["exp_avg", "exp_avg_sq"]),
    "adamw": (AdamW, {}, ["exp_avg", "exp_avg_sq"]),
    "amsgrad": (AdamW, {"amsgrad": True}, ["exp_avg", "exp_avg_sq", "max_exp_avg_sq"]),
    "sgd": (SGD, {}, []),
    "momentum": (SGD, {"momentum": 0.9}, ["momentum_buffer"]),
    "dampened": (SGD, {"momentum": 0.9, "dampening": 0.5}, ["momentum_buffer"]),
    "adagrad": (Adagrad, {"initial_accumulator_value": 0.25}, ["sum"]),
    "rmsprop": (RMSprop, {}, ["square_avg"]),
    "centered": (RMSprop, {"centered": True}, ["square_avg", "grad_avg"]),
    "rms_momentum": (RMSprop, {"momentum": 0.5}, ["square_avg", "momentum_buffer"]),
    "lion": (Lion, {}, ["exp_avg"]),
}


def optimizer_for(rule, tensors, **options):
    peer, settings, _ = RULES[rule]
    return peer(list(tensors), lr=0.1, **settings | options)


def model(shapes=SHAPES, **options):
    return {name: torch.randn(s, **options).requires_grad_() for name, s in shapes.items()}


def train(params, optimizer, seed=0, skip=()):
    generator = torch.Generator().manual_seed(seed)
    for name, param in params.items():
        gradient = torch.empty_like(param).copy_(torch.randn(param.shape, generator=generator))
        param.grad = gradient if param.requires_grad and name not in skip else None
    optimizer.step()


def raw(tensor):
    return bytes(tensor.flatten().view(torch.uint8).tolist()) if tensor.numel() else b""


def checksum(text, tensors):
    keys = sorted(tensors, key=str.encode)
    return zlib.crc32(text.encode() + b"".join(key.encode() + raw(tensors[key]) for key in keys))


def write(path, manifest, tensors):
    text = json.dumps(manifest)
    save_file(tensors | {"crc32": torch.tensor(checksum(text, tensors))}, path, {"wgfuse": text})


def read(path):
    """A file's manifest and tensors, which must pass the checks that wgfuse makes."""
    with safe_open(path, "pt") as file:
        text = file.metadata()["wgfuse"]
        tensors = {key: file.get_tensor(key).clone() for key in file.keys()}
    assert tensors.pop("crc32") == checksum(text, tensors)
    manifest, expected = json.loads(text), set()
    groups = {group["name"]: group["settings"] for group in manifest["settings"]["groups"]}
    for name, entry in manifest["tensors"].items():
        assert entry["has_state"] or entry["frozen"]
        step, weight = tensors[f"step/{name}"], tensors[f"weight/{name}"]
        assert step.dtype == torch.int64 and 0 <= step < 2**32
        settings = groups[entry["group"]]
        firsts = {"sgd": [], "adagrad": ["sum"], "rmsprop": ["square_avg"], "lion": ["exp_avg"]}
        kinds = firsts.get(settings["rule"], ["exp_avg", "exp_avg_sq"])
        kinds += ["max_exp_avg_sq"] * bool(settings.get("amsgrad"))
        kinds += ["momentum_buffer"] * bool(settings.get("momentum"))
        kinds += ["grad_avg"] * bool(settings.get("centered"))
        kinds += ["average"] * (manifest["settings"]["average_decay"] is not None)
        for kind in ["weight"] + kinds * entry["has_state"]:
            array = tensors[f"{kind}/{name}"]
            assert array.dtype == torch.uint8 or array.shape == weight.shape
            expected |= {f"{kind}/{name}", f"step/{name}"}
    assert tensors.keys() == expected
    return manifest, tensors


def contents(rule, fresh=(), average=None, **entries):
    """A run after 3 steps, which the `fresh` tensors missed. Keywords amend a tensor's entry."""
    peer, settings, moments = RULES[rule]
    manifest, _ = read(FIXTURES / "checkpoint-v2.safetensors")
    settings = {"rule": peer.__name__.lower(), "lr": 0.1} | settings
    group = manifest["settings"]["groups"][0] | {"settings": settings, "state": "f32"}
    manifest["settings"] |= {"groups": [group], "average_decay": average}
    manifest["tensors"], tensors = {}, {}
    for name, shape in SHAPES.items():
        entry = {"group": "default", "frozen": False, "has_state": True} | entries.get(name, {})
        manifest["tensors"][name] = entry
        stepped = entry["has_state"] and name not in fresh
        tensors[f"weight/{name}"] = torch.randn(shape)
        tensors[f"step/{name}"] = torch.tensor(3 * stepped)
        for kind in (moments + ["average"] * bool(average)) * entry["has_state"]:
            start = torch.full(shape, settings.get("initial_accumulator_value", 0.0))
            tensors[f"{kind}/{name}"] = torch.rand(shape) + 0.5 if stepped else start
    return manifest, tensors


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "run.safetensors")


@pytest.fixture
def out(tmp_path):
    return str(tmp_path / "back.safetensors")


def assert_same(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=0, atol=0, equal_nan=True)


def snapshot(params, optimizer):
    flags = [param.requires_grad for param in params.values()]
    return copy.deepcopy([params, flags, optimizer.state_dict()["state"]])


def assert_refused(cause, path, params, optimizer, directions=("to", "from")):
    before, files = snapshot(params, optimizer), os.listdir(Path(path).parent)
    if "to" in directions:
        with pytest.raises(ValueError, match=cause):
            to_pytorch(path, params, optimizer)
    if "from" in directions:
        with pytest.raises(ValueError, match=cause):
            from_pytorch(path, params, optimizer, f"{path}.back")
    assert_same(snapshot(params, optimizer), before)
    assert os.listdir(Path(path).parent) == files


@pytest.mark.parametrize("rule", RULES)
def test_a_run_carries_on_through_a_file(rule, path, out):
    write(path, *contents(rule))
    params, resumed = model(), model()
    first, second = optimizer_for(rule, params.values()), optimizer_for(rule, resumed.values())
    for seed in range(3):
        train(params, first, seed, skip=["bias"])
    from_pytorch(path, params, first, out)
    assert to_pytorch(out, resumed, second) == read(out)[0]
    for seed in range(3, 5):
        train(params, first, seed)
        train(resumed, second, seed)
    assert_same(resumed, params)
    assert_same(second.state_dict()["state"], first.state_dict()["state"])


@pytest.mark.parametrize("rule", RULES)
def test_a_round_trip_changes_nothing(rule, path):
    manifest, tensors = contents(rule, fresh=["bias"], gain=NEVER_TRAINED)
    write(path, manifest, tensors)
    params = model()
    optimizer = optimizer_for(rule, params.values())
    to_pytorch(path, params, optimizer)
    from_pytorch(path, params, optimizer, path)
    assert read(path)[0] == manifest
    assert_same(read(path)[1], tensors)


@pytest.mark.parametrize("rule", ["adamw", "amsgrad", "momentum", "adagrad"])
@pytest.mark.parametrize("order", [(0, 2, 3, 1), (3, 2, 1, 0)], ids=["channels_last", "transposed"])
def test_a_fused_step_equals_a_plain_one_in_any_layout(rule, order, path, out):
    write(path, *contents(rule))
    ends = []
    for options in {"fused": True}, {"foreach": False}:
        conv = torch.empty_permuted(SHAPES["conv"], order).requires_grad_()
        assert conv.is_contiguous(memory_format=torch.channels_last) == (order == (0, 2, 3, 1))
        params = model() | {"conv": conv}
        optimizer = optimizer_for(rule, params.values(), **options)
        to_pytorch(path, params, optimizer)
        train(params, optimizer)
        from_pytorch(path, params, optimizer, out)
        ends.append([params, read(out)[1]])
        assert_same(ends[-1][1]["weight/conv"], conv.detach())
    torch.testing.assert_close(*ends)


@pytest.mark.parametrize("default", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    "rule, option",
    [("adamw", "foreach"), ("adamw", "fused"), ("adamw", "capturable")]
    + [("adagrad", "fused"), ("rmsprop", "capturable")],
)
def test_each_group_has_its_step_where_pytorch_keeps_it(rule, option, default, path):
    write(path, *contents(rule))
    params = model(device="meta", dtype=torch.bfloat16)
    conv, *rest = params.values()
    optimizer = optimizer_for(rule, [{"params": [conv], option: True}, {"params": rest}])
    torch.set_default_dtype(default)
    try:
        to_pytorch(path, params, optimizer)
    finally:
        torch.set_default_dtype(torch.float32)
    step, plain = optimizer.state[conv]["step"], optimizer.state[rest[0]]["step"]
    assert step.device.type == ("cpu" if option == "foreach" else "meta")
    assert step.dtype == (torch.float32 if option == "fused" else default)
    assert (plain.device.type, plain.dtype, plain.item()) == ("cpu", default, 3)
    moment = optimizer.state[conv][RULES[rule][2][0]]
    assert (moment.device.type, moment.dtype) == ("meta", torch.bfloat16)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("entry", [{}, NEVER_TRAINED], ids=["late", "frozen"])
def test_a_tensor_that_was_never_stepped_starts_afresh(rule, entry, path):
    manifest, tensors = contents(rule, fresh=["bias"], bias=entry)
    write(path, manifest, tensors)
    params = model()
    optimizer = optimizer_for(rule, params.values())
    train(params, optimizer, seed=1)
    to_pytorch(path, params, optimizer)

    used = {"bias": params["bias"].requires_grad_()}
    fresh = {"bias": tensors["weight/bias"].requires_grad_()}
    other = optimizer_for(rule, fresh.values())
    train(used, optimizer)
    train(fresh, other)
    assert_same(used, fresh)
    assert_same(optimizer.state[used["bias"]], other.state[fresh["bias"]])


@pytest.mark.parametrize("rule", ["adam", "adagrad"])
def test_moments_are_kept_at_a_count_of_zero(rule, path):
    manifest, tensors = contents(rule)
    write(path, manifest, tensors | {"step/bias": torch.tensor(0)})
    params = model()
    optimizer = optimizer_for(rule, params.values())
    to_pytorch(path, params, optimizer)
    moments = {kind: tensors[f"{kind}/bias"] for kind in RULES[rule][2]}
    assert_same(optimizer.state[params["bias"]], moments | {"step": torch.tensor(0.0)})


def test_fused_sgd_takes_a_tensor_that_starts_late(path):
    write(path, *contents("momentum", fresh=["bias"]))
    ends = [model(), model()]
    for params, fused in zip(ends, [True, False]):
        optimizer = optimizer_for("momentum", params.values(), fused=fused)
        to_pytorch(path, params, optimizer)
        train(params, optimizer)
    torch.testing.assert_close(*ends)


def test_adagrad_without_state_gets_its_initial_sum(path, out):
    write(path, *contents("adagrad"))
    params = model()
    conv, *rest = params.values()
    optimizer = optimizer_for("adagrad", [conv])
    optimizer.add_param_group({"params": rest})
    from_pytorch(path, params, optimizer, out)
    assert_same(read(out)[1]["sum/bias"], torch.full([4], 0.25))


def test_a_buffer_of_none_has_not_begun(path, out):
    write(path, *contents("dampened"))
    params = model()
    optimizer = optimizer_for("dampened", params.values())
    optimizer.state[params["bias"]] = {"momentum_buffer": None}
    from_pytorch(path, params, optimizer, out)
    assert read(out)[1]["step/bias"] == 0


@pytest.mark.parametrize("rule", ["adamw", "momentum", "adagrad"])
@pytest.mark.parametrize("has_state", [True, False])
@pytest.mark.parametrize("held", [True, False])
def test_a_frozen_tensor_stays_as_it_is(rule, has_state, held, path, out):
    manifest, tensors = contents(rule, average=0.9, bias={"frozen": True, "has_state": has_state})
    write(path, manifest, tensors)
    params = model()
    optimizer = optimizer_for(rule, [p for name, p in params.items() if held or name != "bias"])
    to_pytorch(path, params, optimizer)
    assert held or params["bias"] not in optimizer.state
    train(params, optimizer)
    from_pytorch(path, params, optimizer, out)
    assert read(out)[0] == manifest
    own = [key for key in tensors if key.endswith("/bias")]
    assert_same([read(out)[1][key] for key in own], [tensors[key] for key in own])


@pytest.mark.parametrize("rule", ["adamw", "sgd", "momentum", "adagrad"])
@pytest.mark.parametrize("frozen_again", [True, False])
def test_a_tensor_can_be_unfrozen_in_pytorch(rule, frozen_again, path, out):
    write(path, *contents(rule, average=0.9, bias=NEVER_TRAINED))
    params = model()
    optimizer = optimizer_for(rule, params.values())
    to_pytorch(path, params, optimizer)
    bias = params["bias"].requires_grad_()
    train(params, optimizer)
    bias.requires_grad_(not frozen_again)
    from_pytorch(path, params, optimizer, out)
    manifest, tensors = read(out)
    assert manifest["tensors"]["bias"]["frozen"] == frozen_again
    for kind in RULES[rule][2]:
        assert_same(tensors[f"{kind}/bias"], optimizer.state[bias][kind])


def test_a_tensor_can_be_frozen_in_pytorch(path, out):
    manifest, tensors = contents("adamw")
    write(path, manifest, tensors)
    params = model()
    params["bias"].requires_grad_(False)
    optimizer = AdamW(param for param in params.values() if param.requires_grad)
    to_pytorch(path, params, optimizer)
    optimizer.state_dict()
    from_pytorch(path, params, optimizer, out)
    manifest["tensors"]["bias"]["frozen"] = True
    assert read(out)[0] == manifest
    assert_same(read(out)[1], tensors)


def test_master_weights_are_not_taken_for_frozen(path, out):
    manifest, tensors = contents("adamw", bias=NEVER_TRAINED)
    write(path, manifest, tensors)
    params = {name: param.detach() for name, param in model().items()}
    from_pytorch(path, params, AdamW(params.values()), out)
    assert read(out)[0] == manifest


def test_the_average_starts_again(path, out):
    write(path, *contents("adamw", average=0.9))
    params = model()
    optimizer = AdamW(params.values())
    train(params, optimizer, skip=["bias"])
    from_pytorch(path, params, optimizer, out)
    assert_same(read(out)[1]["average/conv"], params["conv"].detach())
    assert raw(read(out)[1]["average/bias"]) == b"\xff" * 16


@pytest.mark.parametrize(
    "saved, live, cause",
    [
        ("adam", "sgd", "adam in the checkpoint, but sgd"),
        ("adam", "momentum", "adam in the checkpoint, but sgd"),
        ("adam", "lion", "adam in the checkpoint, but lion"),
        ("adam", "adamw", "adam in the checkpoint, but adamw"),
        ("adamw", "adam", "adamw in the checkpoint, but adam"),
        ("rms_momentum", "momentum", "rmsprop in the checkpoint, but sgd"),
        ("amsgrad", "adamw", "amsgrad.* only in the checkpoint"),
        ("adamw", "amsgrad", "amsgrad.* only in PyTorch"),
        ("momentum", "sgd", "momentum.* only in the checkpoint"),
        ("sgd", "momentum", "momentum.* only in PyTorch"),
        ("centered", "rmsprop", "centered.* only in the checkpoint"),
        ("rmsprop", "rms_momentum", "momentum.* only in PyTorch"),
    ],
)
@pytest.mark.parametrize("stepped", [True, False])
def test_another_rule_is_refused(saved, live, cause, stepped, path):
    write(path, *contents(saved, fresh=[] if stepped else SHAPES))
    params = model()
    optimizer = optimizer_for(live, params.values())
    if stepped:
        train(params, optimizer)
    assert_refused(cause, path, params, optimizer)


def test_rules_are_compared_for_each_group(path):
    write(path, *contents("adamw", conv={"frozen": True}))
    params = model()
    *rest, last = params.values()
    optimizer = AdamW([{"params": rest}, {"params": [last], "amsgrad": True}])
    assert_refused("none has amsgrad", path, params, optimizer)


def test_a_rule_is_known_by_what_it_does(path):
    class Mine(AdamW):
        pass

    params = model()
    write(path, *contents("adamw"))
    to_pytorch(path, params, Mine(params.values()))
    to_pytorch(path, params, Adam(params.values(), weight_decay=0.1, decoupled_weight_decay=True))
    write(path, *contents("adam"))
    to_pytorch(path, params, AdamW(params.values(), weight_decay=0))


def disguised(peer):
    """The same optimizer, as a class that the script does not know."""

    class Mine(torch.optim.Optimizer):
        def __init__(self, params, **settings):
            self.inner = peer(params, **settings)
            super().__init__(self.inner.param_groups, self.inner.defaults)
            self.state = self.inner.state

        def step(self):
            self.inner.step()

    return Mine


@pytest.mark.parametrize("rule", RULES)
def test_an_unknown_class_follows_the_checkpoint(rule, path, out):
    write(path, *contents(rule, fresh=["bias"]))
    peer, settings, _ = RULES[rule]
    ends = []
    for kind in peer, disguised(peer):
        params = model()
        optimizer = kind(list(params.values()), lr=0.1, **settings)
        to_pytorch(path, params, optimizer)
        train(params, optimizer)
        from_pytorch(path, params, optimizer, out)
        to_pytorch(out, params, optimizer)
        ends.append(read(out)[1])
    assert_same(*ends)


def test_radam_carries_on_through_a_file(path, out):
    write(path, *contents("adam"))
    params, resumed = model(), model()
    first, second = RAdam(params.values()), RAdam(resumed.values())
    for seed in range(7):
        train(params, first, seed)
    from_pytorch(path, params, first, out)
    to_pytorch(out, resumed, second)
    train(params, first)
    train(resumed, second)
    assert_same(resumed, params)


@pytest.mark.parametrize(
    "saved, peer, cause",
    [
        ("adam", Adamax, "lacks exp_avg_sq"),
        ("adam", disguised(Lion), "lacks exp_avg_sq"),
        ("amsgrad", RAdam, "lacks max_exp_avg_sq"),
        ("lion", RAdam, "exp_avg_sq only in PyTorch"),
        ("sgd", RAdam, "exp_avg only in PyTorch"),
    ],
)
def test_an_unknown_class_is_judged_by_its_state(saved, peer, cause, path):
    write(path, *contents(saved))
    params = model()
    optimizer = peer(list(params.values()), lr=0.1)
    train(params, optimizer)
    assert_refused(cause, path, params, optimizer)


def test_lamb_needs_a_count_for_each_tensor(path):
    class Lamb(torch.optim.Optimizer):
        pass

    _, tensors, params = sample(1, path)
    params = {"4": params["4"]}
    optimizer = Lamb(params.values(), {})
    to_pytorch(path, params, optimizer)
    assert optimizer.state[params["4"]]["step"] == tensors["step/4"] > 0
    del optimizer.state[params["4"]]["step"]
    assert_refused("lacks step", path, params, optimizer)
    timms = Lamb(params.values(), {"grad_averaging": True})
    assert_refused("Lamb counts steps for a group", path, params, timms)


@pytest.mark.parametrize("rule", ["adamw", "momentum", "adagrad"])
def test_tensors_that_params_leaves_out_are_left_alone(rule, path):
    manifest, tensors = contents(rule, average=0.9, gain=NEVER_TRAINED)
    write(path, manifest, tensors)
    params, rest = model({"conv": SHAPES["conv"]}), model({"bias": [4], "head": [2]})
    optimizer = optimizer_for(rule, (params | rest).values())
    train(params | rest, optimizer)

    def others():
        return copy.deepcopy([rest, [optimizer.state[param] for param in rest.values()]])

    before = others()
    to_pytorch(path, params, optimizer)
    assert_same(params["conv"].detach(), tensors["weight/conv"])
    assert_same(others(), before)

    train(params | rest, optimizer)
    from_pytorch(path, params, optimizer, path)
    conv = params["conv"].detach()
    state = {"weight": conv, "average": conv} | optimizer.state[params["conv"]]
    changed = {f"{kind}/conv": v.long() if kind == "step" else v for kind, v in state.items()}
    assert read(path)[0] == manifest
    assert_same(read(path)[1], tensors | changed)


@pytest.mark.parametrize("rule", ["adam", "momentum"])
def test_sparse_gradients(rule, path, out):
    write(path, *contents(rule, fresh=SHAPES))
    params = model()
    conv = params["conv"]
    optimizer = SparseAdam([conv]) if rule == "adam" else optimizer_for(rule, [conv])
    conv.grad = torch.randn_like(conv).to_sparse(1)
    optimizer.step()
    state = dict(optimizer.state[conv])
    from_pytorch(path, params, optimizer, out)
    to_pytorch(out, params, optimizer)
    dense = {key: value if key == "step" else value.to_dense() for key, value in state.items()}
    assert_same(optimizer.state[conv], dense)
    optimizer.step()


def test_other_tensors_are_refused(path):
    write(path, *contents("adamw"))
    params = model()

    def refused(cause, params):
        assert_refused(cause, path, params, AdamW([params["conv"]]))

    refused("only the model has head", params | model({"head": [2]}))
    refused(r"none has shape \(1,\), not \(0,\)", params | model({"none": [1]}))
    refused("bias is not a dense tensor of floats", params | {"bias": torch.arange(4)})
    refused("bias is not a dense tensor of floats", params | {"bias": torch.ones(4).to_sparse()})
    expanded = params | {"bias": torch.ones(1).expand(4)}
    assert_refused("bias is an expanded view", path, expanded, AdamW([params["conv"]]), ["to"])
    detached = {name: param.detach() for name, param in params.items()}
    assert_refused("conv is an alias", path, detached, AdamW(params.values()))

    manifest, tensors = contents("sgd")
    write(path, manifest, tensors | {"weight/gain": torch.zeros(4)})
    refused("bias and gain are one tensor", params | {"gain": params["bias"]})


def test_meta_tensors_cannot_be_saved(path, out):
    write(path, *contents("adamw"))
    params = model(device="meta")
    with pytest.raises(ValueError, match="meta device"):
        from_pytorch(path, params, AdamW(params.values()), out)


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"exp_avg_sq": None}, "lacks exp_avg_sq"),
        ({"step": None}, "lacks step"),
        ({"exp_avg": torch.zeros(5)}, "exp_avg for bias has shape"),
        ({"step": torch.tensor(-1.0)}, "counts -1.0 steps"),
        ({"step": torch.tensor(torch.nan)}, "counts nan steps"),
    ],
)
def test_broken_state_is_not_written(change, cause, path):
    write(path, *contents("adamw"))
    params = model()
    optimizer = AdamW(params.values())
    train(params, optimizer)
    state = optimizer.state[params["bias"]] | change
    optimizer.state[params["bias"]] = {k: v for k, v in state.items() if v is not None}
    assert_refused(cause, path, params, optimizer, ["from"])


def test_the_last_count_survives_f32(path, out):
    manifest, tensors = contents("adamw")
    write(path, manifest, tensors | {"step/bias": torch.tensor(2**32 - 1)})
    params = model()
    optimizer = AdamW(params.values())
    to_pytorch(path, params, optimizer)
    from_pytorch(path, params, optimizer, out)
    assert read(out)[1]["step/bias"] == 2**32 - 1


@pytest.mark.parametrize(
    "damage, cause",
    [
        (lambda m, t: m.update(version=4), "version 4"),
        (lambda m, t: m.update(version=0), "version 0"),
        (lambda m, t: m.pop("tensors"), "damaged manifest"),
        (lambda m, t: m["tensors"]["bias"].update(group="lost"), "damaged manifest"),
        (lambda m, t: m["tensors"]["bias"].update(has_state=False), "not frozen"),
        (lambda m, t: m["tensors"]["bias"].update(weights="f8"), "unknown precision"),
        (lambda m, t: m["settings"]["groups"][0]["settings"].update(rule="new"), "rule 'new'"),
        (lambda m, t: t.pop("exp_avg/gain"), "lacks exp_avg/gain"),
        (lambda m, t: t.update({"sum/bias": torch.zeros(4)}), "no use for"),
        (lambda m, t: t.update({"exp_avg/bias": torch.zeros(1)}), "wrong shape"),
        (lambda m, t: t.update({"step/bias": torch.tensor(-1)}), "counts -1"),
        (lambda m, t: t.update({"step/bias": torch.tensor(1.0)}), "one I64"),
    ],
)
def test_an_invalid_checkpoint_is_refused(damage, cause, path):
    manifest, tensors = contents("adamw")
    damage(manifest, tensors)
    write(path, manifest, tensors)
    params = model()
    assert_refused(cause, path, params, AdamW(params.values()))


def test_a_damaged_file_is_refused(path):
    manifest, tensors = contents("adamw")
    params = model()
    optimizer = AdamW(params.values())
    write(path, manifest, tensors)
    whole = Path(path).read_bytes()
    Path(path).write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    assert_refused("checksum", path, params, optimizer)
    Path(path).write_bytes(whole[:-1])
    assert_refused("not a readable safetensors file", path, params, optimizer)
    save_file(tensors, path)
    assert_refused("not a wgfuse checkpoint", path, params, optimizer)
    # The checksum is optional.
    save_file(tensors, path, {"wgfuse": json.dumps(manifest)})
    to_pytorch(path, params, optimizer)


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    def fail(tensors, name, metadata):
        Path(name).write_bytes(b"half")
        raise OSError("the disk is full")

    write(path, *contents("adamw"))
    params, before = model(), Path(path).read_bytes()
    monkeypatch.setattr(pytorch_checkpoint, "save_file", fail)
    with pytest.raises(OSError, match="full"):
        from_pytorch(path, params, AdamW(params.values()), path)
    assert Path(path).read_bytes() == before
    assert os.listdir(Path(path).parent) == [Path(path).name]


def test_a_link_and_a_mode_survive_and_a_folder_is_refused(path, out, tmp_path):
    write(path, *contents("adamw"))
    os.chmod(path, 0o640)
    os.symlink(path, out)
    params = model()
    from_pytorch(path, params, AdamW(params.values()), out)
    assert os.path.islink(out) and os.stat(path).st_mode & 0o777 == 0o640
    assert_same(read(path)[1]["weight/conv"], params["conv"].detach())
    with pytest.raises(ValueError, match="not a regular file"):
        from_pytorch(path, params, AdamW(params.values()), tmp_path)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_version_3_has_bf16_weights(dtype, path, out):
    manifest, tensors = contents("adamw", average=0.9, conv={"weights": "bf16"})
    manifest["version"] = 3
    manifest["settings"]["something_new"] = [1, 2]
    tensors["weight/conv"] = tensors["weight/conv"].bfloat16()
    write(path, manifest, tensors)
    params = model(dtype=dtype)
    optimizer = AdamW(params.values())
    to_pytorch(path, params, optimizer)
    assert_same(params["conv"].detach(), tensors["weight/conv"].to(dtype))
    train(params, optimizer)
    from_pytorch(path, params, optimizer, out)
    written, back = read(out)
    assert written == manifest
    assert_same(back["weight/conv"], params["conv"].detach().bfloat16())
    assert_same(back["average/conv"], back["weight/conv"].float())
    assert back["weight/bias"].dtype == back["exp_avg/conv"].dtype == torch.float32


def sample(version, path):
    Path(path).write_bytes((FIXTURES / f"checkpoint-v{version}.safetensors").read_bytes())
    manifest, tensors = read(path)
    shapes = {name: tensors[f"weight/{name}"].shape for name in manifest["tensors"]}
    return manifest, tensors, model(shapes)


def test_the_first_sample_takes_an_optimizer_for_each_rule(path):
    manifest, tensors, params = sample(1, path)
    # No optimizer holds "4", which LAMB steps.
    optimizers = [
        optimizer_for("amsgrad", [params[name] for name in "025"]),
        optimizer_for("dampened", [params["1"]]),
        optimizer_for("adagrad", [params["3"]]),
    ]
    for optimizer in optimizers:
        to_pytorch(path, params, optimizer)
    assert [len(optimizer.state) for optimizer in optimizers] == [2, 1, 1]
    for optimizer in optimizers:
        from_pytorch(path, params, optimizer, path)
    assert read(path)[0] == manifest
    restarted = {f"average/{name}": tensors[f"weight/{name}"] for name in "01234"}
    assert_same(read(path)[1], tensors | restarted)
    assert_refused("lamb in the checkpoint", path, params, AdamW([params["4"]]))


def test_the_second_sample_has_compact_state(path, out):
    _, tensors, params = sample(2, path)
    adam, sgd = AdamW([params["2"], params["0"]]), optimizer_for("momentum", [params["1"]])
    assert_refused("0 has int8 state", path, params, adam, ["to"])
    to_pytorch(path, params, sgd)
    assert_same(sgd.state[params["1"]], {"momentum_buffer": tensors["momentum_buffer/1"].float()})
    from_pytorch(path, params, sgd, out)
    assert_same(read(out)[1]["exp_avg/0"], tensors["exp_avg/0"])
    train(params, adam)
    from_pytorch(path, params, adam, out)
    assert_same(read(out)[1]["exp_avg/0"], adam.state[params["0"]]["exp_avg"])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_the_third_sample_has_bf16_weights(dtype, path, out):
    manifest, tensors, params = sample(3, path)
    params = {name: param.detach().to(dtype).requires_grad_() for name, param in params.items()}
    optimizer = AdamW(params.values(), lr=0.01)
    assert to_pytorch(path, params, optimizer) == manifest
    moments = RULES["adamw"][2]
    for name, param in params.items():
        assert tensors[f"weight/{name}"].dtype == torch.bfloat16
        assert_same(param.detach(), tensors[f"weight/{name}"].to(dtype))
        state = {kind: tensors[f"{kind}/{name}"].to(dtype) for kind in moments}
        assert_same(optimizer.state[param], state | {"step": torch.tensor(3.0)})

    train(params, optimizer)
    from_pytorch(path, params, optimizer, out)
    written, back = read(out)
    assert written == manifest
    for name, param in params.items():
        assert back[f"step/{name}"] == 4
        assert_same(back[f"weight/{name}"], param.detach().bfloat16())
        assert_same(back[f"average/{name}"], back[f"weight/{name}"].float())
        for kind in moments:
            assert_same(back[f"{kind}/{name}"], optimizer.state[param][kind].float())
