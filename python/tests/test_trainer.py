import json
from pathlib import Path

import numpy as np
import pytest
import safetensors
import torch
from safetensors.numpy import load_file

import wgfuse


def batch(seed):
    """Sequences of tokens, each a mix of two of twelve directions."""
    directions = np.random.default_rng(0).standard_normal((12, 16))
    random = np.random.default_rng(seed)
    return (
        random.uniform(1, 2, (4, 32, 2, 1)) * directions[random.integers(12, size=(4, 32, 2))]
    ).sum(2)


@pytest.mark.parametrize("backend", ["cpu", "wgpu"])
def test_it_learns_from_a_forward_hook(backend):
    trainer = wgfuse.Trainer(atoms=48, width=16, top=3, lr=0.02, backend=backend)
    layer = torch.nn.Identity()
    layer.register_forward_hook(lambda _module, _inputs, output: trainer.step(output))
    assert trainer.metrics().fvu is None
    for step in range(150):
        layer(torch.tensor(batch(step), requires_grad=True).bfloat16())
    assert trainer.metrics().steps == 150 and trainer.metrics().fvu < 0.1

    model, rows = trainer.autoencoder(), batch(999)
    activations, ids = model.encode(rows)
    assert activations.shape == ids.shape == (4, 32, 3) and np.array_equal(
        ids < 0, activations == 0
    )
    weights = model.weights()
    want = (activations[..., None] * weights["W_dec"][ids]).sum(2) + weights["b_dec"]
    np.testing.assert_allclose(
        model.decode(activations, ids), want, rtol=1e-5, atol=1e-5, equal_nan=False
    )
    assert ((want - rows) ** 2).sum() < 0.1 * rows.var((0, 1)).sum() * 128


def test_a_run_resumes_exactly_and_a_model_is_a_folder(tmp_path):
    first = wgfuse.Trainer(
        24, 16, 2, optimizer="lion", auxiliary_weight=0.1, dead_after=99, backend="cpu"
    )
    first.step(batch(0)), first.set_lr_factor(0.5), first.save(tmp_path / "run")
    second = wgfuse.Trainer.load(tmp_path / "run", "cpu")
    first.step(batch(1)), second.step(batch(1))
    second.autoencoder().save(tmp_path / "model")
    loaded = wgfuse.Autoencoder.load(tmp_path / "model", "cpu")
    np.testing.assert_equal(loaded.weights(), first.autoencoder().weights())
    assert wgfuse.Trainer(start_from=loaded, top=5, backend="cpu").autoencoder().top == 5


def test_codes_of_ones_own_decode_and_bad_input_is_refused():
    trainer = wgfuse.Trainer(24, 16, 2, backend="cpu")
    model = trainer.autoencoder()
    assert np.array_equal(model.decode([2.0, np.nan], [5, -1]), 2 * model.weights()["W_dec"][5])
    for error, text, call in [
        (IndexError, "24", lambda: model.decode([1.0], [24])),
        (ValueError, "shape", lambda: model.decode([1.0], [1, 2])),
        (ValueError, "width", lambda: trainer.step(np.ones((2, 3)))),
        (ValueError, "top", lambda: wgfuse.Trainer(2, 2, 3)),
        (ValueError, "atoms", lambda: wgfuse.Trainer(-2, 2, 1)),
        (MemoryError, "memory", lambda: wgfuse.Trainer(2**26, 2**16, 1, backend="cpu")),
    ]:
        with pytest.raises(error, match=text):
            call()


@pytest.mark.parametrize("name", ["topk", "jumprelu", "gemma_scope"])
def test_other_programs_models_give_their_codes(name):
    cases = Path(__file__).parents[2] / "tests/cases/models"
    recorded, model = (
        load_file(cases / "recorded.safetensors"),
        wgfuse.Autoencoder.load(cases / name),
    )
    activations, ids = model.encode(recorded["rows"].reshape(3, 4, 7))
    dense = (activations[..., None] * (ids[..., None] == np.arange(45))).sum(2).reshape(12, 45)
    np.testing.assert_allclose(dense, recorded[f"{name}/codes"], atol=1e-5, equal_nan=False)
    decoded = model.decode(activations, ids).reshape(12, 7)
    np.testing.assert_allclose(decoded, recorded[f"{name}/decoded"], atol=1e-4, equal_nan=False)
    assert ("threshold" in model.weights()) == (name != "topk")
    assert model.centres_rows == (name != "gemma_scope")

    # These rows take two batches, whose codes differ in their slots under a JumpReLU model.
    sparsest = np.argmin((ids >= 0).sum(2))
    order = np.r_[np.full(1 << 15, sparsest), :12]
    for many, few in zip(model.encode(recorded["rows"][order]), (activations, ids)):
        np.testing.assert_array_equal(many, few.reshape(12, -1)[order])


def test_a_sample_gives_the_width_and_the_centre():
    rows = batch(0)[0, :31] + 50
    model = wgfuse.Trainer(atoms=24, top=2, sample=rows, backend="cpu").autoencoder()
    np.testing.assert_array_equal(model.weights()["b_dec"], np.median(rows.astype("f4"), 0))
    with pytest.raises(ValueError, match="width 3"):
        wgfuse.Trainer(24, 3, 2, sample=rows)


def test_a_commands_run_keeps_its_settings_and_takes_more_steps(tmp_path):
    def run_settings(path):
        with safetensors.safe_open(path, "numpy") as file:
            return json.loads(json.loads(file.metadata()["wgfuse"])["notes"]["wgfuse.train"])

    fixture = Path(__file__).parents[2] / "tests/fixtures/runs/sampled/checkpoint.safetensors"
    wgfuse.Trainer.load(fixture, "cpu", steps=50).save(tmp_path / "saved")
    assert run_settings(tmp_path / "saved") == run_settings(fixture) | {"steps": 50}
    with pytest.raises(ValueError, match="3 steps taken"):
        wgfuse.Trainer.load(fixture, "cpu", steps=2)


def test_a_mask_leaves_out_the_padding():
    masked, cut = (wgfuse.Trainer(24, 16, 2, backend="cpu") for _ in range(2))
    rows, mask = batch(0), torch.arange(32) < torch.tensor([[32], [5], [0], [20]])
    cut.step(rows[mask])
    rows[~mask] = np.nan
    masked.step(rows, mask=mask.long())
    masked.step(rows, mask=torch.zeros(4, 32))
    np.testing.assert_equal(masked.autoencoder().weights(), cut.autoencoder().weights())
    assert masked.metrics() == cut.metrics()
    for bad in mask[0], mask * 2:
        with pytest.raises(ValueError, match="mask"):
            masked.step(rows, bad)


def test_it_warns_drops_outliers_and_raises():
    plain, careful = (
        wgfuse.Trainer(24, 16, 2, backend="cpu", drop_outliers=it) for it in (None, 4)
    )
    rows = np.concatenate([batch(0), batch(1)])
    rows[:, 0] *= 100
    with pytest.warns(RuntimeWarning, match="8 of the 256 rows") as caught:
        plain.step(rows), careful.step(rows)
    assert [it.filename for it in caught] == [__file__] and careful.metrics().dropped == 8
    with pytest.warns(RuntimeWarning, match="1 of the 2 batches so far were skipped"):
        plain.step(rows * np.nan)

    rash = wgfuse.Trainer(24, 16, 2, optimizer="sgd", lr=100, backend="cpu")
    with pytest.raises(wgfuse.Diverged, match="lower lr"):
        for seed in range(20):
            rash.step(batch(seed))


def test_it_takes_the_optimizers_settings_and_a_schedule():
    def trained(factors=(None, None, None), **settings):
        trainer = wgfuse.Trainer(24, 16, 2, backend="cpu", **settings)
        for seed, factor in enumerate(factors):
            if factor is not None:
                trainer.set_lr_factor(factor)
            trainer.step(batch(seed))
        return trainer.autoencoder().weights()["W_dec"].tobytes()

    assert trained(schedule="linear", steps=4, warm_up=2) == trained([0.5, 1, 1])
    assert trained(schedule="linear", steps=4) == trained([1, 0.75, 0.5])
    changes = [{}, {"optimizer_settings": {"betas": (0.5, 0.9)}}, {"architecture": "batchtopk"}]
    assert len({trained(**it) for it in [*changes, {"state_precision": "bf16"}]}) == 4
    for text, settings in [
        ("beta", {"optimizer_settings": {"beta": 0.5}}),
        ("number of steps", {"schedule": "cosine"}),
        ("fell to 0", {"schedule": "cosine", "steps": 2}),
    ]:
        with pytest.raises(ValueError, match=text):
            trained(**settings)
