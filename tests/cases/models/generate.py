#!/usr/bin/env python3
"""Have SAELens write a model of each format beside this file, and record its codes for some rows.

needs: sae-lens
"""

from pathlib import Path

import numpy as np
import torch
from sae_lens import (
    SAE,
    JumpReLUSAE,
    JumpReLUSAEConfig,
    TopKSAE,
    TopKSAEConfig,
    TopKTrainingSAE,
    TopKTrainingSAEConfig,
)
from sae_lens.saes.sae import SAEMetadata
from safetensors.torch import save_file

HERE = Path(__file__).parent
SIZES = {"d_in": 7, "d_sae": 45, "metadata": SAEMetadata(hook_name="blocks.3.hook_resid_pre")}

torch.manual_seed(0)
rows = torch.randn(12, 7) * torch.linspace(0.1, 2, 12)[:, None]
recorded = {"rows": rows}
for name, model in {
    "topk": TopKSAE(TopKSAEConfig(k=3, **SIZES)),
    "topk_uncentred": TopKSAE(TopKSAEConfig(k=3, apply_b_dec_to_input=False, **SIZES)),
    "jumprelu": JumpReLUSAE(JumpReLUSAEConfig(**SIZES)),
    "gemma_scope": JumpReLUSAE(JumpReLUSAEConfig(apply_b_dec_to_input=False, **SIZES)),
    "topk_in_training": TopKTrainingSAE(TopKTrainingSAEConfig(k=3, **SIZES)),
}.items():
    # Some thresholds fall below 0, where the ReLU must still apply.
    for parameter in model.parameters():
        parameter.data = torch.randn_like(parameter)
    if name == "gemma_scope":
        (HERE / name).mkdir(exist_ok=True)
        tensors = {key: tensor.numpy() for key, tensor in model.state_dict().items()}
        np.savez(HERE / name / "params.npz", **tensors)
    else:
        model.save_model(HERE / name)
        model = SAE.load_from_disk(HERE / name)
    with torch.no_grad():
        recorded |= {f"{name}/codes": model.encode(rows), f"{name}/decoded": model(rows)}
save_file(recorded, HERE / "recorded.safetensors")
