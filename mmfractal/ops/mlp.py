"""The MLP in training on a CPU, where a second GELU costs less than fresh pages.

Only the input of the GELU is ever whole. Its result exists only inside the matrix products, and its
gradient in slabs of tokens.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .product import multiply, needs_plain_gradients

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
        rows, y = x.flatten(0, -2), x.new_empty(*x.shape[:-1], len(weight2))
        hidden = multiply(rows, weight1.T, bias=bias1)
        ctx.save_for_backward(hidden, x, weight1, bias1, weight2)
        multiply(hidden, weight2.T, y.flatten(0, -2), bias=bias2, gelu_of="left")
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden, x, weight1, bias1, weight2 = ctx.saved_tensors
        if needs_plain_gradients(grad):
            return _plain_gradients(grad, x, weight1, bias1, weight2)
        _, trains_weight1, _, trains_weight2, _ = ctx.needs_input_grad
        grad, grad_x = grad.flatten(0, -2), x.new_empty(x.shape)
        grad_weight1, grad_bias1 = None, grad.new_zeros(len(weight1))
        for inner, rows, from_y, to_x in _slabs(hidden, x, grad, grad_x):
            to_inner = multiply(from_y, weight2, gelu_inputs=inner)
            multiply(to_inner, weight1, to_x)
            if trains_weight1:
                adds = grad_weight1 is not None
                grad_weight1 = multiply(to_inner.T, rows, grad_weight1, adds=adds)
            grad_bias1 += to_inner.sum(0)
        grad_weight2 = multiply(grad.T, hidden, gelu_of="right") if trains_weight2 else None
        return grad_x, grad_weight1, grad_bias1, grad_weight2, grad.sum(0)
