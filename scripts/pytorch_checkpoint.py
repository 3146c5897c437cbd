"""Move a run between a wgfuse checkpoint and PyTorch. Copy this file into your project.

It carries the weights, moments and step counts of Adam, AdamW, SGD, AdaGrad, RMSprop and timm's
Lion, by tensor name. Settings stay with each side: build the PyTorch optimizer with those in the
returned manifest.

needs: torch, safetensors
"""

import json
import zlib
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

MOMENTS = (
    "exp_avg",
    "exp_avg_sq",
    "max_exp_avg_sq",
    "momentum_buffer",
    "sum",
    "square_avg",
    "grad_avg",
)

Params = dict[str, torch.nn.Parameter]


def require_shape(name: str, param: torch.Tensor, saved: torch.Tensor) -> None:
    if param.shape != saved.shape:
        raise ValueError(f"{name} has shape {tuple(param.shape)}, not {tuple(saved.shape)}")


def to_pytorch(path: str, params: Params, optimizer: torch.optim.Optimizer) -> Any:
    """Load a checkpoint into `dict(model.named_parameters())` and their optimizer."""
    saved = load_file(path)
    for name, param in params.items():
        require_shape(name, param, saved[f"weight/{name}"])
        with torch.no_grad():
            param.copy_(saved[f"weight/{name}"])
        if saved[f"step/{name}"] > 0:
            kinds = [kind for kind in MOMENTS if f"{kind}/{name}" in saved]
            if any(saved[f"{kind}/{name}"].dtype == torch.uint8 for kind in kinds):
                raise ValueError(f"{name} has int8 state: load it into f32 state and save that")
            state = {kind: saved[f"{kind}/{name}"].to(param).clone() for kind in kinds}
            optimizer.state[param] = state | {"step": saved[f"step/{name}"].float()}
    return json.loads(safe_open(path, "pt").metadata()["wgfuse"])


def from_pytorch(template: str, params: Params, optimizer: torch.optim.Optimizer, out: str) -> None:
    """Write PyTorch's state to `out`, with the settings of any checkpoint of the same model.

    A moving average, which PyTorch's optimizers do not keep, starts again from the weights.
    """
    saved, manifest = load_file(template), safe_open(template, "pt").metadata()["wgfuse"]
    for name, param in params.items():
        state = optimizer.state.get(param, {})
        require_shape(name, param, saved[f"weight/{name}"])
        moments = {kind: state.get(kind, torch.zeros_like(param)) for kind in MOMENTS}
        for kind, array in ({"weight": param, "average": param} | moments).items():
            if kind in state or f"{kind}/{name}" in saved:
                saved[f"{kind}/{name}"] = array.detach().float().cpu().contiguous().clone()
        # SGD and Lion count no steps; all that matters is whether their moment has begun.
        saved[f"step/{name}"] = torch.tensor(int(state.get("step", len(state))))

    checksum = zlib.crc32(manifest.encode())
    for key in sorted(saved.keys() - {"crc32"}):
        checksum = zlib.crc32(
            key.encode() + saved[key].flatten().view(torch.uint8).numpy().tobytes(), checksum
        )
    save_file(saved | {"crc32": torch.tensor(checksum)}, out, {"wgfuse": manifest})
