"""Importing this registers ``fractalmamba_*`` and ``vmamba_*`` in timm, with their weights."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import islice
from typing import Any

from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers import ClassifierHead
from timm.models import FeatureInfo, generate_default_cfgs, register_model, resolve_pretrained_cfg
from timm.models._features import feature_take_indices
from torch import Tensor, nn

from .checkpoints import read_checkpoint
from .checkpoints.catalogue import CATALOGUE, CLASS_HEAD
from .checkpoints.model_folder import WEIGHT_FILES
from .checkpoints.pretrained import load_pretrained
from .checkpoints.remote import HUB_PREFIX, from_hub
from .errors import UserError
from .nn import ARCHITECTURES, FractalBlock, FractalMamba
from .nn.decay import never_decayed

_PROTOCOL = {
    "input_size": (3, 224, 224),
    "pool_size": (7, 7),
    "crop_pct": 0.875,
    "interpolation": "bicubic",
    "mean": IMAGENET_DEFAULT_MEAN,
    "std": IMAGENET_DEFAULT_STD,
    "num_classes": 1000,
    "first_conv": "backbone.stem.0.conv",
    "classifier": "head.fc",
    "license": "apache-2.0",
}
_RELEASED = {
    name.replace("-", "_"): entry for name, entry in CATALOGUE.items() if entry.head == CLASS_HEAD
}
_BACKBONES = {f"fractalmamba_{arch}": {"arch": arch} for arch in ARCHITECTURES} | {
    name: entry.backbone for name, entry in _RELEASED.items()
}
default_cfgs = generate_default_cfgs(
    dict.fromkeys(_BACKBONES, _PROTOCOL)
    | {
        # Distilled weights have no address of their own, so their name stands for one.
        name: _PROTOCOL
        | {"url": entry.name if entry.fitted else entry.url, "license": entry.licence.lower()}
        for name, entry in _RELEASED.items()
    }
)


class _Model(nn.Module):
    def __init__(self, backbone: FractalMamba, out_indices: Sequence[int]) -> None:
        super().__init__()
        self.backbone = backbone
        stages = [
            {"num_chs": backbone.arch["embed_dims"] * 2**stage, "reduction": 4 * 2**stage}
            | {"module": f"backbone.stages.{stage}"}
            for stage in range(len(backbone.arch["depths"]))
        ]
        self.feature_info = FeatureInfo(stages, tuple(out_indices))

    def set_grad_checkpointing(self, enable: bool = True) -> None:
        for module in self.modules():
            if isinstance(module, FractalBlock):
                module.with_cp = enable

    def no_weight_decay(self) -> set[str]:
        ends = (".A_log", ".D", ".step_bias")
        own = {name for name, _ in self.named_parameters() if name.endswith(ends)}
        return own | set(never_decayed(self))

    def group_matcher(self, coarse: bool = False) -> dict[str, Any]:
        """For layer-wise learning rates. A downsampling belongs with the stage before it."""
        stage = r"^backbone\.stages\.(\d+)" + ("" if coarse else r"\.(\d+)")
        ends = r"^backbone\.(?:downsamples|out_norms)\.(\d+)"
        return {"stem": r"^backbone\.stem", "blocks": [(stage, None), (ends, (99999,))]}


class Features(_Model):
    """(b, C, H, W) -> a list of the maps of ``out_indices``, in that order."""

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = dict(zip(self.backbone.out_indices, self.backbone(images), strict=True))
        return [maps[stage] for stage in self.feature_info.out_indices]


class Classifier(_Model):
    """Its weights have the names of those that ``mmfractal train`` saves."""

    def __init__(self, backbone: FractalMamba, classes: int, pool: str, drop_rate: float) -> None:
        super().__init__(backbone, range(len(backbone.stages)))
        self.num_classes = classes
        self.num_features = self.head_hidden_size = backbone.out_channels[0]
        self.head = ClassifierHead(self.num_features, classes, pool, drop_rate)

    def get_classifier(self) -> nn.Module:
        return self.head.fc

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        self.num_classes = num_classes
        self.head.reset(num_classes, global_pool)

    def forward_features(self, images: Tensor) -> Tensor:
        return self.backbone(images)[0]

    def forward_intermediates(
        self,
        x: Tensor,
        indices: int | Sequence[int] | None = None,
        norm: bool = False,
        stop_early: bool = False,
        output_fmt: str = "NCHW",
        intermediates_only: bool = False,
    ) -> list[Tensor] | tuple[Tensor, list[Tensor]]:
        """(b, C, H, W) -> the final map, and the (b, C_i, H_i, W_i) of stages, shallowest first.

        Args:
            indices: those stages, or the last so many, or by default all.
            norm: apply the final norm to the last stage's map. The other stages have none.
            stop_early: run no stage after the deepest of ``indices``.
        """
        if output_fmt != "NCHW":
            raise UserError(f"The maps are NCHW, not {output_fmt}.")
        backbone = self.backbone
        taken, deepest = feature_take_indices(len(backbone.stages), indices)
        streams, maps = islice(backbone.streams(x), deepest + 1 if stop_early else None), []
        for stage, plain in enumerate(streams):
            x = backbone.out_norms[str(stage)](plain) if stage in backbone.out_indices else plain
            if stage in taken:
                maps.append((x if norm else plain).permute(0, 3, 1, 2).contiguous())
        return maps if intermediates_only else (x.permute(0, 3, 1, 2).contiguous(), maps)

    def prune_intermediate_layers(
        self, indices: int | Sequence[int] = 1, prune_norm: bool = False, prune_head: bool = True
    ) -> list[int]:
        """Drop what those stages do not need. The final norm and the head go with the last."""
        backbone = self.backbone
        taken, deepest = feature_take_indices(len(backbone.stages), indices)
        is_shorter = deepest not in backbone.out_indices
        del backbone.stages[deepest + 1 :], backbone.downsamples[deepest:]
        self.num_features = self.head_hidden_size = self.feature_info.channels(deepest)
        backbone.out_indices, backbone.out_channels = (deepest,), (self.num_features,)
        if prune_norm or is_shorter:
            backbone.out_norms = nn.ModuleDict({str(deepest): nn.Identity()})
        if prune_head or is_shorter:
            self.head.in_features = self.num_features
            self.reset_classifier(0, "")
        return taken

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        return self.head(features, pre_logits=pre_logits)

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(images))


def _create(
    name: str,
    pretrained: bool,
    pretrained_cfg: Any = None,
    pretrained_cfg_overlay: dict[str, Any] | None = None,
    cache_dir: str | None = None,
    features_only: bool = False,
    out_indices: int | Iterable[int] = 4,
    output_stride: int = 32,
    in_chans: int = 3,
    num_classes: int | None = None,
    global_pool: str = "avg",
    drop_rate: float = 0.0,
    device: Any = None,
    dtype: Any = None,
    pretrained_model_args: Any = None,  # a saved model's, which timm also passes one by one
    **options: Any,
) -> nn.Module:
    """``options`` are those of ``FractalMamba``."""
    source = resolve_pretrained_cfg(name, pretrained_cfg, pretrained_cfg_overlay)
    checkpoint = source.file or source.url
    if pretrained and source.hf_hub_id and not source.file:
        files = [source.hf_hub_filename] if source.hf_hub_filename else WEIGHT_FILES
        checkpoint = from_hub(HUB_PREFIX + source.hf_hub_id, files, cache_dir=cache_dir)
    if pretrained and not checkpoint:
        raise UserError(
            f"{name} has no weights. Pass pretrained=False, or your own as "
            f"pretrained_cfg_overlay=dict(file=CHECKPOINT). These have: {', '.join(_RELEASED)}."
        )
    if output_stride != 32:
        raise UserError(f"The stages cannot be dilated to an output_stride of {output_stride}.")
    asked = range(-out_indices, 0) if isinstance(out_indices, int) else out_indices  # timm's last n
    stages = list(asked) if features_only else [-1]
    backbone = FractalMamba(
        in_channels=in_chans, out_indices=stages, **(_BACKBONES[name] | options)
    )
    classes = source.num_classes if num_classes is None else num_classes
    model: Any = (
        Features(backbone, [stage % len(backbone.arch["depths"]) for stage in stages])
        if features_only
        else Classifier(backbone, classes, global_pool, drop_rate)
    )
    model.pretrained_cfg = model.default_cfg = asdict(source)
    if pretrained:
        _load(model, checkpoint)
    return model.to(device=device, dtype=dtype)


def _load(model: Any, file: str) -> None:
    """As in timm, a head for another number of classes starts anew."""
    load_pretrained(model.backbone, file)
    stored = read_checkpoint(file)["state_dict"]
    head = {name: own for name, own in model.state_dict().items() if name.startswith("head.")}
    if all(name in stored and stored[name].shape == own.shape for name, own in head.items()):
        model.load_state_dict({name: stored[name] for name in head}, strict=False)


@register_model
def fractalmamba_tiny(pretrained: bool = False, **options: Any) -> nn.Module:
    return _create("fractalmamba_tiny", pretrained, **options)


@register_model
def fractalmamba_micro(pretrained: bool = False, **options: Any) -> nn.Module:
    return _create("fractalmamba_micro", pretrained, **options)


@register_model
def fractalmamba_nano(pretrained: bool = False, **options: Any) -> nn.Module:
    return _create("fractalmamba_nano", pretrained, **options)


@register_model
def fractalmamba_small(pretrained: bool = False, **options: Any) -> nn.Module:
    return _create("fractalmamba_small", pretrained, **options)


@register_model
def fractalmamba_base(pretrained: bool = False, **options: Any) -> nn.Module:
    return _create("fractalmamba_base", pretrained, **options)


@register_model
def vmamba_tiny(pretrained: bool = False, **options: Any) -> nn.Module:
    return _create("vmamba_tiny", pretrained, **options)


@register_model
def vmamba_tiny_r2(pretrained: bool = False, **options: Any) -> nn.Module:
    return _create("vmamba_tiny_r2", pretrained, **options)


@register_model
def vmamba_small(pretrained: bool = False, **options: Any) -> nn.Module:
    return _create("vmamba_small", pretrained, **options)


@register_model
def vmamba_base(pretrained: bool = False, **options: Any) -> nn.Module:
    return _create("vmamba_base", pretrained, **options)
