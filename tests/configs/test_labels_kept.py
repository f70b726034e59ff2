"""A recipe does nothing that can change a label, and its limits follow the data."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.registry import DATASETS, METRICS, init_default_scope

from mmfractal.apis import evaluate, load_config, load_model, predict, train
from mmfractal.checkpoints import write_checkpoint
from mmfractal.errors import UserError
from mmfractal.registry import TASKS

from .. import synthetic
from ..change.geotiff import save_geotiff
from ..commands import assert_same_training_state, open_checkpoint

TINY = {"recipe.arch": {"embed_dims": 8, "depths": (1, 1, 1, 1)}, "recipe.validations": 1}
TINY |= {"recipe.size": 64, "recipe.batch_size": 2, "recipe.steps": 2}


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def drawn(recipe, split, count=20, **options):
    """Samples of the folder ``data`` as the recipe's network gets them."""
    config = load_config(recipe, data_root="data", options=TINY | options)
    TASKS.of_config(config).complete(config)
    init_default_scope(config.default_scope)
    dataset = DATASETS.build(config[f"{split}_dataloader"].dataset)
    np.random.seed(0)
    return [dataset[index % len(dataset)] for index in range(count)]


def write_photos(paint, shapes):
    for number, split in enumerate(("train", "val")):
        for label, name in enumerate("ab"):
            for index, shape in enumerate(shapes):
                photo = synthetic.noise(*shape, seed=(number, label, index)) // 8
                paint(photo)
                synthetic.save(photo, Path(f"data/{split}/{name}/{index}.png"))


@pytest.mark.parametrize("shapes", [[(40, 160)], [(160, 40)], [(40, 120), (120, 40), (64, 64)]])
@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_a_classifier_sees_both_ends_of_a_photo_where_they_are(shapes, split):
    def paint(photo):
        photo[:8, :8, 0] = photo[-8:, -8:, 2] = 255

    write_photos(paint, shapes)
    for sample in drawn("classify", split):
        blue, _, red = ((channel > 200).nonzero().float() for channel in sample["inputs"])
        assert (red.mean(0) < blue.mean(0)).all()  # a lost mark gives NaN


@pytest.mark.parametrize("split", ["train", "val"])
def test_a_square_stays_one_in_photos_of_several_shapes(split):
    write_photos(lambda photo: photo[5:35, 5:35].fill(255), [(40, 80), (80, 40)])
    for sample in drawn("classify", split):
        height, width = np.ptp((sample["inputs"][0] > 200).nonzero().numpy(), axis=0)
        assert abs(height - width) <= 1


def test_a_thin_strip_keeps_a_row():
    write_photos(lambda photo: photo.fill(255), [(1, 900), (40, 40)])
    assert all((sample["inputs"] == 255).sum() >= 3 * 64 for sample in drawn("classify", "val", 2))


def write_objects(boxes, side, images=2):
    for index in range(images):
        for split in ("train", "val"):
            photo = synthetic.noise(side, side, seed=(index, len(split)))
            synthetic.save(photo, Path(f"data/images/{split}/{index}.png"))
            Path(f"data/labels/{split}").mkdir(parents=True, exist_ok=True)
            lines = [f"0 {x} {y} {size} {size}" for x, y, size in boxes]
            Path(f"data/labels/{split}/{index}.txt").write_text("\n".join(lines))
    Path("data/data.yaml").write_text("train: images/train\nval: images/val\nnames: [seed]\n")


@pytest.mark.parametrize("options", [{}, {"recipe.flip": 0.5}], ids=["default", "asked"])
@pytest.mark.parametrize("kind", ["objects", "photos", "scenes"])
def test_left_stays_left_unless_mirroring_is_asked_for(kind, options):
    if kind == "objects":
        write_objects([(0.2, 0.5, 0.2)], 64)
        samples = [sample["data_samples"] for sample in drawn("detect", "train", **options)]
        is_left = [s.gt_instances.bboxes.tensor[0, 0] < s.img_shape[1] / 2 for s in samples]
    else:
        mask = np.repeat(np.uint8([[1, 0]]), 32, 1).repeat(64, 0)
        for name in ("train/0", "train/1", "val/2"):
            image = synthetic.noise(64, 64, seed=int(name[-1]))
            if kind == "scenes":
                save_geotiff(np.dstack([image] * 2) * np.uint16(9), Path(f"data/images/{name}.tif"))
                save_geotiff(mask, Path(f"data/masks/{name}.tif"))
            else:
                synthetic.save(image, Path(f"data/images/{name}.png"))
                synthetic.save(mask, Path(f"data/masks/{name}.png"))
        samples = drawn("segment", "train", allow_repeats=True, **options)  # all lie in one place
        masks = [sample["data_samples"].gt_sem_seg.data[0] for sample in samples]
        is_left = [(mask[:, 0] == 1).all() and (mask[:, -1] == 0).all() for mask in masks]
    assert all(is_left) == (not options)


def grid_of(count):
    centres = (np.arange(count) + 0.5) / count
    return [(x, y, 0.6 / count) for x in centres for y in centres]


@pytest.mark.parametrize("count", [9, 20])
def test_a_detector_can_report_more_objects_than_its_most_crowded_image_has(count):
    write_objects(grid_of(count), 160, images=1)
    narrow = {"recipe.size": 160, "recipe.width": 8, "recipe.box_head_width": 8}
    narrow |= {"recipe.batch_size": 1, "recipe.anchor_scales": [2], "recipe.lr": 0}
    train(load_config("detect", data_root="data", options=TINY | narrow), validate=False)
    for config in (None, "detect"):
        model = load_model("work_dirs/detect", config=config)
        [record] = predict(model, "data/images/val/0.png", "out", score_threshold=0, pictures=False)
        assert len(record["objects"]) > 1.5 * count**2


@pytest.mark.parametrize("count", [12, pytest.param(33, marks=pytest.mark.slow)])
def test_finding_every_object_of_a_crowd_scores_one(count):
    write_objects(grid_of(count), 660, images=1)
    config = load_config("detect", data_root="data", options=TINY)
    TASKS.of_config(config).complete(config)
    init_default_scope("mmdet")
    dataset, metric = (
        DATASETS.build(config.val_dataloader.dataset),
        METRICS.build(config.val_evaluator),
    )
    metric.dataset_meta = dataset.metainfo
    boxes = 660 * torch.tensor(
        [(x - s / 2, y - s / 2, x + s / 2, y + s / 2) for x, y, s in grid_of(count)]
    )
    found = {
        "bboxes": boxes,
        "scores": torch.ones(count**2),
        "labels": torch.zeros(count**2).long(),
    }
    sample = {"img_id": dataset.get_data_info(0)["img_id"], "ori_shape": (660, 660)}
    metric.process({}, [sample | {"pred_instances": found}])
    scores = metric.evaluate(1)
    assert scores["coco/bbox_mAP"] == scores["coco/bbox_mAP_50"] == 1


def test_a_run_that_cropped_mirrored_and_decayed_its_norms_goes_on_so(classifier):
    """Such are the runs of release 0.2.0, whose recipe has no word on any of that."""
    released = {"recipe.flip": 0.5, "recipe.framing": "crop"}
    released["optim_wrapper.paramwise_cfg.separate_rules"] = False
    released["default_hooks.checkpoint"] = {"interval": 1, "max_keep_ckpts": 2}
    train(load_config("classify", data_root=classifier.data, options=TINY | released))
    stored = open_checkpoint("work_dirs/classify/iter_1.pth")
    del stored["config"]["recipe"]["flip"], stored["config"]["recipe"]["framing"]
    write_checkpoint(stored, "released.pth")
    config = load_config("classify", data_root=classifier.data, options={"work_dir": "resumed"})
    train(config, resume="released.pth")
    assert_same_training_state("work_dirs/classify/iter_2.pth", "resumed/iter_2.pth")
    steps = load_model("released.pth", config="classify").cfg.test_pipeline
    assert [step.type for step in steps[1:3]] == ["ResizeEdge", "CenterCrop"]


def test_another_configs_checkpoint_is_tested_as_its_own_config_would(classifier):
    stored = open_checkpoint(classifier.checkpoint)
    stored["config"]["data_preprocessor"]["mean"] = [9.0, 99.0, 199.0]
    write_checkpoint(stored, "other.pth")
    photo = classifier.data / "val/ant/0.png"
    for name, config in (("own", None), ("recipe", "classify")):
        predict(load_model("other.pth", config=config), photo, name, pictures=False)
    own, recipe = (json.loads(Path(n, "predictions.json").read_text()) for n in ("own", "recipe"))
    assert own == recipe
    stored["config"] = {"model": stored["config"]["model"]}
    write_checkpoint(stored, "bare.pth")
    with pytest.raises(UserError, match=r"recipe\.size=PIXELS"):
        evaluate(load_config("classify", data_root=classifier.data), "bare.pth")
