#!/usr/bin/env python3
"""Write the real vectors that peers.py searches, as npy files in a folder.

Each file is shuffled, so that its last rows can be held out as queries.

needs: pip install torch transformers
"""

import argparse
import ast
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

DISTILGPT2, MINILM = "distilbert/distilgpt2", "sentence-transformers/all-MiniLM-L6-v2"


def reference() -> str:
    """Python's language reference."""
    return " ".join(dict.fromkeys(topics.values()))


def docstrings() -> str:
    """Those of Python's standard library."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_bytes())))
    kinds = ast.Module, ast.ClassDef, ast.FunctionDef
    return " ".join(ast.get_docstring(node) or "" for node in nodes if isinstance(node, kinds))


def sequences(name: str, length: int, step: int, text: str = "") -> Any:
    """A text, by default the reference, as a run of so many tokens from every `step`-th."""
    words = " ".join((text or reference()).split())
    ids = AutoTokenizer.from_pretrained(name)(words, verbose=False).input_ids
    return torch.tensor(ids).unfold(0, length, step)


def activations(name: str, layer: int, most: int | None = None, text: str = "") -> Any:
    """The residual stream after so many layers, for sequences of 128 tokens."""
    model = AutoModel.from_pretrained(name, num_hidden_layers=layer + 1).requires_grad_(False)
    parts = sequences(name, 128, 128, text)[:most].split(32)
    return torch.cat([model(it, output_hidden_states=True).hidden_states[layer] for it in parts])


def token_embeddings(name: str) -> Any:
    return AutoModel.from_pretrained(name).get_input_embeddings().weight.detach()


def sentence_embeddings(count: int) -> Any:
    """Of overlapping phrases, pooled and normalised as sentence-transformers does."""
    model = AutoModel.from_pretrained(MINILM).requires_grad_(False)
    parts = sequences(MINILM, 10, 4).unique(dim=0)[:count].split(512)
    pooled = torch.cat([model(part).last_hidden_state.mean(1) for part in parts])
    return torch.nn.functional.normalize(pooled)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    sets = {
        "GPT-2's embedding": token_embeddings("openai-community/gpt2"),
        "MiniLM's embedding": token_embeddings(MINILM),
        "sentence embeddings": sentence_embeddings(20_000),
        # A sequence's first token is so long that it would be every query's best.
        "distilgpt2's activations": activations(DISTILGPT2, 3, 260)[:, 1:].flatten(0, 1),
    }
    for name, vectors in sets.items():
        np.save(folder / f"{name}.npy", np.random.default_rng(0).permutation(vectors.numpy()))


if __name__ == "__main__":
    main()
