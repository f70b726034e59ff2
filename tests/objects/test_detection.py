"""Training, scoring and predicting on exports, with no config."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from mmengine.registry import DATASETS, METRICS, DefaultScope
from PIL import Image
from pycocotools import mask as run_lengths
from pycocotools.coco import COCO

from mmfractal.apis import load_config, load_model, predict
from mmfractal.cli import main
from mmfractal.engine.replacements import replace_loading
from mmfractal.errors import UserError
from mmfractal.io.annotations import rasterise, yolo
from mmfractal.io.annotations.outlines import single_polygon
from mmfractal.registry import TASKS
from mmfractal.tasks.detection.dataset import find_objects

from .. import synthetic
from ..commands import open_checkpoint, refusal, run
from . import exports

SMALL = ["size=64", "steps=2", "validations=1", "proposals=8", "sampled_boxes=8", "width=8"]
OPTIONS = ("--cfg-options", "model.backbone.init_cfg=None", *(f"recipe.{value}" for value in SMALL))


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def completed(name, root, **options):
    config = load_config(name, data_root=root, options=options)
    TASKS.of_config(config).complete(config)
    return config


def perfect_scores(config, wrong_by=0):
    """Of a model that finds just what the training pipeline would teach it on the val split."""
    with DefaultScope.overwrite_default_scope("mmdet"):
        options = replace_loading(config.val_dataloader)["dataset"]
        options["pipeline"] = [{"type": "LoadAnnotations", "with_mask": True}]
        dataset, metric = DATASETS.build(options), METRICS.build(config.val_evaluator)
    metric.dataset_meta = dataset.metainfo
    for index in range(len(dataset)):
        size = {key: dataset.get_data_info(index)[key] for key in ("height", "width")}
        sample = dataset.pipeline(dataset.get_data_info(index) | {"ori_shape": (*size.values(),)})
        kept = ~sample["gt_ignore_flags"]
        found = {
            "bboxes": sample["gt_bboxes"].tensor[kept] + wrong_by,
            "labels": torch.from_numpy(sample["gt_bboxes_labels"][kept]),
            "scores": torch.ones(int(kept.sum())),
            "masks": torch.from_numpy(sample["gt_masks"].masks[kept]).bool(),
        }
        metric.process(None, [sample | {"pred_instances": found}])
    return dataset, metric.compute_metrics(metric.results)


def make_untidy(source):
    """The val split gets every flaw that should simply work."""
    content = source["val"]
    first, second = content["annotations"]
    first["segmentation"].insert(0, [60, 40, 61, 41])
    del first["area"], first["iscrowd"], second["bbox"]
    patch = np.pad(np.ones((8, 5), np.uint8), [(40, 0), (2, 57)])
    runs = run_lengths.encode(np.asfortranarray(patch))
    more = [
        {"bbox": [2, 40, 5, 8], "segmentation": runs | {"counts": runs["counts"].decode()}},
        {"bbox": [0, 0, 2, 48], "segmentation": {"size": [48, 64], "counts": [0, 96, 2976]}},
        {"bbox": [50, -9, 30, 18], "segmentation": [[50, -9, 80, -9, 80, 9, 50, 9]], "area": 0},
        {"bbox": [70, 3, 9, 9], "segmentation": [[70, 3, 79, 3, 79, 12]]},
        {"bbox": [9, 9, 0, 7], "segmentation": [[9, 9, 9, 16, 9, 12]]},
        {"bbox": [26, 30, 8, 8], "segmentation": [[26, 30, 30, 34, 34, 38]]},
        {"bbox": [9, 32, 9, 9], "segmentation": [[9, 32, 18, 32, 18, 41]], "iscrowd": "1"},
        *({"bbox": [x, 0, 3, 3], "segmentation": [[x, 0, x + 3, 0, x, 3]]} for x in (9, 19, 29)),
    ]
    content["annotations"] += [{"image_id": 7, "category_id": 3, **entry} for entry in more]
    for entry in content["annotations"]:
        entry.update(id=0, category_id={1: 40, 2: 0, 3: 7}[entry["category_id"]])
    for category, number in zip(content["categories"], (40, 0, 7), strict=True):
        category["id"] = number
    content["categories"].reverse()


@pytest.mark.parametrize("has_text_ids", [False, True])
def test_perfect_predictions_score_one_on_an_untidy_file(source, root, has_text_ids):
    make_untidy(source)
    for entry in sum(source["val"].values(), []) if has_text_ids else ():  # noqa: RUF017
        entry.update({key: f"#{value}" for key, value in entry.items() if key.endswith("id")})
    exports.cvat(root, source)
    config = completed("detect", root)
    dataset, scores = perfect_scores(config)
    assert (scores["bbox_mAP"], scores["segm_mAP"]) == (1, 1)
    found = dataset.get_data_info(0)["instances"]
    assert [each["bbox_label"] for each in found] == [0, 1] + [2] * 8
    assert (found[1]["bbox"], found[4]["bbox"]) == ([36, 10, 60, 40], [50, 0, 64, 9])
    assert perfect_scores(config, wrong_by=3)[1]["bbox_mAP"] < 0.6


def test_a_config_for_coco_is_scored_by_name_and_without_its_evaluators_path(source, root):
    make_untidy(source)
    source["val"]["annotations"][0]["bbox"] = None
    exports.coco(root, source)
    options = {"val_evaluator.ann_file": "gone.json", "val_evaluator.classwise": True}
    options["val_dataloader.dataset.metainfo.classes"] = ["no", "absent", "crate"]
    scores = perfect_scores(completed("custom-detection", root, **options))[1]
    assert (scores["segm_mAP"], scores["no_precision"], scores["crate_precision"]) == (1, 1, 1)
    assert np.isnan(scores["absent_precision"])


@pytest.mark.parametrize(
    "writer", [exports.roboflow, exports.yolo_polygons, exports.voc], ids=lambda w: w.__name__
)
def test_each_format_gets_its_classes_and_its_heads(source, root, writer):
    writer(root, source)
    config, has_masks = completed("detect", root), writer in exports.WITH_MASKS
    assert (config.recipe.classes, config.recipe.samples) == (list(exports.CLASSES), 4)
    assert ("mask_head" in config.model.roi_head) == has_masks
    scores = perfect_scores(config)[1]
    assert (scores["bbox_mAP"], scores.get("segm_mAP")) == (1, 1 if has_masks else None)


def test_boxes_train_resume_and_are_tested_on_another_format(source, root, tmp_path, capsys):
    exports.yolo_boxes(root, source)
    before = sorted(root.rglob("*"))
    every_box = "model.test_cfg.rcnn.score_thr=0.0"
    run("train", "detect", "--data-root", root, "--max-steps", 1, *OPTIONS, every_box)
    names = (root / "data.yaml").read_text("utf-8")
    exports.write(root / "data.yaml", names.replace("crate", "box"))
    resume = ("train", "detect", "--data-root", root, "--resume", "--cfg-options", every_box)
    assert "no class crate, but has box" in refusal(capsys, *resume)
    exports.write(root / "data.yaml", names)
    run(*resume)
    saved = open_checkpoint("work_dirs/detect/iter_2.pth")
    assert not any("mask" in name for name in saved["state_dict"])
    assert list(saved["meta"]["dataset_meta"]["classes"]) == list(exports.CLASSES)
    assert sorted(root.rglob("*")) == before
    log = max(Path("work_dirs/detect").rglob("*.log")).read_text("utf-8")
    assert f"Found YOLO annotations in {root}: 4 samples for train and 2 samples for val" in log

    exports.labelme(other := tmp_path / "other", source)
    options = ("--data-root", other, "--out", "scores.json", "--cfg-options", every_box)
    run("test", "detect", "work_dirs/detect", *options)
    scores = json.loads(Path("scores.json").read_text())
    assert {"coco/bbox_mAP", "coco/segm_mAP"} & scores.keys() == {"coco/bbox_mAP"}
    only = ("--only", "clean", "--workers", 0)
    run("robustness", "work_dirs/detect", "--data-root", other, "--out", "study", *only)
    [row] = [row for row in Path("study/results.csv").read_text().split() if ",AP," in row]
    assert row.endswith(",2")  # the images of Validation

    model = load_model("work_dirs/detect")
    records = predict(model, root / "train/images", "out", score_threshold=0, format="yolo")
    shutil.copytree(root / "train/images", "out/images")
    for record, image in zip(records, find_objects("out").annotations("train").images, strict=True):
        boxes = np.array([entry["box"] for entry in record["objects"]])
        boxes = boxes[(boxes[:, 2:] - boxes[:, :2]).min(1) >= 1]
        assert len(boxes) and np.allclose([o.box for o in image.objects], boxes, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("writer", exports.WRITERS, ids=lambda w: w.__name__)
def test_real_coco_trains_in_every_format(shared, root, writer):
    writer(root, {"train": exports.real_coco(shared, writer)})
    run("train", "detect", "--data-root", root, *OPTIONS)
    run("test", "detect", "work_dirs/detect", "--data-root", root, "--out", "scores.json")
    scores = json.loads(Path("scores.json").read_text())
    assert ("coco/segm_mAP" in scores) == (writer in exports.WITH_MASKS)


def test_many_boxes_among_masks_give_a_box_detector_unless_asked(source, root):
    for entry in source["train"]["annotations"][:2]:
        entry["segmentation"] = [[]]
    exports.roboflow(root, source)
    assert completed("detect", root).recipe.masks is False
    assert "mask_head" in completed("detect", root, **{"recipe.masks": True}).model.roi_head


def test_one_class_is_chosen_and_the_others_left_out(source, root):
    exports.voc(root, source)
    config = completed("detect", root, **{"recipe.classes": "crate"})
    dataset, scores = perfect_scores(config)
    assert (config.model.roi_head.bbox_head.num_classes, scores["bbox_mAP"]) == (1, 1)
    assert [each["bbox"] for each in dataset.get_data_info(0)["instances"]] == [[4, 6, 24, 28]]


def test_check_data_names_every_fault_in_one_pass(source, root, capsys):
    exports.roboflow_voc(root, source)
    (root / "train/té 0.jpg").unlink()
    synthetic.save(synthetic.noise(20, 30), root / "train/té 3.jpg")
    (root / "valid/vé 1.xml").write_text("<annotation>\n<object>\n</annotation>")
    file = root / "valid/vé 0.xml"
    file.write_text(file.read_text("utf-8").replace(">crate<", ">Crates<"), "utf-8")
    (exif := Image.Exif())[0x0112] = 3
    synthetic.save(synthetic.noise(49, 64), root / "train/té 1.jpg", exif=exif)
    assert main(["check-data", "detect", f"--data-root={root}", "--workers=0", *OPTIONS]) == 1
    printed = capsys.readouterr()
    causes = ["té 0.xml has no image", "té 3.jpg is 30x20", "vé 1.xml", "unknown class 'Crates'"]
    assert printed.err.count("error: ") == 4 and all(cause in printed.err for cause in causes)
    assert "té 0.xml has no image" in refusal(capsys, "train", "detect", "--data-root", root)


def test_an_export_is_read_once_and_again_when_it_changes(source, root, monkeypatch):
    exports.darknet(root, {"train": source["train"]})
    reads, real = [], yolo.read_file
    monkeypatch.setattr(yolo, "read_file", lambda *call: reads.append(call[2]) or real(*call))
    perfect_scores(completed("detect", root))
    assert reads and len(reads) == len(set(reads))
    exports.write(root / "train/classes.txt", "a\nb\nc")
    assert completed("detect", root).recipe.classes == ["a", "b", "c"]


def test_turned_photos_are_counted(source, root, monkeypatch):
    from mmfractal.engine.preflight import check_files
    from mmfractal.tasks.detection import dataset as detection

    exports.roboflow(root, source)
    (exif := Image.Exif())[0x0112] = 3
    for index in (1, 3):  # the last has no objects
        synthetic.save(synthetic.noise(48 + index, 64), root / f"train/té {index}.jpg", exif=exif)
    said = []
    monkeypatch.setattr(detection, "print_log", lambda message, **_: said.append(message))
    check_files(detection.ObjectDataset(str(root)), "train")
    assert len(said) == 1 and f"EXIF tag: 1, such as {root / 'train/té 1.jpg'}." in said[0]


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_predictions_are_read_back(detector, tmp_path, format):
    images = tmp_path / "out/images"
    synthetic.save(synthetic.noise(40, 50), images / "in/a.b.PNG", format="PNG")
    shutil.copy(detector.data / "val2017/3.jpg", images)
    options = ("--out", "out", "--score-thr", 0, "--format", format, "--no-pictures")
    for _ in range(2):
        run("predict", detector.checkpoint, images, *options)
    records = json.loads(Path("out/predictions.json").read_text())
    found, compared = find_objects("out").annotations("train"), 0
    assert (found.faults, len(found.classes)) == ([], 80)
    for record, image in zip(records, found.images, strict=True):
        assert Path(record["image"]).samefile(image.path)
        sizes = [np.diff(np.reshape(entry["box"], (2, 2)), axis=0) for entry in record["objects"]]
        wanted = [e for e, size in zip(record["objects"], sizes, strict=True) if size.min() >= 1]
        for entry, one in zip(wanted, image.objects, strict=True):
            assert one.name == entry["class"]
            if (pixels := run_lengths.decode(entry["mask"])).any():
                assert np.array_equal(rasterise(one, image.height, image.width), pixels)
                compared += 1
    assert compared
    if format == "coco":
        public = COCO("out/annotations/instances_default.json")
        first, entry = public.anns[1], records[0]["objects"][0]
        assert public.cats[first["category_id"]]["name"] == entry["class"]
        assert (first["score"], first["bbox"][:2]) == (entry["score"], entry["box"][:2])
        assert public.annToMask(first).sum() == first["area"]
    else:
        assert yaml.safe_load(Path("out/data.yaml").read_text())["names"][1] == "bicycle"


def test_a_format_replaces_no_file_of_the_users(detector, classifier, capsys):
    exports.write(Path("out/data.yaml"), "mine")
    arguments = (detector.data / "val2017/3.jpg", "--out", "out", "--format", "yolo")
    assert "data.yaml" in refusal(capsys, "predict", detector.checkpoint, *arguments)
    assert Path("out/data.yaml").read_text() == "mine"
    assert "for detectors only" in refusal(capsys, "predict", classifier.checkpoint, *arguments)
    with pytest.raises(UserError, match="a folder for the coco files"):
        predict(load_model(detector.checkpoint), arguments[0], format="coco")


@settings(max_examples=40, derandomize=True, deadline=None)
@given(arrays(bool, (9, 12)).filter(np.any))
def test_one_polygon_holds_every_part_and_hole(pixels):
    [runs] = run_lengths.frPyObjects([single_polygon(pixels).ravel().tolist()], 9, 12)
    assert np.array_equal(run_lengths.decode(runs), pixels)


def test_a_model_that_finds_nothing_scores_zero(source, root):
    exports.voc(root, source)
    truth = {"type": "mmfractal.ObjectDataset", "data_root": str(root), "split": "val"}
    metric = METRICS.build({"type": "mmfractal.CocoMetric", "dataset": truth})
    metric.dataset_meta = {"classes": exports.CLASSES}
    nothing = {
        "bboxes": torch.zeros(0, 4),
        "scores": torch.zeros(0),
        "labels": torch.zeros(0).long(),
    }
    metric.process(None, [{"pred_instances": nothing, "img_id": 1, "ori_shape": (48, 64)}])
    assert metric.evaluate(1)["coco/bbox_mAP"] == 0
