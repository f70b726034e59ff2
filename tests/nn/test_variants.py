"""The method's variants: edge rules, values for each stage, mixers, and subclasses."""

import copy
from functools import partial

import pytest
import torch
from torch import nn

from mmfractal.errors import UserError
from mmfractal.geometry import hierarchy, register_edge_rule, skip_edges
from mmfractal.geometry.cache import forget_everywhere
from mmfractal.nn import FractalBlock, FractalMamba, FractalMixer
from mmfractal.ops import using_backend

ARCH = {"embed_dims": 8, "depths": (1, 1)}


@pytest.fixture(autouse=True)
def _leave_no_rule(monkeypatch):
    monkeypatch.setattr(hierarchy, "_RULES", dict(hierarchy._RULES))
    yield
    hierarchy.edge_pairs.cache_clear()
    forget_everywhere("mine")


def noisy(module):
    for weight in module.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    return module


def assert_is_the_reference(module, x):
    with using_backend("reference"):
        expected = copy.deepcopy(module).double()(x.double())
    for with_gradients in (True, False):
        with torch.set_grad_enabled(with_gradients):
            found = module.train(with_gradients)(x)
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, check_dtype=False)
    return found


@pytest.mark.parametrize("backend", ["portable", "cpu"])
def test_an_edge_rule_runs_on_each_back_end_and_again_when_replaced(backend):
    register_edge_rule("mine")(lambda length: [(0, step) for step in range(2, length, 3)])
    assert skip_edges(7, "mine").tolist() == [[0, 2], [0, 5]]
    block, x = noisy(FractalBlock(8, fhsc="mine")), torch.randn(1, 4, 5, 8)
    with using_backend(backend):
        first = assert_is_the_reference(block, x)
        register_edge_rule("mine")(skip_edges)
        second = block(x)
        block.mixer.fhsc = "hilbert"
        assert second.equal(block(x)) and not first.allclose(second, atol=1e-3)


@pytest.mark.parametrize("edges", [[(1, 6)], [(2, 2)], [(0, 3), (1, 3)], [(0.5, 2)], [1, 2], None])
def test_wrong_edges_never_reach_a_kernel(edges):
    register_edge_rule("mine")(lambda length: edges)
    with pytest.raises(UserError, match="'mine'"):
        FractalBlock(8, fhsc="mine")(torch.randn(1, 2, 3, 8))


def test_a_built_in_rule_stays():
    with pytest.raises(UserError, match="hilbert"):
        register_edge_rule("hilbert")


def test_each_stage_takes_its_own_values():
    options = {"curve": ["raster", "coil"], "fhsc": [None, "uniform"], "rope": ("2d", None)}
    model = FractalMamba(ARCH, out_indices=1, d_state=[4, 3], mlp_ratio=[1.5, 2], **options)
    built = [
        FractalBlock(8, curve="raster", fhsc=None, rope="2d", d_state=4, mlp_ratio=1.5),
        FractalBlock(16, curve="coil", fhsc="uniform", rope=None, d_state=3, mlp_ratio=2),
    ]
    assert [repr(stage[0]) for stage in model.stages] == list(map(repr, built))
    assert [stage[0].mlp.fc1.out_features for stage in model.stages] == [12, 32]
    assert_is_the_reference(noisy(model), torch.randn(1, 3, 20, 24))
    with pytest.raises(UserError, match="d_state"):
        FractalMamba(ARCH, out_indices=1, d_state=[6, 6, 6])


def test_a_mixer_gets_the_width_and_a_subclass_also_the_options():
    class Own(FractalMixer):
        pass

    mixers = [partial(Own, d_state=2), lambda dim: nn.Linear(dim, dim)]
    model = FractalMamba(ARCH, out_indices=1, curve="zigzag", mixer=mixers)
    first, second = (stage[0].mixer for stage in model.stages)
    assert (type(first), first.curve, first.d_state, second.in_features) == (Own, "zigzag", 2, 16)
    assert_is_the_reference(noisy(model), torch.randn(1, 3, 20, 24))
