"""Registers the compiled scan with ``torch.library``, for autograd, compilation and export.

``mmfractal::scan`` takes its routes as tensors, which it trusts. ``mmfractal::grid_scan`` takes
a grid, and ``mmfractal::sequence_scan`` a length. They find their routes in a cache, so they never
wait for a GPU.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .autodiff import refuse_second_derivative, refuse_transformed_gradient
from .kernel import empty_gradients
from .operands import Operands, Routes, output_dtype
from .routes import ExplicitRoutes, GridRoutes, SequenceRoutes
from .self_check import checked_kernel

_COUNT = len(Operands._fields)
_OPERANDS = ", ".join(f"Tensor {name}" for name in Operands._fields)
_GRADIENTS = ", ".join(["Tensor"] * _COUNT)


def _define(name: str, route_schema: str, make_routes: Callable[..., Routes]) -> Any:
    """Define ``name(*operands, *route arguments)`` and its backward operator."""

    def forward(*arguments: Any) -> Tensor:
        operands, routes = Operands(*arguments[:_COUNT]), make_routes(*arguments[_COUNT:])
        return checked_kernel(*operands[:2]).forward(operands, routes)

    def backward(grad_y: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
        operands, routes = Operands(*arguments[:_COUNT]), make_routes(*arguments[_COUNT:])
        return tuple(checked_kernel(*operands[:2]).backward(operands, routes, grad_y))

    forward_op = torch.library.custom_op(
        f"mmfractal::{name}",
        forward,
        mutates_args=(),
        schema=f"({_OPERANDS}, {route_schema}) -> Tensor",
    )
    backward_op = torch.library.custom_op(
        f"mmfractal::{name}_backward",
        backward,
        mutates_args=(),
        schema=f"(Tensor grad_y, {_OPERANDS}, {route_schema}) -> ({_GRADIENTS})",
    )
    forward_op.register_fake(lambda u, *_: u.new_empty(u.shape, dtype=output_dtype(u)))
    backward_op.register_fake(lambda _, *rest: tuple(empty_gradients(Operands(*rest[:_COUNT]))))

    def save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        # In both schemas, the tensors come first.
        tensors = [x for x in inputs if isinstance(x, Tensor)]
        ctx.save_for_backward(*tensors)
        ctx.constants = inputs[len(tensors) :]

    def differentiate(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        refuse_transformed_gradient(grad_y)
        inputs = (*ctx.saved_tensors, *ctx.constants)
        return (*backward_op(grad_y, *inputs), *[None] * (len(inputs) - _COUNT))

    forward_op.register_autograd(differentiate, setup_context=save_inputs)
    backward_op.register_autograd(refuse_second_derivative)
    return forward_op


scan_op = _define("scan", "Tensor order, Tensor edges", ExplicitRoutes)
grid_scan_op = _define("grid_scan", "str curve, str? rule, SymInt height, SymInt width", GridRoutes)
sequence_scan_op = _define("sequence_scan", "str? rule, SymInt length", SequenceRoutes)
