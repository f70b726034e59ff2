"""SOAP (Vyas et al., arXiv 2409.11321): Adam in the eigenbasis of the gradients' covariances."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from mmfractal.registry import OPTIMIZERS

# A tensor that starts near zero still has to move.
_SMALLEST_MATRIX, _SMALLEST_VECTOR = 0.02, 0.3


@OPTIMIZERS.register_module()
class Soap(torch.optim.Optimizer):
    """``lr`` is a share of each tensor's size at its first step, so one rate serves all layers.

    Args:
        refresh: steps between two eigendecompositions.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float,
        betas: tuple[float, float] = (0.8, 0.97),
        refresh: int = 20,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "refresh": refresh})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    self._update(parameter, parameter.grad, group)

    def _update(self, parameter: Tensor, grad: Tensor, group: dict[str, Any]) -> None:
        grad = (grad.flatten(2) if grad.ndim == 4 else grad).squeeze()  # a filter is one axis
        state, (beta1, beta2) = self.state[parameter], group["betas"]
        if not state:
            floor = _SMALLEST_MATRIX if grad.ndim > 1 else _SMALLEST_VECTOR
            state["step"], state["size"] = 0, max(parameter.square().mean().sqrt().item(), floor)
            state["mean"], state["square"] = torch.zeros_like(grad), torch.zeros_like(grad)
            state["covariances"] = [grad.new_zeros(n, n) for n in grad.shape if grad.ndim > 1]
            state["bases"] = []
        step = state["step"] = state["step"] + 1
        for axis, covariance in enumerate(state["covariances"]):
            rows = grad.movedim(axis, 0).flatten(1)
            covariance.addmm_(rows, rows.T, beta=beta2, alpha=1 - beta2)
        if step in (1, 3, 8) or step % group["refresh"] == 0:
            mean = _from_bases(state["mean"], state["bases"])
            state["bases"] = list(map(_eigenvectors, state["covariances"]))
            state["mean"] = _to_bases(mean, state["bases"])
        grad = _to_bases(grad, state["bases"])
        state["mean"].lerp_(grad, 1 - beta1)
        state["square"].mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
        # After a change of basis the two moments disagree for some steps.
        change = (state["mean"] / state["square"].sqrt().add_(1e-20)).mul_(
            (1 - beta2**step) ** 0.5 / (1 - beta1**step)
        )
        change = _from_bases(change.clamp_(-1, 1), state["bases"])
        parameter.sub_(change.reshape(parameter.shape), alpha=group["lr"] * state["size"])


def _eigenvectors(covariance: Tensor) -> Tensor:
    """In the order of their values, so that each keeps about its second moment."""
    scaled = covariance / covariance.trace().clamp_min(1e-30)
    # Distinct values keep the solver from failing on a matrix of low rank.
    scaled.diagonal().add_(torch.linspace(0, 1e-8, len(scaled), device=scaled.device))
    return torch.linalg.eigh(scaled).eigenvectors


def _to_bases(x: Tensor, bases: list[Tensor]) -> Tensor:
    for basis in bases:  # each takes the first axis, and puts its result last
        x = torch.tensordot(x, basis, ([0], [0]))
    return x


def _from_bases(x: Tensor, bases: list[Tensor]) -> Tensor:
    return _to_bases(x, [basis.T for basis in bases])
