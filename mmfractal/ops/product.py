"""The matrix products of training on a CPU, by the CPU library."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .abi import Matrix, ProductProblem
from .autodiff import is_transformed_gradient
from .backends import cpu_kernel
from .dispatch import has_wide_vectors, is_eager, is_plain_cpu, shown_to_profiler


def has_products(*tensors: Tensor) -> bool:
    """Whether ``multiply`` should stand in for PyTorch's products of these."""
    return torch.is_grad_enabled() and is_plain_cpu(*tensors)


def multiply(
    left: Tensor,
    right: Tensor,
    out: Tensor | None = None,
    *,
    bias: Tensor | None = None,
    adds: bool = False,
    gelu_of: str | None = None,
    gelu_inputs: Tensor | None = None,
) -> Tensor:
    """``left @ right + bias``, of float32 (M, K), (K, N) and (N,). No gradient is recorded.

    Args:
        out: a contiguous (M, N) for the result, or with ``adds`` to add it to.
        gelu_of: ``left`` or ``right``, which then goes through a GELU first.
        gelu_inputs: (M, N), at which the slope of the GELU multiplies the result.
    """
    (rows, depth), columns = left.shape, right.shape[1]
    out = left.new_empty(rows, columns) if out is None else out
    expected = (left, (rows, depth)), (right, (depth, columns)), (bias, (columns,))
    for x, shape in (*expected, (out, (rows, columns)), (gelu_inputs, (rows, columns))):
        if x is not None and (x.shape != shape or x.dtype != torch.float32):
            # The library trusts its sizes.
            raise ValueError(f"Expected float32 of shape {shape}, got {x.dtype} {tuple(x.shape)}.")
    if not out.is_contiguous():
        raise ValueError("out must be contiguous.")
    if not (depth and has_wide_vectors() and is_eager()):  # an observer must see the product
        left = F.gelu(left) if gelu_of == "left" else left
        right = F.gelu(right) if gelu_of == "right" else right
        torch.addmm(out, left, right, beta=int(adds), out=out)
        if bias is not None:
            out += bias
        if gelu_inputs is not None:
            torch.ops.aten.gelu_backward(out, gelu_inputs, grad_input=out)
        return out
    left = left if 1 in left.stride() and gelu_of != "left" else left.contiguous()
    right = right if 1 in right.stride() else right.contiguous()
    bias, gelu_inputs = (x if x is None else x.contiguous() for x in (bias, gelu_inputs))
    problem = ProductProblem(
        *(rows, columns, depth),
        left=_matrix(left, gelu_of == "left"),
        right=_matrix(right, gelu_of == "right"),
        bias=None if bias is None else bias.data_ptr(),
        gelu_inputs=None if gelu_inputs is None else gelu_inputs.data_ptr(),
        accumulates=adds,
        result=out.data_ptr(),
    )
    if out.numel():
        with shown_to_profiler("mmfractal::multiply"):
            cpu_kernel().run(problem)
    return out


def _matrix(x: Tensor, takes_gelu: bool) -> Matrix:
    # An axis of length 1 may have any stride, even in a contiguous tensor.
    return Matrix(x.data_ptr(), *((x.shape[1], 1) if x.is_contiguous() else x.stride()), takes_gelu)


def needs_plain_gradients(grad: Tensor) -> bool:
    """Whether they will be batched, or differentiated again."""
    return torch.is_grad_enabled() or is_transformed_gradient(grad)


class Projection(torch.autograd.Function):
    """``linear(x, weight)``, for x (..., tokens, features)."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        y = x.new_empty(*x.shape[:-1], len(weight))
        multiply(x.flatten(0, -2), weight.T, y.flatten(0, -2))
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), from_y = ctx.saved_tensors, grad.reshape(-1, grad.shape[-1])
        product = torch.mm if needs_plain_gradients(grad) else multiply
        needs_x, needs_weight = ctx.needs_input_grad
        return (
            product(from_y, weight).reshape(*grad.shape[:-1], weight.shape[1]) if needs_x else None,
            product(from_y.T, x.flatten(0, -2)) if needs_weight else None,
        )
