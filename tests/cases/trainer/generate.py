#!/usr/bin/env python3
"""Record a few training steps by PyTorch's autograd, in f64, beside this file.

sparsify makes, saves and first runs the model. Its own backward pass is not used, since that gives
the encoder no gradient from the auxiliary loss.

needs: torch, eai-sparsify, safetensors
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from sparsify import SparseCoder, SparseCoderConfig

HERE = Path(__file__).parent
ATOMS, WIDTH, TOP, ROWS, STEPS = 45, 7, 2, 12, 6
LR, AUXILIARY_WEIGHT, DEAD_AFTER = 0.01, 0.5, ROWS


def keep_top(scores: torch.Tensor, top: int) -> torch.Tensor:
    return scores * torch.zeros_like(scores).scatter(1, scores.topk(top).indices, 1)


torch.manual_seed(0)
model = SparseCoder(WIDTH, SparseCoderConfig(num_latents=ATOMS, k=TOP))
model.b_dec.data = torch.randn(WIDTH)
model.encoder.bias.data = 0.1 * torch.randn(ATOMS)
model.save_to_disk(HERE)
batches = torch.randn(STEPS, ROWS, WIDTH) + 1
recorded = {"batches": batches, "decoded": model(batches[0]).sae_out.detach()}

model.double()
optimizer = torch.optim.Adam(model.parameters(), lr=LR)
unfired, metrics = torch.zeros(ATOMS), []
for batch in batches.double():
    scores = model.encoder(batch - model.b_dec).relu()
    codes, dead = keep_top(scores, TOP), unfired >= DEAD_AFTER
    residual = batch - model.b_dec - codes @ model.W_dec
    missed = keep_top(scores * dead, WIDTH // 2) @ model.W_dec - residual.detach()
    variance = (batch - batch.mean(0)).square().sum()
    fvu = residual.square().sum() / variance
    auxiliary = (dead.sum() / (WIDTH // 2)).clamp(max=1) * missed.square().sum() / variance

    optimizer.zero_grad()
    (fvu + AUXILIARY_WEIGHT * auxiliary).backward()
    model.remove_gradient_parallel_to_decoder_directions()
    optimizer.step()
    model.set_decoder_norm_to_unit_norm()
    unfired += ROWS
    unfired[(codes > 0).any(0)] = 0
    metrics.append([fvu.item(), auxiliary.item(), (unfired >= DEAD_AFTER).sum().item()])

recorded |= {"metrics": torch.tensor(metrics), **model.state_dict()}
save_file({name: values.float() for name, values in recorded.items()}, HERE / "run.safetensors")
