"""VMamba v2's backbone and blocks under our names. Every model built on them is read with this."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from mmfractal.errors import UserError, listing
from mmfractal.nn import FractalMamba
from mmfractal.ops.routes import ROUTES

Weights = dict[str, Tensor]

#: The options with which ``FractalMamba`` and its blocks are VMamba's.
VARIANT: dict[str, Any] = {"curve": "raster", "fhsc": None, "rope": None, "d_state": 1}
#: ImageNet's, in RGB order.
NORMALISATION = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}

_BACKBONE_NAMES = {
    r"^patch_embed\.(0|proj)\.": "stem.0.conv.",
    r"^patch_embed\.(2|norm)\.": "stem.0.norm.",
    r"^patch_embed\.5\.": "stem.2.conv.",
    r"^patch_embed\.7\.": "stem.2.norm.",
    r"^layers\.(\d+)\.downsample\.1\.": r"downsamples.\1.conv.",
    r"^layers\.(\d+)\.downsample\.3\.": r"downsamples.\1.norm.",
    r"^layers\.(\d+)\.blocks\.": r"stages.\1.",
    r"^outnorm(\d+)\.": r"out_norms.\1.",
}
_BLOCK_NAMES = {
    r"^((stages|arrangements)\..*\.\d+)\.(norm|ln_1)\.": r"\1.norm1.",
    r"\.(op|self_attention)\.": ".mixer.",
    r"\.mixer\.conv2d\.": ".mixer.conv.",
    r"\.dt_projs_weight$": ".step_up_weight",
    r"\.dt_projs_bias$": ".step_bias",
    r"\.A_logs$": ".A_log",
    r"\.Ds$": ".D",
}


def renamed(weights: Weights, rules: dict[str, Any]) -> Weights:
    """Each rule is a pattern and its replacement, as ``re.sub`` takes them."""

    def rename(name: str) -> str:
        for pattern, replacement in rules.items():
            name = re.sub(pattern, replacement, name)
        return name

    return {rename(name): tensor for name, tensor in weights.items()}


def split_off(weights: Weights, prefix: str) -> tuple[Weights, Weights]:
    """Those under ``prefix``, without it, and the rest."""
    inside = {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}
    return inside, {k: v for k, v in weights.items() if not k.startswith(prefix)}


def has_backbone(weights: Weights, prefix: str) -> bool:
    """Whether a VMamba of any version lies under ``prefix``."""
    return any(k.startswith(f"{prefix}layers.") and k.endswith(".x_proj_weight") for k in weights)


@contextmanager
def reading(source: object, kind: str) -> Iterator[None]:
    """An absent or misshapen tensor fails in many ways. Make one message of them."""
    try:
        yield
    except UserError:
        raise
    except (LookupError, ArithmeticError, RuntimeError, TypeError, ValueError) as error:
        raise UserError(f"{source} is not a whole {kind} ({error!r}).") from error


def import_backbone(stored: Weights, source: object) -> tuple[Weights, dict[str, Any]]:
    """The tensors, now under ``backbone.``, and the options of ``FractalMamba`` that they show."""
    if "patch_embed.5.weight" not in stored or any(".reduction." in name for name in stored):
        raise UserError(
            f"{source} is a VMamba v0 checkpoint (4x4 stem, patch merging, gated blocks), which "
            f"is another architecture. Only v2 checkpoints can be imported."
        )
    weights = import_blocks(renamed(stored, _BACKBONE_NAMES))
    blocks = {tuple(k.split(".")[1:3]) for k in weights if k.startswith("stages.")}
    counts = Counter(int(stage) for stage, _ in blocks)
    depths = tuple(counts[stage] for stage in sorted(counts))
    weights = renamed(weights, {r"^classifier\.norm\.": f"out_norms.{len(depths) - 1}."})
    width, inner = len(weights["stem.2.conv.weight"]), len(weights["stages.0.0.mixer.conv.weight"])
    normed = (stage for stage in range(len(depths) - 1) if f"out_norms.{stage}.weight" in weights)
    options = {
        "arch": {"embed_dims": width, "depths": depths, "ssm_ratio": inner / width},
        "in_channels": weights["stem.0.conv.weight"].shape[1],
        "out_indices": (*normed, len(depths) - 1),
        **VARIANT,
    }
    with torch.device("meta"):
        expected = FractalMamba(**options).state_dict()
    return renamed(shaped_like(expected, weights, source), {"^": "backbone."}), options


def import_blocks(stored: Weights) -> Weights:
    """VMamba keeps the rows of the step, B and C in one tensor, and flattens routes in A and D."""
    weights = renamed(stored, _BLOCK_NAMES)
    for name in [name for name in weights if name.endswith(".x_proj_weight")]:
        mixer = name.removesuffix("x_proj_weight")
        joined, rank = weights.pop(name), weights[f"{mixer}step_up_weight"].shape[2]
        weights[f"{mixer}step_down_weight"] = joined[:, :rank].clone()
        weights[f"{mixer}factor_weight"] = joined[:, rank:].clone()
        for flat in ("A_log", "D"):
            weights[mixer + flat] = weights[mixer + flat].unflatten(0, (ROUTES, -1))
    return weights


def shaped_like(expected: Weights, weights: Weights, source: object) -> Weights:
    """Linear layers may be stored as 1x1 convolutions."""
    faults = [f"{name} is missing" for name in expected if name not in weights]
    faults += [f"{name} is unknown" for name in weights if name not in expected]
    for name, like in expected.items():
        shape = weights.get(name, like).shape
        if shape not in (like.shape, (*like.shape, 1), (*like.shape, 1, 1)):
            faults.append(f"{name} is {tuple(shape)}, not {tuple(like.shape)}")
    if faults:
        raise UserError(
            f"{source} is not built of VMamba v2's layers with a state of 1 and no gate: "
            f"{listing(faults, 3)}."
        )
    return {name: weights[name].reshape(like.shape).float() for name, like in expected.items()}


def backbone_config(options: dict[str, Any]) -> dict[str, Any]:
    return {"type": "mmfractal.FractalMamba", **options}


def output_widths(options: dict[str, Any]) -> list[int]:
    return [options["arch"]["embed_dims"] * 2**stage for stage in options["out_indices"]]
