import copy
import json
import os
import pickle
import signal
import subprocess
import sys
import warnings
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import wgfuse

ROOT = Path(__file__).parents[2]
COMMAND = ROOT / "target/debug/wgfuse"
ROWS = np.random.default_rng(0).standard_normal((6, 100, 12)).astype("f4")
SETTINGS = {"atoms": 40, "top": 3, "batch": 64, "schedule": "cosine", "warm_up": 2, "seed": 5}


def command(*words, **flags):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    words = [COMMAND, "--json", "--backend=cpu", *words, *flags]
    return subprocess.run(words, capture_output=True, text=True, check=True)


def train(data, **settings):
    return wgfuse.train(data, **{"backend": "cpu", "progress": False} | settings)


def files(folder):
    return {it.name: it.read_bytes() for it in folder.glob("*.safetensors")}


@pytest.fixture
def saved(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    return tmp_path / "rows.npy"


@pytest.mark.parametrize("architecture", ["topk", "batchtopk"])
def test_it_gives_what_the_command_gives(tmp_path, saved, architecture):
    settings = SETTINGS | {"architecture": architecture, "steps": 30, "drop_outliers": 1.3}
    np.save(held_out := tmp_path / "held_out.npy", ROWS[0] + 0.1)
    theirs = command("train", saved, out=tmp_path / "theirs", validate=held_out, **settings)
    want = json.loads(theirs.stdout)
    for index, data in enumerate([ROWS, saved, [torch.tensor(ROWS[:2]), ROWS[2:].astype("f8")]]):
        sae = train(data, out=tmp_path / str(index), validate=ROWS[0] + 0.1, **settings)
        assert files(sae.summary.out) == files(tmp_path / "theirs") != {}
        got = {**asdict(sae.summary), "backend": "cpu"}
        assert got | {"out": 0, "step_ms": 0} == want | {"out": 0, "step_ms": 0}
    assert ("threshold" in sae.weights()) == (architecture == "batchtopk")
    assert abs(sae.summary.mean_active - 3) < 0.1

    scored = sae.evaluate(saved, drop_outliers=1.3, progress=False)
    assert (scored.rows, scored.fvu) == (want["rows"], pytest.approx(want["fvu"], rel=1e-12))
    model = {"model": sae.summary.out}
    assert f"fvu {wgfuse.evaluate(sae, ROWS).fvu:.4f}" in command("encode", saved, **model).stderr
    lines = command("features", saved, top=4, **model).stdout.splitlines()
    assert list(map(asdict, wgfuse.features(sae, ROWS, 4))) == list(map(json.loads, lines))


def test_either_resumes_the_others_run(tmp_path, saved):
    settings = SETTINGS | {"schedule": "constant"}
    train(ROWS, out=tmp_path / "whole", steps=30, **settings)
    train(ROWS, out=tmp_path / "parts", steps=10, **settings)
    command("train", saved, "--resume", out=tmp_path / "parts", steps=20)
    train(ROWS, out=tmp_path / "parts", steps=30, resume=True)
    assert files(tmp_path / "parts") == files(tmp_path / "whole")


@pytest.mark.skipif(os.name == "nt", reason="it needs a timer's signal")
def test_ctrl_c_saves_the_run(tmp_path):
    def interrupt(*_):
        if (tmp_path / "metrics.jsonl").exists():
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
    with pytest.raises(KeyboardInterrupt):
        train(ROWS, out=tmp_path, steps=10**9)
    signal.signal(signal.SIGALRM, before)
    taken = wgfuse.Trainer.load(tmp_path / "checkpoint.safetensors", "cpu").metrics().steps
    assert taken > 1
    assert train(ROWS, out=tmp_path, steps=taken + 1, resume=True).summary.steps == taken + 1


def test_it_shows_progress_warns_and_refuses(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spiked = ROWS.copy()
    spiked[:, 0] = 500
    with pytest.warns(RuntimeWarning, match="6 of the 600 rows.*drop_outliers") as caught:
        sae = train(spiked, steps=20, progress=True)
    assert caught[0].filename == __file__ and "20/20" in capsys.readouterr().err
    with pytest.warns(RuntimeWarning, match="6 of the 600 rows"):
        assert sae.evaluate(spiked).outliers == 6
    assert sae.summary.out == Path("wgfuse-run")

    spiked[3, 7, 2] = np.nan
    for error, text, data, settings in [
        (FileExistsError, "resume=True", ROWS, {"out": "wgfuse-run"}),
        (ValueError, "need out", ROWS, {"resume": True}),
        (ValueError, "other data", ROWS[1:], {"out": "wgfuse-run", "resume": True}),
        (ValueError, "row 7 of part 1 of the data", [ROWS, spiked[3]], {}),
        (ValueError, "architecture", ROWS, {"architecture": "gated"}),
        (ValueError, "an array or a path", [], {}),
        (FileNotFoundError, "absent", "absent.npy", {}),
        (wgfuse.Diverged, "lower lr", ROWS, {"rule": "sgd", "lr": 1e9, "out": "wrecked"}),
    ]:
        with pytest.raises(error, match=text), warnings.catch_warnings(action="ignore"):
            train(data, **settings)
    assert not Path("wgfuse-run-2").exists()


@pytest.mark.parametrize(
    "name",
    [
        "models/topk",
        "models/topk_uncentred",
        "models/jumprelu",
        "transcoders/topk_skip_transcoder",
        "transcoders/sparsify_skip",
        "transcoders/gemma_scope_2/transcoder/layer_0_affine",
    ],
)
def test_a_module_computes_the_same_and_can_be_moved_copied_and_differentiated(name, tmp_path):
    cases = ROOT / "tests/cases"
    rows = torch.tensor(load_file(cases / name.split("/")[0] / "recorded.safetensors")["rows"])
    wgfuse.Autoencoder.load(cases / name).save(tmp_path, format="saelens")
    sae = wgfuse.Autoencoder.load(tmp_path)
    assert (tmp_path / "sae_weights.safetensors").exists()
    assert (sae.evaluate(rows).fvu is None) == sae.is_transcoder == ("transcoders" in name)

    module = pickle.loads(pickle.dumps(copy.deepcopy(sae.to_torch()))).double()
    want = torch.tensor(sae.reconstruct(rows))
    torch.testing.assert_close(module(rows), want, rtol=1e-4, atol=1e-4)
    assert module(rows.bfloat16()).dtype == torch.bfloat16
    assert torch.autograd.gradcheck(module, rows.double().requires_grad_())
    module(rows).sum().backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in module.parameters())
    assert module.to("meta")(rows.to("meta")).shape == want.shape


def test_the_caller_says_that_gemma_scope_1_is_a_transcoder():
    folder, rows = ROOT / "tests/cases/models/gemma_scope", ROWS[0, :, :7]
    sae = wgfuse.Autoencoder.load(folder, transcoder=True)
    assert sae.evaluate(rows).fvu is None and sae.evaluate(rows, sae.reconstruct(rows)).fvu == 0
    with pytest.raises(ValueError, match="transcoder"):
        wgfuse.Autoencoder.load(folder).evaluate(rows, rows)
    with pytest.raises(FileNotFoundError, match="hf download"):
        wgfuse.Autoencoder.load("google/gemma-scope-2b-pt-res")


def test_the_median_row_does_not_depend_on_the_shards_order(tmp_path):
    random = np.random.default_rng(0)
    shards = [random.standard_normal((4096, 8)), random.standard_normal((12_000, 8)) + 8]
    sae = train(shards, out=tmp_path, steps=20, architecture="batchtopk")
    for order in shards, shards[::-1]:
        got = sae.evaluate(order, progress=False).median_row_fvu
        assert got == pytest.approx(sae.summary.median_row_fvu, rel=0.05)
    train(shards, out=tmp_path, steps=1, overwrite=True)
    assert sorted(files(tmp_path)) == ["checkpoint.safetensors", "sae.safetensors"]


def test_a_handler_may_call_the_library_on_one_thread(tmp_path):
    script = """if True:
        import numpy, warnings, wgfuse
        trainer, rows = wgfuse.Trainer(8, 2, 1), numpy.random.rand(100, 2)
        rows[0] = 1000
        warnings.showwarning = lambda *_: trainer.save("saved")
        wgfuse.train(rows, steps=2)
    """
    environment = os.environ | {"RAYON_NUM_THREADS": "1"}
    words = [sys.executable, "-c", script]
    subprocess.run(words, cwd=tmp_path, env=environment, check=True, timeout=60)
    assert (tmp_path / "saved").exists()
