"""The scan's entry points."""

import torch
from torch import Tensor

from mmfractal.utils.tracing import fixed_in_trace

from .backends import select_backend
from .library import grid_scan_op, scan_op, sequence_scan_op
from .operands import Operands, Routes, check_operands, check_routes, output_dtype
from .portable import portable_scan
from .reference import reference_scan
from .routes import ExplicitRoutes, GridRoutes, SequenceRoutes

_PYTORCH_BACKENDS = {"reference": reference_scan, "portable": portable_scan}


def fractal_scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    order: Tensor,
    *,
    delta_bias: Tensor | None = None,
    edges: Tensor | None = None,
    gamma: Tensor | None = None,
    backend: str = "auto",
) -> Tensor:
    """Selective scan along K routes, with FHSC state injection.

    For route k at step t, with i = order[k, t] and h = 0 before the first step::

        step  = softplus(delta[i, k] + delta_bias[k])
        h_t   = exp(step * A[k]) * (h_{t-1} + gamma * h_j) + step * u[i] * B[i, k]
        y[i] += C[i, k] . h_t + D[k] * u[i]

    The h_j term is there only where (j, t) is an edge.

    Args:
        u: (b, L, E) tokens. Like ``delta``, ``B``, ``C`` and the result, in grid order.
        delta: (b, L, K, E) step sizes, before bias and softplus.
        A: (K, E, 1) or (K, E, N) negative decay rates, per channel or per state.
        B: (b, L, K, N) input factors.
        C: (b, L, K, N) output factors.
        D: (K, E) skip weights.
        order: (K, L) int64; each row is a permutation.
        delta_bias: (K, E).
        edges: (M, 2) int64 steps, source before target, with distinct targets.
        gamma: scalar gate of the edges.
        backend: ``auto``, ``reference``, ``portable``, ``cpu`` or ``cuda``.

    Returns:
        (b, L, E), summed over the routes. It has the dtype of ``u``, but float16 gives float32.

    Raises:
        ValueError: for a wrong shape, order or edge. The check waits for a GPU;
            ``grid_scan`` does not.
    """
    if edges is not None and gamma is None:
        raise ValueError("edges need their gate: pass gamma too.")
    operands = _completed(u, delta, A, B, C, D, delta_bias, gamma)
    check_operands(operands)
    edges = torch.empty(0, 2, dtype=torch.int64) if edges is None else edges
    check_routes(order, edges, routes=delta.shape[2], length=u.shape[1])
    training = torch.is_grad_enabled() and any(x.requires_grad for x in operands)
    backend = select_backend(u.device, _working_dtype(operands), backend, training=training)
    if backend in _PYTORCH_BACKENDS:
        return _scan_in_pytorch(backend, operands, ExplicitRoutes(order, edges))
    return scan_op(*operands, order, edges)


def grid_scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    grid: tuple[int, int],
    *,
    curve: str,
    rule: str | None = None,
    delta_bias: Tensor | None = None,
    gamma: Tensor | None = None,
    training: bool = False,
) -> Tensor:
    """``fractal_scan`` along the four routes of ``curve`` over an (H, W) ``grid``.

    The routes, and the edges of ``rule``, come from a cache and need no check. ``training``
    forbids a CUDA device to fall back to the portable back end.
    """
    operands = _completed(u, delta, A, B, C, D, delta_bias, gamma)
    return scan_and_merge(operands, GridRoutes(curve, rule, *grid), training)


def scan_and_merge(operands: Operands, routes: GridRoutes, training: bool = False) -> Tensor:
    """``grid_scan``, of its arguments in groups."""
    check_operands(operands)
    height, width = fixed_in_trace(routes.height, routes.width)
    if operands.delta.shape[1:3] != (height * width, 4):
        raise ValueError(
            f"A {height}x{width} grid needs L = {height * width} and K = 4, "
            f"but delta has shape {tuple(operands.delta.shape)}."
        )
    backend = select_backend(operands.u.device, _working_dtype(operands), training=training)
    if backend in _PYTORCH_BACKENDS:
        return _scan_in_pytorch(backend, operands, routes)
    return grid_scan_op(*operands, routes.curve, routes.rule, height, width)


def sequence_scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    *,
    rule: str | None = None,
    delta_bias: Tensor | None = None,
    gamma: Tensor | None = None,
    training: bool = False,
) -> Tensor:
    """As ``grid_scan``, but with K = 1: the one route takes the tokens in their given order."""
    operands = _completed(u, delta, A, B, C, D, delta_bias, gamma)
    check_operands(operands)
    if delta.shape[2] != 1:
        raise ValueError(f"A sequence needs K = 1, but delta has shape {tuple(delta.shape)}.")
    backend = select_backend(u.device, _working_dtype(operands), training=training)
    if backend in _PYTORCH_BACKENDS:
        return _scan_in_pytorch(backend, operands, SequenceRoutes(rule, u.shape[1]))
    return sequence_scan_op(*operands, rule, u.shape[1])


def _completed(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    delta_bias: Tensor | None,
    gamma: Tensor | None,
) -> Operands:
    delta_bias = torch.zeros_like(D) if delta_bias is None else delta_bias
    gamma = D.new_zeros(()) if gamma is None else gamma
    if gamma.shape == (1,):
        gamma = gamma.squeeze(0)
    return Operands(u, delta, A, B, C, D, delta_bias, gamma)


def _working_dtype(operands: Operands) -> torch.dtype:
    return torch.float64 if operands.u.dtype == torch.float64 else torch.float32


def _scan_in_pytorch(backend: str, operands: Operands, routes: Routes) -> Tensor:
    widened = Operands(*(x.to(_working_dtype(operands)) for x in operands))
    y = _PYTORCH_BACKENDS[backend](widened, routes.order(operands.u.device), routes.edges())
    return y.to(output_dtype(operands.u))
