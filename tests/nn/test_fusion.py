import copy

import pytest
import torch
from torch import nn

from mmfractal.nn import FractalBlock
from mmfractal.nn.fused_block import can_fuse, run_fused
from mmfractal.ops import using_backend
from mmfractal.ops.backends import cpu_kernel
from tests.gpu.suite import poisoned_memory

# (b, H, W, dim) and ssm_ratio: part of a vector, each width of panel, and sums in several parts.
CASES = [
    ((1, 1, 1, 2), 1.0),
    ((2, 3, 5, 10), 1.5),
    ((1, 7, 7, 200), 1.0),
    ((1, 14, 14, 48), 2.0),
    ((3, 20, 13, 37), 0.5),
]


@pytest.fixture(autouse=True)
def _inference():
    if "avx2" not in cpu_kernel().instruction_sets:
        pytest.skip("this processor has no wide vectors")
    with torch.no_grad():
        yield


def make(shape, ssm_ratio=1.0):
    torch.manual_seed(0)
    block = FractalBlock(shape[3], ssm_ratio=ssm_ratio).eval()
    for weight in block.parameters():
        weight += 0.1 * torch.randn_like(weight)
    return block, torch.randn(shape) + 1


def assert_matches_the_layers(block, x, found):
    with using_backend("reference"):
        expected = copy.deepcopy(block).double()(x.double())
    tolerance = 3e-6 * expected.abs().max().item()
    torch.testing.assert_close(found.double(), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("instruction_set", ["avx2", "avx512"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_it_matches_the_layers_in_float64(monkeypatch, instruction_set, case):
    if instruction_set not in cpu_kernel().instruction_sets:
        pytest.skip(f"this processor has no {instruction_set}")
    monkeypatch.setenv("MMFRACTAL_CPU_ISA", instruction_set)
    block, x = make(*case)
    with poisoned_memory():
        found = run_fused(block, x.mT.contiguous().mT)
    assert_matches_the_layers(block, x, found)
    assert block(x).equal(found)


def test_gelu_holds_in_both_tails():
    block, x = make((1, 4, 4, 64))
    block.mlp.fc1.bias.copy_(torch.linspace(-30, 30, 256))
    assert_matches_the_layers(block, x, run_fused(block, x))


def test_neither_the_threads_nor_the_batch_change_a_bit():
    (block, x), before = make(*CASES[-1]), torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        expected = run_fused(block, x)
        for threads in (2, 5):  # each with panels of its own, then all on one panel
            torch.set_num_threads(threads)
            assert run_fused(block, x).equal(expected)
        assert run_fused(block, x[1:2]).equal(expected[1:2])
    finally:
        torch.set_num_threads(before)


def test_a_nan_stays_in_its_image():
    block, x = make(*CASES[1])
    x[0, 2, 4, 3] = torch.nan
    y = run_fused(block, x)
    assert y[0, 2, 4].isnan().all()
    assert y[1].isfinite().all()


class Wrapped(torch.Tensor):
    """As quantising and sharding libraries wrap weights."""


@pytest.mark.parametrize(
    "customise",
    [
        lambda block: block.mlp.fc1.register_forward_hook(lambda _, __, y: 2 * y),
        lambda block: block.mixer.register_forward_pre_hook(lambda _, x: -x[0]),
        lambda block: block.mixer.conv.register_forward_hook(lambda _, __, y: -y),
        lambda block: setattr(block.mlp, "act", nn.ReLU()),
        lambda block: setattr(block.mlp, "act", nn.GELU("tanh").eval()),
        lambda block: setattr(block.mlp.fc2, "bias", None),
        lambda block: setattr(block.mixer, "out_proj", nn.Linear(10, 10).eval()),
        lambda block: setattr(block.norm2, "forward", lambda x: x),
    ],
)
def test_a_customised_block_runs_its_layers(customise):
    block, x = make((2, 3, 5, 10))
    customise(block)
    assert_matches_the_layers(block, x, block(x))


def test_wrapped_weights_never_reach_the_library():
    block, x = make((2, 3, 5, 10))
    block.mlp.fc1.weight = nn.Parameter(block.mlp.fc1.weight.as_subclass(Wrapped))
    assert not can_fuse(block, x)
    graphs = []
    torch.compile(block, backend=lambda graph, _: graphs.append(graph) or graph)(x)
    assert graphs and not any("after_scan" in graph.code for graph in graphs)


def test_a_wrong_width_never_reaches_the_library():
    block, x = make((2, 3, 5, 10))
    with pytest.raises(ValueError, match=r"Expected float32 of shape \(2, 3, 5, 10\)"):
        block(x[..., 1:])


def test_a_hook_on_the_convolution_sees_it_before_its_activation():
    (block, x), seen = make((2, 3, 5, 10)), []
    expected = block.mixer(x)
    block.mixer.conv.register_forward_hook(lambda _, __, y: seen.append(y.min()))
    torch.testing.assert_close(block.mixer(x), expected)
    assert seen[0] < -0.279  # SiLU's least value


def test_a_compiled_block_takes_the_fused_path_and_an_exported_one_does_not():
    (block, x), graphs = make((2, 3, 5, 10)), []
    torch.compiler.reset()
    compiled = torch.compile(block, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
    assert_matches_the_layers(block, x, compiled(x))
    if hasattr(torch.compiler, "is_exporting"):
        assert "before_scan" in graphs[0].code and "after_scan" in graphs[0].code
    for strict in (False, True):
        assert "after_scan" not in torch.export.export(block, (x,), strict=strict).graph_module.code
