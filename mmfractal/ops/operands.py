"""The scan's arguments, and the checks on what a caller passes."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from mmfractal.geometry.cache import Tensors
from mmfractal.geometry.hierarchy import check_edges

from .autodiff import as_lists

Edges = Sequence[Sequence[int]]


class Operands(NamedTuple):
    """The eight differentiable arguments of the scan, or their gradients."""

    u: Tensor  # (b, L, E)
    delta: Tensor  # (b, L, K, E)
    A: Tensor  # (K, E, 1) or (K, E, N)
    B: Tensor  # (b, L, K, N)
    C: Tensor  # (b, L, K, N)
    D: Tensor  # (K, E)
    delta_bias: Tensor  # (K, E)
    gamma: Tensor  # ()


class MixerOperands(NamedTuple):
    """The differentiable arguments of ``mixer_scan``, or their gradients."""

    u: Tensor  # (b, L, E)
    projected: Tensor  # (b, L, K, R + 2N): the step at rank R, then B and C, unrotated
    step_weight: Tensor  # (K, E, R)
    A: Tensor  # (K, E, 1)
    D: Tensor  # (K, E)
    delta_bias: Tensor  # (K, E)
    gamma: Tensor  # ()
    norm_weight: Any = None  # (E,), or None if the caller applies a norm of its own
    norm_bias: Any = None  # (E,)


class Routes(Protocol):
    """Where a scan's order and edges come from."""

    def order(self, device: torch.device) -> Tensor:
        """int32 (K, L), contiguous: the token that each route visits at each step."""

    def edges(self) -> Edges:
        """The (source step, target step) pairs."""

    def chunks(self, device: torch.device, chunk_length: int) -> Tensors:
        """``plan_chunks`` of these routes, and ``plan_groups`` of that."""


def output_dtype(u: Tensor) -> torch.dtype:
    """The dtype of ``y``: that of ``u``, except that sums can overflow float16."""
    return torch.float32 if u.dtype == torch.float16 else u.dtype


def check_operands(operands: Operands) -> None:
    """Raise ``ValueError`` for a wrong shape, dtype or device. Reads no values."""
    u, delta, A, B = operands[:4]
    if u.ndim != 3 or delta.ndim != 4 or B.ndim != 4:
        raise ValueError(
            f"Expected u (b, L, E), delta (b, L, K, E) and B (b, L, K, N); "
            f"got {tuple(u.shape)}, {tuple(delta.shape)} and {tuple(B.shape)}."
        )
    batch, length, channels = u.shape
    routes, states = delta.shape[2], B.shape[3]
    if 0 in (length, channels, routes, states):
        raise ValueError(
            f"L, E, K and N must be at least 1; got {length}, {channels}, {routes} and {states}."
        )
    shapes = (
        (batch, length, channels),
        (batch, length, routes, channels),
        (routes, channels, 1 if A.shape[-1:] == (1,) else states),
        (batch, length, routes, states),
        (batch, length, routes, states),
        (routes, channels),
        (routes, channels),
        (),
    )
    for name, tensor, shape in zip(Operands._fields, operands, shapes, strict=True):
        if tensor.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, got {tuple(tensor.shape)}.")
        if not tensor.is_floating_point():
            raise ValueError(f"{name} must be a floating-point tensor, got {tensor.dtype}.")
        if tensor.device != u.device:
            raise ValueError(f"{name} is on {tensor.device}, but u is on {u.device}.")


def check_routes(order: Tensor, edges: Tensor, routes: int, length: int) -> None:
    """Raise ``ValueError`` unless a kernel may index with these. Synchronises with a GPU."""
    if order.dtype != torch.int64 or order.shape != (routes, length):
        raise ValueError(
            f"order must be int64 of shape {(routes, length)}, "
            f"got {order.dtype} of shape {tuple(order.shape)}."
        )
    if (order.sort(dim=1).values != torch.arange(length, device=order.device)).any():
        raise ValueError(f"Each row of order must be a permutation of 0..{length - 1}.")
    if edges.dtype != torch.int64 or edges.ndim != 2 or edges.shape[1] != 2:
        raise ValueError(
            f"edges must be int64 of shape (M, 2), got {edges.dtype} of shape {tuple(edges.shape)}."
        )
    check_edges(as_lists(edges), length)
