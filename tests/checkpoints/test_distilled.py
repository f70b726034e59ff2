"""``fractalmamba-tiny``: the package's tensors, joined with those of the teacher's file."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import mmfractal.timm_models  # noqa: F401
from mmfractal.apis import load_config, load_model
from mmfractal.checkpoints import read_checkpoint, write_checkpoint
from mmfractal.checkpoints.catalogue import CATALOGUE
from mmfractal.checkpoints.distilled import without_borrowed
from mmfractal.checkpoints.format import existing_checkpoint
from mmfractal.checkpoints.pretrained import load_pretrained
from mmfractal.checkpoints.timm_hub import load_timm_model
from mmfractal.errors import UserError
from mmfractal.nn import FractalMamba
from mmfractal.registry import MODELS

from ..commands import refusal, run
from .test_integrity import zero_some_bytes

NAME = "fractalmamba-tiny"


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))


@pytest.fixture
def original(classifier, tmp_path, monkeypatch):
    """A small model's weights take the name. Its teacher's file is ``teacher.safetensors``."""
    checkpoint = read_checkpoint(classifier.checkpoint)
    weights = checkpoint["state_dict"]
    theirs = {f"their.{name}": x for name, x in weights.items() if "fc" in name and x.ndim == 2}
    save_file(theirs, "teacher.safetensors")
    write_checkpoint(without_borrowed(checkpoint, theirs), tmp_path / "fitted.pt")
    digest = f"sha256:{hashlib.sha256(Path('teacher.safetensors').read_bytes()).hexdigest()}"
    entry = replace(CATALOGUE[NAME], fitted=tmp_path / "fitted.pt", digest=digest)
    monkeypatch.setitem(CATALOGUE, NAME, entry)
    return {
        name: x if f"their.{name}" in theirs else x.half().float() for name, x in weights.items()
    }


def test_the_name_joins_both_files_once(original, monkeypatch):
    asked = []
    monkeypatch.setattr(
        huggingface_hub,
        "hf_hub_download",
        lambda *names: asked.append(names) or "teacher.safetensors",
    )
    assert "head.fc.weight" not in torch.load("fitted.pt")["state_dict"]
    for _ in range(2):
        torch.testing.assert_close(dict(load_model(NAME).state_dict()), original, rtol=0, atol=0)
    assert asked == [("timm/swin_tiny_patch4_window7_224.ms_in1k", "model.safetensors")]


def test_a_joined_file_that_was_damaged_is_joined_again(original, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_: "teacher.safetensors")
    zero_some_bytes(existing_checkpoint(NAME))
    torch.testing.assert_close(read_checkpoint(NAME)["state_dict"], original, rtol=0, atol=0)


def test_without_a_network_the_named_place_serves_and_is_checked(original, monkeypatch, capsys):
    def offline(*names):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    run("weights", NAME, "--addresses")
    _, url, place = capsys.readouterr().out.split()
    message = refusal(capsys, "export", NAME, "--out", "out.pth")
    assert url in message and place in message
    Path(place).parent.mkdir(parents=True)
    Path(place).write_bytes(Path("teacher.safetensors").read_bytes()[:-1] + b"?")
    assert "sha256" in refusal(capsys, "export", NAME, "--out", "out.pth")
    Path("teacher.safetensors").replace(place)
    torch.testing.assert_close(read_checkpoint(NAME)["state_dict"], original, rtol=0, atol=0)


def test_without_a_network_a_timm_model_names_its_place_too(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=r"timm/test_resnet\.r160_in1k/resolve") as refused:
        load_timm_model("timm:test_resnet.r160_in1k", cache_dir="empty")
    place = Path(str(refused.value).split()[-1].removesuffix("."))
    place.parent.mkdir(parents=True)
    save_file(weights := timm.create_model("test_resnet").state_dict(), place)
    torch.testing.assert_close(load_timm_model("timm:test_resnet.r160_in1k").state_dict(), weights)


def test_the_name_warm_starts_another_curve(original, classifier, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_: "teacher.safetensors")
    options = load_config(classifier.config).model.backbone | {"curve": "raster"}
    for source in (NAME, existing_checkpoint(NAME)):
        assert "hilbert -> raster" in load_pretrained(MODELS.build(options), source)


def test_the_package_holds_the_papers_tiny_without_the_teachers_tensors():
    file = CATALOGUE[NAME].fitted
    assert file.stat().st_size <= 30e6
    packed = torch.load(file, weights_only=True)
    with torch.device("meta"):
        paper, swin = FractalMamba("tiny"), timm.create_model("swin_tiny_patch4_window7_224")
    theirs = swin.state_dict()
    shapes = {name: x.shape for name, x in packed["state_dict"].items()}
    shapes |= {ours: theirs[name].shape for ours, name in packed["borrowed"].items()}
    expected = {name: x.shape for name, x in paper.state_dict(prefix="backbone.").items()}
    assert shapes == expected | {"head.fc.weight": (1000, 768), "head.fc.bias": (1000,)}
    assert paper.variant.items() <= packed["config"]["model"]["backbone"].items()
    assert sum("mlp.fc" in name and name.endswith("weight") for name in packed["borrowed"]) == 24


@pytest.mark.slow
def test_the_real_weights_name_photos_in_each_precision_and_through_timm(shared):
    root = shared / "data/imagenette2-160/val"
    photos = [sorted((root / folder).iterdir())[0] for folder in ("n01440764", "n03888257")]
    run("predict", NAME, *photos, "--out", "results")
    records = json.loads(Path("results/predictions.json").read_text())
    assert [record["class"].partition(",")[0] for record in records] == ["tench", "parachute"]

    model = timm.create_model("fractalmamba_tiny", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = torch.stack([prepare(Image.open(photo).convert("RGB")) for photo in photos])
    with torch.no_grad():
        assert model(images).argmax(1).tolist() == [0, 701]
        assert model.bfloat16()(images.bfloat16()).argmax(1).tolist() == [0, 701]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "mask-rcnn_fractalmamba-tiny_fpn_8xb2-1x_coco",
        "upernet_fractalmamba-tiny_8xb2-160k_ade20k-512x512",
        "fractalmamba-tiny_8xb2-20k_levir-cd-plus-256x256",
    ],
)
def test_the_papers_backbones_take_the_real_weights(name):
    start = {"type": "Pretrained", "checkpoint": NAME}
    backbone = MODELS.build(load_config(name).model.backbone | {"init_cfg": start})
    backbone.init_weights()
    stored = read_checkpoint(NAME)["state_dict"]
    for key, tensor in backbone.stages.state_dict(prefix="backbone.stages.").items():
        assert torch.equal(tensor, stored[key])
