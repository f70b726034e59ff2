"""``export --out FOLDER``, and those who open what it writes."""

import json
import math
import shutil
import subprocess
import sys

import huggingface_hub
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file

import mmfractal.timm_models  # noqa: F401
from mmfractal.apis import evaluate, export, load_config, load_model, predict
from mmfractal.checkpoints import read_checkpoint
from mmfractal.errors import UserError

from .. import synthetic
from ..commands import derive_config, open_checkpoint, refusal, run

IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def folder(classifier, tmp_path):
    run("export", classifier.work_dir, "--out", "model-v1.0")
    return tmp_path / "model-v1.0"


@pytest.fixture
def in_hub_cache(tmp_path, monkeypatch):
    """Puts a folder where the hub's client keeps me/mine, and keeps that client offline."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    def put(folder):
        repository, commit = tmp_path / "cache/models--me--mine", "0" * 40
        shutil.copytree(folder, repository / "blobs")
        for name in ("refs", f"snapshots/{commit}"):
            (repository / name).mkdir(parents=True)
        (repository / "refs/main").write_text(commit)
        for file in list((repository / "blobs").iterdir()):
            blob = file.rename(file.with_name(file.name.encode().hex()))
            (repository / "snapshots" / commit / file.name).symlink_to(blob)
        return "hf-hub:me/mine"

    return put


def assert_same_checkpoint(first, second):
    first, second = read_checkpoint(first), read_checkpoint(second)
    tensors = [(c.pop("state_dict"), c["meta"].pop("trained_on", None)) for c in (first, second)]
    torch.testing.assert_close(*tensors, rtol=0, atol=0)
    assert [repr(first[key]) for key in second] == [repr(part) for part in second.values()]


def test_a_folder_predicts_as_its_run_and_names_no_place(task, tmp_path):
    export(task.work_dir, "model")
    export(task.work_dir, "slim.pth")
    assert_same_checkpoint("model", "slim.pth")
    files = {path.name: path.read_bytes() for path in tmp_path.glob("model/[!.]*")}
    assert files.keys() == {"README.md", "config.json", "model.safetensors"}
    assert not any(str(task.data.parent).encode() in content for content in files.values())
    photo = synthetic.noise(48, 64)
    found = [predict(load_model(m), photo, score_threshold=0) for m in ("model", task.checkpoint)]
    torch.testing.assert_close(*([r.pop("class_map", 0) for r in records] for records in found))
    assert found[0] == found[1]


def test_a_change_detector_is_published(change_checkpoint, tmp_path):
    export(change_checkpoint, "model")
    export(change_checkpoint, "slim.pth")
    assert_same_checkpoint("model", "slim.pth")
    assert "predict MODEL BEFORE AFTER" in (tmp_path / "model/README.md").read_text()


def test_what_json_lacks_survives_in_valid_json(classifier, tmp_path):
    checkpoint = open_checkpoint(classifier.checkpoint)
    checkpoint["config"]["imagery"] = {"no_data": math.nan, "bands": (3, "B2")}
    checkpoint["meta"]["dataset_meta"] |= {"label_map": {1: 0}, "classes": ["é", "\udcff", "a\nb"]}
    checkpoint["meta"]["trained_on"] = torch.tensor([-(2**63), 2**63 - 1])
    torch.save(checkpoint, "odd.pth")
    export("odd.pth", "model")
    export("odd.pth", "slim.pth")
    assert_same_checkpoint("model", "slim.pth")
    json.loads((tmp_path / "model/config.json").read_bytes(), parse_constant=pytest.fail)


def test_the_card_has_the_scores_of_these_weights_only(classifier, tmp_path):
    work_dir = shutil.copytree(classifier.work_dir, tmp_path / "run")
    scores = evaluate(load_config(classifier.config), work_dir)  # logs into work_dirs
    top1 = scores["accuracy/top1"]
    found = export(work_dir, "model")["scores"]
    assert {place: s["accuracy/top1"] for place, s in found.items()} == {
        "Validation, 9 samples": top1,
        "Test, 9 samples": top1,
    }
    card = huggingface_hub.ModelCard.load(tmp_path / "model/README.md")
    assert card.data.pipeline_tag == "image-classification"
    for text in (f"| Test, 9 samples | accuracy/top1 | {top1:.4g} |", "1 bee", "123.675", "crop"):
        assert text in card.text
    other = open_checkpoint(classifier.checkpoint)
    other["state_dict"]["head.fc.bias"] += 1
    torch.save(other, work_dir / "other.pth")
    assert export(work_dir / "other.pth", "model")["scores"] == {}
    assert "top1" not in (tmp_path / "model/README.md").read_text()


def test_the_hubs_name_opens_here_and_in_timm(classifier, folder, in_hub_cache):
    name, expected = in_hub_cache(folder), load_model(classifier.checkpoint)(IMAGES)
    for model in (load_model(name), timm.create_model(name, pretrained=True).eval()):
        torch.testing.assert_close(model(IMAGES), expected)
    with pytest.raises(UserError, match="me/other"):
        load_model("hf-hub:me/other")


def timms_scores(folder, photo):
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    scores = model(transform(Image.fromarray(photo))[None])[0].softmax(0).tolist()
    return dict(zip(model.pretrained_cfg["label_names"], scores, strict=True))


def our_scores(checkpoint, photo):
    return {e["class"]: e["score"] for e in predict(load_model(checkpoint), photo)[0]["top"]}


def test_timm_prepares_and_scores_a_photo_as_predict_does(classifier, folder):
    photo = synthetic.noise(60, 90)
    expected = our_scores(classifier.checkpoint, photo)
    assert timms_scores(folder, photo) == pytest.approx(expected, abs=1e-6)


def untrained_classifier(name, size, framing="pad", **head):
    from mmengine.registry import MODELS

    backbone = {"type": "mmfractal.TimmBackbone", "model_name": name, "img_size": (size, size)}
    width = MODELS.build(backbone).out_channels[0]
    head = {"type": "LinearClsHead", "num_classes": 3, "in_channels": width, **head}
    colours = {"mean": [123.675, 116.28, 103.53], "std": [50, 60, 70], "to_rgb": True}
    model = {"type": "ImageClassifier", "backbone": backbone, "head": head}
    model |= {"neck": {"type": "GlobalAveragePooling"}, "data_preprocessor": colours}
    square = {"type": "mmfractal.FitSquare", "scale": size, "framing": framing}
    steps = [{"type": "LoadImageFromFile"}, square, {"type": "PackInputs"}]
    checkpoint = {
        "config": {"model": model, "test_pipeline": steps, "default_scope": "mmpretrain"},
        "state_dict": MODELS.build({**model, "_scope_": "mmpretrain"}).state_dict(),
        "meta": {"dataset_meta": {"classes": ["a", "b", "c"]}},
    }
    torch.save(checkpoint, "own.pth")
    return "own.pth"


@pytest.mark.parametrize(
    ("name", "framing"),
    [
        ("test_convnext", "pad"),
        ("test_vit", "stretch"),
        pytest.param("dla46_c", "pad", marks=pytest.mark.slow),  # its head is a convolution
        pytest.param("deit_tiny_distilled_patch16_224", "pad", marks=pytest.mark.slow),  # has two
    ],
)
def test_a_classifier_on_timms_backbone_is_timms_own_model(name, framing):
    checkpoint, photo = untrained_classifier(name, 64, framing), synthetic.noise(64, 128)
    export(checkpoint, "model")
    expected = our_scores(checkpoint, photo)
    assert our_scores("model", photo) == expected
    assert timms_scores("model", photo) == pytest.approx(expected, abs=1e-6)
    assert (
        load_file("model/model.safetensors").keys() == timm.create_model(name).state_dict().keys()
    )


@pytest.mark.slow
def test_such_a_folder_needs_no_mmfractal():
    export(untrained_classifier("test_convnext", 64), "model")
    program = "import sys, timm; timm.create_model('local-dir:model', pretrained=True)"
    subprocess.run(
        [sys.executable, "-c", f"{program}; assert 'mmfractal' not in sys.modules"], check=True
    )


def test_a_classifier_that_timm_would_get_wrong_is_not_offered_to_it(classifier, tmp_path, capsys):
    checkpoint = open_checkpoint(classifier.checkpoint)
    checkpoint["config"]["model"]["data_preprocessor"] = {"to_rgb": False}
    torch.save(checkpoint, "blue.pth")
    checkpoint = open_checkpoint(classifier.checkpoint)
    checkpoint["config"]["model"]["neck"] = {"type": "GeneralizedMeanPooling", "p_trainable": False}
    checkpoint["state_dict"]["neck.p"] = torch.tensor([3.0])
    torch.save(checkpoint, "pooled.pth")
    for name in ("blue", "pooled"):
        run("export", f"{name}.pth", "--out", name)
        assert "not with timm" in capsys.readouterr().out
        assert json.loads((tmp_path / name / "config.json").read_text()).keys() == {"mmfractal"}


@pytest.mark.parametrize("safe", [False, True])
def test_timms_own_round_trip(tmp_path, in_hub_cache, safe):
    arch = {"embed_dims": 8, "depths": (1, 1, 1, 1)}
    model = timm.create_model("fractalmamba_nano", arch=arch, curve="raster", num_classes=5).eval()
    timm.models._hub.save_for_hf(model, "saved", safe_serialization=safe)
    for name in ("local-dir:saved", in_hub_cache(tmp_path / "saved")):
        again = timm.create_model(name, pretrained=True).eval()
        torch.testing.assert_close(again(IMAGES), model(IMAGES), rtol=0, atol=0)
    timm.models._hub.save_for_hf(again, "twice")
    features = timm.create_model("local-dir:twice", pretrained=True, features_only=True)
    torch.testing.assert_close(features(IMAGES)[-1], model.forward_features(IMAGES))


def test_the_card_says_when_a_config_file_is_needed(classifier, folder, tmp_path):
    text = 'model = dict(neck=dict(type="mmpretrain.models.necks.GlobalAveragePooling"))'
    config = derive_config(tmp_path / "own.py", classifier.config, text)
    export(classifier.checkpoint, "own", config=config)
    assert "--config" in (tmp_path / "own/README.md").read_text()
    assert "--config" not in (folder / "README.md").read_text()
    with pytest.raises(UserError, match="--config"):
        load_model("own")
    torch.testing.assert_close(load_model("own", config=config)(IMAGES), load_model(folder)(IMAGES))


def test_a_config_that_names_a_function_is_refused(folder, tmp_path):
    config = json.loads((folder / "config.json").read_text())
    config["mmfractal"]["config"]["model"]["neck"] = {"type": "os.mkdir", "path": "ran"}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=r"os\.mkdir"):
        load_model(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("model.safetensors", lambda content: content[:-9], "truncated"),
        ("model.safetensors", lambda content: content[:-4] + b"1234", "weights_sha256"),
        ("config.json", lambda content: content[:-9], "config.json is damaged"),
    ],
)
def test_a_damaged_folder_is_refused(folder, name, damage, cause):
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(UserError, match=cause):
        load_model(folder)


def test_nothing_of_the_users_is_replaced(classifier, tmp_path, capsys):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/README.md").write_text("mine")
    command = ("export", classifier.checkpoint, "--out")
    assert "README.md" in refusal(capsys, *command, "mine")
    assert [path.read_text() for path in (tmp_path / "mine").iterdir()] == ["mine"]
    assert "work directory" in refusal(capsys, *command, classifier.work_dir)
    assert "for graphs" in refusal(capsys, *command, "new", "--backbone")
    assert not (tmp_path / "new").exists()
