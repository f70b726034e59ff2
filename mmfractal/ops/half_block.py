"""A block's layers before its scan, and those after it, each as one call of the CPU library."""

from typing import NamedTuple

import torch
from torch import Tensor

from .abi import BlockProblem
from .backends import cpu_kernel
from .dispatch import (
    are_plain_tensors,
    has_wide_vectors,
    is_compiled_in_place,
    is_eager,
    is_for_cpu_kernel,
)


class FirstHalf(NamedTuple):
    norm_weight: Tensor  # (dim,)
    norm_bias: Tensor
    in_proj: Tensor  # (E, dim)
    conv: Tensor  # (E, 1, 3, 3)
    step_down: Tensor  # (K, R, E)
    factor: Tensor  # (K, 2N, E)


class SecondHalf(NamedTuple):
    out_proj: Tensor  # (dim, E)
    norm_weight: Tensor  # (dim,)
    norm_bias: Tensor
    fc1_weight: Tensor  # (hidden, dim)
    fc1_bias: Tensor
    fc2_weight: Tensor  # (dim, hidden)
    fc2_bias: Tensor


def can_run_halves(x: Tensor, *weights: Tensor) -> bool:
    """For float32 inference with wide vectors."""
    return (
        not torch.is_grad_enabled()
        and (is_compiled_in_place() or is_eager())
        and are_plain_tensors(x, *weights)
        and is_for_cpu_kernel(x, *weights)
        and x.numel() > 0
        and has_wide_vectors()
    )


def before_scan(x: Tensor, weights: FirstHalf, eps: float) -> tuple[Tensor, Tensor]:
    """x (b, H, W, dim) -> the ``u`` and ``projected`` of ``MixerOperands``."""
    return (_before_op if torch.compiler.is_compiling() else _before_scan)(x, list(weights), eps)


def _empty_operands(x: Tensor, given: list[Tensor], *_: float) -> tuple[Tensor, Tensor]:
    weights, tokens = FirstHalf(*given), (x.shape[0], x.shape[1] * x.shape[2])
    (routes, rank, channels), factors = weights.step_down.shape, weights.factor.shape[1]
    return x.new_empty(*tokens, channels), x.new_empty(*tokens, routes, rank + factors)


def _before_scan(x: Tensor, given: list[Tensor], eps: float) -> tuple[Tensor, Tensor]:
    weights, dim, (u, projected) = FirstHalf(*given), x.shape[3], _empty_operands(x, given)
    (routes, rank, channels), factors = weights.step_down.shape, weights.factor.shape[1]
    problem = BlockProblem(*x.shape, channels, norm_epsilon=eps)
    problem.routes, problem.rank, problem.factors = routes, rank, factors
    shapes = (
        *((dim,), (dim,), (channels, dim), (channels, 1, 3, 3)),
        *((routes, rank, channels), (routes, factors, channels)),
    )
    _run(problem, weights, shapes, x=x, u=u, projected=projected, y=torch.empty_like(u))
    return u, projected


def after_scan(x: Tensor, scanned: Tensor, weights: SecondHalf, eps: float) -> Tensor:
    """Adds the projection of ``scanned`` (b, L, E) to x (b, H, W, dim), and then its MLP."""
    run = _after_op if torch.compiler.is_compiling() else _after_scan
    return run(x, scanned, list(weights), eps)


def _after_scan(x: Tensor, scanned: Tensor, given: list[Tensor], eps: float) -> Tensor:
    weights = SecondHalf(*given)
    dim, channels, hidden = x.shape[3], scanned.shape[2], weights.fc1_bias.shape[0]
    scanned, y = scanned.reshape(*x.shape[:3], channels).float(), x.new_empty(x.shape)
    problem = BlockProblem(*x.shape, channels, norm_epsilon=eps, hidden=hidden)
    shapes = (dim, channels), (dim,), (dim,), (hidden, dim), (hidden,), (dim, hidden), (dim,)
    _run(problem, weights, shapes, x=x, scanned=scanned, y=y)
    return y


def _run(
    problem: BlockProblem,
    weights: FirstHalf | SecondHalf,
    shapes: tuple[tuple[int, ...], ...],
    **tensors: Tensor,
) -> None:
    for name, weight, shape in zip(weights._fields, weights, shapes, strict=True):
        if weight.shape != shape:  # the library trusts its sizes
            raise ValueError(f"{name} must have shape {shape}, got {tuple(weight.shape)}.")
        tensors[name] = weight
    tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
    for name, tensor in tensors.items():
        setattr(problem, name, tensor.data_ptr())
    cpu_kernel().run(problem)


_before_op = torch.library.custom_op("mmfractal::before_scan", _before_scan, mutates_args=())
_after_op = torch.library.custom_op("mmfractal::after_scan", _after_scan, mutates_args=())
_before_op.register_fake(_empty_operands)
_after_op.register_fake(lambda x, *_: x.new_empty(x.shape))
