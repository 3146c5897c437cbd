#!/usr/bin/env python3
"""Have SAELens and sparsify write transcoders beside this file, and record what each computes.

Gemma Scope 2's layout is written by hand, and SAELens's loader for it reads it back.

needs: sae-lens eai-sparsify
"""

import json
import os
from pathlib import Path
from unittest import mock

os.environ["SPARSIFY_DISABLE_TRITON"] = "1"

import torch
from huggingface_hub.errors import EntryNotFoundError
from sae_lens import SAE
from sae_lens.loading import pretrained_sae_loaders as loaders
from sae_lens.registry import get_sae_class
from safetensors.torch import load_file, save_file
from sparsify import SparseCoder, SparseCoderConfig

HERE = Path(__file__).parent
WIDTH, ATOMS = 5, 14

torch.manual_seed(0)
torch.set_grad_enabled(False)
rows = torch.randn(6, WIDTH)
recorded = {"rows": rows}


def randomised(model):
    for parameter in model.parameters():
        parameter.data = torch.randn_like(parameter)
    return model


def record(name, codes, output):
    recorded.update({f"{name}/codes": codes, f"{name}/output": output})


for kind in "", "topk_", "jumprelu_":
    for skip in "", "skip_":
        name = f"{kind}{skip}transcoder"
        model_class, config_class = get_sae_class(name)
        own = {"k": 3, "rescale_acts_by_decoder_norm": bool(skip)} if kind == "topk_" else {}
        config = config_class(d_in=WIDTH, d_sae=ATOMS, d_out=3, apply_b_dec_to_input=False, **own)
        randomised(model_class(config)).save_model(HERE / name)
        model = SAE.load_from_disk(HERE / name)
        record(name, model.encode(rows), model(rows))

for name in "sparsify", "sparsify_skip", "sparsify_older/layers.0":
    config = SparseCoderConfig(
        num_latents=ATOMS, k=3, transcode=True, skip_connection=name == "sparsify_skip"
    )
    randomised(SparseCoder(WIDTH, config)).save_to_disk(HERE / name)
    if "older" in name:
        settings = json.loads((HERE / name / "cfg.json").read_text())
        (HERE / name / "../config.json").write_text(json.dumps({"transcode": True}))
        del settings["transcode"]
        (HERE / name / "cfg.json").write_text(json.dumps(settings))
    found = SparseCoder.load_from_disk(HERE / name)(rows)
    codes = torch.zeros(len(rows), ATOMS).scatter(1, found.latent_indices, found.latent_acts)
    record(name, codes, found.sae_out)


def local_file(repo_id, filename, subfolder="", **_):
    path = HERE / "gemma_scope_2" / subfolder / filename
    if not path.exists():
        raise EntryNotFoundError(filename)
    return str(path)


def local_shapes(repo_id, filename):
    return {key: list(it.shape) for key, it in load_file(local_file(repo_id, filename)).items()}


for folder in "resid_post/layer_0", "transcoder/layer_0", "transcoder/layer_0_affine":
    shapes = {"w_enc": (WIDTH, ATOMS), "w_dec": (ATOMS, WIDTH), "b_dec": (WIDTH,)}
    shapes |= {"b_enc": (ATOMS,), "threshold": (ATOMS,)}
    shapes |= {"affine_skip_connection": (WIDTH, WIDTH)} if "affine" in folder else {}
    path = HERE / "gemma_scope_2" / folder
    path.mkdir(parents=True, exist_ok=True)
    save_file({key: torch.randn(it) for key, it in shapes.items()}, path / "params.safetensors")
    local = {"hf_hub_download": local_file, "get_safetensors_tensor_shapes": local_shapes}
    with mock.patch.multiple(loaders, **local):
        config, tensors, _ = loaders.gemma_3_sae_huggingface_loader("gemma-scope-2", folder)
    model = SAE.from_dict(loaders.handle_config_defaulting(config))
    model.load_state_dict(tensors)
    record(f"gemma_scope_2/{folder}", model.encode(rows), model(rows))

save_file({key: it.contiguous() for key, it in recorded.items()}, HERE / "recorded.safetensors")
