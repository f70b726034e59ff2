"""Inference from prepared weights, in the emulator and on fake CUDA tensors."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from mmfractal.nn import FractalMamba, prepared_weights
from mmfractal.nn.prepared import prepared_copy
from mmfractal.ops import rotation, routes
from mmfractal.ops.gpu_layers import add_and_normalise, filter_and_gate
from mmfractal.ops.gpu_tables import order_on_gpu, phases_on_gpu
from mmfractal.utils import sources
from tests.gpu import launches

CPU = torch.device("cpu")


@pytest.fixture
def model():
    with torch.no_grad():
        yield FractalMamba({"embed_dims": 8, "depths": (1, 1)}, out_indices=1).eval()


@pytest.fixture
def images():
    return torch.randn(1, 3, 12, 9)


def test_tiny_keeps_within_its_launches_and_bytes(kernel):
    counts = launches.count(kernel)
    assert counts.launches.total() <= 260 and counts.synchronisations == 0
    assert counts.gigabytes_outside_scan <= 3.5
    # Three launches for each scan, and two more where the first stages are cut into chunks.
    assert counts.launches["mixer_scan"] == 14 * 3 + 4 * 2
    assert not {"cat", "exp", "native_layer_norm"} & counts.launches.keys()


def test_the_count_of_a_product_and_of_a_wait(kernel):
    x = torch.ones(3, 5)
    with launches.Counting(kernel) as counting:
        (x @ x.T)[0, 0].item()
    assert counting.counts == launches.Counts({"mm": 1}, {"mm": 4 * (15 + 15 + 9)}, 1)


def test_weights_are_copied_on_request_only_and_for_no_longer(kernel, model, images):
    assert prepared_copy(model, images) is None
    with prepared_weights(model):
        (before,) = model(images)
        with prepared_weights(nn.Sequential(model)):
            pass
        model.out_norms["1"].weight.data.mul_(2)  # as MMEngine's EMA does
        assert model(images)[0].equal(before)
    (after,) = model(images)
    assert not after.allclose(before, atol=0.1)
    with prepared_weights(model):
        torch.testing.assert_close(model(images)[0], after)


@pytest.mark.parametrize(
    "customise",
    [
        lambda model: model.train(),
        lambda model: model.stem.append(nn.ReLU()),
        lambda model: model.stem[0].conv.register_forward_hook(print),
        lambda model: model.stages[1].register_forward_hook(print),
        lambda model: model.stages[1][0].register_forward_hook(print),
        lambda model: model.stages[0][0].mixer.scan.register_forward_hook(print),
        lambda model: setattr(model.stages[0][0].mlp, "act", nn.ReLU()),
        lambda model: setattr(model.downsamples[0].conv, "padding_mode", "reflect"),
        lambda model: model.out_norms["1"].register_forward_hook(print),
        lambda model: model.half(),
    ],
)
def test_a_customised_backbone_runs_its_layers(kernel, model, images, customise):
    with prepared_weights(model):
        assert prepared_copy(model, images) is not None
    customise(model)
    with prepared_weights(model):
        assert prepared_copy(model, images) is None


def test_gradients_still_reach_the_weights(kernel, model, images):
    with prepared_weights(model), torch.enable_grad():
        model(images)[0].square().sum().backward()
    assert model.stem[0].conv.weight.grad.any()


def test_the_tanh_form_of_gelu_errs_less_than_a_bfloat16_input():
    x = torch.linspace(-6, 6, 100_001, dtype=torch.float64)
    in_epilogue, apart = F.gelu(x, approximate="tanh"), F.gelu(x.bfloat16().double())
    errors = [(y.bfloat16() - F.gelu(x)).abs() for y in (in_epilogue, apart)]
    assert errors[0].max() <= errors[1].max() and errors[0].norm() <= errors[1].norm()


def test_wrong_sizes_never_reach_the_library(kernel):
    x = torch.randn(1, 3, 3, 8)
    for call in (
        lambda: filter_and_gate(x, torch.randn(3, 3, 6)),
        lambda: filter_and_gate(x.transpose(1, 2), torch.randn(3, 3, 8)),
        lambda: add_and_normalise(x, x[:, :2], torch.randn(2, 8), 1e-5, x.dtype),
        lambda: add_and_normalise(x, x.half(), torch.randn(2, 8), 1e-5, torch.bfloat16),
        lambda: add_and_normalise(x, None, torch.randn(1, 8), 1e-5, x.dtype),
    ):
        with pytest.raises(ValueError, match="Expected a contiguous"):
            call()
    with pytest.raises(RuntimeError, match="even number"):
        filter_and_gate(torch.randn(1, 3, 3, 7), torch.randn(3, 3, 7))
    assert kernel.controls.launches == 0


def test_a_new_shape_builds_no_large_table_on_the_host(kernel, monkeypatch):
    for tables in (routes._orders, rotation._phases):
        monkeypatch.setattr(tables, "_build", None)
    launches.new_shape_milliseconds(kernel, shapes=1)
    assert kernel.controls.launches == 4 * 2


def test_other_curves_and_the_portable_back_end_take_the_hosts_tables(kernel, monkeypatch):
    assert order_on_gpu(CPU, "coil", 3, 3) is None
    assert phases_on_gpu(CPU, "fractal", "hilbert", 3, 3, 6, torch.float64) is None
    monkeypatch.setenv("MMFRACTAL_BACKEND", "portable")
    assert order_on_gpu(CPU, "hilbert", 3, 3) is None


@pytest.mark.parametrize("module", sources.DIGESTS)
def test_no_copy_or_table_of_the_gpu_hides_an_edit(kernel, model, images, monkeypatch, module):
    monkeypatch.setattr(sources, "EDITED", {module: "other"})
    with prepared_weights(model):
        is_copied = prepared_copy(model, images) is not None
    has_tables = order_on_gpu(CPU, "hilbert", 3, 3) is not None
    is_of_tables = "geometry" in module or "routes" in module
    assert (is_copied, has_tables) == (is_of_tables, not is_of_tables)
