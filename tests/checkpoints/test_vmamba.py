import re

import numpy as np
import pytest
import torch

from mmfractal.apis import convert_vmamba, load_model
from mmfractal.errors import UserError
from mmfractal.models import FractalMamba

from ..commands import open_checkpoint, refusal, run
from .test_format import Payload


def vmamba_weights(width=8, depths=(1, 2, 1, 1), ratio=1, classes=5):
    """Random tensors with the names and shapes of VMamba v2."""
    shapes = {}

    def layer(name, *shape):
        shapes.update({f"{name}.weight": shape, f"{name}.bias": shape[:1]})

    layer("patch_embed.0", width // 2, 3, 3, 3)
    layer("patch_embed.2", width // 2)
    layer("patch_embed.5", width, width // 2, 3, 3)
    layer("patch_embed.7", width)
    for stage, depth in enumerate(depths):
        d = width << stage
        inner, rank = ratio * d, -(-d // 16)
        for block in (f"layers.{stage}.blocks.{index}" for index in range(depth)):
            layer(f"{block}.norm", d)
            layer(f"{block}.norm2", d)
            layer(f"{block}.op.out_norm", inner)
            layer(f"{block}.mlp.fc1", 4 * d, d)
            layer(f"{block}.mlp.fc2", d, 4 * d)
            mixer = {
                "in_proj.weight": (inner, d),
                "out_proj.weight": (d, inner),
                "conv2d.weight": (inner, 1, 3, 3),
                "x_proj_weight": (4, rank + 2, inner),
                "dt_projs_weight": (4, inner, rank),
                "dt_projs_bias": (4, inner),
                "A_logs": (4 * inner, 1),
                "Ds": (4 * inner,),
            }
            shapes.update({f"{block}.op.{name}": shape for name, shape in mixer.items()})
        if stage < len(depths) - 1:
            layer(f"layers.{stage}.downsample.1", 2 * d, d, 3, 3)
            layer(f"layers.{stage}.downsample.3", 2 * d)
    layer("classifier.norm", d)
    layer("classifier.head", classes, d)
    return {name: torch.randn(shape) / 4 for name, shape in shapes.items()}


def converted(folder, content, **options):
    torch.save(content, folder / "in.pth")
    convert_vmamba(folder / "in.pth", folder / "out.pth", **options)
    return open_checkpoint(folder / "out.pth")["state_dict"]


@pytest.fixture
def reference(shared, tmp_path):
    run("convert", "vmamba", shared / "vectors/vmamba/checkpoint.pth", tmp_path / "out.pth")
    arrays = np.load(shared / "vectors/vmamba/expected.npz")
    return tmp_path / "out.pth", {name: torch.from_numpy(array) for name, array in arrays.items()}


def test_the_import_gives_the_outputs_of_the_authors_code(reference, monkeypatch):
    """The stored maps reach 8, and are themselves 8e-6 from exact. So two float32 runs may differ
    by more than 1e-5, and the maps are compared element by element in float64."""
    path, expected = reference
    model, found = load_model(path), {"input": expected["input"]}
    for index, stage in enumerate(model.backbone.stages):
        stage.register_forward_hook(
            lambda _, __, x, key=f"stage{index}": found.update({key: x.permute(0, 3, 1, 2)})
        )
    torch.testing.assert_close(model(expected["input"]), expected["logits"], rtol=0, atol=1e-5)
    assert all((x - expected[name]).norm() <= 1e-5 * x.norm() for name, x in found.items())
    monkeypatch.setenv("MMFRACTAL_BACKEND", "reference")
    found["logits"] = model.double()(expected["input"].double())
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-5, check_dtype=False)


def test_expanding_the_state_keeps_the_logits(reference):
    path, expected = reference
    model = load_model(path)
    start = {"arch": model.backbone.arch, "init_cfg": {"type": "Pretrained", "checkpoint": path}}
    model.backbone = FractalMamba(curve="raster", rope=None, **start)
    model.backbone.init_weights()
    assert model.backbone.stages[0][0].mixer.factor_weight.shape[1] == 12
    torch.testing.assert_close(model(expected["input"]), expected["logits"], rtol=0, atol=1e-5)


def test_the_import_serves_as_pretrained_weights(segmentor, tmp_path, capsys):
    converted(tmp_path, {"model": vmamba_weights(depths=(1, 1, 1, 1))})
    arguments = ("--work-dir", tmp_path, "--max-steps", 1, "--pretrained", tmp_path / "out.pth")
    run("train", segmentor.config, *arguments)
    assert "state 1 expanded to 6; gamma starts at 0; a warm start" in capsys.readouterr().out


@pytest.mark.parametrize(("width", "depths", "ratio"), [(8, (2, 1, 11, 1), 2), (20, (1, 3), 1)])
def test_the_architecture_is_read_from_the_tensors(tmp_path, width, depths, ratio):
    converted(tmp_path, {"model": vmamba_weights(width, depths, ratio)})
    model = load_model(tmp_path / "out.pth")
    assert model.backbone.arch == {"embed_dims": width, "depths": depths, "ssm_ratio": ratio}
    assert model(torch.randn(1, 3, 32, 32)).shape == (1, 5)


def test_legacy_names_and_convolution_shapes_give_the_same_model(tmp_path):
    weights, legacy = vmamba_weights(), {}
    for name, tensor in weights.items():
        is_linear = re.search(r"(_proj|fc\d)\.weight", name)
        name = re.sub(r"(blocks\.\d+)\.norm\.", r"\1.ln_1.", name)
        name = name.replace(".op.", ".self_attention.").replace("classifier.", "")
        name = name.replace("embed.0", "embed.proj").replace("embed.2", "embed.norm")
        legacy[name] = tensor[..., None, None] if is_linear else tensor
    expected = converted(tmp_path, {"model": weights})
    torch.testing.assert_close(converted(tmp_path, {"model": legacy}), expected, rtol=0, atol=0)


def test_a_training_checkpoint_gives_model_or_model_ema_and_runs_nothing(tmp_path):
    content = {"model": vmamba_weights(), "model_ema": vmamba_weights()}
    content["config"] = Payload(tmp_path / "ran")
    for key, ema in (("model", False), ("model_ema", True)):
        head = converted(tmp_path, content, ema=ema)["head.fc.weight"]
        assert torch.equal(head, content[key]["classifier.head.weight"])
    assert not (tmp_path / "ran").exists()


def test_v0_is_refused(tmp_path, capsys):
    weights = {k: v for k, v in vmamba_weights().items() if not re.match(r"patch_embed\.[57]", k)}
    weights["patch_embed.0.weight"] = torch.zeros(8, 3, 4, 4)
    torch.save({"model": weights}, tmp_path / "in.pth")
    assert "v0" in refusal(capsys, "convert", "vmamba", tmp_path / "in.pth", tmp_path / "out.pth")
    assert not (tmp_path / "out.pth").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"layers.1.blocks.1.mlp.fc1.bias": None}, r"stages\.1\.1\.mlp\.fc1\.bias is missing"),
        ({"layers.0.blocks.0.op.in_proj.weight": torch.zeros(16, 8)}, r"is \(16, 8\), not"),
        ({"layers.0.blocks.0.op.conv2d.bias": torch.zeros(8)}, "bias is unknown"),
        ({"classifier.head.weight": None}, "not a whole VMamba v2 classifier"),
    ],
)
def test_other_models_are_refused(tmp_path, change, cause):
    weights = {k: v for k, v in (vmamba_weights() | change).items() if v is not None}
    with pytest.raises(UserError, match=cause):
        converted(tmp_path, {"model": weights})


def test_the_input_is_never_overwritten_and_a_missing_ema_is_named(tmp_path):
    with pytest.raises(UserError, match="no 'model_ema' entry"):
        converted(tmp_path, {"model": vmamba_weights()}, ema=True)
    with pytest.raises(UserError, match="would replace"):
        convert_vmamba(tmp_path / "in.pth", tmp_path / "in.pth")
