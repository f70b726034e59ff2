"""One class for each image."""

import warnings
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import mmcv
import numpy as np
from mmengine.visualization import Visualizer
from torch import Tensor

from mmfractal.datasets.checks import label_names, sample_infos
from mmfractal.errors import UserError
from mmfractal.evaluation.class_review import ClassReview
from mmfractal.registry import TASKS
from mmfractal.tasks.classifier import Classifier
from mmfractal.tasks.dense_scorer import DenseScorer
from mmfractal.tasks.outputs import Record, Writer
from mmfractal.tasks.predictor import Predictor
from mmfractal.tasks.task import Task, kinds_of, picture_hook
from mmfractal.tasks.toolbox_types import CLASSIFICATION
from mmfractal.utils.reporting import csv_text, plot_text, write_csv

from .classes import adopt_classes, fit_classifier
from .classifiers import ToolboxClassifier

_TOP_CLASSES = 5
_PICTURE_SIDE = 512
_TABLE = "predictions.csv"


class ClassPredictor(Predictor):
    max_pixels = None

    def describe(self, result: Any, name: str) -> dict[str, Any]:
        scores, labels = result.pred_score.topk(min(_TOP_CLASSES, len(result.pred_score)))
        top = [
            {**self.labelled(label), "score": score}
            for label, score in zip(labels.tolist(), scores.tolist(), strict=True)
        ]
        return {**top[0], "top": top}

    def writers(self) -> dict[str, Writer]:
        """Nobody asked for the table, so one of the user's does not stop the run."""
        if self.outputs is None or self.outputs.is_free(_TABLE):
            return {_TABLE: _write_table}
        warnings.warn(
            f"{self.outputs.folder / _TABLE} is kept as it is, since predict did not write it, or "
            f"it was edited since. Move it to get a table of this run.",
            stacklevel=2,
        )
        return {}

    def draw(self, image: np.ndarray, result: Any) -> np.ndarray:
        best = self.describe(result, "")
        size = np.maximum(mmcv.rescale_size(image.shape[1::-1], (_PICTURE_SIDE,) * 2), 1)
        canvas = Visualizer(image=mmcv.imresize(image, tuple(size.tolist()), backend="pillow"))
        canvas.draw_texts(
            plot_text(f"{best['class']}: {best['score']:.1%}"),
            np.array([0, 0]),
            font_sizes=12,
            colors="white",
            bboxes={"facecolor": "black", "alpha": 0.6},
        )
        return canvas.get_image()


def _write_table(records: list[Record], path: Path) -> None:
    """With whole paths, so that it serves as training data from any folder."""

    def row(record: Record) -> list[str]:
        image = record["image"]
        file = str(Path(image).absolute() if isinstance(image, str) else image)
        return [csv_text(file), csv_text(str(record["class"])), f"{record['score']:.4f}"]

    rows = (row(record) for record in records if "error" not in record)
    write_csv(["file", "class", "score"], rows, path, "utf-8-sig")


@TASKS.register_module()
class Classification(Task):
    models = ("BaseClassifier",)
    trusted_types = f"{CLASSIFICATION} MultiScalePreprocessor TradesClassifier"
    scope = "mmpretrain"
    predictor_class = ClassPredictor
    review_class = ClassReview
    headline = "top1"
    is_pooled = True
    class_layers = ("fc",)

    def adopt_data(self, config: Any) -> None:
        adopt_classes(config)

    def adopt_classes(self, config: Any, classes: Sequence[str]) -> None:
        if config.model.get("head"):
            fit_classifier(config, len(classes))

    def check_split(self, dataset: Any, split: str, labels: set[int], model: Any) -> None:
        super().check_split(dataset, split, labels, model)
        if split != "train":
            return
        # An image may have several labels, or none.
        found = (
            np.unique(i["gt_label"]).tolist() for i in sample_infos(dataset) if _is_labelled(i)
        )
        first = next(found, None)
        if first is not None and all(other == first for other in found):
            raise UserError(
                f"Every training image has the label {label_names(dataset, first)}, so there "
                f"is nothing to tell apart. Add images of a second class."
            )

    def draw_sample(self, axes: Any, image: np.ndarray, sample: Any, names: Sequence[str]) -> None:
        super().draw_sample(axes, image, sample, names)
        if "gt_label" in sample and names:
            title = ", ".join(names[label] for label in sample.gt_label.tolist())
            axes.set_title(plot_text(title[:50]))

    def export_size(self, model: Any) -> tuple[int, int]:
        side = ToolboxClassifier("the checkpoint", model).trained_size()
        return side, side

    def logits(self, model: Any, images: Tensor) -> Tensor:
        return model(images) if _has_head(model) else super().logits(model, images)

    def describe(self, record: Mapping[str, Any], out: Path) -> str:
        return f"{record['image']}: {record['class']} ({record['score']:.1%})"

    def draw_test_results(self, config: Any, folder: Path) -> None:
        if (hook := picture_hook(config)).get("type") != "VisualizationHook":
            return super().draw_test_results(config, folder)
        import_module("mmfractal.compat.class_pictures")
        hook.update(type="ClassFolderVisualizationHook", out_dir=str(folder))

    def scorer(self, name: str, model: Any) -> Classifier | DenseScorer:
        return ToolboxClassifier(name, model) if _has_head(model) else super().scorer(name, model)


def _is_labelled(info: Mapping[str, Any]) -> bool:
    return not isinstance(info.get("gt_label"), dict | None)


def _has_head(model: Any) -> bool:
    """MMPreTrain's other classifiers wrap a whole model of another library."""
    return "ImageClassifier" in kinds_of(model)
