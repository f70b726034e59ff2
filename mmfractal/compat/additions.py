"""The adaptations that a working program would notice. The start-up hook applies none of them."""

import warnings

from .anchors import keep_anchors_wide, keep_regions_wide, widen_scores_for_nms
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
)
_ADDITIONS: Patches = {
    "mmdet.models.task_modules.prior_generators.anchor_generator": keep_anchors_wide,
    "mmdet.models.roi_heads.roi_extractors.single_level_roi_extractor": keep_regions_wide,
    "mmcv.ops.nms": widen_scores_for_nms,
}


def apply_additions() -> None:
    for message in _UNACTIONABLE_WARNINGS:
        warnings.filterwarnings("ignore", message)
    patch_after_import(_ADDITIONS)
