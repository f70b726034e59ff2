import json
import shutil

import numpy as np
import pytest
import torch
from mmengine.dataset import pseudo_collate
from PIL import Image
from pycocotools import mask as run_lengths

from mmfractal.apis import evaluate, load_config, load_model, predict
from mmfractal.cli import main
from mmfractal.datasets import load_class_map
from mmfractal.errors import UserError
from mmfractal.tasks.image_files import output_names
from mmfractal.tasks.predictor import unlabelled_pipeline
from mmfractal.tasks.segmentation import ClassMapPredictor

from ..commands import run
from ..synthetic import noise, save


def toolbox_result(model, path):
    sample = unlabelled_pipeline(model.cfg)({"img_path": str(path), "img_id": 0})
    with torch.no_grad():
        return model.test_step(pseudo_collate([sample]))[0]


def test_classes_agree_with_the_test_command(classifier, tmp_path):
    run("predict", classifier.checkpoint, classifier.data / "val", "--out", tmp_path)
    records = json.loads((tmp_path / "predictions.json").read_text())
    assert len(records) == 9
    right = [f"/{record['class']}/" in record["image"] for record in records]
    config = load_config(classifier.config, options={"work_dir": str(tmp_path)})
    assert evaluate(config, classifier.checkpoint)["accuracy/top1"] == pytest.approx(
        100 * np.mean(right)
    )
    assert sum(entry["score"] for entry in records[0]["top"]) == pytest.approx(1)
    assert records[0]["picture"] == "pictures/ant/0.jpg"
    assert Image.open(tmp_path / records[0]["picture"]).size == (512, 427)


def test_boxes_and_masks_are_the_toolboxes_and_are_drawn(detector, tmp_path):
    model, image = load_model(detector.checkpoint), detector.data / "val2017/3.jpg"
    [record] = predict(model, image, tmp_path, score_threshold=0)
    expected = toolbox_result(model, image).pred_instances
    assert len(record["objects"]) == 5
    assert [entry["box"] for entry in record["objects"]] == expected.bboxes.tolist()
    masks = [run_lengths.decode(entry["mask"]) for entry in record["objects"]]
    np.testing.assert_array_equal(masks, expected.masks)
    [nothing] = predict(model, image, tmp_path / "none", score_threshold=1)
    assert nothing["objects"] == []
    drawn, plain = (Image.open(f / "pictures/3.jpg") for f in (tmp_path, tmp_path / "none"))
    assert drawn.size == plain.size == (83, 64)
    assert np.abs(np.asarray(drawn, int) - plain).max() > 50


def test_the_class_map_is_the_toolboxes_at_the_images_size(segmentor, tmp_path):
    model, image = load_model(segmentor.checkpoint), save(noise(75, 101), tmp_path / "a.png")
    model.decode_head.conv_seg.bias.data.zero_()
    model.decode_head.train()  # batch statistics make an untrained head use many classes
    model.decode_head.psp_modules.eval()
    model.decode_head.dropout = None
    [record] = predict(model, image, tmp_path / "out")
    expected = toolbox_result(model, image).pred_sem_seg.data[0]
    assert len(expected.unique()) > 3
    np.testing.assert_array_equal(load_class_map(tmp_path / "out" / record["class_map"]), expected)
    assert sum(area["pixels"] for area in record["areas"]) == 75 * 101


def test_an_unreadable_image_is_named_and_the_rest_is_kept(classifier, tmp_path, capsys):
    folder = shutil.copytree(classifier.data / "val/ant", tmp_path / "in")
    (folder / "1.png").write_bytes(b"not a picture")
    assert main(["predict", str(classifier.checkpoint), str(folder), "--out", str(tmp_path)]) == 1
    assert "1.png" in capsys.readouterr().err
    records = json.loads((tmp_path / "predictions.json").read_text())
    assert ["class" in record for record in records] == [True, False, True]


def test_a_class_name_is_drawn_as_text(classifier, tmp_path):
    model = load_model(classifier.checkpoint)
    model.dataset_meta["classes"] = [r"$\frac$"] * 3
    [record] = predict(model, classifier.data / "val/ant/0.png", tmp_path)
    assert record["class"] == r"$\frac$"
    assert (tmp_path / record["picture"]).is_file()


def test_an_image_above_the_limit_is_refused(segmentor, tmp_path, monkeypatch):
    monkeypatch.setattr(ClassMapPredictor, "max_pixels", 1000)
    image = save(noise(30, 40), tmp_path / "a.png")
    [record] = predict(load_model(segmentor.checkpoint), image, tmp_path / "out")
    assert "40x30 pixels, above the limit of 1,000" in record["error"]


def test_no_two_images_share_an_output(tmp_path):
    for name in ("one/a.png", "one/a.jpg", "one/sub/a.png", "two/A.png", "two/b.v1.png"):
        save(noise(4, 4), tmp_path / name)
    names = output_names([tmp_path / "one", tmp_path / "two"], tmp_path / "out")
    assert list(names.values()) == ["a.jpg", "a.png", "sub/a", "A.png_2", "b.v1"]


def test_results_are_never_taken_for_inputs_nor_written_over_them(classifier, tmp_path):
    model = load_model(classifier.checkpoint)
    save(noise(8, 8), tmp_path / "mine/a.jpg")
    assert [len(predict(model, tmp_path / "mine", tmp_path / "mine")) for _ in range(2)] == [1, 1]
    save(noise(8, 8), tmp_path / "pictures/a.jpg")
    with pytest.raises(UserError, match="could overwrite"):
        predict(model, tmp_path / "pictures", tmp_path)
