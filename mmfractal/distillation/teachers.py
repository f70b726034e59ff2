"""Pretrained classifiers whose block is ours but for its mixer, seen through one interface."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mmfractal.checkpoints import load_weights, read_checkpoint
from mmfractal.checkpoints.catalogue import CATALOGUE, CLASS_HEAD
from mmfractal.checkpoints.timm_hub import load_timm_model
from mmfractal.checkpoints.toolbox_tables import imagenet_meta
from mmfractal.checkpoints.vmamba_tensors import NORMALISATION, VARIANT
from mmfractal.checkpoints.weights import stored_backbone
from mmfractal.errors import UserError
from mmfractal.nn import FractalMamba, FractalMixer
from mmfractal.nn.backbone import resolve_arch
from mmfractal.utils.timm_names import TIMM_PREFIX

from . import starts

_KINDS = (
    "A teacher is one of timm's Swin models, such as timm:swin_tiny_patch4_window7_224.ms_in1k, "
    "or a VMamba classifier, such as vmamba-tiny."
)


class Teacher(nn.Module, ABC):
    """Its streams are (b, H, W, C), and each of its blocks has ``norm2`` and ``mlp``."""

    #: The side of the images that it was trained on, and their ``mean`` and ``std`` in RGB.
    size: int
    normalisation: Mapping[str, Sequence[float]]
    #: The ``dataset_meta`` that names its classes.
    classes: dict[str, Any]

    def __init__(
        self, stem: nn.Module, stages: Any, downsamples: Any, norm: nn.Module, head: nn.Linear
    ) -> None:
        super().__init__()
        self.stem, self.norm, self.head = stem, norm, head
        self.stages: Any = nn.ModuleList(stages)
        self.downsamples = nn.ModuleList(downsamples)
        self.requires_grad_(False).eval()

    def normalise(self, pixels: Tensor) -> Tensor:
        """RGB (b, 3, H, W) from 0 to 255 -> float32, as it was trained."""
        mean, std = (self.head.weight.new_tensor(self.normalisation[k]) for k in ("mean", "std"))
        return (pixels - mean.view(3, 1, 1)) / std.view(3, 1, 1)

    @abstractmethod
    def embed(self, images: Tensor) -> Tensor:
        """The first stream, of normalised (b, 3, H, W) images."""

    @abstractmethod
    def mix(self, block: Any, x: Tensor) -> Tensor:
        """The stream after the first half of one of its blocks."""

    # Each sets the student's layer to a start. `x` is its input and `target` the wanted output.

    @abstractmethod
    def start_stem(self, stem: Any) -> None: ...

    @abstractmethod
    def start_downsample(self, ours: Any, theirs: Any, x: Tensor, target: Tensor) -> None: ...

    @abstractmethod
    def start_mixer(self, ours: Any, theirs: Any, x: Tensor, target: Tensor) -> None: ...

    def forward(self, images: Tensor) -> list[Tensor]:
        """The stream after each stage."""
        streams = [self.stages[0](self.embed(images))]
        for downsample, blocks in zip(self.downsamples, self.stages[1:], strict=True):
            streams.append(blocks(downsample(streams[-1])))
        return streams


class SwinTeacher(Teacher):
    def __init__(self, swin: Any) -> None:
        stages = [layer.blocks for layer in swin.layers]
        downsamples = [layer.downsample for layer in swin.layers[1:]]
        super().__init__(swin.patch_embed, stages, downsamples, swin.norm, swin.head.fc)
        card = swin.pretrained_cfg
        self.size = swin.patch_embed.img_size[0]
        self.normalisation = {k: [round(255 * x, 4) for x in card[k]] for k in ("mean", "std")}
        self.classes = imagenet_meta(swin.num_classes)

    def embed(self, images: Tensor) -> Tensor:
        return self.stem(images)

    def mix(self, block: Any, x: Tensor) -> Tensor:
        return x + block._attn(block.norm1(x))

    def start_stem(self, stem: Any) -> None:
        starts.stem_from_patches(stem, self.stem)

    def start_downsample(self, ours: Any, theirs: Any, x: Tensor, target: Tensor) -> None:
        starts.downsample_from_merging(ours, theirs, x, target)

    def start_mixer(self, ours: Any, theirs: Any, x: Tensor, target: Tensor) -> None:
        values = theirs.attn.qkv.weight.chunk(3)[2] * theirs.norm1.weight
        sees_all = tuple(theirs.window_size) == x.shape[1:3]
        attended = (
            attention_received(theirs.attn, theirs.norm1(x).flatten(1, 2)) if sees_all else None
        )
        starts.mixer_as_average(ours, values, x, target, attended)


def attention_received(attention: Any, x: Tensor) -> Tensor:
    """(b, L, C) -> (b, L, heads): the weight that each token gets, as a mean over the queries."""
    parts = attention.qkv(x).unflatten(2, (3, attention.num_heads, -1))
    queries, keys, _ = parts.permute(2, 0, 3, 1, 4)
    scores = attention.scale * queries @ keys.mT + attention._get_rel_pos_bias()
    return scores.softmax(3).mean(2).mT


class VMambaTeacher(Teacher):
    def __init__(self, checkpoint: Mapping[str, Any], name: str) -> None:
        weights, arch = checkpoint["state_dict"], stored_backbone(checkpoint)["arch"]
        backbone = FractalMamba(arch, out_indices=-1, **VARIANT)
        head = nn.Linear(*reversed(weights[f"{CLASS_HEAD}weight"].shape))
        whole = nn.ModuleDict({"backbone": backbone, "head": nn.ModuleDict({"fc": head})})
        load_weights(whole, weights, name)
        [norm] = backbone.out_norms.values()
        super().__init__(backbone.stem, backbone.stages, backbone.downsamples, norm, head)
        self.size, self.normalisation = 224, NORMALISATION
        self.classes = checkpoint.get("meta", {}).get("dataset_meta", {})

    def embed(self, images: Tensor) -> Tensor:
        return self.stem(images.permute(0, 2, 3, 1).contiguous())

    def mix(self, block: Any, x: Tensor) -> Tensor:
        return x + block.mixer(block.norm1(x))

    def start_stem(self, stem: Any) -> None:
        stem.load_state_dict(self.stem.state_dict())

    def start_downsample(self, ours: Any, theirs: Any, x: Tensor, target: Tensor) -> None:
        ours.load_state_dict(theirs.state_dict())

    def start_mixer(self, ours: Any, theirs: Any, x: Tensor, target: Tensor) -> None:
        if ours.mixer.in_proj.weight.shape == theirs.mixer.in_proj.weight.shape:
            starts.mixer_from_vmamba(ours, theirs)
        else:
            starts.mixer_as_average(ours, torch.eye(x.shape[-1], device=x.device), x, target)


def check_teacher(name: str, backbone: Any) -> None:
    """Refuse a teacher that does not fit that student, before anything is downloaded."""
    width, depths = _swin_shape(name) if name.startswith(TIMM_PREFIX) else _vmamba_shape(name)
    if type(backbone).forward is not FractalMamba.forward or not all(
        isinstance(block.mixer, FractalMixer)
        and block.mlp.fc1.out_features == 4 * len(block.norm2.weight)
        for blocks in backbone.stages
        for block in blocks
    ):
        raise UserError(
            f"A student of {name} is a FractalMamba with the stock forward and mixers, and an "
            f"mlp_ratio of 4. Change model.backbone."
        )
    student = backbone.arch
    has_room = len(depths) == len(student["depths"]) and all(
        theirs <= ours for theirs, ours in zip(depths, student["depths"], strict=True)
    )
    if width != student["embed_dims"] or not has_room:
        raise UserError(
            f"{name} has width {width} and depths {depths}, which do not fit a student of width "
            f"{student['embed_dims']} and depths {student['depths']}. Take a teacher of that width "
            f"that is no deeper, or shape the student with --cfg-options "
            f"model.backbone.arch.embed_dims={width} "
            f"model.backbone.arch.depths={','.join(map(str, depths))}."
        )


def load_teacher(name: str) -> Teacher:
    """``name`` is ``timm:<model>``, or whatever serves as a VMamba checkpoint."""
    if name.startswith(TIMM_PREFIX):
        return SwinTeacher(load_timm_model(name))
    return VMambaTeacher(read_checkpoint(name), name)


def _swin_shape(name: str) -> tuple[int, tuple[int, ...]]:
    from timm.models import SwinTransformer  # which takes seconds

    with torch.device("meta"):
        swin = load_timm_model(name, pretrained=False)
    if type(swin) is not SwinTransformer or swin.patch_embed.patch_size != (4, 4):
        raise UserError(f"{name} is a {type(swin).__name__}, whose blocks are not ours. {_KINDS}")
    if not swin.num_classes:
        raise UserError(f"{name} has no head to give classes. {_KINDS}")
    return swin.embed_dim, tuple(len(layer.blocks) for layer in swin.layers)


def _vmamba_shape(name: str) -> tuple[int, tuple[int, ...]]:
    if entry := CATALOGUE.get(name):
        options, is_classifier = entry.backbone, entry.head == CLASS_HEAD
    else:
        checkpoint = read_checkpoint(name)
        options = stored_backbone(checkpoint)
        is_classifier = f"{CLASS_HEAD}weight" in checkpoint["state_dict"]
    if not is_classifier or any(options.get(key, "") != VARIANT[key] for key in VARIANT):
        raise UserError(f"{name} is not a VMamba classifier. {_KINDS}")
    arch = resolve_arch(options["arch"])
    return arch["embed_dims"], arch["depths"]
