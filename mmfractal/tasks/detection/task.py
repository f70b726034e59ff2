"""The detection task."""

import copy
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
from matplotlib.patches import Rectangle
from mmengine.logging import print_log
from torch import Tensor

from mmfractal.data.checks import sample_infos
from mmfractal.errors import UserError
from mmfractal.io.annotations import LabelledImage
from mmfractal.registry import TASKS
from mmfractal.tasks.dense_scorer import DenseScorer
from mmfractal.tasks.drawing import COLOURS, paint
from mmfractal.tasks.recipes import is_open
from mmfractal.tasks.task import Task, bare_dataset, picture_hook
from mmfractal.utils.config_tree import SPLITS, dictionaries, split_datasets
from mmfractal.utils.reporting import plot_text

from .graph import DetectorGraph
from .limits import USUAL_LIMIT, fit_object_limits, object_limit
from .predictor import ObjectPredictor
from .review import BoxReview
from .scorer import BoxScorer

_OWN_DATASETS = ("mmfractal.CocoDataset", "mmfractal.ObjectDataset")
_MASKED_SHARE = 0.9  # a few stray boxes are common among polygons
_SAME_OBJECT = 0.5  # the IoU above which two views found one object
_COCO_METRICS = ("CocoMetric", "mmdet.CocoMetric", "mmfractal.CocoMetric")
# What a checkpoint's own config may name, by the rule of tasks/toolbox_types.py.
_TOOLBOX_TYPES = """
    AnchorFreeHead AnchorGenerator AnchorHead ApproxMaxIoUAssigner ATSS ATSSAssigner ATSSHead
    AutoAssign AutoAssignHead BatchFixedSizePad BatchResize BatchSyncRandomResize BBoxHead
    BBoxL1Cost BboxOverlaps2D BFP BinaryFocalLossCost BoxInst BoxInstBboxHead
    BoxInstDataPreprocessor BoxInstMaskHead BucketingBBoxCoder CascadeRCNN CascadeRoIHead
    CascadeRPNHead CenterNet CenterNetHead CenterNetUpdateHead CenterRegionAssigner CentripetalHead
    ChannelMapper ClassificationCost CoarseMaskHead CombinedSampler CondInst CondInstBboxHead
    CondInstMaskHead ConditionalDETR ConditionalDETRHead ConvFCBBoxHead CornerHead CornerNet
    CrossEntropyLossCost CrowdDet CSPNeXtPAFPN CTResNetNeck DABDETR DABDETRHead DDOD DDODHead
    DDQDETR DDQDETRHead DecoupledSOLOHead DecoupledSOLOLightHead DeformableDETR DeformableDETRHead
    DeformRoIPoolPack DeltaXYWHBBoxCoder DetDataPreprocessor DETR DETRHead DiceCost DIIHead
    DilatedEncoder DINO DINOHead DistancePointBBoxCoder DoubleConvFCBBoxHead DoubleHeadRoIHead
    DyHead DynamicConv DynamicMaskHead DynamicRoIHead DynamicSoftLabelAssigner EmbeddingRPNHead
    FasterRCNN FCNMaskHead FCOS FCOSHead FeatureRelayHead FixScaleResize FixShapeResize
    FocalLossCost FOVEA FoveaHead FPG FPN FPN_CARAFE FPN_DropBlock FreeAnchorRetinaHead FSAF
    FSAFHead FusedSemanticHead GARetinaHead GARPNHead GenericRoIExtractor GFL GFLHead
    GlobalContextHead GridAssigner GridHead GridRCNN GridRoIHead GuidedAnchorHead
    HeuristicFusionHead HRFPN HTCMaskHead HungarianAssigner HybridTaskCascade
    HybridTaskCascadeRoIHead InstanceBalancedPosSampler IoUBalancedNegSampler IoUCost
    LearnedPositionalEncoding LegacyAnchorGenerator LegacyDeltaXYWHBBoxCoder
    LegacySSDAnchorGenerator LoadPanopticAnnotations Mask2Former Mask2FormerHead MaskFormer
    MaskFormerFusionHead MaskFormerHead MaskIoUHead MaskPointHead MaskPseudoSampler MaskRCNN
    MaskScoringRCNN MaskScoringRoIHead MaxIoUAssigner MlvlPointGenerator ModulatedDeformRoIPoolPack
    MSDeformAttnPixelDecoder MultiBranchDataPreprocessor MultiInsRandomSampler MultiInstanceAssigner
    MultiInstanceBBoxHead MultiInstanceRoIHead NASFCOS NASFCOS_FPN NASFCOSHead NASFPN nms
    NormedConv2d NormedLinear OHEMSampler PAA PAAHead PackDetInputs PAFPN PanopticFPN
    PanopticFPNHead PISARetinaHead PISARoIHead PISASSDHead PixelDecoder PointAssigner PointGenerator
    PointRend PointRendRoIHead PseudoBBoxCoder PseudoSampler QueryInst RandomCenterCropPad
    RandomSampler RegionAssigner RepPointsDetector RepPointsHead ResLayer
    RetinaHead RetinaNet RetinaSepBNHead RFP RoIAlign RoIPool RPN RPNHead RTMDet RTMDetHead
    RTMDetInsHead RTMDetInsSepBNHead RTMDetSepBNHead SABLHead SABLRetinaHead SCNet SCNetBBoxHead
    SCNetMaskHead SCNetRoIHead SCNetSemanticHead ScoreHLRSampler SemiBaseDetector Shared2FCBBoxHead
    Shared4Conv1FCBBoxHead SimOTAAssigner SimpleRoIAlign SinePositionalEncoding SingleRoIExtractor
    SingleStageDetector SingleStageInstanceSegmentor soft_nms SoftTeacher SOLO SOLOHead SOLOv2
    SOLOV2Head SparseRCNN SparseRoIHead SSDAnchorGenerator SSDHead SSDNeck SSH StageCascadeRPNHead
    StandardRoIHead TaskAlignedAssigner TBLRBBoxCoder TOOD TOODHead TopkHungarianAssigner
    TransformerEncoderPixelDecoder TridentFasterRCNN TridentRoIHead TwoStageDetector
    TwoStagePanopticSegmentor UniformAssigner VFNet VFNetHead YOLACT YOLACTHead YOLACTProtonet
    YOLOAnchorGenerator YOLOBBoxCoder YOLOF YOLOFHead YOLOV3 YOLOV3Head YOLOV3Neck YOLOX YOLOXHead
    YOLOXPAFPN conv dilation interpolation_conv last_conv offset
"""


@TASKS.register_module()
class Detection(Task):
    models = ("BaseDetector",)
    trusted_types = _TOOLBOX_TYPES
    scope = "mmdet"
    loading = MappingProxyType({"CocoDataset": "mmfractal.CocoDataset"})
    predictor_class = ObjectPredictor
    review_class = BoxReview
    headline = "AP"

    def complete(self, config: Any, with_data: bool = True) -> None:
        is_recipe = is_open(config)
        super().complete(config, with_data)
        if is_recipe and config.recipe.get("masks") is False:
            _drop_masks(config)

    def measure_data(self, config: Any, values: Mapping[str, Any]) -> dict[str, Any]:
        chosen = {"layout": values.get("layout"), "metainfo": {"classes": values["classes"]}}
        parts = [
            bare_dataset({**data, "type": "mmfractal.ObjectDataset"}, lazy_init=True, **chosen)
            for data in split_datasets(config, "train")
        ]
        images = [image for part in parts for image in part.read().images]
        classes = list(parts[0].metainfo["classes"])
        measured = {"samples": len(images), "classes": classes, "class_count": len(classes)}
        return measured | {"masks": _choose_masks(images, values.get("masks"))}

    def adopt_data(self, config: Any) -> None:
        """Each evaluator takes its truth from its split's data set, and so needs no path."""
        for split in ("val", "test"):
            data = (config.get(f"{split}_dataloader") or {}).get("dataset") or {}
            kind = self.loading.get(data.get("type", ""), data.get("type"))
            if kind not in _OWN_DATASETS or data.get("backend_args"):
                continue
            truth = {key: value for key, value in data.items() if key != "pipeline"}
            evaluator = copy.deepcopy(config.get(f"{split}_evaluator"))
            for metric in [m for m in dictionaries(evaluator) if m.get("type") in _COCO_METRICS]:
                _warn_of_another_truth(metric.get("ann_file"), data, split)
                metric.update(type=_COCO_METRICS[-1], ann_file=None, dataset=truth | {"type": kind})
                config[f"{split}_evaluator"] = evaluator

    def fit_limits(self, config: Any, model: Any, dataset: Any) -> None:
        counts = (len(info.get("instances", ())) for info in sample_infos(dataset))
        fit_object_limits(config, model, max(counts, default=0))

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

    def merge_views(self, model: Any, views: Sequence[Any]) -> Any:
        """MMDetection's own merging refuses masks."""
        from mmdet.structures.bbox import bbox_flip
        from torchvision.ops import batched_nms

        for view in views:
            if view.flip:
                own = view.pred_instances
                own.bboxes = bbox_flip(own.bboxes, view.ori_shape)
                if "masks" in own:
                    own.masks = own.masks.flip(-1)
        found = views[0].pred_instances.cat([view.pred_instances for view in views])
        kept = batched_nms(found.bboxes.float(), found.scores.float(), found.labels, _SAME_OBJECT)
        views[0].pred_instances = found[kept[: object_limit(model.test_cfg) or USUAL_LIMIT]]
        return views[0]

    def graph(self, model: Any) -> DetectorGraph:
        return DetectorGraph(model)

    def draw_test_results(self, config: Any, folder: Path) -> None:
        if (hook := picture_hook(config)).get("type") != "DetVisualizationHook":
            return super().draw_test_results(config, folder)
        hook.update(draw=True, test_out_dir=str(folder))

    def scorer(self, name: str, model: Any) -> DenseScorer:
        return BoxScorer(name, model)


def _choose_masks(images: Sequence[LabelledImage], chosen: bool | None) -> bool:
    if chosen is not None:
        return bool(chosen)
    masked = [each.mask is not None for image in images for each in image.objects]
    has_masks = sum(masked) >= _MASKED_SHARE * len(masked)
    if any(masked) and not has_masks:
        print_log(
            f"Only {sum(masked):,} of {len(masked):,} objects have a mask, so this trains a box "
            f"detector. With --cfg-options recipe.masks=True the others take their box as one.",
            logger="current",
            level=logging.WARNING,
        )
    return has_masks


def _drop_masks(config: Any) -> None:
    for part in dictionaries([config.model, *(config.get(f"{s}_dataloader") for s in SPLITS)]):
        for key in ("mask_head", "mask_roi_extractor"):
            part.pop(key, None)
        part.update({key: False for key in ("with_mask", "pad_mask") if key in part})
    for metric in dictionaries([config.get(f"{split}_evaluator") for split in SPLITS]):
        if metric.get("type") in _COCO_METRICS:
            metric["metric"] = "bbox"


def _warn_of_another_truth(named: str | None, data: Mapping[str, Any], split: str) -> None:
    own = Path(data.get("data_root") or "", data.get("ann_file") or "")
    if named and Path(named).is_file() and Path(named).resolve() != own.resolve():
        print_log(
            f"The {split} split is scored against its own annotations, {own}, and not against the "
            f"evaluator's {named}. To score against that file, give it to the data set.",
            logger="current",
            level=logging.WARNING,
        )


def _may_hold_objects(info: dict[str, Any]) -> bool:
    return "instances" not in info or any(not o.get("ignore_flag") for o in info["instances"])


def _draw_objects(axes: Any, objects: Any, names: Sequence[str], shape: tuple[int, ...]) -> None:
    boxes = getattr(objects.bboxes, "tensor", objects.bboxes).tolist()
    for index, (label, (x1, y1, x2, y2)) in enumerate(
        zip(objects.labels.tolist(), boxes, strict=True)
    ):
        colour = COLOURS[index % len(COLOURS)]
        axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color=colour))
        plate = {"color": colour, "pad": 0}  # above the box, since it would hide a small object
        axes.text(x1, y1, plot_text(names[label]), va="bottom", size="x-small", bbox=plate)
    if "masks" in objects and len(objects):
        masks = objects.masks.to_ndarray()
        paint(axes, masks.argmax(0), masks.any(0), shape)
