"""What the study needs of detection, segmentation and change detection: samples and scores."""

import contextlib
import copy
import io
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mmcv
import numpy as np

from mmfractal.apis import predict_change
from mmfractal.apis.predictors import predictor_for
from mmfractal.datasets.checks import check_sample
from mmfractal.datasets.segmentation.labels import load_labels
from mmfractal.errors import UserError, building, listing
from mmfractal.evaluation import change_scores
from mmfractal.io.class_maps import IGNORED
from mmfractal.io.failures import naming
from mmfractal.io.folders import existing_folder
from mmfractal.io.images import load_image
from mmfractal.registry import DATASETS

Info = dict[str, Any]
_COCO_ANNOTATIONS = "annotations/instances_val2017.json"


class DenseTask(ABC):
    """For one model. ``headline`` is the metric that mPC and rPC average."""

    headline: str

    def __init__(self, name: str, model: Any) -> None:
        self.name, self.model, self.layout = name, model, model.cfg.get("test_data") or {}
        self.classes = list(model.dataset_meta.get("classes") or ())
        if not self.classes:
            raise UserError(f"{name} does not name its classes, so they cannot meet the data's.")

    @abstractmethod
    def samples(self, root: Path, is_shifted: bool = False) -> list[Info]:
        """Of the test split under ``root``. Each has an ``img_path``."""

    def check(self, info: Info) -> None:
        check_sample(info, len(self.classes))

    @staticmethod
    def load(info: Info) -> tuple[list[np.ndarray], Any]:
        """uint8 RGB images, one for each date, and the truth."""
        return [mmcv.bgr2rgb(load_image(info["img_path"]))], None

    @abstractmethod
    def observe(self, images: list[np.ndarray], truth: Any, info: Info) -> Any:
        """What one sample adds to the total, with ``+``."""

    @abstractmethod
    def score(self, total: Any, samples: Sequence[Info]) -> dict[str, float]:
        """In percent."""

    def _infos(self, kind: str, root: Path, keys: Sequence[str], **options: Any) -> list[Info]:
        stored = {key: self.layout[key] for key in keys if key in self.layout}
        with building("data set"):
            dataset = DATASETS.build({"type": kind, "data_root": str(root), **stored, **options})
        return [dataset.get_data_info(index) for index in range(len(dataset))]


class Detection(DenseTask):
    headline = "AP"

    def __init__(self, name: str, model: Any) -> None:
        super().__init__(name, model)
        self.predictor = predictor_for(model, Path(), 0.0, False)

    def samples(self, root: Path, is_shifted: bool = False) -> list[Info]:
        layout = {} if is_shifted else self.layout
        file = root / layout.get("ann_file", _COCO_ANNOTATIONS)
        usual = "images" if (root / "images").is_dir() else "val2017"
        folder = existing_folder(root / layout.get("data_prefix", {}).get("img", usual))
        coco = _read_coco(file)
        annotated = {coco.cats[entry["category_id"]]["name"] for entry in coco.anns.values()}
        if unknown := sorted(annotated - set(self.classes)):
            raise UserError(f"{file} has classes that {self.name} does not: {listing(unknown)}.")
        category_of = {category["name"]: number for number, category in coco.cats.items()}
        shared = {"annotations": str(file), "categories": category_of}
        return [
            {**image, **shared, "img_path": str(folder / image["file_name"])}
            for image in coco.imgs.values()
        ]

    def observe(self, images: list[np.ndarray], truth: Any, info: Info) -> list[Info]:
        found = self.predictor.run_on(mmcv.rgb2bgr(images[0]))
        columns = (found.labels.tolist(), found.scores.tolist(), found.bboxes.tolist())
        return [
            {
                "image_id": info["id"],
                "category_id": info["categories"][self.classes[label]],
                "score": score,
                "bbox": [left, top, right - left, bottom - top],
            }
            for label, score, (left, top, right, bottom) in zip(*columns, strict=True)
            if self.classes[label] in info["categories"]
        ]

    def score(self, total: list[Info], samples: Sequence[Info]) -> dict[str, float]:
        from pycocotools.cocoeval import COCOeval

        names = {"AP": 0, "AP50": 1, "APs": 3, "APm": 4, "APl": 5}
        if not total:
            return dict.fromkeys(names, 0.0)
        coco = _read_coco(Path(samples[0]["annotations"]))
        with contextlib.redirect_stdout(io.StringIO()):
            scoring = COCOeval(coco, coco.loadRes(copy.deepcopy(total)), "bbox")
            scoring.params.imgIds = [info["id"] for info in samples]
            scoring.evaluate()
            scoring.accumulate()
            scoring.summarize()
        # -1 stands for a size of which there is no object.
        return {name: 100 * scoring.stats[i] for name, i in names.items() if scoring.stats[i] >= 0}


def _read_coco(file: Path) -> Any:
    from mmfractal.compat.coco_files import COCO

    with naming(file, "COCO annotation file"), contextlib.redirect_stdout(io.StringIO()):
        return COCO(str(file))


def _confusion(truth: np.ndarray, predicted: np.ndarray, count: int) -> np.ndarray:
    """(true class, predicted class) pixel counts."""
    scored = truth != IGNORED
    pairs = truth[scored].astype(np.int64) * count + predicted[scored]
    return np.bincount(pairs, minlength=count**2).reshape(count, count)


class Segmentation(DenseTask):
    headline = "mIoU"

    def __init__(self, name: str, model: Any) -> None:
        super().__init__(name, model)
        self.predictor = predictor_for(model, Path(), 0.0, False)

    def samples(self, root: Path, is_shifted: bool = False) -> list[Info]:
        return self._infos(
            "mmfractal.SegmentationFolder",
            root,
            ("data_prefix", "ann_file", "mask_values"),
            metainfo={"classes": self.classes},
            reduce_zero_label=bool(self.model.dataset_meta.get("reduce_zero_label")),
        )

    @staticmethod
    def load(info: Info) -> tuple[list[np.ndarray], Any]:
        return DenseTask.load(info)[0], load_labels(info)

    def observe(self, images: list[np.ndarray], truth: Any, info: Info) -> np.ndarray:
        return _confusion(truth, self.predictor.run_on(mmcv.rgb2bgr(images[0])), len(self.classes))

    def score(self, total: np.ndarray, samples: Sequence[Info]) -> dict[str, float]:
        hits, true, predicted = total.diagonal(), total.sum(1), total.sum(0)
        union = true + predicted - hits
        return {
            "mIoU": 100 * np.mean(hits[union > 0] / union[union > 0]),
            "mAcc": 100 * np.mean(hits[true > 0] / true[true > 0]),
            "aAcc": 100 * hits.sum() / true.sum(),
        }


class Change(DenseTask):
    headline = "F1"

    def samples(self, root: Path, is_shifted: bool = False) -> list[Info]:
        keys = ("split", "ann_file", "names", "folders", "ignore_255")
        return self._infos("mmfractal.ChangeDataset", root, keys)

    def check(self, info: Info) -> None:
        self.load(info)

    @staticmethod
    def load(info: Info) -> tuple[list[np.ndarray], Any]:
        from mmfractal.datasets.change.dataset import load_labelled_pair

        values, labels = load_labelled_pair(info)
        values = np.nan_to_num(values)  # those pixels are not scored
        if values.shape[2] != 6 or (values != values.round().clip(0, 255)).any():
            raise UserError(
                f"Corruptions are defined for 8-bit RGB, which {info['img_path']} is not."
            )
        return np.split(values.astype(np.uint8), 2, axis=2), labels

    def observe(self, images: list[np.ndarray], truth: Any, info: Info) -> np.ndarray:
        return _confusion(truth, predict_change(self.model, *images), 2)

    def score(self, total: np.ndarray, samples: Sequence[Info]) -> dict[str, float]:
        return change_scores(*total.ravel().tolist())


#: By the name of a model's class or base.
DENSE_TASKS: dict[str, type[DenseTask]] = {
    "BaseDetector": Detection,
    "SiameseSegmentor": Change,
    "EncoderDecoder": Segmentation,
}
