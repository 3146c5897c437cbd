"""An autoencoder in plain PyTorch."""

import torch

from ._arrays import Floats


class AutoencoderModule(torch.nn.Module):
    """What `Autoencoder.to_torch` gives. Its codes are dense, and its tensors keep their names.

    It takes rows of any floating-point type, and gives its output in theirs.
    """

    threshold: torch.Tensor | None
    W_skip: torch.nn.Parameter | None

    def __init__(self, weights: dict[str, Floats], top: int, centres_rows: bool) -> None:
        super().__init__()
        self.top, self.centres_rows = top, centres_rows
        own = {name: torch.nn.Parameter(torch.from_numpy(it)) for name, it in weights.items()}
        atoms, width = own["encoder.weight"].shape
        self.encoder = torch.nn.Linear(width, atoms, device="meta")
        self.encoder.weight, self.encoder.bias = own["encoder.weight"], own["encoder.bias"]
        self.W_dec, self.b_dec = own["W_dec"], own["b_dec"]
        self.register_parameter("W_skip", own.get("W_skip"))
        self.register_buffer("threshold", own["threshold"].data if "threshold" in own else None)

    def encode(self, rows: torch.Tensor) -> torch.Tensor:
        """Each row's activation of every atom."""
        rows = rows.to(self.b_dec.dtype)
        scores: torch.Tensor = self.encoder(rows - self.b_dec if self.centres_rows else rows)
        if self.threshold is not None:
            return scores.relu() * (scores > self.threshold)
        best = scores.topk(self.top, sorted=False)
        return torch.zeros_like(scores).scatter(-1, best.indices, best.values.relu())

    def decode(self, codes: torch.Tensor) -> torch.Tensor:
        return codes @ self.W_dec + self.b_dec

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        output = self.decode(self.encode(rows))
        if self.W_skip is not None:
            output = output + rows.to(self.W_skip.dtype) @ self.W_skip.T
        return output.to(rows.dtype) if rows.is_floating_point() else output
