"""Random weights in the layouts of VMamba's dense models and of ChangeMamba."""

import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from mmengine.config import Config
from mmengine.logging import MessageHub
from mmengine.registry import MODELS
from mmengine.runner.checkpoint import save_checkpoint

from .test_vmamba import vmamba_weights

SWIN_CONFIGS = {
    "mmdet": "mask-rcnn_swin-t-p4-w7_fpn_1x_coco.py",
    "mmseg": "swin-tiny-patch4-window7-in1k-pre_upernet_8xb2-160k_ade20k-512x512.py",
}


def backbone_of(classifier, prefix):
    """As the authors' ``Backbone_VSSM``: no classifier, and a norm after each stage."""
    weights = {k: v for k, v in classifier.items() if not k.startswith("classifier.")}
    for stage in range(4):
        width = len(classifier["patch_embed.7.bias"]) << stage
        weights |= {f"outnorm{stage}.{part}": torch.randn(width) for part in ("weight", "bias")}
    return {prefix + name: tensor for name, tensor in weights.items()}


def swin_config(toolbox, width=8):
    """What the authors' configs inherit, for a backbone of that width and with narrow heads."""
    folder = Path(find_spec(toolbox).origin).parent / ".mim/configs/swin"
    config, widths = Config.fromfile(folder / SWIN_CONFIGS[toolbox]), [width << i for i in range(4)]
    if toolbox == "mmdet":
        config.model.neck.in_channels = widths
    else:
        config.model.decode_head.update(in_channels=widths, channels=8)
        config.model.auxiliary_head.update(in_channels=widths[2], channels=4)
    return config


def dense_weights(toolbox, classifier):
    model = swin_config(toolbox).model
    model.backbone = {"type": "mmfractal.FractalMamba", "arch": {"embed_dims": 2, "depths": (1,)}}
    model.backbone["out_indices"] = 0
    built = MODELS.build({"_scope_": toolbox, **model}).state_dict()
    heads = {name: tensor for name, tensor in built.items() if not name.startswith("backbone.")}
    return backbone_of(classifier, "backbone.") | heads


def save_as_mmengine(weights, path, **meta):
    """With the objects that MMEngine's runner pickles beside the weights."""
    hub = MessageHub("authors")
    hub.update_scalar("train/loss", np.float32(0.5))
    content = {"meta": {"epoch": 12, "cfg": "model = dict()", **meta}, "state_dict": weights}
    save_checkpoint(content | {"message_hub": hub.state_dict()}, str(path))
    return path


def changemamba_weights(width=8, depths=(1, 2, 1, 1), channels=8):
    """Under the names of the published files."""
    weights = backbone_of(vmamba_weights(width, depths, ratio=2), "encoder.")
    block = vmamba_weights(channels, (1,), ratio=2)

    def layer(name, *shape, bias=True):
        weights[f"{name}.weight"] = torch.randn(shape) / 4
        if bias:
            weights[f"{name}.bias"] = torch.randn(shape[0])

    def batch_norm(name):
        layer(name, channels)
        weights[f"{name}.running_mean"] = torch.randn(channels)
        weights[f"{name}.running_var"] = torch.rand(channels) + 1
        weights[f"{name}.num_batches_tracked"] = torch.tensor(7)

    for level in (1, 2, 3, 4):
        for kind in (1, 2, 3):
            name = f"decoder.st_block_{level}{kind}"
            layer(f"{name}.0", channels, width << (level - (kind > 1)), 1, 1)
            for key, tensor in block.items():
                if key.startswith("layers.0.blocks.0."):
                    weights[f"{name}.2.{key[18:]}"] = torch.randn_like(tensor) / 4
        layer(f"decoder.fuse_layer_{level}.0", channels, 5 * channels, 1, 1)
        batch_norm(f"decoder.fuse_layer_{level}.1")
    for level in (1, 2, 3):
        for half in (1, 2):
            layer(f"decoder.smooth_layer_{level}.conv{half}", channels, channels, 3, 3, bias=False)
            batch_norm(f"decoder.smooth_layer_{level}.bn{half}")
    layer("main_clf", 2, channels, 1, 1)
    return weights


def with_present_names(weights):
    """ChangeMamba's, as its authors' code now saves them."""
    kinds = {"1": "cat", "2": "interleave", "3": "split"}

    def rename(name):
        name = re.sub(
            r"st_block_(.)(.)", lambda m: f"stage_blocks.{4 - int(m[1])}.{kinds[m[2]]}", name
        )
        name = re.sub(r"fuse_layer_(.)", lambda m: f"fuse_layers.{4 - int(m[1])}", name)
        return re.sub(r"smooth_layer_(.)", lambda m: f"smooth_layers.{3 - int(m[1])}", name)

    return {rename(name): tensor for name, tensor in weights.items()}
