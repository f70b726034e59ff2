"""The FractalMamba++ backbone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor, nn

from mmfractal.errors import UserError
from mmfractal.ops.dispatch import is_traced
from mmfractal.utils.limits import check_input_size

from .block import FractalBlock
from .layers import Downsample
from .mixer import FractalMixer
from .prepared import prepared_copy, refuse_int8

Value = TypeVar("Value")
PerStage: TypeAlias = Value | Sequence[Value]
ARCHITECTURES: dict[str, dict[str, Any]] = {
    "tiny": {"embed_dims": 96, "depths": (2, 2, 8, 2), "ssm_ratio": 1.0},
    "micro": {"embed_dims": 64, "depths": (1, 1, 5, 2), "ssm_ratio": 1.0},
    "nano": {"embed_dims": 48, "depths": (1, 1, 6, 2), "ssm_ratio": 1.0},
    # VMamba's sizes. The paper has neither.
    "small": {"embed_dims": 96, "depths": (2, 2, 15, 2), "ssm_ratio": 2.0},
    "base": {"embed_dims": 128, "depths": (2, 2, 15, 2), "ssm_ratio": 2.0},
}


def resolve_arch(arch: str | Mapping[str, Any]) -> dict[str, Any]:
    """The ``embed_dims``, ``depths`` and ``ssm_ratio`` that ``arch`` stands for."""
    if isinstance(arch, str):
        if arch not in ARCHITECTURES:
            raise UserError(f"Unknown arch {arch!r}; choose from {', '.join(ARCHITECTURES)}.")
        return dict(ARCHITECTURES[arch])
    settings = {"ssm_ratio": 1.0, **arch}
    if settings.keys() != {"embed_dims", "depths", "ssm_ratio"}:
        raise UserError(
            f"An arch dictionary has the keys embed_dims, depths and optionally ssm_ratio; "
            f"got {', '.join(arch)}."
        )
    width, depths = settings["embed_dims"], tuple(settings["depths"])
    if not isinstance(width, int) or width < 2 or width * settings["ssm_ratio"] < 1:
        raise UserError(f"arch needs an integer embed_dims >= 2 and a positive ssm_ratio: {arch}.")
    if min(depths, default=0) < 1:
        raise UserError(f"arch needs at least one block in every stage, got depths {depths}.")
    return settings | {"depths": depths}


class FractalMamba(nn.Module):
    """(b, C, H, W) of any size -> a tuple of (b, C_i, H_i, W_i), at strides 4, 8, 16 and 32.

    Args:
        arch: ``tiny``, ``micro``, ``nano``, ``small``, ``base``, or a dictionary of
            ``embed_dims``, ``depths`` and optionally ``ssm_ratio``.
        in_channels: bands of the input.
        out_indices: the stages whose outputs are returned, shallowest first, each through its
            own LayerNorm. Later stages are not built, so every parameter gets a gradient.
        curve: one of ``mmfractal.geometry.CURVES``, or a name given to ``register_curve``.
        fhsc: one of ``mmfractal.geometry.EDGE_RULES``, or ``None`` for no skip edges.
        rope: ``fractal``, ``2d``, ``1d`` or ``None``.
        d_state: states per channel; even, unless ``rope`` is ``None``.
        drop_path_rate: of the last block; it rises linearly from 0.
        frozen_stages: freeze the stem and stages 0 to this one, with their output norms and
            the downsampling that follows each. -1 freezes nothing.
        with_cp: recompute each block in the backward pass, to save memory.
        mlp_ratio: the MLPs' hidden width, as a multiple of the stage's.
        mixer: a class to take the place of ``FractalMixer``, or a ``functools.partial`` of one.
            It gets the stage's width. A subclass of ``FractalMixer`` also gets its options.

    ``curve``, ``fhsc``, ``rope``, ``d_state``, ``mlp_ratio`` and ``mixer`` each take one value, or
    a list with a value for each stage.
    """

    def __init__(
        self,
        arch: str | Mapping[str, Any] = "tiny",
        in_channels: int = 3,
        out_indices: int | Sequence[int] = (3,),
        curve: PerStage[str] = "hilbert",
        fhsc: PerStage[str | None] = "hilbert",
        rope: PerStage[str | None] = "fractal",
        d_state: PerStage[int] = 6,
        drop_path_rate: float = 0.0,
        frozen_stages: int = -1,
        with_cp: bool = False,
        *,
        mlp_ratio: PerStage[float] = 4.0,
        mixer: PerStage[Callable[..., nn.Module] | None] = None,
    ) -> None:
        super().__init__()
        self.arch = resolve_arch(arch)
        width, depths = self.arch["embed_dims"], self.arch["depths"]
        self.out_indices = _resolve_out_indices(out_indices, len(depths))
        if not -1 <= frozen_stages < len(depths):
            raise UserError(f"frozen_stages must be -1 to {len(depths) - 1}, got {frozen_stages}.")
        self.in_channels, self.frozen_stages = in_channels, frozen_stages
        self._given_variant: dict[str, Any] = {"curve": curve, "fhsc": fhsc, "rope": rope}
        widths = [width * 2**stage for stage in range(self.out_indices[-1] + 1)]
        #: The channels of each returned feature map.
        self.out_channels = tuple(widths[stage] for stage in self.out_indices)

        given = self._given_variant | {"d_state": d_state, "ssm_ratio": self.arch["ssm_ratio"]}
        given |= {"mlp_ratio": mlp_ratio, "mixer": mixer}

        def block(stage: int, index: int) -> FractalBlock:
            progress = (sum(depths[:stage]) + index) / max(sum(depths) - 1, 1)
            options = _block_options(given, stage, len(depths))
            return FractalBlock(widths[stage], drop_path_rate * progress, with_cp, **options)

        self.stem = nn.Sequential(
            Downsample(in_channels, width // 2), nn.GELU(), Downsample(width // 2, width)
        )
        self.stages = nn.ModuleList(
            nn.Sequential(*(block(stage, index) for index in range(depths[stage])))
            for stage in range(len(widths))
        )
        self.downsamples = nn.ModuleList(Downsample(dim, 2 * dim) for dim in widths[:-1])
        self.out_norms = nn.ModuleDict(
            {str(stage): nn.LayerNorm(widths[stage]) for stage in self.out_indices}
        )
        for module in self._frozen_modules():
            module.requires_grad_(False).eval()

    @property
    def variant(self) -> dict[str, Any]:
        """The options that change the output but no tensor's shape, as the mixers now have them."""
        variant = {}
        for name, given in self._given_variant.items():
            count = len(self.arch["depths"])
            values = list(given) if isinstance(given, list | tuple) else [given] * count
            for stage, blocks in enumerate(self.stages):
                own = [getattr(m, name) for m in blocks.modules() if isinstance(m, FractalMixer)]
                if own:
                    values[stage] = own[0] if len(set(own)) == 1 else own
            variant[name] = values[0] if values == values[:1] * count else values
        return variant

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        if images.ndim != 4 or images.shape[1] != self.in_channels:
            raise UserError(
                f"Expected images of shape (b, {self.in_channels}, H, W), got "
                f"{tuple(images.shape)}. The backbone's in_channels sets the number of bands."
            )
        if not is_traced():
            check_input_size(*images.shape[2:])
        if (copy := prepared_copy(self, images)) is not None:  # never once the code is changed
            return copy(images)

        features = []
        for stage, x in enumerate(self.streams(images)):
            if stage in self.out_indices:
                features.append(self.out_norms[str(stage)](x).permute(0, 3, 1, 2).contiguous())
        if self.training and len(features) > 1:
            # A head may skip earlier outputs, and distributed training waits for every gradient.
            unused = torch.cat(list(self.out_norms.parameters())).sum()
            features[-1] = features[-1] + 0 * unused
        return tuple(features)

    def streams(self, images: Tensor, with_inputs: bool = False) -> Iterator[Tensor]:
        """The (b, H_i, W_i, C_i) tokens after each stage, and ``with_inputs`` also before it."""
        refuse_int8(self, images)
        x = self.stem(images.permute(0, 2, 3, 1).contiguous())
        for stage, blocks in enumerate(self.stages):
            x = self.downsamples[stage - 1](x) if stage else x
            if with_inputs:
                yield x
            x = blocks(x)
            yield x

    def train(self, mode: bool = True) -> "FractalMamba":
        super().train(mode)
        for module in self._frozen_modules():
            module.eval()
        return self

    def _frozen_modules(self) -> list[nn.Module]:
        count = self.frozen_stages + 1
        if count == 0:
            return []
        norms = (norm for stage, norm in self.out_norms.items() if int(stage) < count)
        return [self.stem, *list(self.stages)[:count], *list(self.downsamples)[:count], *norms]


def _block_options(given: Mapping[str, Any], stage: int, stages: int) -> dict[str, Any]:
    options = dict(given)
    for name, value in given.items():
        if isinstance(value, list | tuple):
            if len(value) != stages:
                raise UserError(f"{name} needs one value, or one for each of {stages} stages.")
            options[name] = value[stage]
    mixer = options["mixer"] = options["mixer"] or FractalMixer
    kind = getattr(mixer, "func", mixer)  # of a partial, whose own arguments come first
    if not callable(mixer):
        raise UserError(f"mixer must be a class, or in a config dict(type=...); got {mixer!r}.")
    if isinstance(kind, type) and issubclass(kind, FractalMixer):
        return options | getattr(mixer, "keywords", {})
    return {name: options[name] for name in ("mlp_ratio", "mixer")}


def _resolve_out_indices(indices: int | Sequence[int], stages: int) -> tuple[int, ...]:
    indices = (indices,) if isinstance(indices, int) else tuple(indices)
    if not indices or not all(-stages <= index < stages for index in indices):
        raise UserError(f"out_indices must name stages 0 to {stages - 1}, got {indices}.")
    return tuple(sorted({index % stages for index in indices}))
