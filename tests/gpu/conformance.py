"""The cases on which every back end must match the float64 reference. Needs only PyTorch."""

from dataclasses import dataclass
from functools import cache

import torch

from mmfractal.geometry import skip_edges
from mmfractal.ops import fractal_scan

ARGUMENTS = ("u", "delta", "A", "B", "C", "D", "delta_bias", "gamma")

# Results are compared by relative error in the Euclidean norm. Both sides read the same
# rounded inputs, so a 16-bit result may be off only by its own final rounding.
TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 2**-8, torch.float16: 2**-11}


@dataclass(frozen=True)
class Case:
    batch: int = 2
    length: int = 70
    routes: int = 4
    channels: int = 32
    states: int = 6
    per_state_decay: bool = False
    rate: float = 1.0  # scale of A
    bias: float = -2.0  # mean of delta_bias
    spread: float = 1.0  # deviation of delta
    edges: tuple | None = None  # None: the Hilbert rule
    strided: bool = False
    loss_scale: float = 1.0  # lifts tiny gradients into the range of float16


_SHAPES = {
    "plain": {},
    "one step": {"length": 1},
    "no edges": {"length": 3},
    "odd length": {"length": 77, "routes": 3},
    "4096 steps": {"length": 4096, "batch": 1, "routes": 1, "channels": 8},
    "one channel": {"channels": 1, "length": 21},
    "ragged channels": {"channels": 37, "batch": 1},
    "many channels": {"channels": 150, "batch": 9, "length": 19, "routes": 2},
    "strided": {"strided": True, "channels": 19},
    "strong decay": {"rate": 30.0, "bias": 0.0, "spread": 2.0},
    "vanishing decay": {"rate": 1e4, "bias": -4.0, "spread": 4.0},
    "weak decay": {"rate": 1e-5, "length": 4096, "batch": 1, "routes": 1, "channels": 8},
    "tiny steps": {"bias": -20.0, "loss_scale": 2.0**13},
    "huge steps": {"spread": 60.0, "rate": 0.02},
    "edges around chunk bounds": {
        "length": 270,
        "routes": 2,
        "rate": 0.1,
        "edges": tuple(
            (bound + shift, 2 * bound + shift)
            for bound in (8, 16, 32, 64, 128)
            for shift in (-1, 0, 1)
        ),
    },
    "tangled edges": {"edges": ((0, 1), (0, 69), (1, 2), (5, 40), (5, 41), (40, 50), (67, 68))},
    **{f"{n} states": {"states": n, "length": 37} for n in (2, 5, 12, 16, 24)},
}
CASES = {"1 state": Case(states=1)} | {
    f"{name}, {'state' if per_state else 'channel'} decay": Case(**shape, per_state_decay=per_state)
    for name, shape in _SHAPES.items()
    for per_state in (False, True)
}


def make_inputs(case, dtype=torch.float32, device="cpu"):
    """Returns the differentiable arguments by name, the routes by name, and a gradient of y."""
    generator = torch.Generator().manual_seed(0)

    def normal(*shape):
        return torch.randn(shape, generator=generator)

    b, L, K, E, N = case.batch, case.length, case.routes, case.channels, case.states
    arguments = {
        "u": normal(b, L, E).to(dtype),
        "delta": (case.spread * normal(b, L, K, E)).to(dtype),
        "A": -case.rate * (0.5 * normal(K, E, N if case.per_state_decay else 1)).exp(),
        "B": normal(b, L, K, N).to(dtype),
        "C": normal(b, L, K, N).to(dtype),
        "D": 0.1 * normal(K, E),
        "delta_bias": case.bias + 0.5 * normal(K, E),
        "gamma": torch.tensor(0.7),
    }
    routes = {
        "order": torch.stack([torch.randperm(L, generator=generator) for _ in range(K)]),
        "edges": skip_edges(L) if case.edges is None else torch.tensor(case.edges),
    }

    def place(x):
        x = x.to(device)
        if not case.strided or x.ndim == 0:
            return x
        return torch.stack([x, x], dim=-1).transpose(0, 1).contiguous().transpose(0, 1)[..., 0]

    return (
        {name: place(x) for name, x in arguments.items()},
        {name: place(x) for name, x in routes.items()},
        place((case.loss_scale * normal(b, L, E)).to(dtype)),
    )


def differentiate(arguments, routes, grad_y, backend):
    """Returns y and the eight gradients, by name."""
    leaves = {name: x.detach().requires_grad_() for name, x in arguments.items()}
    y = fractal_scan(**leaves, **routes, backend=backend)
    gradients = torch.autograd.grad(y, list(leaves.values()), grad_y.to(y.dtype))
    return {"y": y.detach(), **dict(zip(leaves, gradients, strict=True))}


@cache
def expected_results(case, dtype):
    arguments, routes, grad_y = make_inputs(case, dtype)
    arguments = {name: x.double() for name, x in arguments.items()}
    return differentiate(arguments, routes, grad_y, "reference")


def relative_error(actual, expected):
    difference = (actual.detach().cpu().double() - expected).norm()
    return 0.0 if difference == 0 else float(difference / expected.norm())


def assert_conforms(case, backend, dtype=torch.float32, device="cpu"):
    assert_matches(differentiate(*make_inputs(case, dtype, device), backend), case, dtype)


def assert_matches(results, case, dtype):
    assert results["y"].dtype == (torch.float32 if dtype == torch.float16 else dtype)
    for name, expected in expected_results(case, dtype).items():
        actual = results[name]
        assert actual.shape == expected.shape, name
        error = relative_error(actual, expected)
        assert error <= TOLERANCE[actual.dtype], f"{name}: relative error {error:.2e}"
