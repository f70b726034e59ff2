"""The cases on which the fused mixer scan must match the float64 reference. Needs only PyTorch."""

from dataclasses import dataclass
from functools import cache, partial

import torch
import torch.nn.functional as F

from mmfractal.geometry import rotary_angles, route_orders, skip_edges
from mmfractal.ops import MixerOperands, fractal_scan, mixer_scan

from .conformance import relative_error

# A 16-bit gradient passes through several roundings on its way back to the projections.
TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 2**-6, torch.float16: 2**-9}
CURVE, EPS = "hilbert", 1e-3


@dataclass(frozen=True)
class Case:
    batch: int = 2
    grid: tuple = (5, 9)
    channels: int = 40
    rank: int = 6
    states: int = 6
    rope: str | None = "fractal"


CASES = {
    "plain": Case(),
    "one token": Case(grid=(1, 1)),
    "odd rank": Case(rank=3, channels=8, rope="1d"),
    "widest rank": Case(batch=1, grid=(3, 7), channels=136, rank=48),
    "one state": Case(states=1, rank=1, rope=None),
    "odd states": Case(batch=1, states=3, rank=9, rope=None),
    "several bands": Case(batch=1, states=16, channels=24),
    "ragged channels": Case(batch=1, channels=37),
}


def make_inputs(case, dtype=torch.float32, device="cpu"):
    generator = torch.Generator().manual_seed(0)

    def normal(*shape):
        return torch.randn(shape, generator=generator).to(device)

    tokens, E, R = (case.batch, case.grid[0] * case.grid[1]), case.channels, case.rank
    operands = MixerOperands(
        u=normal(*tokens, E).to(dtype),
        projected=normal(*tokens, 4, R + 2 * case.states).to(dtype),
        step_weight=normal(4, E, R) / R**0.5,
        A=-(0.5 * normal(4, E, 1)).exp(),
        D=0.1 * normal(4, E),
        delta_bias=normal(4, E) - 2,
        gamma=torch.tensor(0.7, device=device),
        norm_weight=1 + normal(E),
        norm_bias=normal(E),
    )
    return operands, normal(*tokens, E).to(dtype)


def fused(case, operands):
    return mixer_scan(operands, case.grid, curve=CURVE, rule="hilbert", rope=case.rope, eps=EPS)


def _by_definition(case, operands, storage):
    """The step, and the gradient of a bfloat16 y, are held as ``storage``, as without fusion."""
    u, projected, step_weight, A, D, bias, gamma, *norm = operands
    low_rank, B, C = projected.split([case.rank, case.states, case.states], dim=3)
    if case.rope:
        turn = (1j * rotary_angles(case.rope, CURVE, *case.grid, case.states)).exp()
        turned = (turn * torch.complex(x[..., ::2], x[..., 1::2]) for x in (B, C))
        B, C = (torch.view_as_real(x).flatten(3) for x in turned)
    delta = torch.einsum("blkr,ker->blke", low_rank, step_weight)
    delta = delta + (delta.to(storage) - delta).detach()
    options = {"delta_bias": bias, "edges": skip_edges(u.shape[1]), "gamma": gamma}
    order = route_orders(CURVE, *case.grid)
    y = fractal_scan(u, delta, A, B, C, D, order, **options, backend="reference")
    if storage == torch.bfloat16:
        y.register_hook(lambda grad: grad.to(storage).double())
    return F.layer_norm(y, y.shape[2:], *norm, EPS)


def differentiate(function, case, operands, grad_y):
    leaves = MixerOperands(*(x.detach().requires_grad_() for x in operands))
    y = function(case, leaves)
    return {"y": y.detach(), **MixerOperands(*torch.autograd.grad(y, leaves, grad_y))._asdict()}


@cache
def _expected(case, dtype, storage):
    operands, grad_y = make_inputs(case, dtype)
    definition = partial(_by_definition, storage=storage)
    return differentiate(definition, case, [x.double() for x in operands], grad_y.double())


def assert_matches(results, case, dtype, storage=torch.float32):
    assert results["y"].dtype == dtype
    for name, expected in _expected(case, dtype, storage).items():
        assert results[name].shape == expected.shape, name
        error = relative_error(results[name], expected)
        assert error <= TOLERANCE[dtype], f"{name}: relative error {error:.2e}"


def assert_conforms(case, dtype=torch.float32, device="cpu", storage=torch.float32):
    operands, grad_y = make_inputs(case, dtype, device)
    results = differentiate(fused, case, operands, grad_y)
    assert_matches(results, case, dtype, storage)
    with torch.no_grad():
        assert torch.equal(fused(case, operands), results["y"])
