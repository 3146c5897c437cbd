"""The optimizers. Each has PyTorch's signature, and five more keywords:

- `max_grad_norm` clips the norm of all the gradients together, within the step, and leaves it in
  `grad_norm`. At `math.inf` it only measures.
- `skip_nonfinite` takes no step at all if a gradient holds a NaN or an infinity.
- `ema_decay` keeps a moving average of the weights, for `with optimizer.ema():`.
- `state_precision` keeps the moments in "f32", "bf16" or "int8". A group may have its own.
- `process_group` names the ranks among which plain parameters have been shared out, so that the
  norm and the decision to skip are over all of them. DDP, ZeRO and FSDP2 need none.

`foreach` and `fused` only choose among PyTorch's implementations, and change nothing here.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from ._base import Fused, StatePrecision

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


class Adam(Fused, torch.optim.Adam):
    """`torch.optim.Adam`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
        max_grad_norm: float | None = None,
        skip_nonfinite: bool | None = None,
        ema_decay: float | None = None,
        state_precision: StatePrecision | None = None,
        process_group: "ProcessGroup | None" = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=decoupled_weight_decay,
        )
        self._configure(max_grad_norm, skip_nonfinite, ema_decay, state_precision, process_group)


class AdamW(Fused, torch.optim.AdamW):
    """`torch.optim.AdamW`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        max_grad_norm: float | None = None,
        skip_nonfinite: bool | None = None,
        ema_decay: float | None = None,
        state_precision: StatePrecision | None = None,
        process_group: "ProcessGroup | None" = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
        )
        # No constructor takes it, so it would stop `AdamW(params, **optimizer.defaults)`.
        del self.defaults["decoupled_weight_decay"]
        self._configure(max_grad_norm, skip_nonfinite, ema_decay, state_precision, process_group)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        self.param_groups[-1].setdefault("decoupled_weight_decay", True)


class SparseAdam(Fused, torch.optim.SparseAdam):
    """`torch.optim.SparseAdam`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
        *,
        max_grad_norm: float | None = None,
        skip_nonfinite: bool | None = None,
        ema_decay: float | None = None,
        state_precision: StatePrecision | None = None,
        process_group: "ProcessGroup | None" = None,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, maximize=maximize)
        self._configure(max_grad_norm, skip_nonfinite, ema_decay, state_precision, process_group)


class SGD(Fused, torch.optim.SGD):
    """`torch.optim.SGD`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float | Tensor = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
        max_grad_norm: float | None = None,
        skip_nonfinite: bool | None = None,
        ema_decay: float | None = None,
        state_precision: StatePrecision | None = None,
        process_group: "ProcessGroup | None" = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
            foreach=foreach,
            differentiable=differentiable,
            fused=fused,
        )
        self._configure(max_grad_norm, skip_nonfinite, ema_decay, state_precision, process_group)


class Adagrad(Fused, torch.optim.Adagrad):
    """`torch.optim.Adagrad`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        max_grad_norm: float | None = None,
        skip_nonfinite: bool | None = None,
        ema_decay: float | None = None,
        state_precision: StatePrecision | None = None,
        process_group: "ProcessGroup | None" = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            lr_decay=lr_decay,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            eps=eps,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
            fused=fused,
        )
        self._configure(max_grad_norm, skip_nonfinite, ema_decay, state_precision, process_group)


class RMSprop(Fused, torch.optim.RMSprop):
    """`torch.optim.RMSprop`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        *,
        max_grad_norm: float | None = None,
        skip_nonfinite: bool | None = None,
        ema_decay: float | None = None,
        state_precision: StatePrecision | None = None,
        process_group: "ProcessGroup | None" = None,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
            capturable=capturable,
            foreach=foreach,
            maximize=maximize,
            differentiable=differentiable,
        )
        self._configure(max_grad_norm, skip_nonfinite, ema_decay, state_precision, process_group)


class Lion(Fused):
    """Steps by the sign of a blend of the momentum and the gradient (Chen et al., 2023)."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-4,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.99),
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        max_grad_norm: float | None = None,
        skip_nonfinite: bool | None = None,
        ema_decay: float | None = None,
        state_precision: StatePrecision | None = None,
        process_group: "ProcessGroup | None" = None,
    ) -> None:
        super().__init__(
            params, {"lr": lr, "betas": betas, "weight_decay": weight_decay, "maximize": maximize}
        )
        self._configure(max_grad_norm, skip_nonfinite, ema_decay, state_precision, process_group)


class Lamb(Fused):
    """Adam's direction, scaled to each tensor's own norm (You et al., 2020).

    That ratio is at most `max_trust_ratio`. Without `always_adapt`, it is 1 if there is no decay.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 1e-2,
        *,
        max_trust_ratio: float | None = 10.0,
        always_adapt: bool = True,
        maximize: bool = False,
        max_grad_norm: float | None = None,
        skip_nonfinite: bool | None = None,
        ema_decay: float | None = None,
        state_precision: StatePrecision | None = None,
        process_group: "ProcessGroup | None" = None,
    ) -> None:
        super().__init__(
            params,
            {
                "lr": lr,
                "betas": betas,
                "eps": eps,
                "weight_decay": weight_decay,
                "max_trust_ratio": max_trust_ratio,
                "always_adapt": always_adapt,
                "maximize": maximize,
            },
        )
        self._configure(max_grad_norm, skip_nonfinite, ema_decay, state_precision, process_group)


class Muon(Fused, torch.optim.Muon):
    """`torch.optim.Muon`, with its iteration in f32, and AdamW for the rest of a model.

    A group with `use_muon=False` takes AdamW, with its own `betas` and `eps`. `higher_rank` takes
    a tensor of more than two dimensions by its first axis ("flatten") or its last two ("batch").
    `ns_coefficients` may also be a list, with a triple for each step.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: Sequence[float] | Sequence[Sequence[float]] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
        *,
        higher_rank: Literal["flatten", "batch"] | None = None,
        max_grad_norm: float | None = None,
        skip_nonfinite: bool | None = None,
        ema_decay: float | None = None,
        state_precision: StatePrecision | None = None,
        process_group: "ProcessGroup | None" = None,
    ) -> None:
        if isinstance(lr, Tensor) and lr.numel() != 1:
            raise ValueError("Tensor lr must be 1-element")
        defaults = {
            "lr": lr,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "nesterov": nesterov,
            "ns_coefficients": ns_coefficients,
            "eps": eps,
            "ns_steps": ns_steps,
            "adjust_lr_fn": adjust_lr_fn,
        }
        if higher_rank is not None:
            defaults["higher_rank"] = higher_rank
        # PyTorch's own constructor refuses all but matrices.
        torch.optim.Optimizer.__init__(self, params, defaults)
        self._configure(max_grad_norm, skip_nonfinite, ema_decay, state_precision, process_group)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if not param_group.get("use_muon", True):
            for key, value in ("betas", (0.9, 0.999)), ("eps", 1e-8), ("amsgrad", False):
                param_group.setdefault(key, value)
        super().add_param_group(param_group)
        try:
            rule, names = self._rule(param_group), param_group.get("param_names")
            for index, param in enumerate(param_group["params"]):
                name = names[index] if names else f"parameter {index}"
                if rule.is_muon and param.ndim != 2:
                    _require_matrices(name, param, param_group)
        except Exception:
            self.param_groups.pop()
            raise


def _require_matrices(name: str, param: Tensor, group: dict[str, Any]) -> None:
    if param.ndim < 2 or not group.get("higher_rank"):
        advice = "set higher_rank, or " * (param.ndim > 2) + "put it in a group with use_muon=False"
        raise ValueError(
            f"Muon only supports 2D parameters, and {name} has shape {tuple(param.shape)}: {advice}"
        )
