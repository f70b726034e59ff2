"""The end of the MLP in training: one hidden tensor is kept, and backward makes one more."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


class GeluLinear(torch.autograd.Function):
    """``linear(gelu(x), weight, bias)``. On a CPU, a second GELU costs less than fresh pages."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return F.linear(F.gelu(x), weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (_, trains_weight, trains_bias) = ctx.saved_tensors, ctx.needs_input_grad
        rows, grad = x.flatten(0, -2), grad.flatten(0, -2)
        hidden = F.gelu(rows) if trains_weight else torch.empty_like(rows)
        grad_weight = grad.T @ hidden if trains_weight else None
        torch.mm(grad, weight, out=hidden)
        torch.ops.aten.gelu_backward(hidden, rows, grad_input=hidden)
        return hidden.view(x.shape), grad_weight, grad.sum(0) if trains_bias else None
