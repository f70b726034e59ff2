"""A class for each pixel."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

import mmcv
import numpy as np
import torch
import torch.nn.functional as F
from mmengine.registry import DATASETS
from PIL import Image
from torch import Tensor

from mmfractal.datasets.checks import check_no_class_ignored, label_names
from mmfractal.datasets.segmentation.labels import load_labels
from mmfractal.datasets.segmentation.spelling import checked_values
from mmfractal.errors import UserError
from mmfractal.evaluation.pixel_review import PixelReview
from mmfractal.io.class_maps import IGNORED
from mmfractal.io.legends import legend_name, write_legend
from mmfractal.io.mask_layouts import PREDICTED_MASKS
from mmfractal.registry import TASKS
from mmfractal.utils.config_tree import split_datasets

from .classifier import Classifier
from .dense_scorer import DenseScorer, Info, class_map_result
from .drawing import paint
from .predictor import PICTURES, Predictor
from .scenes import windows
from .scenes.land_cover import CLASS_MAPS, ScenePredictor, indexed_picture
from .scenes.layers import PROBABILITIES
from .scenes.training import remember_imagery
from .task import Task, kinds_of, picture_hook
from .toolbox_types import SEGMENTATION

_VALUE_KEYS = ("mask_values", "ignore_values")


class ClassMapPredictor(ScenePredictor):
    _has_legend = False

    def run(self, batch: dict[str, Any]) -> np.ndarray:
        """(H, W) class numbers."""
        if self.model.out_channels == 1:
            return super().run(batch).pred_sem_seg.data[0].numpy().astype(np.uint8)
        # The toolbox resizes all logits at once: 7 GB for a phone photo and 150 classes.
        sample = batch["data_samples"][0]
        size = sample.ori_shape
        sample.set_metainfo({"ori_shape": tuple(batch["inputs"][0].shape[-2:])})
        logits = self.model.test_step(batch)[0].seg_logits.data
        return _resized_argmax(logits, size, self.model.align_corners).cpu().numpy()

    def describe(self, result: np.ndarray, name: str) -> dict[str, Any]:
        count = max(self.model.num_classes, 2)
        image = indexed_picture(result, range(count), self.palette(count))
        pixels = np.bincount(result.ravel()).tolist()
        record = {"class_map": self.save(image, f"{CLASS_MAPS}/{name}.png")}
        if self.outputs and (values := self.model.dataset_meta.get("mask_values")):
            record["mask"] = self._save_as_trained_on(result, checked_values(values), name)
        return record | {
            "areas": [{**self.labelled(k), "pixels": n} for k, n in enumerate(pixels) if n]
        }

    def _save_as_trained_on(self, result: np.ndarray, values: list[Any], name: str) -> Any:
        """In the numbers or colours of the training masks, with a legend beside it."""
        assert self.outputs
        if not self._has_legend:
            claimed = self.outputs.claim(f"{PREDICTED_MASKS}/{legend_name(values)}")
            with self.outputs.writing(claimed) as scratch:
                write_legend(scratch, self.classes, values)
            self._has_legend = True
        if isinstance(values[0], int):
            has_palette = self.model.dataset_meta.get("has_own_palette")
            image = indexed_picture(
                result, values, self.palette(len(values)) if has_palette else None
            )
        else:
            image = Image.fromarray(np.array(values, np.uint8)[result])
        return self.save(image, f"{PREDICTED_MASKS}/{name}.png")

    def draw(self, image: np.ndarray, result: np.ndarray) -> np.ndarray:
        return image // 2 + self.palette(max(self.model.num_classes, 2))[result] // 2


def _resized_argmax(logits: Tensor, size: tuple[int, int], align_corners: bool) -> Tensor:
    """(C, h, w) -> the int16 (H, W) best class after a bilinear resize, one class at a time."""
    best = logits.new_full(size, -torch.inf)
    labels = torch.zeros_like(best, dtype=torch.int16)
    for label, plane in enumerate(logits):
        plane = F.interpolate(plane[None, None], size, mode="bilinear", align_corners=align_corners)
        labels.masked_fill_(plane[0, 0] > best, label)
        torch.maximum(best, plane[0, 0], out=best)
    return labels


class ClassMapScorer(DenseScorer):
    metric = "mmseg.IoUMetric"

    def __init__(self, name: str, model: Any) -> None:
        super().__init__(name, model)
        self.predictor = ClassMapPredictor(model, None, 0.0, False)

    def samples(self, root: Path, is_shifted: bool = False) -> list[Info]:
        if "scenes" in (self.model.cfg.get("imagery") or {}):
            raise UserError(f"{self.name} reads scenes by window, so only `test` can score it.")
        stated = {**self.model.dataset_meta, **self.layout}
        if "legend" in self.layout:  # the recipe's
            keys = ("split", "layout", "legend", "metainfo", "reduce_zero_label", *_VALUE_KEYS)
            return self.infos("mmfractal.SegmentationExport", root, keys)
        palette = stated.get("palette") or ()
        palette = palette if len(palette) == len(self.classes) else None
        infos = self.infos(
            "mmfractal.SegmentationFolder",
            root,
            ("data_prefix", "ann_file", *_VALUE_KEYS),
            metainfo={"classes": self.classes, "palette": palette},
            reduce_zero_label=bool(stated.get("reduce_zero_label")),
        )
        # A model of some of a data set's classes, or of all in another order, has a label_map.
        return [
            info | {"label_map": info["label_map"] or stated.get("label_map")} for info in infos
        ]

    @staticmethod
    def load(info: Info) -> tuple[list[np.ndarray], Any]:
        return DenseScorer.load(info)[0], load_labels(info)

    def result(self, images: list[np.ndarray], truth: Any, info: Info) -> dict[str, Any]:
        return class_map_result(self.predictor.run_on(mmcv.rgb2bgr(images[0])), truth)


@TASKS.register_module()
class Segmentation(Task):
    models: Sequence[str] = ("BaseSegmentor",)
    trusted_types = f"{SEGMENTATION} LoadWindow ScenePreprocessor"
    scope = "mmseg"
    loading = MappingProxyType(
        {"ADE20KDataset": "mmfractal.ADE20K", "LoadAnnotations": "mmfractal.LoadClassMap"}
    )
    predictor_class: type[Predictor] = ClassMapPredictor
    output_folders: Sequence[str] = (PICTURES, CLASS_MAPS, PREDICTED_MASKS, PROBABILITIES)
    reads_scenes = True
    review_class: type[PixelReview] = PixelReview
    headline = "mIoU"
    class_layers = ("conv_seg",)

    def complete(self, config: Any, with_data: bool = True) -> None:
        self.choose_windows(config, with_data)
        super().complete(config, with_data)

    def choose_windows(self, config: Any, with_data: bool) -> None:
        """Edit ``config`` to read whole scenes by window, if that is what its data needs."""
        windows.window_land_cover(config, with_data)

    def measure_data(self, config: Any, values: Mapping[str, Any]) -> dict[str, Any]:
        from mmfractal.datasets.segmentation.export import measure_export

        if windows.is_windowed(config):
            return windows.measure_windows(config, values)
        return measure_export(split_datasets(config, "train")[0]["data_root"], values)

    def adopt_data(self, config: Any) -> None:
        windows.remember_scenes(config)
        remember_imagery(config)

    def dataset_defaults(self, dataset: Mapping[str, Any], scope: str) -> dict[str, Any]:
        kind = dataset.get("type")
        with DATASETS.switch_scope_and_registry(dataset.get("_scope_") or scope) as datasets:
            kind = datasets.get(kind) if isinstance(kind, str) else kind
        for base in getattr(kind, "__mro__", ()):
            if option := inspect.signature(base.__init__).parameters.get("reduce_zero_label"):
                # False is the base class's default too, and a subclass may pass it True.
                return {option.name: True} if option.default is True else {}
        return {}

    def check_split(self, dataset: Any, split: str, labels: set[int], model: Any) -> None:
        super().check_split(dataset, split, labels, model)
        check_no_class_ignored(dataset, split, labels)
        if split == "train" and model is not None:
            _check_single_outputs(model)
        if split == "train" and labels and len(classes := labels - {IGNORED}) < 2:
            held = f"the class {label_names(dataset, classes)}" if classes else "ignored pixels"
            raise UserError(
                f"The training masks hold only {held}, so there is nothing to tell apart. They "
                f"need two classes, of which the background may be one."
            )

    def draw_sample(self, axes: Any, image: np.ndarray, sample: Any, names: Sequence[str]) -> None:
        # A photo has blue first, but a scene has its file's order.
        super().draw_sample(axes, image[..., ::-1] if "window" in sample else image, sample, names)
        if "gt_sem_seg" in sample:
            mask = sample.gt_sem_seg.data[0].numpy()
            paint(axes, mask, mask != IGNORED, image.shape)

    def draw_split(self, dataset: Any) -> Any:
        from .scenes.blocks_picture import draw_blocks

        return draw_blocks(dataset)

    def example_size(self, config: Any) -> tuple[int, int]:
        return 512, 2048  # of the paper's Table V

    def logits(self, model: Any, images: Tensor) -> Tensor:
        if not _has_decoder(model):
            return super().logits(model, images)
        return F.interpolate(model(images), images.shape[2:], None, "bilinear", model.align_corners)

    def draw_test_results(self, config: Any, folder: Path) -> None:
        if (hook := picture_hook(config)).get("type") != "SegVisualizationHook":
            return super().draw_test_results(config, folder)
        self.choose_windows(config, with_data=True)
        if windows.is_windowed(config):
            return hook.update(type="mmfractal.LandCoverVisualizationHook", out_dir=str(folder))
        hook.update(draw=True, interval=1)
        config.visualizer.save_dir = str(folder)

    def scorer(self, name: str, model: Any) -> Classifier | DenseScorer:
        return ClassMapScorer(name, model) if _has_decoder(model) else super().scorer(name, model)


def _check_single_outputs(model: Any) -> None:
    """MMSegmentation suggests one output for two classes, whose softmax is always 1."""
    for name, head in model.named_modules():
        losses = head.loss_decode.modules() if hasattr(head, "loss_decode") else ()
        if getattr(head, "out_channels", None) == 1 and any(
            "CrossEntropyLoss" in kinds_of(loss) and not loss.use_sigmoid for loss in losses
        ):
            raise UserError(
                f"model.{name} has one output, which its softmax loss cannot train. Give its "
                f"loss_decode use_sigmoid=True, or give it num_classes=2 and no out_channels."
            )


def _has_decoder(model: Any) -> bool:
    return "EncoderDecoder" in kinds_of(model)
