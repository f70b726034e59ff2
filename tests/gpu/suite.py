"""The conformance suite of the CUDA kernel, on a GPU or in the emulator. Needs only PyTorch."""

from contextlib import contextmanager
from unittest import mock

import torch

from mmfractal.ops.backends import require_kernel

from . import conformance, fusions
from .conformance import Case, differentiate, make_inputs

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}

# The kernels plan by the number of multiprocessors. With very many they cut chunks of 32 steps,
# with one they cut longer ones, and with none every batch fills the device.
PLANS = {"short chunks": 10_000, "long chunks": 1, "single pass": 0}

_BANDS = {
    "1 state": {"states": 1},
    "6 states": {},
    "5 decays": {"states": 5, "per_state_decay": True},
}
_SMALL = {"batch": 1, "routes": 2, "rate": 0.1}
_SHAPES = {
    "chunks end with the route": {**_SMALL, "length": 64},
    "last chunk of one step": {**_SMALL, "length": 97},
    "last chunk one step short": {**_SMALL, "length": 63},
    "half a warp": {**_SMALL, "routes": 1, "channels": 24, "length": 41},
    "a warp across two routes": {**_SMALL, "routes": 3, "channels": 96, "length": 41},
    "edges to the next step": {
        **_SMALL,
        "edges": ((7, 8), (30, 31), (31, 32), (32, 33), (31, 64), (63, 65), (68, 69)),
    },
    "chunks of 40 steps": {
        **_SMALL,
        "routes": 4,
        "length": 661,
        "edges": ((38, 79), (39, 120), (40, 161), (159, 660)),
    },
}
CASES = conformance.CASES | {
    f"{name}, {band}": Case(**shape, **states)
    for name, shape in _SHAPES.items()
    for band, states in _BANDS.items()
}
# Between them, these launch every kernel and take every branch that pads or carries.
SAMPLE = (
    "a warp across two routes, 1 state",
    "edges to the next step, 6 states",
    "half a warp, 5 decays",
    "16 states, channel decay",
)


def plans_for(case):
    """Those that cut ``case`` differently."""
    return [plan for plan in PLANS if plan != "long chunks" or case.length > 320]


@contextmanager
def poisoned_memory():
    """Fills what ``torch.empty`` returns with NaN: outputs, gradients and the workspace."""
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before)


def run(case, dtype, device, plan):
    """Returns y and the gradients from the compiled kernel of ``device``, by name."""
    with mock.patch.object(require_kernel(device), "multiprocessors", PLANS[plan]):
        return differentiate(*make_inputs(case, dtype, device), device.type)


def assert_conforms(case, dtype, device):
    for plan in plans_for(case):
        with poisoned_memory():
            results = run(case, dtype, device, plan)
        try:
            conformance.assert_matches(results, case, dtype)
        except AssertionError as error:
            raise AssertionError(f"{plan}: {error}") from error


def assert_fusions_conform(case, dtype, device):
    for plan in ("short chunks", "single pass"):
        planned = mock.patch.object(require_kernel(device), "multiprocessors", PLANS[plan])
        with planned, poisoned_memory():
            fusions.assert_conforms(case, dtype, device, storage=dtype)


def assert_identical(actual, expected):
    for name in expected:
        assert torch.equal(actual[name], expected[name]), name
