"""Imports ChangeMamba's binary change detectors."""

from typing import Any

import torch
from torch import nn

from mmfractal.nn import FractalBlock

from .vmamba_tensors import (
    NORMALISATION,
    VARIANT,
    Weights,
    backbone_config,
    has_backbone,
    import_backbone,
    import_blocks,
    output_widths,
    reading,
    renamed,
    shaped_like,
    split_off,
)

MODELS = "a binary change detector of ChangeMamba"

_ARRANGEMENTS = {"cat": "stacked", "interleave": "interleaved", "split": "side_by_side"}
# The published files count levels from 1 at the shallowest, and the authors' present code from 0
# at the deepest. Ours count from 0 at the shallowest.
_NAMES = {
    r"^decoder\.st_block_(\d)([123])\.": lambda m: (
        f"arrangements.{int(m[1]) - 1}.{list(_ARRANGEMENTS.values())[int(m[2]) - 1]}."
    ),
    r"^decoder\.stage_blocks\.(\d)\.(cat|interleave|split)\.": lambda m: (
        f"arrangements.{3 - int(m[1])}.{_ARRANGEMENTS[m[2]]}."
    ),
    r"^decoder\.fuse_layer_(\d)\.": lambda m: f"fusions.{int(m[1]) - 1}.",
    r"^decoder\.fuse_layers\.(\d)\.": lambda m: f"fusions.{3 - int(m[1])}.",
    r"^decoder\.smooth_layer_(\d)\.": lambda m: f"smoothings.{int(m[1]) - 1}.",
    r"^decoder\.smooth_layers\.(\d)\.": lambda m: f"smoothings.{2 - int(m[1])}.",
    r"^(arrangements\.\d\.\w+)\.2\.": r"\1.1.",
    r"^(fusions\.\d)\.0\.": r"\1.conv.",
    r"^(fusions\.\d)\.1\.": r"\1.bn.",
    r"^(smoothings\.\d)\.(conv|bn)1\.": r"\1.first.\2.",
    r"^(smoothings\.\d)\.(conv|bn)2\.": r"\1.second.\2.",
    r"^main_clf\.": "conv_seg.",
}


def recognises(stored: Weights) -> bool:
    """The authors' semantic and damage models have several decoders, under other names."""
    has_decoder = any(name.startswith("decoder.") for name in stored)
    return has_backbone(stored, "encoder.") and has_decoder and "main_clf.weight" in stored


def import_weights(stored: Weights, source: object) -> dict[str, Any]:
    """A whole checkpoint."""
    with reading(source, "ChangeMamba change detector"):
        encoder, rest = split_off(stored, "encoder.")
        weights, options = import_backbone(encoder, source)
        decoder, head = _decoder(renamed(rest, _NAMES), options, source)
    model = {
        "type": "mmfractal.SiameseSegmentor",
        "data_preprocessor": {"type": "mmfractal.PairPreprocessor", **NORMALISATION},
        "backbone": backbone_config(options),
        "decode_head": head,
    }
    pipeline = [{"type": "mmfractal.LoadPair"}, {"type": "mmfractal.PackPair"}]
    classes = {"classes": ("unchanged", "changed"), "palette": [[0, 0, 0], [255, 255, 255]]}
    return {
        "config": {"default_scope": "mmseg", "model": model, "test_pipeline": pipeline},
        "state_dict": weights | renamed(decoder, {"^": "decode_head."}),
        "meta": {"dataset_meta": classes},
    }


def _decoder(
    stored: Weights, backbone: dict[str, Any], source: object
) -> tuple[Weights, dict[str, Any]]:
    """Its tensors and its config."""
    widths, channels = output_widths(backbone), stored["conv_seg.weight"].shape[1]
    mixer = {"ssm_ratio": backbone["arch"]["ssm_ratio"], **VARIANT}
    weights, expected = import_blocks(stored), Weights()
    for level, width in enumerate(widths):
        # Our fusion has no bias. Batch norm subtracts its mean next, which can take it up.
        mean = f"fusions.{level}.bn.running_mean"
        weights[mean] = weights[mean].float() - weights.pop(f"fusions.{level}.conv.bias")
        for name in _ARRANGEMENTS.values():
            with torch.device("meta"):
                projection = nn.Linear(2 * width if name == "stacked" else width, channels)
                layers = nn.Sequential(projection, FractalBlock(channels, **mixer))
            expected |= layers.state_dict(prefix=f"{level}.{name}.")
    blocks, rest = split_off(weights, "arrangements.")
    config = {
        "type": "mmfractal.ChangeDecoder",
        "in_channels": widths,
        "channels": channels,
        "mixer": mixer,
    }
    return renamed(shaped_like(expected, blocks, source), {"^": "arrangements."}) | rest, config
