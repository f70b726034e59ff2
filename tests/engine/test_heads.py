"""A head that is loaded for other classes keeps each known class's answers."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from mmengine.registry import MODELS, init_default_scope

from mmfractal.apis import load_config, train
from mmfractal.checkpoints import read_checkpoint, write_checkpoint
from mmfractal.engine.heads import match_heads

from .. import synthetic
from ..checkpoints.test_vmamba import vmamba_weights
from ..commands import refusal
from ..configs.test_auto_recipes import log_of, small

STILL = {"recipe.lr": 0, "recipe.steps": 1}


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("way", "names", "kept"),
    [
        ("load_from", ("bee", "cow", "elk"), {0: 1, 1: 2}),
        ("pretrained", ("Cow", "elk"), {0: 2}),
        ("load_from", ("fox", "gnu", "hen"), {}),
        ("renamed", ("fox", "gnu", "hen"), {0: 0, 1: 1, 2: 2}),
    ],
)
def test_a_classifiers_rows_follow_their_names(classifier, tmp_path, way, names, kept):
    data, source = synthetic.write_class_folders(tmp_path / "data", names, 2), classifier.checkpoint
    options = {} if way == "pretrained" else {"load_from": str(source)}
    config = small("classify", data, **STILL, **options, check_classes=way != "renamed")
    runner = train(config, pretrained=None if options else source, validate=False)
    old, new = (read_checkpoint(p)["state_dict"] for p in (source, runner.work_dir))
    equal = (new["head.fc.weight"][:, None] == old["head.fc.weight"]).all(2)
    assert dict(equal.nonzero().tolist()) == kept
    assert torch.equal(new["head.fc.bias"][list(kept)], old["head.fc.bias"][list(kept.values())])
    assert ("new for other classes" in log_of(runner)) == (way != "renamed")


def test_a_detector_scores_and_outlines_a_known_class_as_before(detector, tmp_path):
    data = synthetic.write_coco(tmp_path / "data", 3)
    for file in data.glob("annotations/*.json"):
        categories = [{"id": 1, "name": "pier"}, {"id": 2, "name": "car"}]  # COCO's label 2
        file.write_text(json.dumps(json.loads(file.read_text()) | {"categories": categories}))
    config = small("detect", data, **STILL, load_from=str(detector.checkpoint))
    new = train(config, validate=False).model.state_dict()
    old = read_checkpoint(detector.checkpoint)["state_dict"]
    for layer, now, before in (
        ("bbox_head.fc_cls", [1, 2], [2, 80]),  # with the background
        ("bbox_head.fc_reg", range(4, 8), range(8, 12)),
        ("mask_head.conv_logits", [1], [2]),
    ):
        name = f"roi_head.{layer}.weight"
        assert torch.equal(new[name][list(now)], old[name][list(before)])
        assert not torch.equal(new[name][0], old[name][0])


def retina_head(classes):
    config = {"type": "RetinaHead", "num_classes": len(classes), "in_channels": 4}
    config |= {"feat_channels": 4, "stacked_convs": 1}
    dataset = SimpleNamespace(metainfo={"classes": classes})
    return SimpleNamespace(
        cfg={"model": config},
        bare_model=MODELS.build(config),
        train_dataloader=SimpleNamespace(dataset=dataset),
    )


def test_a_head_with_anchors_gives_a_known_class_the_same_scores():
    init_default_scope("mmdet")
    old, new = retina_head(["a", "b", "c"]), retina_head(["c", "d", "a", "e"])
    checkpoint = {"state_dict": old.bare_model.state_dict()}
    checkpoint["meta"] = {"dataset_meta": old.train_dataloader.dataset.metainfo}
    assert "2 of 4 classes; new for other classes: d, e" in match_heads(new, checkpoint)
    new.bare_model.load_state_dict(checkpoint["state_dict"])
    features = torch.randn(1, 4, 3, 3)
    before, after = (  # as MMDetection reads them
        head.forward_single(features)[0].permute(0, 2, 3, 1).reshape(-1, head.cls_out_channels)
        for head in (old.bare_model, new.bare_model)
    )
    torch.testing.assert_close(after[:, [0, 2]], before[:, [2, 0]])


def test_a_segmentor_follows_its_classes_in_another_order(segmentor):
    checkpoint = read_checkpoint(segmentor.checkpoint)
    meta = checkpoint["meta"]["dataset_meta"]
    meta["classes"] = meta["classes"][::-1]
    write_checkpoint(checkpoint, "reversed.pth")
    options = {"load_from": "reversed.pth", "optim_wrapper.optimizer.lr": 0.0, "work_dir": "run"}
    new = train(load_config(segmentor.config, options=options), max_steps=1, validate=False).model
    for name in ("decode_head.conv_seg.weight", "auxiliary_head.conv_seg.bias"):
        assert torch.equal(new.get_parameter(name), checkpoint["state_dict"][name].flip(0))


def test_a_frozen_vmamba_keeps_its_own_variant_or_is_refused(classifier, capsys):
    torch.save({"model": vmamba_weights(depths=(1, 1, 1, 1), classes=3)}, source := Path("v.pth"))
    config = small("classify", classifier.data, **STILL)
    backbone = train(config, pretrained=source, freeze=True, validate=False).model.backbone
    assert backbone.variant == {"curve": "raster", "fhsc": None, "rope": None}
    flags = ("--pretrained", source, "--freeze", "--work-dir", "run")
    assert "frozen backbone cannot adapt" in refusal(capsys, "train", classifier.config, *flags)
