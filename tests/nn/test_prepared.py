"""Inference from prepared weights on a CPU, in float32 and in int8."""

import copy
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import torch
from torch import nn

from mmfractal.errors import UserError
from mmfractal.nn import FractalMamba, Vim, prepared_weights
from mmfractal.nn.prepared import prepared_copy
from mmfractal.ops import using_backend
from mmfractal.ops.backends import cpu_kernel

VMAMBA = {"curve": "raster", "fhsc": None, "rope": None, "d_state": 1}


@pytest.fixture(autouse=True)
def inference():
    if "avx2" not in cpu_kernel().instruction_sets:
        pytest.skip("this processor lacks AVX2")
    threads = torch.get_num_threads()
    with torch.no_grad():
        yield
    torch.set_num_threads(threads)


def backbone(width=20, ssm_ratio=1.0, **options):
    torch.manual_seed(0)
    arch = {"embed_dims": width, "depths": (1, 2, 1), "ssm_ratio": ssm_ratio}
    model = FractalMamba(arch, out_indices=(0, 2), **options).eval()
    for weight in model.parameters():  # so that no bias, gate or branch is negligible
        weight.add_(0.1 * torch.randn_like(weight))
    return model


@pytest.mark.parametrize("instruction_set", ["avx2", "avx512"])
@pytest.mark.parametrize(
    ("precision", "least", "most"), [("float32", 0, 1e-5), ("int8", 1e-3, 0.05)]
)
@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({}, (2, 3, 61, 45)),
        ({"width": 6, "in_channels": 1}, (1, 1, 1, 1)),
        ({"width": 50, "in_channels": 13, "ssm_ratio": 2.0, **VMAMBA}, (3, 13, 18, 34)),
    ],
)
def test_the_maps_are_those_of_the_layers_in_float64(
    monkeypatch, instruction_set, precision, least, most, options, shape
):
    if instruction_set not in cpu_kernel().instruction_sets:
        pytest.skip(f"this processor lacks {instruction_set}")
    monkeypatch.setenv("MMFRACTAL_CPU_ISA", instruction_set)
    model, images = backbone(**options), torch.randn(shape)
    with prepared_weights(model, precision):
        assert prepared_copy(model, images) is not None
        found = model(images)
    monkeypatch.setenv("MMFRACTAL_BACKEND", "reference")
    for ours, exact in zip(found, copy.deepcopy(model).double()(images.double()), strict=True):
        assert ours.shape == exact.shape and ours.is_contiguous()
        assert least <= (ours - exact).norm() / exact.norm() < most


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_no_bit_depends_on_the_batch_the_threads_or_vnni(monkeypatch, precision):
    model, images = backbone(width=36), torch.randn(5, 3, 50, 70)
    with prepared_weights(model, precision):
        expected = model(images)
    for threads, vnni in ((1, "0"), (2, "1"), (3, "0"), (7, "1")):
        torch.set_num_threads(threads)
        monkeypatch.setenv("MMFRACTAL_CPU_VNNI", vnni)
        with prepared_weights(model, precision):
            for part in (slice(5), slice(0, 1), slice(3, 4), slice(1, 3), slice(0)):
                assert all(
                    a.equal(b[part]) for a, b in zip(model(images[part]), expected, strict=True)
                )


def test_results_outlive_later_calls_also_from_other_threads():
    model, batches = backbone(), torch.randn(12, 1, 3, 40, 40)
    with prepared_weights(model, "int8"):
        expected = [model(images)[0].clone() for images in batches]
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(torch.inference_mode()(model), batches))
    assert all(a[0].equal(b) for a, b in zip(found, expected, strict=True))


def test_int8_lasts_as_long_as_its_context():
    model, images = backbone(), torch.randn(1, 3, 20, 20)
    with prepared_weights(model):
        exact = model(images)[1]
        with prepared_weights(model, "int8"):
            rough = model(images)[1]
            with prepared_weights(model):
                assert model(images)[1].equal(rough)
        assert model(images)[1].equal(exact) and not rough.equal(exact)
    assert prepared_copy(model, images) is None


@pytest.mark.parametrize(
    "customise",
    [
        lambda model: model.stages[1][0].mlp.register_forward_hook(lambda *given: 2 * given[2]),
        lambda model: setattr(model.downsamples[0].conv, "stride", (1, 1)),
        lambda model: model.stem.append(nn.ReLU()),
    ],
)
def test_a_customised_backbone_runs_its_layers_and_has_no_int8(customise):
    model, images = backbone(), torch.randn(1, 3, 20, 20)
    customise(model)
    expected = model(images)[1]
    with prepared_weights(model):
        assert model(images)[1].equal(expected)
    with pytest.raises(UserError, match="changed layer"), prepared_weights(model, "int8"):
        pass


def test_int8_is_never_silently_left_out(monkeypatch):
    model, images = backbone(), torch.randn(1, 3, 20, 20)
    for context in (torch.enable_grad(), torch.autocast("cpu")):
        with prepared_weights(model, "int8"), context, pytest.raises(UserError, match="no_grad"):
            model(images)
    with prepared_weights(model, "int8"), pytest.raises(UserError, match="compiled"):
        torch.compile(model, backend="eager")(images)
    with torch.device("meta"):
        others = ((Vim(), "Vim has no"), (FractalMamba("nano").eval(), "is on meta"))
    for other, reason in others:
        with pytest.raises(UserError, match=reason), prepared_weights(other, "int8"):
            pass
    with pytest.raises(UserError, match="float32, int8"), prepared_weights(model, "int4"):
        pass
    monkeypatch.setenv("MMFRACTAL_CPU_ISA", "baseline")
    with pytest.raises(UserError, match="AVX2"), prepared_weights(model, "int8"):
        pass


def test_the_streams_have_no_int8():
    model, images = backbone(), torch.randn(1, 3, 20, 20)
    with prepared_weights(model, "int8"), pytest.raises(UserError, match="streams"):
        next(model.streams(images))


@pytest.mark.slow
def test_a_graph_from_before_or_after_int8_knows_the_difference():
    model, images = FractalMamba({"embed_dims": 4, "depths": (1,)}, 3, 0), torch.ones(1, 3, 4, 4)
    torch.compiler.reset()
    compiled = torch.compile(model.eval(), backend="eager")
    expected = compiled(images)[0]
    with prepared_weights(model, "int8"), pytest.raises(UserError, match="compiled"):
        compiled(images)
    assert compiled(images)[0].equal(expected)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.load_state_dict({k: 0.9 * v for k, v in model.state_dict().items()}),
        lambda model: model.stages[0][0].mlp.register_forward_hook(lambda *given: 2 * given[2]),
        lambda model: nn.utils.vector_to_parameters(torch.randn(10**5) / 9, model.parameters()),
    ],
    ids=["loaded", "hooked", "moved"],
)
def test_a_copy_follows_later_changes(change):
    """As a hook of ``mmfractal test`` may make, whose author has not asked for a copy."""
    model, images = backbone(width=8), torch.randn(1, 3, 20, 20)
    with prepared_weights(model):
        first = prepared_copy(model, images)
        assert prepared_copy(model, images) is first is not None
        change(model)
        found = model(images)
    torch.testing.assert_close(found, model(images), rtol=0, atol=1e-4)


def test_a_copy_serves_only_its_back_end():
    model, images = backbone(), torch.randn(1, 3, 20, 20)
    with prepared_weights(model):
        model(images)
        with using_backend("reference"):
            assert prepared_copy(model, images) is None
        assert prepared_copy(model, images) is not None


def test_weights_elsewhere_are_left_to_the_layers():
    model, images = backbone(), torch.randn(1, 3, 20, 20)
    model.stages[1].to("meta")
    with prepared_weights(model):
        assert prepared_copy(model, images) is None


def test_contexts_may_end_in_any_order():
    """As those of a server's threads do."""
    model, images = backbone(), torch.randn(1, 3, 20, 20)
    with ExitStack() as first, ExitStack() as second:
        first.enter_context(prepared_weights(model))
        second.enter_context(prepared_weights(model))
        first.close()
        assert prepared_copy(model, images) is not None
    assert prepared_copy(model, images) is None
