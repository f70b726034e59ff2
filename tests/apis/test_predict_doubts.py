"""Where a result might be wrong, predict finds the right one, or names the option that decides."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from mmfractal.apis import load_model, predict, predict_change
from mmfractal.errors import UserError

from ..commands import derive_config, refusal, run
from ..synthetic import noise, save


@pytest.fixture(autouse=True)
def _inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("white", "low", "high"), [(65535, 0, 4000), (4095, 4200, 8000)])
def test_an_image_of_another_depth_needs_the_users_word(classifier, capsys, white, low, high):
    config = derive_config(Path("own.py"), classifier.config, f"image_range = (0, {white})")
    image = save(np.linspace(low, high, 64, dtype=np.uint16).reshape(8, 8), Path("a.png"))
    command = ("predict", classifier.checkpoint, image, "--config", config, "--out", "out")
    assert "--trust-values" in refusal(capsys, *command)
    run(*command, "--trust-values")
    assert "class" in json.loads(Path("out/predictions.json").read_text())[0]
    model = load_model(classifier.checkpoint, config=config)
    assert "error" in predict(model, image)[0]
    assert "class" in predict(model, image, trust_values=True)[0]


def test_so_does_a_scene_that_is_several_times_too_bright(change_checkpoint):
    model, bright = load_model(change_checkpoint), noise(64, 64) * np.float32(8)
    model.cfg.imagery.dtype = "float32"
    with pytest.raises(UserError, match="--trust-values"):
        predict_change(model, bright, bright)
    assert predict_change(model, bright, bright, trust_values=True).shape == (64, 64)


def test_a_crowd_of_sure_objects_is_reported_whole(detector):
    def found(limit):
        rules = f"rpn=dict(nms_pre={3 * limit}, max_per_img={limit}), "
        rules += f"rcnn=dict(max_per_img={limit}, score_thr=0.05)"
        config = derive_config(
            Path("own.py"), detector.config, f"model=dict(test_cfg=dict({rules}))"
        )
        model = load_model(detector.checkpoint, config=config)
        head, model.roi_head.mask_head = model.roi_head.bbox_head, None
        model.roi_head.test_cfg.nms.iou_threshold = 0.99
        with torch.no_grad():
            head.fc_cls.bias[0] = 20
        [record] = predict(model, noise(64, 64))
        assert model.roi_head.test_cfg.max_per_img == limit and "warnings" not in record
        return len(record["objects"])

    assert found(100) == found(5000) > 100


def test_labels_that_are_partly_corrected_stay_together(detector):
    """An image that lost its label file would be learnt as empty."""
    model, options = load_model(detector.checkpoint), {"pictures": False, "score_threshold": 0}
    a, b, c = (save(noise(40, 48, n), Path(f"images/{name}.jpg")) for n, name in enumerate("abc"))
    predict(model, [a, b], ".", format="yolo", **options)
    Path("labels/a.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    accepted = Path("labels/b.txt").read_text()
    predict(model, c, ".", format="yolo", **options)
    predict(model, "images", ".", **options)
    assert Path("labels/b.txt").read_text() == accepted
    assert Path("labels/c.txt").exists() and Path("data.yaml").exists()
