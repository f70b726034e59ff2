"""The MLP in training on a CPU, where a second GELU costs less than fresh pages.

Only the input of the GELU is ever whole. Its result and the gradients of both are slabs of tokens.
The GELU is PyTorch's own, so that it rounds as in a compiled or exported model.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .transforms import is_transformed_gradient

# Small enough for malloc to reuse, and large enough for the matrix products.
_SLAB_FLOATS = 2**21


def _slabs(hidden: Tensor, *others: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Matching (tokens, features) views of the tensors, of about equal length."""
    count = max(math.ceil(hidden.numel() / _SLAB_FLOATS), 1)
    return zip(*(x.flatten(0, -2).tensor_split(count) for x in (hidden, *others)), strict=True)


def _plain_gradients(
    grad: Tensor, x: Tensor, weight1: Tensor, bias1: Tensor, weight2: Tensor
) -> tuple[Tensor, ...]:
    """Without slabs or writes in place, so that they can be batched, or differentiated again."""
    rows, from_y = (tensor.reshape(-1, tensor.shape[-1]) for tensor in (x, grad))
    inner = F.linear(rows, weight1, bias1)
    to_inner = torch.ops.aten.gelu_backward(from_y @ weight2, inner)
    first = to_inner.T @ rows, to_inner.sum(0)
    return (to_inner @ weight1).reshape(x.shape), *first, from_y.T @ F.gelu(inner), from_y.sum(0)


class LeanMlp(torch.autograd.Function):
    """``linear(gelu(linear(x, weight1, bias1)), weight2, bias2)``, for x (..., tokens, dim)."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight1: Tensor, bias1: Tensor, weight2: Tensor, bias2: Tensor
    ) -> Tensor:
        hidden, y = F.linear(x, weight1, bias1), x.new_empty(*x.shape[:-1], len(weight2))
        ctx.save_for_backward(hidden, x, weight1, bias1, weight2)
        for inner, outputs in _slabs(hidden, y):
            torch.addmm(bias2, F.gelu(inner), weight2.T, out=outputs)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden, x, weight1, bias1, weight2 = ctx.saved_tensors
        if torch.is_grad_enabled() or is_transformed_gradient(grad):
            return _plain_gradients(grad, x, weight1, bias1, weight2)
        _, trains_weight1, _, trains_weight2, _ = ctx.needs_input_grad
        grad_x = grad.new_empty(*grad.shape[:-1], weight1.shape[1])
        grad_weight1 = torch.zeros_like(weight1) if trains_weight1 else None
        grad_weight2 = torch.zeros_like(weight2) if trains_weight2 else None
        grad_bias1, grad_bias2 = grad.new_zeros(len(weight1)), grad.new_zeros(len(weight2))
        for inner, rows, from_y, to_x in _slabs(hidden, x, grad, grad_x):
            to_inner = torch.empty_like(inner) if grad_weight2 is None else F.gelu(inner)
            if grad_weight2 is not None:
                grad_weight2.addmm_(from_y.T, to_inner)
            torch.mm(from_y, weight2, out=to_inner)
            torch.ops.aten.gelu_backward(to_inner, inner, grad_input=to_inner)
            torch.mm(to_inner, weight1, out=to_x)
            if grad_weight1 is not None:
                grad_weight1.addmm_(to_inner.T, rows)
            grad_bias1 += to_inner.sum(0)
            grad_bias2 += from_y.sum(0)
        return grad_x, grad_weight1, grad_bias1, grad_weight2, grad_bias2
