import pytest
import torch
from torch._dynamo.backends.debugging import aot_eager

from mmfractal.nn import FractalMamba, Vim
from mmfractal.ops import rotation, routes

from .test_backbone import gradients


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setenv("MMFRACTAL_CPU_ISA", "baseline")  # so that all use PyTorch's products
    torch.compiler.reset()
    model = FractalMamba({"embed_dims": 8, "depths": (1, 1)}, out_indices=(0, 1))
    for block in (model.stages[0][0], model.stages[1][0]):
        block.mixer.gamma.data.fill_(0.5)
    return model


@pytest.mark.parametrize("with_cp", [False, True])
def test_one_graph_gives_the_gradients_of_eager(model, with_cp):
    model.stages[0][0].with_cp = with_cp
    images = torch.randn(2, 3, 24, 40)
    expected = gradients(model, images)
    model.zero_grad()
    model.compile(fullgraph=True, backend=aot_eager)
    torch.testing.assert_close(gradients(model, images), expected)


def test_an_exported_program_takes_any_size_and_gives_the_gradients_of_eager(model):
    free = torch.export.Dim.AUTO
    shapes = ({0: free, 2: free, 3: free},)
    program = torch.export.export(model, (torch.randn(2, 3, 40, 56),), dynamic_shapes=shapes)
    images = torch.randn(3, 3, 50, 33)
    expected = gradients(model, images)
    model.zero_grad()
    torch.testing.assert_close(gradients(program.module(), images), expected)


def test_fifty_shapes_need_two_graphs_and_a_bounded_cache():
    """Wide enough that no map is small, for which PyTorch would choose another convolution."""
    torch.compiler.reset()
    model, graphs = FractalMamba({"embed_dims": 32, "depths": (1, 1)}, out_indices=(0, 1)), []
    compiled = torch.compile(model, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
    with torch.no_grad():
        for index in range(50):
            images = torch.randn(1, 3, 96 + 4 * index, 333 - 5 * index)
            found = compiled(images)
        torch.testing.assert_close(found, model(images))
    assert len(graphs) == 2
    for cache in (routes._orders, routes._chunks, rotation._phases):
        assert 32 <= len(cache._recent[torch.device("cpu")]) <= 64


@pytest.mark.slow
def test_the_portable_back_end_and_vim_compile_whole(monkeypatch):
    torch.compiler.reset()
    small = FractalMamba({"embed_dims": 8, "depths": (1,)}, out_indices=0)
    vim = Vim(16, 1, img_size=32, curve="hilbert", fhsc="hilbert", rope="fractal")
    for backend, model in (("portable", small), ("cpu", vim)):
        monkeypatch.setenv("MMFRACTAL_BACKEND", backend)
        for side in (16, 32):
            images = torch.randn(1, 3, 32, side)
            found = torch.compile(model, fullgraph=True, backend="eager")(images)
            torch.testing.assert_close(found, model(images))
