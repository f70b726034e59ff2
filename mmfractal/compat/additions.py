"""The adaptations that a working program would notice. The start-up hook applies none of them."""

import warnings
from functools import wraps
from typing import Any

from .toolboxes import Patches, patch_after_import

# The toolboxes raise these about their own code and defaults.
_UNACTIONABLE_WARNINGS = (
    "pkg_resources is deprecated",
    "``build_loss`` would be deprecated",
    "Default ``avg_non_ignore`` is False",
    "For binary segmentation, we suggest",  # which fails with the default loss
    "The draw is False",
    "Warning: The (bbox|polygon) is out of bounds",
    "The shape of value will convert",
    "Setting (OMP|MKL)_NUM_THREADS",
    # DDP compares even the stride of a depthwise kernel's one input channel, which moves nothing.
    r"Grad strides do not match.*\n.*= \[\d+, 1, 3, 3\], strides\(\) = \[9, 1, 3, 1\]",
)


def keep_anchors_wide(anchor_module: Any) -> None:
    """They take the dtype of the scores, and beyond pixel 1024, bfloat16 has only every eighth."""
    import torch

    make = anchor_module.AnchorGenerator.grid_priors

    def grid_priors(self: Any, featmap_sizes: Any, dtype: Any = None, device: Any = "cuda") -> Any:
        wide = torch.promote_types(dtype or torch.float32, torch.float32)
        in_autocast = torch.is_autocast_enabled(torch.device(device).type)
        return make(self, featmap_sizes, wide if in_autocast else dtype or wide, device)

    anchor_module.AnchorGenerator.grid_priors = grid_priors


def keep_regions_wide(extractor_module: Any) -> None:
    """RoIAlign's regions are rounded to the dtype of the features."""
    extract = extractor_module.SingleRoIExtractor.forward

    @wraps(extract)
    def forward(self: Any, feats: Any, rois: Any, *args: Any, **options: Any) -> Any:
        wide = [x.float() if x.element_size() == 2 else x for x in feats]
        return extract(self, wide, rois, *args, **options).to(feats[0].dtype)

    extractor_module.SingleRoIExtractor.forward = forward


def widen_scores_for_nms(nms_module: Any) -> None:
    """From 10,000 boxes on, ``batched_nms`` fails unless the scores have the boxes' dtype."""
    suppress = nms_module.batched_nms

    @wraps(suppress)
    def batched_nms(boxes: Any, scores: Any, *args: Any, **options: Any) -> Any:
        is_narrower = scores.element_size() < boxes.element_size()
        return suppress(boxes, scores.to(boxes.dtype) if is_narrower else scores, *args, **options)

    nms_module.batched_nms = batched_nms


def allow_bare_scores(metric_module: Any) -> None:
    """MMEngine warns of each metric without a prefix, which MMSegmentation's own are."""
    metric_module.BaseMetric.default_prefix = ""


_ADDITIONS: Patches = {
    "mmengine.evaluator.metric": allow_bare_scores,
    "mmdet.models.task_modules.prior_generators.anchor_generator": keep_anchors_wide,
    "mmdet.models.roi_heads.roi_extractors.single_level_roi_extractor": keep_regions_wide,
    "mmcv.ops.nms": widen_scores_for_nms,
}


def apply_additions() -> None:
    for message in _UNACTIONABLE_WARNINGS:
        warnings.filterwarnings("ignore", message)
    warnings.filterwarnings("ignore", category=FutureWarning, module=r"mmengine\.")
    patch_after_import(_ADDITIONS)
