import subprocess
import sys

import pytest
import torch

from mmfractal.nn import FractalMamba

SMALL = {"embed_dims": 8, "depths": (1, 1, 2, 1)}


def small_backbone(**options):
    torch.manual_seed(0)
    model = FractalMamba(SMALL, **options)
    # At its initial values the scan hardly affects the output.
    for name, parameter in model.named_parameters():
        if name.endswith(("gamma", "step_bias")):
            parameter.data.fill_(0.5)
        elif name.endswith("proj.weight"):
            parameter.data *= 20
    return model


def gradients(model, images):
    torch.manual_seed(1)
    sum((x * torch.randn(x.shape)).sum() for x in model(images)).backward()
    return {name: p.grad for name, p in model.named_parameters()}


@pytest.mark.parametrize(
    ("arch", "expected"),
    [
        ("tiny", 30_456_438),
        ("micro", 11_444_977),
        ("nano", 6_975_026),
        # VMamba's 50,147,752 and 88,557,800, plus each block's gamma and 40 rows of B and C.
        ("small", 50_777_533),
        ("base", 89_397_501),
    ],
)
def test_parameter_count_with_a_1000_class_head(arch, expected):
    with torch.device("meta"):
        model = FractalMamba(arch)
    head = 1000 * (model.out_channels[-1] + 1)
    assert sum(p.numel() for p in model.parameters()) + head == expected


def test_trains_at_any_size_without_openmmlab():
    script = """
import sys
sys.modules.update(dict.fromkeys(["mmengine", "mmcv", "mmdet", "mmseg", "mmpretrain"]))
import mmfractal
assert "torch" not in sys.modules
import torch
from mmfractal.nn import FractalMamba
model = FractalMamba("nano", out_indices=(0, 1, 2, 3))
for height, width in (1, 1), (32, 32), (225, 223), (33, 1025), (800, 1333):
    model.zero_grad()
    features = model(torch.randn(1, 3, height, width))
    for stage, x in enumerate(features):
        stride = 4 << stage
        assert x.shape == (1, 48 << stage, -(-height // stride), -(-width // stride))
    sum((x * torch.randn_like(x)).mean() for x in features).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters())
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_backends_agree_on_the_whole_model(monkeypatch):
    images = torch.randn(2, 3, 37, 50)
    results = {}
    for backend in ("reference", "portable", "cpu"):
        monkeypatch.setenv("MMFRACTAL_BACKEND", backend)
        results[backend] = gradients(small_backbone(out_indices=(0, 3)), images)
    for backend in ("portable", "cpu"):
        for name, expected in results["reference"].items():
            assert (results[backend][name] - expected).norm() <= 1e-4 * expected.norm(), name


@pytest.mark.parametrize(
    "option",
    [
        *(
            {"curve": curve}
            for curve in ("raster", "local", "zigzag", "z_order", "coil", "meurthe")
        ),
        *({"fhsc": rule} for rule in ("random", "uniform", None)),
        *({"rope": mode} for mode in ("2d", "1d", None)),
    ],
    ids=str,
)
def test_each_switch_changes_the_output(option):
    images = torch.randn(1, 3, 64, 64)
    (default,), (changed,) = small_backbone()(images), small_backbone(**option)(images)
    assert (default - changed).abs().max() > 1e-3


@pytest.mark.parametrize(
    "options",
    [
        {"out_indices": (0, 1)},
        {"out_indices": -1, "with_cp": True},
        {"d_state": 16},
        {"d_state": 3, "rope": None},
        {"in_channels": 13},
    ],
    ids=str,
)
def test_every_parameter_gets_a_gradient(options):
    images = torch.randn(1, options.get("in_channels", 3), 32, 32)
    assert all(grad is not None for grad in gradients(small_backbone(**options), images).values())


def test_checkpointing_keeps_the_gradients():
    images = torch.randn(4, 3, 32, 32)
    plain, recomputed = (
        gradients(small_backbone(with_cp=with_cp, drop_path_rate=0.5), images)
        for with_cp in (False, True)
    )
    assert all(torch.equal(plain[name], recomputed[name]) for name in plain)


def test_frozen_stages():
    model = small_backbone(frozen_stages=1, out_indices=(1, 2), drop_path_rate=0.9).train()
    frozen = ("stem", "stages.0", "stages.1", "downsamples.0", "downsamples.1", "out_norms.1")
    for name, parameter in model.named_parameters():
        assert parameter.requires_grad != name.startswith(frozen), name
    images = torch.randn(8, 3, 32, 32)
    first, second = model(images), model(images)
    assert torch.equal(first[0], second[0]) and not torch.equal(first[1], second[1])


def test_drop_path_rises_linearly_and_keeps_the_mean():
    blocks = [block for stage in small_backbone(drop_path_rate=0.4).stages for block in stage]
    assert [block.residual.rate for block in blocks] == pytest.approx([0, 0.1, 0.2, 0.3, 0.4])
    output = blocks[-1].residual(torch.zeros(10_000, 1, 1, 1), torch.ones(10_000, 1, 1, 1))
    assert output.unique().tolist() == pytest.approx([0, 1 / 0.6])
    assert output.mean().item() == pytest.approx(1, abs=0.03)


def test_autocast_tracks_float32():
    model, images = small_backbone(), torch.randn(2, 3, 40, 40)
    with torch.autocast("cpu", torch.bfloat16):
        (low,) = model(images)
    (full,) = model(images)
    assert (low - full).norm() < 0.05 * full.norm()


def test_float16_survives_sums_beyond_its_range():
    model = small_backbone()
    mixer = model.stages[0][0].mixer
    mixer.D.data.fill_(6e4)
    mixer.in_proj.weight.data *= 100
    images = torch.randn(1, 3, 32, 32)
    (expected,) = model(images)
    (actual,) = model.half()(images.half())
    assert actual.dtype == torch.float16
    assert (actual - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arch": "huge"}, "huge.*tiny"),
        ({"arch": {"embed_dims": 8}}, "depths"),
        ({"curve": "spiral"}, "curve 'spiral'"),
        ({"fhsc": True}, "fhsc True"),
        ({"rope": "3d"}, "rope '3d'"),
        ({"d_state": 1}, "rope=None"),
        ({"out_indices": (4,)}, "0 to 3"),
        ({"frozen_stages": 4}, "-1 to 3"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        FractalMamba(**{"arch": SMALL, **options})
