"""Importing this registers ``fractalmamba_tiny``, ``_micro`` and ``_nano`` with timm."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers import ClassifierHead
from timm.models import FeatureInfo, generate_default_cfgs, register_model, resolve_pretrained_cfg
from torch import Tensor, nn

from .checkpoints import read_checkpoint
from .checkpoints.pretrained import load_pretrained
from .errors import UserError
from .nn import ARCHITECTURES, FractalBlock, FractalMamba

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
default_cfgs = generate_default_cfgs({f"fractalmamba_{a}": _PROTOCOL for a in ARCHITECTURES})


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
        ends = (".gamma", ".A_log", ".D", ".step_bias")
        return {name for name, _ in self.named_parameters() if name.endswith(ends)}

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

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        return self.head(features, pre_logits=pre_logits)

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(images))


def _create(
    arch: str,
    pretrained: bool,
    pretrained_cfg: Any = None,
    pretrained_cfg_overlay: dict[str, Any] | None = None,
    cache_dir: str | None = None,
    features_only: bool = False,
    out_indices: int | Iterable[int] = 4,
    output_stride: int = 32,
    in_chans: int = 3,
    num_classes: int = 1000,
    global_pool: str = "avg",
    drop_rate: float = 0.0,
    device: Any = None,
    dtype: Any = None,
    **options: Any,
) -> nn.Module:
    """``options`` are those of ``FractalMamba``."""
    source = resolve_pretrained_cfg(f"fractalmamba_{arch}", pretrained_cfg, pretrained_cfg_overlay)
    if pretrained and not source.file:
        raise UserError(
            "FractalMamba++ has no published weights. Pass pretrained=False, or your own as "
            "pretrained_cfg_overlay=dict(file=CHECKPOINT)."
        )
    if output_stride != 32:
        raise UserError(f"The stages cannot be dilated to an output_stride of {output_stride}.")
    asked = range(-out_indices, 0) if isinstance(out_indices, int) else out_indices  # timm's last n
    stages = list(asked) if features_only else [-1]
    backbone = FractalMamba(arch, in_chans, stages, **options)
    model: Any = (
        Features(backbone, [stage % len(backbone.arch["depths"]) for stage in stages])
        if features_only
        else Classifier(backbone, num_classes, global_pool, drop_rate)
    )
    model.pretrained_cfg = model.default_cfg = asdict(source)
    if pretrained:
        _load(model, source.file)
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
    return _create("tiny", pretrained, **options)


@register_model
def fractalmamba_micro(pretrained: bool = False, **options: Any) -> nn.Module:
    return _create("micro", pretrained, **options)


@register_model
def fractalmamba_nano(pretrained: bool = False, **options: Any) -> nn.Module:
    return _create("nano", pretrained, **options)
