import numpy as np
import pytest
import torch

from mmfractal.analysis import analyze_curve
from mmfractal.errors import UserError
from mmfractal.geometry import curve_order, curves, register_curve
from mmfractal.geometry.cache import forget_everywhere
from mmfractal.nn import FractalMamba, Vim
from mmfractal.ops import using_backend


@pytest.fixture(autouse=True)
def _leave_no_curve(monkeypatch):
    monkeypatch.setattr(curves, "_BUILDERS", dict(curves._BUILDERS))
    yield
    forget_everywhere("mine")


def snake(height, width):
    """The built-in ``zigzag``, written another way."""
    columns = list(range(width))
    return [row * width + c for row in range(height) for c in columns[:: (-1) ** row]]


def rows(height, width):
    return range(height * width)


def mamba(curve):
    torch.manual_seed(0)
    model = FractalMamba({"embed_dims": 8, "depths": (1,)}, out_indices=0, curve=curve)
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    return model


def vim(curve):
    torch.manual_seed(0)
    return Vim(8, 1, img_size=8, patch_size=4, curve=curve, fhsc="hilbert", rope="fractal")


def output_and_gradient(model):
    images = torch.randn(1, 3, 12, 20, generator=torch.Generator().manual_seed(0))
    (y,) = model(images.requires_grad_())
    return torch.cat([y.flatten(), torch.autograd.grad(y.cos().sum(), images)[0].flatten()])


@pytest.mark.parametrize(
    "kind",
    [list, torch.tensor, lambda x: np.array(x[::-1], np.uint8)[::-1], torch.IntTensor],
)
def test_an_order_may_be_a_list_a_tensor_or_an_array(kind):
    register_curve("mine")(lambda *grid: kind(snake(*grid)))
    order = curve_order("mine", 2, 3)
    assert (order.dtype, order.tolist()) == (torch.int64, [0, 1, 2, 5, 4, 3])


@pytest.mark.parametrize("backend", ["reference", "portable", "cpu"])
@pytest.mark.parametrize("host", [mamba, vim])
def test_it_runs_as_its_built_in_twin_and_again_when_replaced(host, backend):
    register_curve("mine")(snake)
    model = host("mine")
    with using_backend(backend):
        first = output_and_gradient(model)
        assert first.equal(output_and_gradient(host("zigzag")))
        register_curve("mine")(rows)
        second = output_and_gradient(model)
        assert second.equal(output_and_gradient(host("raster")))
    assert not torch.allclose(first, second)


@pytest.mark.slow
def test_a_compiled_model_follows_a_replaced_curve():
    register_curve("mine")(snake)
    model = torch.compile(vim("mine"), fullgraph=True, backend="eager")
    torch.testing.assert_close(output_and_gradient(model), output_and_gradient(vim("zigzag")))
    register_curve("mine")(rows)
    torch.testing.assert_close(output_and_gradient(model), output_and_gradient(vim("raster")))


def test_it_is_asked_once_for_each_grid_and_no_caller_can_spoil_it():
    asked = []
    register_curve("mine")(lambda *grid: asked.append(grid) or snake(*grid))
    for host in (mamba, vim, mamba):
        output_and_gradient(host("mine"))
    curve_order("mine", 3, 5).zero_()
    assert curve_order("mine", 3, 5).tolist() == snake(3, 5)
    assert sorted(asked) == [(3, 5), (5, 3)]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda h, w: [0, *range(h * w - 1)], "leaves out 14"),
        (lambda h, w: np.arange(h * w) + 2**32, "leaves out 0, 1"),
        (lambda h, w: np.arange(h * w) - 1, "leaves out 14"),
        (lambda h, w: torch.arange(h * w).float(), "dtype float32"),
        (lambda h, w: torch.arange(h * w).view(h, w), r"shape \(., .\)"),
        (lambda h, w: range(h * h), r"shape \((9|25),\)"),
        (lambda h, w: None, "is None"),
        (lambda h, w: [][h], "failed with IndexError"),
    ],
)
@pytest.mark.parametrize("host", [mamba, vim])
def test_a_wrong_order_is_refused(host, function, message):
    register_curve("mine")(function)
    with pytest.raises(UserError, match=f"'mine', on a .x. grid, .*{message}"):
        output_and_gradient(host("mine"))


def test_wrong_names_are_refused():
    with pytest.raises(UserError, match="built in"):
        register_curve("hilbert")
    with pytest.raises(UserError, match="needs a name"):
        register_curve(snake)
    with pytest.raises(UserError, match=r"Unknown curve 'mine'.*register_curve"):
        mamba("mine")


def test_it_can_be_analysed(tmp_path):
    register_curve("mine")(rows)
    distortion = analyze_curve(tmp_path, "mine")["distortion"]
    assert distortion["mine"] == distortion["raster"] != distortion["hilbert"]
