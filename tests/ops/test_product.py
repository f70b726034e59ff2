import pytest
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

from mmfractal.ops.backends import cpu_kernel
from mmfractal.ops.product import Projection, multiply
from tests.gpu.suite import poisoned_memory

# (M, K, N): single values, ragged edges, several tiles, and a long sum that is cut into parts.
SHAPES = [(1, 1, 1), (5, 1, 3), (1, 7, 1), (13, 200, 50), (403, 37, 390), (21, 2500, 49), (3, 0, 2)]


@pytest.fixture(params=["baseline", "avx2", "avx512"])
def _each_instruction_set(request, monkeypatch):
    if request.param not in cpu_kernel().instruction_sets:
        pytest.skip(f"this processor has no {request.param}")
    monkeypatch.setenv("MMFRACTAL_CPU_ISA", request.param)


def layouts(x):
    return x, x.T.contiguous().T, F.pad(x, (1, 2))[:, 1:-2], x.repeat_interleave(2, 1)[:, ::2]


def assert_near(found, expected):
    scale = max(expected.abs().max().item(), 1)
    torch.testing.assert_close(found.double(), expected, rtol=0, atol=1e-6 * scale)


def slope_of_gelu(x):
    x = x.double().requires_grad_()
    return torch.autograd.grad(F.gelu(x).sum(), x)[0]


@pytest.mark.usefixtures("_each_instruction_set")
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_it_matches_float64_in_every_layout(shape):
    rows, depth, columns = shape
    a, b, c = torch.randn(rows, depth), torch.randn(depth, columns), torch.randn(rows, columns)
    wide_a, wide_b = a.double(), b.double()
    for left, right in zip(layouts(a) * 2, layouts(b) + layouts(b)[::-1], strict=True):
        with poisoned_memory():
            assert_near(multiply(left, right), wide_a @ wide_b)
            assert_near(multiply(left, right, c.clone(), adds=True), c + wide_a @ wide_b)
            found = multiply(left, right, bias=c[0], gelu_of="left")
            assert_near(found, F.gelu(wide_a) @ wide_b + c[0])
            assert_near(multiply(left, right, gelu_of="right"), wide_a @ F.gelu(wide_b))
            assert_near(multiply(left, right, gelu_inputs=c), wide_a @ wide_b * slope_of_gelu(c))


@pytest.mark.usefixtures("_each_instruction_set")
def test_the_slope_of_gelu_holds_everywhere():
    x = torch.linspace(-20, 20, 40_001)[None]
    assert_near(multiply(torch.ones(1, 1), torch.ones_like(x), gelu_inputs=x), slope_of_gelu(x))


@pytest.mark.parametrize("shape", SHAPES[3:6], ids=str)
def test_the_threads_change_no_bit(shape):
    if "avx2" not in cpu_kernel().instruction_sets:
        pytest.skip("this processor has no wide vectors")
    left, right, before = torch.randn(shape[:2]), torch.randn(shape[1:]), torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        expected = multiply(left, right)
        for threads in (2, 7):
            torch.set_num_threads(threads)
            assert multiply(left, right).equal(expected)
    finally:
        torch.set_num_threads(before)


def test_wrong_sizes_never_reach_the_library():
    x = torch.randn(3, 3)
    for arguments in ((x, x[:2]), (x, x, x[:2]), (x, x, x.T), (x, x.double()), (x.half(), x)):
        with pytest.raises(ValueError, match=r"Expected float32|contiguous"):
            multiply(*arguments)


def test_a_projection_has_the_first_and_second_derivatives_of_a_linear_layer():
    inputs = (
        torch.randn(2, 5, 3, 7).transpose(1, 2).requires_grad_(),
        torch.randn(9, 7).requires_grad_(),
    )

    def derivatives(function):
        y = function(*inputs).sin()
        first = torch.autograd.grad(y.sum(), inputs, create_graph=True)
        return y, first, torch.autograd.grad(sum(x.cos().mean() for x in first), inputs)

    torch.testing.assert_close(derivatives(Projection.apply), derivatives(F.linear))


def test_a_flop_counter_sees_the_backward_pass():
    x, weight = torch.randn(5, 7, requires_grad=True), torch.randn(3, 7, requires_grad=True)
    y = Projection.apply(x, weight).sum()
    with FlopCounterMode(display=False) as counter:
        y.backward()
    assert counter.get_total_flops() == 2 * (2 * 5 * 7 * 3)
