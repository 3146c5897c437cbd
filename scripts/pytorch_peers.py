"""What PyTorch's users run for each of wgfuse's workloads, timed as `wgfuse bench` times those."""

import statistics
import time
from collections.abc import Callable

import torch

# A matmul's precision. TF32 is a setting for f32 tensors, which a CPU ignores.
PRECISIONS = {
    "f32": (torch.float32, "highest"),
    "TF32": (torch.float32, "high"),
    "bf16": (torch.bfloat16, "highest"),
}


class Peer:
    """Each method gives a median time in milliseconds."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.name = torch.cuda.get_device_name() if device == "cuda" else device

    def median_ms(self, work: Callable[[], object]) -> float:
        """One run uncounted, then a second's worth and at least five, each waited for."""
        times: list[float] = []
        while len(times) < 6 or (len(times) < 1000 and sum(times[1:]) < 1):
            start = time.perf_counter()
            work()
            if self.device == "cuda":
                torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        return 1e3 * statistics.median(times[1:])

    def copy(self, length: int) -> float:
        source = torch.ones(length, device=self.device)
        target = torch.empty_like(source)
        return self.median_ms(lambda: target.copy_(source))

    def step(self, lengths: list[int], clip: bool) -> float:
        params = [torch.randn(n, device=self.device, requires_grad=True) for n in lengths]
        for param in params:
            param.grad = torch.randn_like(param)
        optimizer = torch.optim.AdamW(params, lr=1e-3, fused=True)

        def step() -> None:
            if clip:
                torch.nn.utils.clip_grad_norm_(params, 1.0, foreach=True)
            optimizer.step()

        return self.median_ms(step)

    def search(
        self, precision: str, rows: int, atoms: int, width: int, top: int, resident: bool = False
    ) -> float:
        """From f32 rows on the host, or `resident` on the device, to shortlists on the host."""
        dtype, setting = PRECISIONS[precision]
        torch.set_float32_matmul_precision(setting)
        x = torch.randn(rows, width, device=self.device if resident else "cpu")
        d = torch.randn(atoms, width, device=self.device, dtype=dtype)
        return self.median_ms(
            lambda: [part.cpu() for part in (x.to(self.device).to(dtype) @ d.T).topk(top)]
        )

    def training_step(self, precision: str, rows: int, atoms: int, width: int, top: int) -> float:
        """A TopK autoencoder's step by autograd and fused Adam, on a batch from the host.

        The weights stay in f32. Only the encoder's product has the given precision.
        """
        dtype, setting = PRECISIONS[precision]
        torch.set_float32_matmul_precision(setting)
        unit = torch.nn.functional.normalize(torch.randn(atoms, width, device=self.device))
        weights = [unit, unit.clone(), unit.new_zeros(atoms), unit.new_zeros(width)]
        encoder, decoder, encoder_bias, decoder_bias = (w.requires_grad_() for w in weights)
        optimizer = torch.optim.Adam(weights, lr=1e-3, fused=True)
        batch = torch.randn(rows, width)

        def step() -> None:
            x = batch.to(self.device)
            inputs = (t.to(dtype) for t in (x - decoder_bias, encoder, encoder_bias))
            scores, picks = torch.nn.functional.linear(*inputs).topk(top, sorted=False)
            decoded = torch.nn.functional.embedding_bag(
                picks, decoder, per_sample_weights=scores.relu().float(), mode="sum"
            )
            loss = (decoded + decoder_bias - x).square().sum() / (x - x.mean(0)).square().sum()
            loss.backward()
            with torch.no_grad():
                decoder.grad -= (decoder.grad * decoder).sum(1, keepdim=True) * decoder
                optimizer.step()
                decoder.div_(decoder.norm(dim=1, keepdim=True))
            optimizer.zero_grad()

        return self.median_ms(step)
