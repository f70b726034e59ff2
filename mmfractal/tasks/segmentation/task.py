"""The segmentation task."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import torch.nn.functional as F
from mmengine.registry import DATASETS
from torch import Tensor

from mmfractal.checkpoints.vmamba_tensors import NORMALISATION
from mmfractal.data.checks import check_no_class_ignored, label_names
from mmfractal.errors import UserError
from mmfractal.io.class_maps import IGNORED
from mmfractal.registry import TASKS
from mmfractal.tasks import recipes
from mmfractal.tasks.classifier import Classifier
from mmfractal.tasks.dense_scorer import DenseScorer
from mmfractal.tasks.drawing import paint
from mmfractal.tasks.predictor import PICTURES, Predictor
from mmfractal.tasks.scenes import windows
from mmfractal.tasks.scenes.imagery import imagery_datasets, remember_imagery
from mmfractal.tasks.scenes.layers import PROBABILITIES
from mmfractal.tasks.scenes.tiling import SMALLEST_TILE
from mmfractal.tasks.task import Task, kinds_of, picture_hook
from mmfractal.utils.config_tree import SPLITS, split_datasets, type_name

from .land_cover import CLASS_MAPS
from .predictor import PREDICTED_MASKS, ClassMapPredictor
from .review import PixelReview
from .scene_dataset import LAND_COVER_NAMES
from .scorer import ClassMapScorer, LandCoverScorer

# What a checkpoint's own config may name, by the rule of tasks/toolbox_types.py.
_TOOLBOX_TYPES = """
    ANNHead APCHead ASPPHead CascadeEncoderDecoder CCHead ClassificationCost CrossEntropyLossCost
    DAHead DDRHead DepthwiseSeparableASPPHead DepthwiseSeparableFCNHead DiceCost DMHead DNLHead
    DPTHead EMAHead EncHead EncoderDecoder FCNHead Feature2Pyramid FPN FPNHead GCHead
    HungarianAssigner ICNeck ISAHead IterativeDecodeHead JPU KernelUpdateHead KernelUpdator
    LightHamHead LRASPPHead Mask2FormerHead MaskFormerHead MLANeck MultiLevelNeck NLHead OCRHead
    OHEMPixelSampler PackSegInputs PIDHead PointHead PSAHead PSPHead ResizeToMultiple
    SegDataPreProcessor SegformerHead SegmenterMaskTransformerHead SETRMLAHead SETRUPHead STDCHead
    UPerHead
"""


@TASKS.register_module()
class Segmentation(Task):
    models: Sequence[str] = ("BaseSegmentor",)
    trusted_types = f"{_TOOLBOX_TYPES} BalancedCrossEntropy LoadWindow ScenePreprocessor"
    scope = "mmseg"
    loading = MappingProxyType(
        {"ADE20KDataset": "mmfractal.ADE20K", "LoadAnnotations": "mmfractal.LoadClassMap"}
    )
    predictor_class: type[Predictor] = ClassMapPredictor
    output_folders: Sequence[str] = (PICTURES, CLASS_MAPS, PREDICTED_MASKS, PROBABILITIES)
    reads_scenes = True
    review_class: type[PixelReview] = PixelReview
    headline = "mIoU"

    def complete(self, config: Any, with_data: bool = True) -> None:
        self.choose_windows(config, with_data)
        super().complete(config, with_data)

    def choose_windows(self, config: Any, with_data: bool) -> None:
        """Turn the ``segment`` recipe into one for scenes of any bands, if that is what it has."""
        exports = [
            d for d in split_datasets(config, *SPLITS) if type_name(d) == "SegmentationExport"
        ]
        exports = exports if recipes.is_open(config) else []
        if windows.follows_checkpoint(config) or not with_data:
            is_wanted = "scenes" in (config.get("imagery") or {})
        else:
            is_for_photos = config.get("image_range") or (config.get("recipe") or {}).get("layout")
            if exports and is_for_photos and config.get("scenes"):
                raise UserError(
                    "`scenes` asks for reading by window, but image_range and recipe.layout are "
                    "for photos that are read whole. Leave out one or the other. For scenes, "
                    "scenes.folders names the folders."
                )
            is_wanted = bool(exports) and not is_for_photos
            is_wanted = is_wanted and windows.wants_windows(config, exports[0], LAND_COVER_NAMES)
        if exports and is_wanted:
            _rewrite_recipe(config, exports)
        windows.spread_settings(config)

    def measure_data(self, config: Any, values: Mapping[str, Any]) -> dict[str, Any]:
        from .export import measure_export

        if windows.is_windowed(config):
            return windows.measure_imagery(config, values)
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
        from mmfractal.tasks.scenes.blocks_picture import draw_blocks

        return draw_blocks(dataset)

    def example_size(self, config: Any) -> tuple[int, int]:
        return 512, 2048  # of the paper's Table V

    def logits(self, model: Any, images: Tensor) -> Tensor:
        if not _has_decoder(model):
            return super().logits(model, images)
        return F.interpolate(model(images), images.shape[2:], None, "bilinear", model.align_corners)

    def merge_views(self, model: Any, views: Sequence[Any]) -> Any:
        if model.out_channels == 1:
            return super().merge_views(model, views)
        shares: Any = sum(view.seg_logits.data.float().softmax(0) for view in views) / len(views)
        views[0].seg_logits.data = shares.log()
        views[0].pred_sem_seg.data = shares.argmax(0, keepdim=True)
        return views[0]

    def draw_test_results(self, config: Any, folder: Path) -> None:
        if (hook := picture_hook(config)).get("type") != "SegVisualizationHook":
            return super().draw_test_results(config, folder)
        self.choose_windows(config, with_data=True)
        if windows.is_windowed(config):
            return hook.update(type="mmfractal.LandCoverVisualizationHook", out_dir=str(folder))
        hook.update(draw=True, interval=1)
        config.visualizer.save_dir = str(folder)

    def scorer(self, name: str, model: Any) -> Classifier | DenseScorer:
        if not _has_decoder(model):
            return super().scorer(name, model)
        is_of_scenes = "scenes" in (model.cfg.get("imagery") or {})
        return (LandCoverScorer if is_of_scenes else ClassMapScorer)(name, model)


def _rewrite_recipe(config: Any, exports: list[dict[str, Any]]) -> None:
    values = recipes.candidates(config) | dict(config.get("recipe") or {})
    recipes.check_numbers(values)
    size = values["size"]
    config.recipe_choices.update(bands=3, tile=max(size, SMALLEST_TILE), **NORMALISATION)
    config.model.backbone.in_channels = "auto:bands"
    statistics = {"mean": "auto:mean", "std": "auto:std"}
    config.model.data_preprocessor = {"type": "mmfractal.ScenePreprocessor", **statistics}
    pack = {
        "type": "PackSegInputs",
        "meta_keys": ("img_path", "img_shape", "ori_shape", "name", "window"),
    }
    for data in exports:
        data.pop("layout", None)
        data.update(type="mmfractal.LandCoverScenes", window="auto:tile")
        data["pipeline"] = [{"type": windows.LOAD_WINDOW}, pack]
    turns = [{"type": "RandomFlip", "prob": "auto:flip"}, {"type": "mmfractal.RandomQuarterTurn"}]
    turns = turns if values.get("flip") else []
    for data in imagery_datasets(config, "train", windowed=True):
        data.update(crop_size="auto:size", pipeline=[{"type": windows.LOAD_WINDOW}, *turns, pack])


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
