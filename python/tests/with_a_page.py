"""It needs the command and the JavaScript package, so `scripts/test-python page` runs it apart."""

import subprocess
from pathlib import Path

import numpy as np

import wgfuse

ROOT = Path(__file__).parents[2]


def test_one_file_is_changed_in_turn_by_python_the_command_and_a_page(tmp_path):
    def run(*words):
        subprocess.run(words, cwd=tmp_path, check=True, timeout=300)

    atoms = np.random.default_rng(0).integers(-9, 9, (1600, 16))
    ids = 2**53 - 1 - np.arange(1600) * 2**33
    store = wgfuse.Dictionary(atoms[:1500], "distance", ids=ids[:1500], precision="f16")
    store.metadata = {"writers": ["Python"]}
    store.remove(ids[:10])
    store.save(tmp_path / "store")

    np.savez(tmp_path / "change.npz", atoms=atoms[1500:], ids=ids[1500:], gone=ids[10:20])
    change = "change.npz:atoms --ids change.npz:ids --remove change.npz:gone --compact"
    run(ROOT / "target/debug/wgfuse", "index", "--update", "store", *change.split())
    run("node", ROOT / "web/test/change-file.js", tmp_path / "store")

    # The page has removed the first vector, negated the last, and added that under the id 0.
    store = wgfuse.Dictionary.load(tmp_path / "store")
    assert store.metadata == {"writers": ["Python", "a page on wgpu"]}
    assert store.ids.tolist() == [*ids[21:], 0]
    want = np.vstack([atoms[21:-1], -atoms[-1], atoms[-1]])
    assert np.array_equal(store.get(store.ids), want)
    assert np.array_equal(store.search(want, 1)[1][:, 0], store.ids)
