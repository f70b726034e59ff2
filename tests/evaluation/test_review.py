import csv
import json
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmengine.structures import BaseDataElement, InstanceData, PixelData
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn import metrics

from mmfractal.engine.review import NOTHING
from mmfractal.engine.review_files import write_review
from mmfractal.tasks.classification.review import ClassReview
from mmfractal.tasks.detection.review import BoxReview
from mmfractal.tasks.drawing import FALSE_ALARM, HIT, MISS
from mmfractal.tasks.saliency.task import SaliencyReview
from mmfractal.tasks.segmentation.review import PixelReview

from ..commands import run


class Data(SimpleNamespace):
    def __len__(self):
        return len(self.infos)

    def get_data_info(self, index):
        return self.infos[index]


def reviewed(kind, classes, samples, infos=(), image=None):
    review = kind(Data(metainfo={"classes": classes}, infos=infos))
    image = torch.zeros(3, 2, 2, dtype=torch.uint8) if image is None else image
    for position, sample in enumerate(samples):
        review.add(position, sample, image, sample)
    return review


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def column(rows, name):
    return [float(row[name] or "nan") for row in rows]


def percent(scores):
    return pytest.approx(100 * np.asarray(scores), abs=0.0051, nan_ok=True)


def classified(truth, scores):
    labels = {"gt_label": torch.tensor([truth]).ravel(), "pred_label": scores.argmax()[None]}
    return BaseDataElement(**labels, pred_score=scores)


def test_a_thousand_classes_are_scored_as_scikit_learn_does_in_little_memory(tmp_path):
    names = ["=cmd", "$5_to_$10 é", *map(str, range(2, 1000))]
    truth = torch.randint(990, (1500,))
    scores = (torch.randn(1500, 1000) + 3 * torch.eye(1000)[truth]).softmax(1)
    said = scores.argmax(1)
    review = reviewed(ClassReview, names, map(classified, truth.tolist(), scores))
    assert len(pickle.dumps(review.findings)) < 4 * 10**6
    write_review(review, [review.findings], tmp_path)
    rows = table(tmp_path / "classes.csv")
    assert [row["class"] for row in rows] == ["'=cmd", *names[1:]]
    options = {"labels": range(1000), "zero_division": np.nan}
    *oracle, support = metrics.precision_recall_fscore_support(truth, said, **options)
    for name, values in zip(("precision", "recall", "F1"), oracle, strict=True):
        assert column(rows, name) == percent(values)
    assert column(rows, "images") == support.tolist()
    matrix, place = np.zeros((1000, 1000)), {row["class"]: n for n, row in enumerate(rows)}
    for cell in table(tmp_path / "confusion.csv"):
        matrix[place[cell["truth"]], place[cell["predicted"]]] = cell["images"]
    assert (matrix == metrics.confusion_matrix(truth, said, labels=range(1000))).all()
    worst = (scores.amax(1) - scores[range(1500), truth]).topk(12).indices.tolist()
    assert [row["file"] for row in table(tmp_path / "worst.csv")] == [f"sample {n}" for n in worst]
    assert max(Image.open(tmp_path / "confusion.png").size) < 1200


def test_data_without_one_label_an_image_gets_no_files(tmp_path):
    scores = torch.tensor([0.9, 0.1])
    for other in (classified([0, 1], scores), BaseDataElement(pred_score=scores)):
        review = reviewed(ClassReview, "ab", [classified(1, scores), other])
        assert write_review(review, [review.findings], tmp_path) == []


def test_pixels_are_counted_as_scikit_learn_does(tmp_path):
    truth, said = torch.randint(4, (2, 3, 1, 9, 7))
    truth[:, :, 0], said[1] = 255, truth[1]
    samples = [
        BaseDataElement(gt_sem_seg=PixelData(data=t), pred_sem_seg=PixelData(data=s % 255))
        for t, s in zip(truth, said, strict=True)
    ]
    review = reviewed(PixelReview, "abcd", samples)
    write_review(review, [review.findings], tmp_path)
    oracle = metrics.jaccard_score(truth[truth != 255], said[truth != 255], average=None)
    assert column(table(tmp_path / "classes.csv"), "IoU") == percent(oracle)
    assert {case.position for case in review.findings.worst} == {0, 2}


def test_errors_are_drawn_where_they_are_on_a_padded_input():
    sample = BaseDataElement(
        gt_sem_seg=PixelData(data=torch.tensor([[[1, 1], [0, 0]]])),
        seg_logits=PixelData(data=torch.tensor([[[2.0, -0.1], [0.1, -2]]])),
        metainfo={"ori_shape": (2, 2), "scale_factor": (2.0, 2.0)},
    )
    image = torch.zeros(3, 4, 8, dtype=torch.uint8)
    image[2, :, :4] = 200
    (case,) = reviewed(SaliencyReview, "ab", [sample], image=image).findings.worst
    assert case.picture[80::160, 80:640:160].tolist() == [
        [[200, 0, 0], [200, 0, 0], list(HIT), list(MISS)],
        [[200, 0, 0], [200, 0, 0], list(FALSE_ALARM), [100, 0, 0]],
    ]


def detected(name, objects, boxes, labels, scores):
    """``objects`` are each a box, a label and whether it is a crowd."""
    columns = {"bboxes": np.reshape(boxes, (-1, 4)), "labels": labels, "scores": scores}
    found = InstanceData(**{key: torch.tensor(values) for key, values in columns.items()})
    sample = BaseDataElement(
        pred_instances=found, metainfo={"img_path": name, "ori_shape": (99, 99)}
    )
    keys = ("bbox", "bbox_label", "ignore_flag")
    return sample, {
        "img_path": name,
        "instances": [dict(zip(keys, o, strict=True)) for o in objects],
    }


def test_each_kind_of_wrong_box_has_its_cell():
    a, b, c, crowd = ([left, 0, left + 10, 10] for left in (0, 20, 40, 60))
    objects = [(a, 0, 0), (b, 0, 0), (c, 1, 0), (crowd, 1, 1)]
    boxes = [a, a, b, c, [61, 1, 63, 3]]  # a hit, its double, a wrong class, unsure, in the crowd
    pairs = [
        detected("a", objects, boxes, [0, 0, 1, 1, 1], [0.9, 0.8, 0.7, 0.2, 0.9]),
        detected("empty", [], [], [], []),
    ]
    found = reviewed(BoxReview, "ab", *zip(*pairs, strict=True)).findings
    assert found.confusion == {(0, 0): 1, (NOTHING, 0): 1, (0, 1): 1, (1, NOTHING): 1}
    assert [(case.file, case.error) for case in found.worst] == [("a", 4)]


def test_ap50_of_each_class_is_pycocotools(tmp_path):
    random, pairs, annotations, results = np.random.default_rng(0), [], [], []
    scores = iter(random.permutation(1000) / 1000)
    for image in range(15):
        boxes = np.hstack([random.uniform(0, 60, (6, 2)), random.uniform(10, 30, (6, 2))])
        labels, crowds = random.integers(3, size=6).tolist(), (random.random(6) < 0.15).tolist()
        guesses = np.tile(boxes, (2, 1)) + random.normal(0, 2.5, (12, 4))
        said = np.where(random.random(12) < 0.8, labels * 2, 0).tolist()
        sure = [next(scores) for _ in said]
        for box, label, crowd in zip(boxes.tolist(), labels, crowds, strict=True):
            entry = {"image_id": image, "category_id": label, "bbox": box, "iscrowd": crowd}
            annotations.append({**entry, "area": 1, "id": len(annotations) + 1})
        for box, label, score in zip(guesses.tolist(), said, sure, strict=True):
            results.append({"image_id": image, "category_id": label, "bbox": box, "score": score})
        boxes, guesses = (np.hstack([b[:, :2], b[:, :2] + b[:, 2:]]) for b in (boxes, guesses))
        objects = zip(boxes.tolist(), labels, crowds, strict=True)
        pairs.append(detected(f"{image}.png", objects, guesses, said, sure))
    coco, numbered = COCO(), [{"id": number} for number in range(15)]
    coco.dataset = {"info": {}, "images": numbered, "categories": numbered[:3]}
    coco.dataset["annotations"] = annotations
    coco.createIndex()
    oracle = COCOeval(coco, coco.loadRes(results), "bbox")
    oracle.evaluate()
    oracle.accumulate()
    review = reviewed(BoxReview, "abc", *zip(*pairs, strict=True))
    write_review(review, [review.findings], tmp_path)
    expected = oracle.eval["precision"][0, :, :, 0, -1].mean(0)
    assert expected.min() > 0.1 and expected.max() < 0.9
    assert column(table(tmp_path / "classes.csv"), "AP50") == percent(expected)


def test_a_tests_table_agrees_with_its_metrics(small_config, change_checkpoint, pairs, tmp_path):
    flags = ("--data-root", pairs, "--work-dir", tmp_path, "--out", tmp_path / "metrics.json")
    run("test", small_config, change_checkpoint, *flags)
    printed = json.loads((tmp_path / "metrics.json").read_text())
    (file,) = tmp_path.glob("*/classes.csv")
    changed = table(file)[1]
    for name in ("precision", "recall", "F1", "IoU"):
        assert 0 < float(changed[name]) == percent(printed[f"test/{name}"] / 100)
    assert np.asarray(Image.open(file.with_name("worst.png"))).std() > 20
