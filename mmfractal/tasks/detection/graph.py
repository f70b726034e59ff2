"""MMDetection's prediction for one image, with tensors whose lengths do not depend on it.

Where the toolbox drops a box, its score here is 0. No threshold is applied, since a box never
suppresses a better one: cutting the final list gives what cutting the candidates does.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmfractal.errors import UserError, listing
from mmfractal.ops.boxes import best_boxes
from mmfractal.tasks.graph import Graph
from mmfractal.utils.config_tree import dictionaries

_Objects = tuple[Tensor, Tensor, Tensor]  # boxes, scores and labels
# The types whose prediction is repeated here.
_KNOWN = """
    MaskRCNN FasterRCNN TwoStageDetector RetinaNet SingleStageDetector RPNHead RetinaHead
    RetinaSepBNHead FreeAnchorRetinaHead AnchorGenerator DeltaXYWHBBoxCoder StandardRoIHead
    SingleRoIExtractor RoIAlign ConvFCBBoxHead Shared2FCBBoxHead Shared4Conv1FCBBoxHead FCNMaskHead
"""
_PARTS = """
    rpn_head roi_head shared_head bbox_head mask_head bbox_roi_extractor mask_roi_extractor
    prior_generator bbox_coder
"""
# Rounding decides between two boxes of almost one score, or at the limit of their overlap.
_MATCHED_SHARE = 0.9


class DetectorGraph(Graph):
    is_batched = False

    def __init__(self, model: Any) -> None:
        if unknown := list(dict.fromkeys(_unknown_parts(model))):
            name = type(model).__name__
            cause = "" if unknown == [name] else f", because of {listing(unknown)}"
            raise UserError(
                f"This {name} cannot be exported{cause}. Mask R-CNN, Faster R-CNN and RetinaNet "
                f"can, and so can any --backbone."
            )
        super().__init__(model, _detect)
        self._last = model.roi_head if _has_two_stages(model) else model.bbox_head
        self.facts = {"multiple": 1, "score_threshold": self._last.test_cfg.get("score_thr", 0)}
        if model.with_mask:
            self.facts["mask_threshold"] = self._last.test_cfg["mask_thr_binary"]
        self._last.test_cfg["score_thr"] = 0.0  # or a trained model finds nothing to compare

    def expected(self, images: Tensor) -> dict[str, Tensor]:
        from mmdet.structures import DetDataSample
        from mmdet.structures.bbox import bbox2roi

        sample = DetDataSample(metainfo={"img_shape": tuple(images.shape[2:])})
        maps, head = _features(self.model, images), self._last
        if _has_two_stages(self.model):
            proposals = self.model.rpn_head.predict(maps, [sample])
            [found] = head.predict_bbox(maps, [sample.metainfo], proposals, head.test_cfg)
        else:
            [found] = head.predict(maps, [sample])
        outputs = {"boxes": found.bboxes, "scores": found.scores, "labels": found.labels}
        if self.model.with_mask:
            logits = head._mask_forward(maps, bbox2roi([found.bboxes]))["mask_preds"]
            outputs["masks"] = _of_class(logits, found.labels).sigmoid()
        return outputs

    def error(self, found: Sequence[Tensor], expected: Sequence[Tensor]) -> Tensor:
        """Between each of the model's objects and the nearest of the graph's."""
        if not len(expected[0]):
            return found[1].max()
        scales = [x.abs().max().clamp(min=1) for x in expected]
        ours, theirs = (
            torch.cat([x.reshape(len(x), -1) / s for x, s in zip(rows, scales, strict=True)], 1)
            for rows in (found, expected)
        )
        return torch.cdist(theirs, ours, p=torch.inf).amin(1).quantile(_MATCHED_SHARE)


def _unknown_parts(part: Any) -> Iterator[str]:
    if type(part).__name__ not in _KNOWN.split():
        yield type(part).__name__
        return
    if getattr(getattr(part, "loss_cls", None), "custom_cls_channels", False):
        yield type(part.loss_cls).__name__
    for settings in dictionaries(getattr(part, "test_cfg", None)):
        nms = {"type": "nms", **settings.get("nms", {})}
        yield from {nms.pop("type"), *nms} - {"nms", "iou_threshold", "split_thr"}
        if "nms" in settings and settings.get("max_per_img", 0) < 1:
            yield "no max_per_img"
    inner = [getattr(part, name, None) for name in _PARTS.split()]
    for each in (*inner, *getattr(part, "roi_layers", ())):
        if each is not None:
            yield from _unknown_parts(each)


def _has_two_stages(model: Any) -> bool:
    return hasattr(model, "roi_head")


def _features(model: Any, images: Tensor) -> tuple[Tensor, ...]:
    multiple, value = model.data_preprocessor.pad_size_divisor, model.data_preprocessor.pad_value
    below, right = (
        (side + multiple - 1) // multiple * multiple - side for side in images.shape[2:]
    )
    return model.extract_feat(F.pad(images, (0, right, 0, below), value=value))


def _detect(model: Any, images: Tensor) -> dict[str, Tensor]:
    maps = _features(model, images)
    # Boxes end at the image, and not at its padding.
    corner = torch.stack([images.new_full((), images.shape[axis]) for axis in (3, 2, 3, 2)])
    if _has_two_stages(model):
        proposals = _from_anchors(model.rpn_head, maps, corner, by_level=True)
        objects = _from_proposals(model.roi_head, maps, corner, proposals)
    else:
        objects = _from_anchors(model.bbox_head, maps, corner, by_level=False)
    outputs = dict(zip(("boxes", "scores", "labels"), objects, strict=True))
    if model.with_mask:
        pooled = _pooled(model.roi_head.mask_roi_extractor, maps, objects[0])
        outputs["masks"] = _of_class(model.roi_head.mask_head(pooled), objects[2]).sigmoid()
    return outputs


def _from_anchors(head: Any, maps: Sequence[Tensor], corner: Tensor, by_level: bool) -> _Objects:
    """``by_level``, a box suppresses those of its level, and otherwise those of its class."""
    settings, (all_logits, all_deltas) = head.test_cfg, head(maps)
    anchors = head.prior_generator.grid_priors([x.shape[2:] for x in all_logits], device="cpu")
    levels = []
    for level, (logits, deltas) in enumerate(zip(all_logits, all_deltas, strict=True)):
        logits = logits[0].permute(1, 2, 0).reshape(-1, head.cls_out_channels)
        # ONNX Runtime's own sigmoid is too coarse to put small scores in order.
        scores = 1 / (1 + (-logits).exp()) if head.use_sigmoid_cls else logits.softmax(1)[:, :-1]
        classes, scores = scores.shape[1], scores.flatten()
        if (most := settings.get("nms_pre", -1)) > 0:
            scores, index = F.pad(scores, (0, most)).topk(most)
            index = index * (scores > 0)
        else:
            index = torch.arange(scores.shape[0])
        deltas = deltas[0].permute(1, 2, 0).reshape(-1, 4)
        chosen = anchors[level][index // classes], deltas[index // classes]
        levels.append((*chosen, scores, index * 0 + level if by_level else index % classes))
    anchors, deltas, scores, groups = map(torch.cat, zip(*levels, strict=True))
    boxes = _decoded(head.bbox_coder, anchors, deltas, corner)
    if (least := settings.get("min_bbox_size", -1)) >= 0:
        scores = scores * ((boxes[:, 2:] - boxes[:, :2]).amin(1) > least)
    return _suppressed(boxes, scores, groups, settings)


def _from_proposals(
    roi_head: Any, maps: Sequence[Tensor], corner: Tensor, proposals: _Objects
) -> _Objects:
    head, (regions, objectness, _) = roi_head.bbox_head, proposals
    logits, deltas = head(_pooled(roi_head.bbox_roi_extractor, maps, regions))
    scores = logits.softmax(1)[:, :-1] * (objectness[:, None] > 0)
    boxes = _decoded(head.bbox_coder, regions, deltas, corner).view(len(regions), -1, 4)
    boxes, labels = boxes.expand(*scores.shape, 4), torch.arange(scores.shape[1]).expand_as(scores)
    return _suppressed(boxes.flatten(0, 1), scores.flatten(), labels.flatten(), roi_head.test_cfg)


def _decoded(coder: Any, anchors: Tensor, deltas: Tensor, corner: Tensor) -> Tensor:
    boxes = coder.decode(anchors, deltas).reshape(-1, 4)
    return boxes.clamp(min=0).minimum(corner) if coder.clip_border else boxes


def _suppressed(boxes: Tensor, scores: Tensor, groups: Tensor, settings: Any) -> _Objects:
    apart = boxes + groups[:, None] * (boxes.max() + 1)
    kept = best_boxes(apart, scores, settings["nms"]["iou_threshold"], settings["max_per_img"])
    scores = scores[kept] * (kept >= 0)
    return boxes[kept] * (scores[:, None] > 0), scores, groups[kept]


def _pooled(extractor: Any, maps: Sequence[Tensor], boxes: Tensor) -> Tensor:
    """Every level pools every box. Those of other levels are emptied, and so cost little."""
    from torchvision.ops import roi_align

    regions = F.pad(boxes, (1, 0))
    levels = extractor.map_roi_levels(regions, extractor.num_inputs)
    pooled = boxes.new_zeros(())
    for level, layer in enumerate(extractor.roi_layers):
        is_own = (levels == level)[:, None]
        options = layer.output_size, layer.spatial_scale, layer.sampling_ratio, layer.aligned
        own = roi_align(maps[level], regions * is_own, *options)
        pooled = pooled + own * is_own[..., None, None]
    return pooled


def _of_class(masks: Tensor, labels: Tensor) -> Tensor:
    """(n, classes or 1, h, w) -> (n, h, w)"""
    return masks[torch.arange(len(labels)), labels.clamp(max=masks.shape[1] - 1)]
