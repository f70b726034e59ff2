import pytest
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

from mmfractal.ops import convolve_silu
from mmfractal.ops.backends import require_kernel
from tests.gpu.suite import poisoned_memory

SHAPES = [(1, 1, 1, 1), (2, 1, 9, 16), (3, 13, 1, 5), (2, 7, 7, 40), (5, 14, 12, 96), (0, 3, 3, 4)]


def make_inputs(shape):
    generator = torch.Generator().manual_seed(0)
    x, grad = (torch.randn(shape, generator=generator) for _ in range(2))
    return 3 * x, torch.randn(shape[3], 1, 3, 3, generator=generator) / 3, grad


def oracle(x, weight):
    padded, (height, width) = F.pad(x, (0, 0, 1, 1, 1, 1)), x.shape[1:3]
    z = sum(
        padded[:, i : i + height, j : j + width] * weight[:, 0, i, j]
        for i in range(3)
        for j in range(3)
    )
    return z * z.sigmoid()


def differentiate(function, x, weight, grad):
    inputs = [tensor.detach().requires_grad_() for tensor in (x, weight)]
    y = function(*inputs)
    return y.detach(), *torch.autograd.grad(y, inputs, grad)


def assert_conforms(inputs, convolve_silu=convolve_silu):
    expected = differentiate(oracle, *(x.double() for x in inputs))
    with poisoned_memory():
        found = differentiate(convolve_silu, *inputs)
    for result, wanted in zip(found, expected, strict=True):
        size = wanted.abs().max().item() if wanted.numel() else 0
        torch.testing.assert_close(result.double(), wanted, rtol=0, atol=2e-6 * size)
    with torch.no_grad():
        assert convolve_silu(*inputs[:2]).equal(found[0])


@pytest.mark.parametrize("instruction_set", ["baseline", "avx2", "avx512"])
def test_each_instruction_set_matches_the_oracle(monkeypatch, instruction_set):
    if instruction_set not in require_kernel(torch.device("cpu")).instruction_sets:
        pytest.skip(f"this processor has no {instruction_set}")
    monkeypatch.setenv("MMFRACTAL_CPU_ISA", instruction_set)
    for shape in SHAPES:
        assert_conforms(make_inputs(shape))
    # Far into both tails of the sigmoid. One sign for each channel keeps sums from cancelling.
    x, weight, grad = make_inputs(SHAPES[3])
    assert_conforms((1e4 * x.abs(), weight.abs() * weight[..., :1, :1].sign(), grad))


def test_the_portable_back_end_matches_the_oracle(monkeypatch):
    monkeypatch.setenv("MMFRACTAL_BACKEND", "portable")
    assert_conforms(make_inputs(SHAPES[3]))
    assert_conforms(make_inputs(SHAPES[3]), torch.ops.mmfractal.convolve_silu)


def test_strided_inputs():
    assert_conforms([x.mT.contiguous().mT for x in make_inputs(SHAPES[3])])


def test_a_nan_reaches_its_neighbours_only():
    x, weight, _ = make_inputs(SHAPES[3])
    x[1, 0, 6, 17] = torch.nan
    assert convolve_silu(x, weight).isnan().equal(oracle(x, weight).isnan())


def test_the_thread_count_changes_no_bit():
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(differentiate(convolve_silu, *make_inputs(SHAPES[4])))
    finally:
        torch.set_num_threads(before)
    assert all(a.equal(b) for a, b in zip(*results, strict=True))


def test_a_wrong_shape_never_reaches_the_library():
    x, weight, _ = make_inputs(SHAPES[3])
    with pytest.raises(ValueError, match="weight must be"):
        convolve_silu(x, weight[1:])


def test_pytorchs_counter_sees_it_without_gradients():
    x, weight, _ = make_inputs(SHAPES[3])
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        convolve_silu(x, weight)
    assert counter.get_total_flops() == 2 * 9 * x.numel()


def test_opcheck():
    inputs = [x.requires_grad_() for x in make_inputs(SHAPES[3])[:2]]
    torch.library.opcheck(torch.ops.mmfractal.convolve_silu.default, inputs)
