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
from mmfractal.errors import UserError
from mmfractal.io.class_maps import read_stored_mask
from mmfractal.tasks.predictor import unlabelled_pipeline
from mmfractal.tasks.segmentation.predictor import ClassMapPredictor

from ..commands import ROOT, run
from ..synthetic import noise, save
from ..test_manual import blocks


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
    np.testing.assert_array_equal(
        read_stored_mask(tmp_path / "out" / record["class_map"]).numbers, expected
    )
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


def test_images_in_memory_give_what_their_files_give(task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, pixels = load_model(task.checkpoint), noise(40, 56) // np.uint8([1, 2, 8])
    exif = Image.Exif()
    exif[274] = 6  # a quarter turn
    colour = Image.fromarray(pixels)
    for mode in ("RGB", "L", "P", "RGBA"):
        colour.convert(mode).save(f"{mode}.png", exif=exif if mode == "P" else None)
    files = sorted(tmp_path.iterdir())
    grey, turned, rgb, rgba = map(Image.open, files)
    seen = []
    model.data_preprocessor.register_forward_hook(lambda _, __, out: seen.append(out["inputs"]))
    expected = predict(model, files, score_threshold=0)
    found = predict(model, [np.array(grey), turned, pixels, np.array(rgba)], score_threshold=0)
    torch.testing.assert_close(seen[4:], seen[:4], rtol=0, atol=0)
    np.testing.assert_equal(found, [record | {"image": n} for n, record in enumerate(expected)])
    assert not any("error" in record or "picture" in record for record in found)
    assert sorted(tmp_path.iterdir()) == files
    rgb.close()


def test_without_a_folder_a_record_holds_the_map_that_would_be_saved(segmentor, tmp_path):
    model, image = load_model(segmentor.checkpoint), noise(30, 40)
    [kept] = predict(model, image)
    _, saved = predict(model, np.stack([image[::-1], image]), tmp_path)
    assert (saved["image"], saved["picture"]) == (1, "pictures/image_1.jpg")
    assert kept["class_map"].shape == (30, 40)
    np.testing.assert_array_equal(
        kept["class_map"], read_stored_mask(tmp_path / saved["class_map"]).numbers
    )
    assert json.loads((tmp_path / "predictions.json").read_text())[1] == saved


def test_an_image_that_would_be_misread_is_refused(classifier):
    model, image = load_model(classifier.checkpoint), noise(30, 40)
    for wrong, cause in [
        (image / 255, "float64 values"),
        (image.transpose(2, 0, 1), r"shape \(3, 30, 40\)"),
        (image[:0], "empty"),
        (Image.fromarray(image[..., 0].astype(np.uint16)), "mode I"),
        (torch.from_numpy(image), "is a Tensor"),
        (None, "is a NoneType"),
    ]:
        with pytest.raises(UserError, match=cause):
            predict(model, wrong)


def test_the_manuals_grad_cam_is_the_class_activation_map(classifier, tmp_path, monkeypatch):
    """They are equal where only pooling and a linear layer follow."""
    monkeypatch.chdir(tmp_path)
    save(noise(80, 80), tmp_path / "photo.jpg")
    model = load_model(classifier.checkpoint)
    model.cfg.test_pipeline[1].scale = model.cfg.test_pipeline[2].crop_size = 96
    [snippet] = [t for _, t in blocks(ROOT / "docs/prediction.md", "python") if "heat =" in t]
    exec(snippet, names := {"model": model, "torch": torch})
    weights = model.head.fc.weight[names["logits"].argmax()]
    expected = torch.einsum("c,bchw->bhw", weights, model.backbone(names["images"])[0]).relu() / 9
    assert expected.any()
    torch.testing.assert_close(names["heat"], expected)


def test_no_two_images_share_an_output(classifier, tmp_path):
    for name in ("one/a.png", "one/a.jpg", "one/sub/a.png", "two/A.png", "two/b.v1.png"):
        save(noise(4, 4), tmp_path / name)
    inputs = [tmp_path / "one", tmp_path / "two"]
    records = predict(load_model(classifier.checkpoint), inputs, tmp_path / "out")
    names = ["a.jpg", "a.png", "sub/a", "A.png_2", "b.v1"]
    assert [record["picture"] for record in records] == [f"pictures/{name}.jpg" for name in names]


def test_results_are_never_taken_for_inputs_nor_written_over_them(classifier, tmp_path):
    model = load_model(classifier.checkpoint)
    save(noise(8, 8), tmp_path / "mine/a.jpg")
    assert [len(predict(model, tmp_path / "mine", tmp_path / "mine")) for _ in range(2)] == [1, 1]
    save(noise(8, 8), tmp_path / "pictures/a.jpg")
    with pytest.raises(UserError, match="could overwrite"):
        predict(model, tmp_path / "pictures", tmp_path)
