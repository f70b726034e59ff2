import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmfractal.geometry import route_orders, skip_edges
from mmfractal.ops import fractal_scan, grid_scan
from mmfractal.ops.backends import require_kernel
from mmfractal.ops.cpu import INSTRUCTION_SETS
from mmfractal.ops.library import grid_scan_op, scan_op
from tests.gpu.conformance import CASES, Case, assert_conforms, differentiate, make_inputs


@pytest.fixture(params=["portable", *INSTRUCTION_SETS])
def backend(request, monkeypatch):
    if request.param == "portable":
        return "portable"
    if request.param not in require_kernel(torch.device("cpu")).instruction_sets:
        pytest.skip(f"this processor lacks {request.param}")
    monkeypatch.setenv("MMFRACTAL_CPU_ISA", request.param)
    return "cpu"


def test_reference_matches_a_scan_worked_by_hand():
    # softplus(delta) = 1 and a = 1/2. The route visits tokens 2, 0, 1, whose inputs are 4, 8, 2:
    # h = 4, then 4/2 + 8 = 10, then (10 + 3 * 4)/2 + 2 = 13. y = 2h + 10u.
    one = torch.ones(1, 3, 1, 1, dtype=torch.float64)
    y = fractal_scan(
        u=one[0].new_tensor([[[8], [2], [4]]]),
        delta=one * math.log(math.e - 1),
        A=-one[0, :1] * math.log(2),
        B=one,
        C=2 * one,
        D=10 * one[0, 0],
        order=torch.tensor([[2, 0, 1]]),
        edges=torch.tensor([[0, 2]]),
        gamma=one.new_tensor(3),
        backend="reference",
    )
    assert y.flatten().tolist() == pytest.approx([100, 46, 48], rel=1e-12)


def test_reference_gradients_match_finite_differences():
    arguments, routes, _ = make_inputs(Case(batch=1, length=5, routes=2, channels=2, states=2))

    def scan(*values):
        return fractal_scan(
            **dict(zip(arguments, values, strict=True)), **routes, backend="reference"
        )

    assert torch.autograd.gradcheck(scan, [x.double().requires_grad_() for x in arguments.values()])


@pytest.mark.parametrize("case", CASES)
def test_matches_the_reference(case, backend):
    assert_conforms(CASES[case], backend)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("backend", ["reference", "portable", "cpu"])
def test_half_precision_accumulates_in_float32(backend, dtype):
    assert_conforms(Case(rate=0.01), backend, dtype)


@given(st.data())
def test_matches_the_reference_on_any_shape_and_edges(data):
    length = data.draw(st.integers(2, 50))
    targets = data.draw(st.lists(st.integers(1, length - 1), min_size=1, max_size=8, unique=True))
    case = Case(
        batch=data.draw(st.integers(1, 3)),
        length=length,
        routes=data.draw(st.integers(1, 4)),
        channels=data.draw(st.integers(1, 140)),
        states=data.draw(st.integers(1, 30)),
        per_state_decay=data.draw(st.booleans()),
        edges=tuple((data.draw(st.integers(0, target - 1)), target) for target in targets),
    )
    assert_conforms(case, "cpu")
    assert_conforms(case, "portable")


def test_closed_gate_gives_the_plain_scan(backend):
    arguments, routes, _ = make_inputs(Case())
    gamma = arguments.pop("gamma")
    plain = fractal_scan(**arguments, order=routes["order"], backend=backend)
    assert torch.equal(fractal_scan(**arguments, **routes, gamma=0 * gamma, backend=backend), plain)
    opened = fractal_scan(**arguments, **routes, gamma=gamma, backend=backend)
    assert (opened - plain).abs().max() > 0.1


def test_twenty_backward_passes_are_bit_identical(backend):
    inputs = make_inputs(Case(batch=1, length=300, channels=96))
    first = differentiate(*inputs, backend)
    threads = torch.get_num_threads()
    try:
        for repeat in range(20):
            if backend == "cpu":
                torch.set_num_threads(1 + repeat % 7)
            again = differentiate(*inputs, backend)
            assert all(torch.equal(first[name], again[name]) for name in first)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("name", ["u", "delta", "A", "B"])
def test_nan_is_not_swallowed(backend, name):
    arguments, routes, _ = make_inputs(Case(length=5))
    arguments[name].view(-1)[0] = math.nan
    assert fractal_scan(**arguments, **routes, backend=backend).isnan().any()


def test_empty_batch(backend):
    results = differentiate(*make_inputs(Case(batch=0)), backend)
    assert results["y"].shape == (0, 70, 32)
    assert not results["A"].any() and results["gamma"] == 0


@pytest.mark.parametrize("backend", ["portable", "cpu"])
def test_grid_scan_is_fractal_scan_on_the_grids_routes(backend, monkeypatch):
    monkeypatch.setenv("MMFRACTAL_BACKEND", backend)
    arguments, _, _ = make_inputs(Case(length=70))
    routes = {"order": route_orders("coil", 7, 10), "edges": skip_edges(70, "uniform")}
    actual = grid_scan(**arguments, grid=(7, 10), curve="coil", rule="uniform")
    assert torch.equal(actual, fractal_scan(**arguments, **routes))
    with pytest.raises(ValueError, match="7x11 grid"):
        grid_scan(**arguments, grid=(7, 11), curve="coil")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_opcheck(dtype):
    arguments, routes, _ = make_inputs(Case(length=12, channels=5, strided=True), dtype)
    operands = [x.requires_grad_() for x in arguments.values()]
    for operator, rest in (
        (scan_op, routes.values()),
        (grid_scan_op, ("hilbert", "hilbert", 3, 4)),
    ):
        assert set(torch.library.opcheck(operator, (*operands, *rest)).values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"u": torch.zeros(2, 8)}, r"u \(b, L, E\)"),
        ({"u": torch.zeros(2, 8, 32, dtype=torch.int32)}, "u must be a floating"),
        ({"delta": torch.zeros(2, 7, 4, 32)}, "delta must have shape"),
        ({"A": torch.zeros(4, 32, 3)}, "A must have shape"),
        ({"C": torch.zeros(2, 8, 4, 5)}, "C must have shape"),
        ({"D": torch.zeros(4, 32, device="meta")}, "D is on meta"),
        ({"delta_bias": torch.zeros(32)}, "delta_bias must have shape"),
        ({"gamma": torch.zeros(2)}, "gamma must have shape"),
        ({"gamma": None}, "pass gamma"),
        ({"order": torch.zeros(4, 8, dtype=torch.int64)}, "permutation"),
        ({"order": torch.arange(1, 9).expand(4, 8)}, "permutation"),
        ({"order": torch.arange(8)}, "order must be int64 of shape"),
        ({"edges": torch.tensor([[3, 3]])}, "source < target"),
        ({"edges": torch.tensor([[-1, 3]])}, "source < target"),
        ({"edges": torch.tensor([[1, 8]])}, "source < target"),
        ({"edges": torch.tensor([[1, 5], [2, 5]])}, "distinct targets"),
        ({"edges": torch.tensor([1, 5])}, r"shape \(M, 2\)"),
    ],
)
def test_bad_arguments_never_reach_a_kernel(change, message):
    arguments, routes, _ = make_inputs(Case(length=8))
    with pytest.raises(ValueError, match=message):
        fractal_scan(**(arguments | routes | change))
