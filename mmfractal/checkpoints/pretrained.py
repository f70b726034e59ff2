"""Starts a backbone from the backbone of another checkpoint."""

import math
import re
from pathlib import Path

import torch
from torch import Tensor, nn

from mmfractal.errors import UserError
from mmfractal.nn import FractalMamba, FractalMixer, Vim

from .format import holds_ema, read_checkpoint
from .weights import check_variant, load_weights, stored_backbone, variant_changes

_STEM = "stem.0.conv.weight"


def load_pretrained(backbone: FractalMamba, path: str | Path, prefix: str = "backbone.") -> str:
    """Load the tensors under ``prefix`` strictly, but for the differences that a task implies.

    Returns one line that says what those were.
    """
    checkpoint = read_checkpoint(path)
    stored = checkpoint["state_dict"]
    weights = {k.removeprefix(prefix): v for k, v in stored.items() if k.startswith(prefix)}
    if _STEM in stored:
        weights = dict(stored)
    if _STEM not in weights:
        raise UserError(
            f"{path} holds no FractalMamba backbone under {prefix!r}. `mmfractal weights` lists "
            f"released weights that do."
        )
    notes = ["the head dropped"] if len(weights) < len(stored) else []
    notes += _drop_unbuilt_stages(backbone, weights)
    notes += _match_output_norms(backbone, weights)
    notes += _adapt_stem(backbone, weights)
    notes += _expand_vmamba(backbone, weights)
    notes += _changed_variant(backbone, checkpoint, path)
    load_weights(backbone, weights, path)
    kind = "EMA weights" if holds_ema(checkpoint) else "weights"
    return "; ".join([f"Backbone: loaded the {kind} of {path}", *notes]) + "."


def load_whole_backbone(backbone: Vim, path: str | Path, prefix: str = "backbone.") -> str:
    """As ``load_pretrained``, for a backbone that is the same in every task."""
    checkpoint = read_checkpoint(path)
    stored = checkpoint["state_dict"]
    weights = {k.removeprefix(prefix): v for k, v in stored.items() if k.startswith(prefix)}
    check_variant(backbone, checkpoint, path)
    load_weights(backbone, weights or stored, path)
    return f"Backbone: loaded {path}."


def load_toolbox_backbone(backbone: nn.Module, path: str | Path) -> str:
    """Every parameter of a toolbox's backbone, but its output norms, must be in the checkpoint."""
    stored = {
        k.removeprefix("backbone."): v for k, v in read_checkpoint(path)["state_dict"].items()
    }
    own, parameters = backbone.state_dict(), dict(backbone.named_parameters())
    fresh = {name for name in own if name not in parameters or re.match(r"norm\d\.", name)}
    weights = {name: own[name] for name in fresh} | {k: v for k, v in stored.items() if k in own}
    load_weights(backbone, weights, path)
    return (
        f"Backbone: loaded {path}; {len(stored.keys() - own.keys())} of its tensors are not used."
    )


def _mixers(backbone: FractalMamba) -> dict[str, FractalMixer]:
    return {name: m for name, m in backbone.named_modules() if isinstance(m, FractalMixer)}


def _remove(weights: dict[str, Tensor], *prefixes: str) -> bool:
    names = [name for name in weights if name.startswith(prefixes)]
    for name in names:
        del weights[name]
    return bool(names)


def _drop_unbuilt_stages(backbone: FractalMamba, weights: dict[str, Tensor]) -> list[str]:
    unbuilt = range(len(backbone.stages), len(backbone.arch["depths"]))
    dropped = [i for i in unbuilt if _remove(weights, f"stages.{i}.", f"downsamples.{i - 1}.")]
    return [f"stages {dropped} are not used"] if dropped else []


def _match_output_norms(backbone: FractalMamba, weights: dict[str, Tensor]) -> list[str]:
    fresh = []
    for stage in range(len(backbone.arch["depths"])):
        prefix = f"out_norms.{stage}."
        if stage not in backbone.out_indices:
            _remove(weights, prefix)
        elif f"{prefix}weight" not in weights:
            weights.update(backbone.out_norms[str(stage)].state_dict(prefix=prefix))
            fresh.append(stage)
    return [f"new output norms for stages {fresh}"] if fresh else []


def _adapt_stem(backbone: FractalMamba, weights: dict[str, Tensor]) -> list[str]:
    """Keep the response to an image whose bands are all equal."""
    filters, bands = weights[_STEM].float(), backbone.in_channels
    if filters.ndim != 4 or filters.shape[1] == bands:
        return []
    colours = filters.shape[1]
    if bands < colours:
        weights[_STEM] = (filters.sum(1, keepdim=True) / bands).expand(-1, bands, -1, -1)
        how = "summed and shared evenly"
    else:
        source = torch.arange(bands) % colours
        weights[_STEM] = filters[:, source] / source.bincount()[source].view(1, -1, 1, 1)
        how = "repeated in turn, each divided by its number of copies"
    return [f"stem adapted from {colours} bands to {bands}: its filters are {how}"]


def _expand_vmamba(backbone: FractalMamba, weights: dict[str, Tensor]) -> list[str]:
    """Spread VMamba's one state over the first of each pair, which keeps C . B and the output."""
    notes = {}
    for name, mixer in _mixers(backbone).items():
        factors = weights.get(f"{name}.factor_weight")
        if factors is None or factors.shape[1:2] != (2,):
            continue
        if mixer.d_state > 1:
            share = torch.zeros(mixer.d_state)
            share[::2] = 1 / math.sqrt(len(share[::2]))
            spread = factors[:, :, None] * share[:, None]
            weights[f"{name}.factor_weight"] = spread.flatten(1, 2)
            notes["state"] = f"state 1 expanded to {mixer.d_state}"
        if mixer.gamma is not None and f"{name}.gamma" not in weights:
            weights[f"{name}.gamma"] = torch.zeros(())
            notes["gamma"] = "gamma starts at 0"
    return list(notes.values())


def _changed_variant(backbone: FractalMamba, checkpoint: dict, path: str | Path) -> list[str]:
    """Only VMamba is meant to change its curve, edges and rotation, as a warm start."""
    if stored_backbone(checkpoint).get("d_state") != 1:
        check_variant(backbone, checkpoint, path)
    changes = variant_changes(backbone, checkpoint)
    return [f"a warm start that needs fine-tuning ({changes})"] if changes else []
