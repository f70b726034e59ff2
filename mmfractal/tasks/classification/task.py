"""The classification task."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmfractal.data.checks import label_names, sample_infos
from mmfractal.errors import UserError
from mmfractal.registry import TASKS
from mmfractal.tasks.classifier import Classifier
from mmfractal.tasks.dense_scorer import DenseScorer
from mmfractal.tasks.task import Task, kinds_of, picture_hook
from mmfractal.utils.reporting import plot_text

from .classes import adopt_classes, fit_classifier
from .classifiers import ToolboxClassifier
from .predictor import NO_LABEL, ClassPredictor, answers
from .review import ClassReview

# What a checkpoint's own config may name, by the rule of tasks/toolbox_types.py.
_TOOLBOX_TYPES = """
    CenterCrop ClsBatchNormNeck ClsDataPreprocessor ClsHead ConformerHead CSRAClsHead CutMix
    DeiTClsHead EfficientFormerClsHead EfficientNetCenterCrop GeneralizedMeanPooling
    GlobalAveragePooling HRFuseScales ImageClassifier LeViTClsHead LinearClsHead LinearNeck Mixup
    MultiLabelClsHead MultiLabelLinearClsHead NonLinearNeck PackInputs ResizeEdge ResizeMix
    StackedLinearClsHead VigClsHead VisionTransformerClsHead
"""


@TASKS.register_module()
class Classification(Task):
    models = ("BaseClassifier",)
    trusted_types = f"{_TOOLBOX_TYPES} MultiScalePreprocessor TradesClassifier"
    scope = "mmpretrain"
    predictor_class = ClassPredictor
    review_class = ClassReview
    headline = "top1"
    is_pooled = True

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
        found = (f"{entry['class']} ({entry['score']:.1%})" for entry in answers(record))
        return f"{record['image']}: {', '.join(found) or NO_LABEL}"

    def merge_views(self, model: Any, views: Sequence[Any]) -> Any:
        scores = torch.stack([view.pred_score for view in views]).mean(0)
        return views[0].set_pred_score(scores).set_pred_label(scores.argmax(0, keepdim=True))

    def draw_test_results(self, config: Any, folder: Path) -> None:
        if (hook := picture_hook(config)).get("type") != "VisualizationHook":
            return super().draw_test_results(config, folder)
        import_module("mmfractal.tasks.classification.hook")
        hook.update(type="ClassFolderVisualizationHook", out_dir=str(folder))

    def scorer(self, name: str, model: Any) -> Classifier | DenseScorer:
        return ToolboxClassifier(name, model) if _has_head(model) else super().scorer(name, model)


def _is_labelled(info: Mapping[str, Any]) -> bool:
    return not isinstance(info.get("gt_label"), dict | None)


def _has_head(model: Any) -> bool:
    """MMPreTrain's other classifiers wrap a whole model of another library."""
    return "ImageClassifier" in kinds_of(model)
