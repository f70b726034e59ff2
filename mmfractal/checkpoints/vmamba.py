"""Reads VMamba v2's tensors as those of a classifier on ``FractalMamba``."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mmfractal.errors import UserError, listing
from mmfractal.nn import FractalMamba
from mmfractal.ops.routes import ROUTES

from .foreign import read_tensors_only
from .format import is_state_dict

CLASSIFIER = "ImageClassifier"
_LEGACY_NAMES = {
    r"^module\.": "",
    r"^patch_embed\.proj\.": "patch_embed.0.",
    r"^patch_embed\.norm\.": "patch_embed.2.",
    r"\.ln_1\.": ".norm.",
    r"\.self_attention\.": ".op.",
    r"^(norm|head)\.": r"classifier.\1.",
}
_NAMES = {
    r"^patch_embed\.0\.": "stem.0.conv.",
    r"^patch_embed\.2\.": "stem.0.norm.",
    r"^patch_embed\.5\.": "stem.2.conv.",
    r"^patch_embed\.7\.": "stem.2.norm.",
    r"^layers\.(\d+)\.downsample\.1\.": r"downsamples.\1.conv.",
    r"^layers\.(\d+)\.downsample\.3\.": r"downsamples.\1.norm.",
    r"^layers\.(\d+)\.blocks\.(\d+)\.norm\.": r"stages.\1.\2.norm1.",
    r"^layers\.(\d+)\.blocks\.": r"stages.\1.",
    r"\.op\.conv2d\.": ".mixer.conv.",
    r"\.op\.dt_projs_weight$": ".mixer.step_up_weight",
    r"\.op\.dt_projs_bias$": ".mixer.step_bias",
    r"\.op\.A_logs$": ".mixer.A_log",
    r"\.op\.Ds$": ".mixer.D",
    r"\.op\.": ".mixer.",
    r"^classifier\.head\.": "head.fc.",
}


def read_vmamba(file: Path, key: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The classifier's state dictionary, and the options of its backbone."""
    stored = _renamed(_select_weights(file, key), _LEGACY_NAMES)
    _require_v2(stored, file)
    weights = {name: tensor.float() for name, tensor in _renamed(stored, _NAMES).items()}
    try:
        options = _backbone_options(weights)
        last = len(options["arch"]["depths"]) - 1
        weights = _renamed(weights, {r"^classifier\.norm\.": f"out_norms.{last}."})
        _split_projections(weights)
        with torch.device("meta"):
            backbone = FractalMamba(**options)
            head = nn.Linear(backbone.out_channels[-1], len(weights["head.fc.weight"]))
    except (KeyError, IndexError, RuntimeError) as error:
        raise UserError(f"{file} is not a whole VMamba v2 classifier ({error!r}).") from error
    expected = backbone.state_dict(prefix="backbone.") | head.state_dict(prefix="head.fc.")
    weights = {k if k.startswith("head.") else f"backbone.{k}": v for k, v in weights.items()}
    return _shaped_like(expected, weights, file), options


def _select_weights(file: Path, key: str) -> dict[str, Tensor]:
    content = read_tensors_only(file)
    if key == "model" and is_state_dict(content):
        return content
    held = [k for k, v in content.items() if is_state_dict(v)] if isinstance(content, dict) else []
    if key not in held:
        found = f"its weights are under {listing(held)}" if held else "it holds no weights at all"
        raise UserError(f"{file} has no {key!r} entry, as VMamba's classifiers do; {found}.")
    return content[key]


def _renamed(weights: dict[str, Tensor], rules: dict[str, str]) -> dict[str, Tensor]:
    def rename(name: str) -> str:
        for pattern, replacement in rules.items():
            name = re.sub(pattern, replacement, name)
        return name

    return {rename(name): tensor for name, tensor in weights.items()}


def _require_v2(weights: dict[str, Tensor], file: Path) -> None:
    if not any(name.endswith(".op.x_proj_weight") for name in weights):
        raise UserError(f"{file} is not a VMamba checkpoint: it has no x_proj_weight tensors.")
    if "patch_embed.5.weight" not in weights or any(".reduction." in name for name in weights):
        raise UserError(
            f"{file} is a VMamba v0 checkpoint (4x4 stem, patch merging, gated blocks), which is "
            f"another architecture. Only v2 checkpoints can be imported."
        )


def _backbone_options(weights: dict[str, Tensor]) -> dict[str, Any]:
    blocks = {tuple(map(int, k.split(".")[1:3])) for k in weights if k.startswith("stages.")}
    stages = range(max(stage for stage, _ in blocks) + 1)
    depths = tuple(1 + max((j for i, j in blocks if i == stage), default=0) for stage in stages)
    width, inner = len(weights["stem.2.conv.weight"]), len(weights["stages.0.0.mixer.conv.weight"])
    return {
        "arch": {"embed_dims": width, "depths": depths, "ssm_ratio": inner / width},
        "in_channels": weights["stem.0.conv.weight"].shape[1],
        "out_indices": (len(depths) - 1,),
        "curve": "raster",
        "fhsc": None,
        "rope": None,
        "d_state": 1,
    }


def _split_projections(weights: dict[str, Tensor]) -> None:
    """VMamba keeps the rows of the step, B and C in one tensor, and flattens routes in A and D."""
    for name in [name for name in weights if name.endswith(".x_proj_weight")]:
        mixer = name.removesuffix("x_proj_weight")
        joined, rank = weights.pop(name), weights[f"{mixer}step_up_weight"].shape[2]
        weights[f"{mixer}step_down_weight"] = joined[:, :rank].clone()
        weights[f"{mixer}factor_weight"] = joined[:, rank:].clone()
        for flat in ("A_log", "D"):
            weights[mixer + flat] = weights[mixer + flat].unflatten(0, (ROUTES, -1))


def _shaped_like(
    expected: dict[str, Tensor], weights: dict[str, Tensor], file: Path
) -> dict[str, Tensor]:
    """Linear layers may be stored as 1x1 convolutions."""
    faults = [f"{name} is missing" for name in expected if name not in weights]
    faults += [f"{name} is unknown" for name in weights if name not in expected]
    for name, like in expected.items():
        shape = weights.get(name, like).shape
        if shape not in (like.shape, (*like.shape, 1), (*like.shape, 1, 1)):
            faults.append(f"{name} is {tuple(shape)}, not {tuple(like.shape)}")
    if faults:
        raise UserError(
            f"{file} is not a VMamba v2 classifier with a state of 1 and no gate: "
            f"{listing(faults, 3)}."
        )
    return {name: weights[name].reshape(like.shape) for name, like in expected.items()}
