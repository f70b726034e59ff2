"""A box, and perhaps a mask, for each object."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

import mmcv
import numpy as np
from matplotlib.patches import Rectangle
from torch import Tensor

from mmfractal.datasets.checks import sample_infos
from mmfractal.errors import UserError, listing
from mmfractal.evaluation.box_review import BoxReview
from mmfractal.io.failures import naming
from mmfractal.io.folders import existing_folder
from mmfractal.registry import TASKS
from mmfractal.utils.config_tree import split_datasets
from mmfractal.utils.reporting import plot_text

from .dense_scorer import DenseScorer, Info, quietly
from .drawing import COLOURS, paint
from .predictor import Predictor
from .task import Task, picture_hook
from .toolbox_types import DETECTION

_COCO_ANNOTATIONS = "annotations/instances_val2017.json"
_SCORES = {"AP": "mAP", "AP50": "mAP_50", "APs": "mAP_s", "APm": "mAP_m", "APl": "mAP_l"}


class ObjectPredictor(Predictor):
    def run(self, batch: dict[str, Any]) -> Any:
        from mmdet.structures.mask import mask2bbox

        found = super().run(batch).get("pred_instances")
        if found is None:
            raise UserError(
                f"This {type(self.model).__name__} gives only a panoptic map, and predict reports "
                f"objects. `mmfractal test --show-dir` draws such maps."
            )
        found = found[found.scores >= self.score_threshold]
        if "masks" in found and not found.bboxes.any():  # SOLO leaves them at zero
            found.bboxes = mask2bbox(found.masks)
        return found

    def describe(self, result: Any, name: str) -> dict[str, Any]:
        from mmdet.structures.mask import encode_mask_results

        columns = (result.labels.tolist(), result.scores.tolist(), result.bboxes.tolist())
        objects = [
            {**self.labelled(label), "score": score, "box": box}
            for label, score, box in zip(*columns, strict=True)
        ]
        if "masks" in result:
            for entry, runs in zip(objects, encode_mask_results(result.masks.numpy()), strict=True):
                entry["mask"] = {"size": runs["size"], "counts": runs["counts"].decode()}
        return {"objects": objects}

    def draw(self, image: np.ndarray, result: Any) -> np.ndarray:
        from mmdet.visualization import DetLocalVisualizer

        if len(result) == 0:
            return image
        names = self.classes and [plot_text(name) for name in self.classes]
        colours = self.palette(int(result.labels.max()) + 1).tolist()
        return DetLocalVisualizer()._draw_instances(image, result, names, list(map(tuple, colours)))


class BoxScorer(DenseScorer):
    metric = "mmdet.CocoMetric"
    shifts = ("coco-o", "coco-dc")

    def __init__(self, name: str, model: Any) -> None:
        super().__init__(name, model)
        self.predictor = ObjectPredictor(model, None, 0.0, False)

    def samples(self, root: Path, is_shifted: bool = False) -> list[Info]:
        from mmfractal.compat.coco_files import COCO

        layout = {} if is_shifted else self.layout
        file = root / layout.get("ann_file", _COCO_ANNOTATIONS)
        usual = "images" if (root / "images").is_dir() else "val2017"
        folder = existing_folder(root / layout.get("data_prefix", {}).get("img", usual))
        with naming(file, "COCO annotation file"), quietly():
            coco = COCO(str(file))
        annotated = {coco.cats[entry["category_id"]]["name"] for entry in coco.anns.values()}
        if unknown := sorted(annotated - set(self.classes)):
            raise UserError(f"{file} has classes that {self.name} does not: {listing(unknown)}.")
        category_of = {category["name"]: number for number, category in coco.cats.items()}
        shared = {"annotations": str(file), "categories": category_of}
        return [
            {**image, **shared, "img_path": str(folder / image["file_name"])}
            for image in coco.imgs.values()
        ]

    def result(self, images: list[np.ndarray], truth: Any, info: Info) -> dict[str, Any]:
        found = self.predictor.run_on(mmcv.rgb2bgr(images[0]))
        return {
            "pred_instances": {key: found[key] for key in ("bboxes", "scores", "labels")},
            "img_id": info["id"],
            "ori_shape": images[0].shape[:2],
            "instances": (),  # the truth is the file's
        }

    def score(self, total: list[Any], samples: Sequence[Info]) -> dict[str, float]:
        metric, numbers = (
            self.build_metric(ann_file=samples[0]["annotations"]),
            samples[0]["categories"],
        )
        metric.img_ids = [info["id"] for info in samples]
        # A class that the file lacks gets a category without objects, which is not scored.
        metric.cat_ids = [numbers.get(name, min(numbers.values()) - 1) for name in self.classes]
        with quietly():
            found = metric.compute_metrics(total)
        scores = {name: found.get(f"bbox_{key}", 0.0) for name, key in _SCORES.items()}
        # -1 stands for a size of which there is no object.
        return {name: 100 * score for name, score in scores.items() if score >= 0}


@TASKS.register_module()
class Detection(Task):
    models = ("BaseDetector",)
    trusted_types = DETECTION
    scope = "mmdet"
    loading = MappingProxyType({"CocoDataset": "mmfractal.CocoDataset"})
    predictor_class = ObjectPredictor
    review_class = BoxReview
    headline = "AP"
    class_layers = ("fc_cls", "fc_reg", "conv_logits")

    def measure_data(self, config: Any, values: Mapping[str, Any]) -> dict[str, Any]:
        from mmfractal.compat.coco_files import COCO

        data = split_datasets(config, "train")[0]
        file = existing_folder(data["data_root"]) / data["ann_file"]
        with naming(file, "COCO annotation file"), quietly():
            coco = COCO(str(file))
            classes = values["classes"] or [entry["name"] for entry in coco.cats.values()]
        return {"samples": len(coco.imgs), "classes": classes, "class_count": len(classes)}

    def check_split(self, dataset: Any, split: str, labels: set[int], model: Any) -> None:
        """One category is enough, since the background is the other."""
        super().check_split(dataset, split, labels, model)
        if split == "train" and not any(map(_may_hold_objects, sample_infos(dataset))):
            raise UserError(
                "No training image has an object, crowds aside, so there is nothing to tell "
                "apart. Check the annotation file and the config's classes."
            )

    def draw_sample(self, axes: Any, image: np.ndarray, sample: Any, names: Sequence[str]) -> None:
        super().draw_sample(axes, image, sample, names)
        if "gt_instances" in sample:
            _draw_objects(axes, sample.gt_instances, names, image.shape)

    def example_size(self, config: Any) -> tuple[int, int]:
        return 800, 1280  # of the paper's Table IV

    def example_inputs(self, model: Any, size: tuple[int, int]) -> tuple[Tensor, Any]:
        from mmdet.structures import DetDataSample

        shapes = dict.fromkeys(("img_shape", "ori_shape", "pad_shape", "batch_input_shape"), size)
        sample = DetDataSample(metainfo={**shapes, "scale_factor": (1.0, 1.0)})
        return super().example_inputs(model, size)[0], [sample]

    def draw_test_results(self, config: Any, folder: Path) -> None:
        if (hook := picture_hook(config)).get("type") != "DetVisualizationHook":
            return super().draw_test_results(config, folder)
        hook.update(draw=True, test_out_dir=str(folder))

    def scorer(self, name: str, model: Any) -> DenseScorer:
        return BoxScorer(name, model)


def _may_hold_objects(info: dict[str, Any]) -> bool:
    return "instances" not in info or any(not o.get("ignore_flag") for o in info["instances"])


def _draw_objects(axes: Any, objects: Any, names: Sequence[str], shape: tuple[int, ...]) -> None:
    boxes = getattr(objects.bboxes, "tensor", objects.bboxes).tolist()
    for index, (label, (x1, y1, x2, y2)) in enumerate(
        zip(objects.labels.tolist(), boxes, strict=True)
    ):
        colour = COLOURS[index % len(COLOURS)]
        axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color=colour))
        axes.text(x1, y1, plot_text(names[label]), va="top", size="x-small", backgroundcolor=colour)
    if "masks" in objects and len(objects):
        masks = objects.masks.to_ndarray()
        paint(axes, masks.argmax(0), masks.any(0), shape)
