"""Imports VMamba v2's classifiers, and its authors' Mask R-CNN and UPerNet."""

from collections.abc import Mapping
from typing import Any

from mmfractal.utils.imagenet import STANDARD_PIPELINE

from .plain import to_plain
from .toolbox_tables import ade20k_meta, coco_meta, imagenet_meta, toolbox_values
from .vmamba_tensors import (
    NORMALISATION,
    Weights,
    backbone_config,
    has_backbone,
    import_backbone,
    output_widths,
    reading,
    renamed,
    split_off,
)

MODELS = "a VMamba v2 classifier, Mask R-CNN or UPerNet"

_MASK_LOGITS = "roi_head.mask_head.conv_logits.weight"
_PYRAMID_POOLING = "decode_head.psp_modules.0.1.conv.weight"


def recognises(stored: Weights) -> bool:
    has_heads = _MASK_LOGITS in stored or _PYRAMID_POOLING in stored
    return has_backbone(stored, "") or (has_backbone(stored, "backbone.") and has_heads)


def import_weights(stored: Weights, source: object) -> dict[str, Any]:
    """A whole checkpoint. Its classes are those of the authors' data set, if as many."""
    if has_backbone(stored, ""):
        with reading(source, "VMamba v2 classifier"):
            return _classifier(stored, source)
    describe = _mask_rcnn if _MASK_LOGITS in stored else _upernet
    with reading(source, "Mask R-CNN or UPerNet on VMamba v2"):
        backbone, heads = split_off(stored, "backbone.")
        weights, options = import_backbone(backbone, source)
        config, dataset_meta = describe(heads, output_widths(options))
    config["model"]["backbone"] = backbone_config(options)
    return {"config": config, "state_dict": weights | heads, "meta": {"dataset_meta": dataset_meta}}


def _classifier(stored: Weights, source: object) -> dict[str, Any]:
    stored = renamed(stored, {r"^(norm|head)\.": r"classifier.\1."})
    head, backbone = split_off(stored, "classifier.head.")
    weights, options = import_backbone(backbone, source)
    classes, [width] = len(head["bias"]), output_widths(options)
    weights["head.fc.weight"] = head["weight"].reshape(classes, width).float()
    weights["head.fc.bias"] = head["bias"].float()
    return classifier_checkpoint(weights, options, NORMALISATION)


def classifier_checkpoint(
    weights: Weights, options: dict[str, Any], normalisation: Mapping[str, Any]
) -> dict[str, Any]:
    """Of a backbone with those ``options`` under a linear head, tested as on ImageNet."""
    classes, width = weights["head.fc.weight"].shape
    model = {
        "type": "ImageClassifier",
        "data_preprocessor": {**normalisation, "to_rgb": True},
        "backbone": backbone_config(options),
        "neck": {"type": "GlobalAveragePooling"},
        "head": {"type": "LinearClsHead", "num_classes": classes, "in_channels": width},
    }
    config = {"default_scope": "mmpretrain", "model": model, "test_pipeline": STANDARD_PIPELINE}
    return {
        "config": config,
        "state_dict": weights,
        "meta": {"dataset_meta": imagenet_meta(classes)},
    }


def _mask_rcnn(heads: Weights, widths: list[int]) -> tuple[dict[str, Any], dict[str, Any]]:
    config = _authors_base("mmdet", "mask-rcnn_r50_fpn", "coco_instance")
    model, classes = config["model"], len(heads[_MASK_LOGITS])
    model["neck"]["in_channels"] = widths
    for head in ("bbox_head", "mask_head"):
        model["roi_head"][head]["num_classes"] = classes
    return config, coco_meta(classes)


def _upernet(heads: Weights, widths: list[int]) -> tuple[dict[str, Any], dict[str, Any]]:
    config = _authors_base("mmseg", "upernet_swin", "ade20k")
    model = config["model"]
    model["data_preprocessor"]["size"] = (512, 512)
    for head, inputs in (("decode_head", widths), ("auxiliary_head", widths[2])):
        classes, channels = heads[f"{head}.conv_seg.weight"].shape[:2]
        model[head] |= {"in_channels": inputs, "channels": channels, "num_classes": classes}
    return config, ade20k_meta(classes)


def _authors_base(toolbox: str, model: str, data: str) -> dict[str, Any]:
    """The authors swap the backbone in the toolbox's Swin config, which inherits these two."""
    bases = ".mim/configs/_base_"
    loader = toolbox_values(toolbox, f"{bases}/datasets/{data}.py")["test_dataloader"]
    return {
        "default_scope": toolbox,
        "model": to_plain(toolbox_values(toolbox, f"{bases}/models/{model}.py")["model"]),
        "test_dataloader": {"dataset": loader["dataset"]},
    }
