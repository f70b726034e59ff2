import argparse
import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from mmfractal.apis import evaluate, load_config
from mmfractal.tasks.change.scorer import ChangeScorer
from mmfractal.tasks.detection.predictor import ObjectPredictor

from ..change.synthetic import make_pair
from ..commands import derive_config, open_checkpoint, refusal, run
from .studies import results

FOG = ("--workers", 0, "--cfg-options", "corruptions=fog", "severities=1,5")


def study(*arguments, out):
    run("robustness", *arguments, "--out", out, *FOG)
    return {key[1:]: value for key, value in results(out).items()}


def test_segmentation_scores_as_mmsegmentation_does(segmentor, tmp_path):
    options = {"work_dir": str(tmp_path), "test_dataloader.dataset.indices": None}
    expected = evaluate(load_config(segmentor.config, options=options), segmentor.checkpoint)
    found = study(segmentor.checkpoint, "--data-root", segmentor.data, out=tmp_path / "out")
    assert expected["mIoU"] > 0
    for metric in ("mIoU", "mAcc", "aAcc"):
        assert found["clean", "", metric] == pytest.approx(expected[metric], abs=0.006)
    mean = np.mean([found["corruptions", f"fog severity={s}", "mIoU"] for s in (1, 5)])
    setting = "corruptions=1 cells=2 of=mIoU"
    assert found["corruptions", setting, "mPC"] == pytest.approx(mean, abs=1e-3)
    relative = 100 * mean / found["clean", "", "mIoU"]
    assert found["corruptions", setting, "rPC"] == pytest.approx(relative, rel=1e-3)

    for severity in (1, 5):
        shutil.copytree(segmentor.data, tmp_path / f"released/fog/{severity}")
    options = ("--data-root", segmentor.data, "--corrupted", tmp_path / "released")
    released = study(segmentor.config, segmentor.checkpoint, *options, out=tmp_path / "other")
    assert released["corruptions", setting, "rPC"] == 100


@pytest.mark.parametrize("kind", ["MMEngine", "2022", "2022 with objects", "label_map"])
def test_a_stock_segmentor_is_scored_against_its_own_labels(segmentor, tmp_path, kind):
    """The model says class 0 everywhere. Masks store that class as 1, or with the map, as 3."""
    stored = open_checkpoint(segmentor.checkpoint)
    weights, classes = stored["state_dict"], stored["meta"]["dataset_meta"]["classes"]
    weights["decode_head.conv_seg.bias"][0] = 1e4
    label_map = {0: 2, 2: 0} if kind == "label_map" else None
    described = {"classes": classes, "reduce_zero_label": True, "label_map": label_map}
    meta = {"CLASSES": classes} if "2022" in kind else {"dataset_meta": described}
    objects = {} if kind == "2022" else {"message_hub": argparse.Namespace()}
    torch.save({"state_dict": weights, "meta": meta, **objects}, tmp_path / "stock.pth")
    # Only the data set's type, or else only the file, tells that 0 means no label.
    dataset = "ADE20KDataset" if "2022" in kind else "BaseSegDataset"
    text = f"test_dataloader = dict(dataset=dict(type={dataset!r}))"
    config = derive_config(tmp_path / "stock.py", segmentor.config, text)
    options = ("--data-root", segmentor.data, "--only", "clean", "--limit", 1)
    found = study(config, tmp_path / "stock.pth", *options, out=tmp_path / "out")
    mask = np.array(Image.open(segmentor.data / "annotations/validation/0.png"))
    expected = 100 * np.mean(mask[mask > 0] == (3 if label_map else 1))
    assert found["clean", "", "aAcc"] == pytest.approx(expected, abs=0.006)


def test_detection_scores_boxes_in_every_released_layout(detector, tmp_path, monkeypatch):
    def bright_box(self, image):
        """Finds the box that the made-up images hold, and its class by its colour."""
        found = real(self, image)[:1]
        rows, columns, channels = np.nonzero(image > 200)
        if not len(rows):
            return found[:0]
        corners = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        found.bboxes = found.bboxes.new_tensor([corners])
        found.labels = found.labels.new_tensor([2 - int(np.median(channels))])
        return found

    real = ObjectPredictor.run_on
    monkeypatch.setattr(ObjectPredictor, "run_on", bright_box)
    for part in ("o/sketch", "o/tattoo", "dc/Original", "dc/Color", "dc/Texture"):
        shutil.copytree(detector.data, tmp_path / part)
    (tmp_path / "dc/Color/val2017").rename(tmp_path / "dc/Color/images")
    file = tmp_path / "dc/Texture/annotations/instances_val2017.json"
    content = json.loads(file.read_text())
    for box in content["annotations"]:
        box["bbox"] = [0, 60, 2, 2]
    file.write_text(json.dumps(content))

    shifts = ("--shift", f"coco-o={tmp_path / 'o'}", f"coco-dc={tmp_path / 'dc'}")
    options = ("--data-root", detector.data, "--limit", 4, *shifts)
    found = study(detector.checkpoint, *options, out=tmp_path / "out")
    clean = found["clean", "", "AP"]
    assert clean > 90
    assert found["corruptions", "fog severity=5", "AP"] < clean
    assert found["shift", "coco-o domains=2", "mean"] == clean
    assert found["shift", "coco-dc color+texture", "drop"] == pytest.approx(clean / 2, abs=1e-3)


def test_pairs_are_corrupted_on_one_date_or_both(
    small_config, pairs, change_checkpoint, tmp_path, monkeypatch
):
    seen, result = [], ChangeScorer.result
    monkeypatch.setattr(
        ChangeScorer, "result", lambda s, dates, *r: seen.append(dates) or result(s, dates, *r)
    )
    arguments = (change_checkpoint, "--data-root", pairs)
    found = study(*arguments, out=tmp_path / "out")
    config = load_config(small_config, data_root=pairs, options={"work_dir": str(tmp_path)})
    expected = evaluate(config, change_checkpoint)["test/F1"]
    assert 0 < found["clean", "", "F1"] == pytest.approx(expected, abs=0.01)
    assert found["corruptions", "corruptions=1 cells=2 of=F1 dates=both", "mPC"] != expected
    clean, after, _, both, _ = seen[::6]
    np.testing.assert_array_equal(clean, make_pair(seed=6)[:2])
    for dates, changed in ((after, [False, True]), (both, [True, True])):
        assert [(a != b).any() for a, b in zip(dates, clean, strict=True)] == changed


def test_stored_scores_are_not_given_for_corrected_masks(segmentor, tmp_path, capsys):
    data = shutil.copytree(segmentor.data, tmp_path / "data")
    command = ("robustness", segmentor.checkpoint, "--data-root", data, "--only", "clean")
    command += ("--workers", 0, "--out", tmp_path / "out")
    run(*command)
    run(*command)
    with Image.open(file := data / "annotations/validation/0.png") as mask:
        mask.rotate(180).save(file)
    assert "labels" in refusal(capsys, *command)


def test_tasks_and_their_tests_do_not_mix(classifier, segmentor, tmp_path, capsys):
    options = ("--data-root", segmentor.data, "--out", tmp_path)
    models = (classifier.checkpoint, segmentor.checkpoint)
    assert "one task" in refusal(capsys, "robustness", *models, *options)
    message = refusal(capsys, "robustness", segmentor.checkpoint, *options, "--only", "pgd")
    assert "pgd: for classifiers only" in message
