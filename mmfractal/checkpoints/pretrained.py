"""Starts a backbone from the backbone of another checkpoint."""

import math
import re
from pathlib import Path

import torch
from torch import Tensor, nn

from mmfractal.errors import UserError, listing
from mmfractal.nn import FractalBlock, FractalMamba, FractalMixer, Vim

from .catalogue import CATALOGUE
from .distilled import assembled_file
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
    notes += _start_own_layers(backbone, weights)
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


def spread_state(factors: Tensor, d_state: int) -> Tensor:
    """(K, 2, E) -> (K, 2N, E): VMamba's one state over the first of each pair, keeping C . B."""
    share = factors.new_zeros(d_state)
    share[::2] = 1 / math.sqrt(len(share[::2]))
    return (factors[:, :, None] * share[:, None]).flatten(1, 2)


def _expand_vmamba(backbone: FractalMamba, weights: dict[str, Tensor]) -> list[str]:
    notes = {}
    for name, mixer in _mixers(backbone).items():
        factors = weights.get(f"{name}.factor_weight")
        if factors is None or factors.shape[1:2] != (2,):
            continue
        if mixer.d_state > 1:
            weights[f"{name}.factor_weight"] = spread_state(factors, mixer.d_state)
            notes["state"] = f"state 1 expanded to {mixer.d_state}"
        if mixer.gamma is not None and f"{name}.gamma" not in weights:
            weights[f"{name}.gamma"] = torch.zeros(())
            notes["gamma"] = "gamma starts at 0"
    return list(notes.values())


def _start_own_layers(backbone: FractalMamba, weights: dict[str, Tensor]) -> list[str]:
    """A user's mixers, and what a subclass adds, keep their start unless the file has them."""
    own, mixers = backbone.state_dict(), list[str]()
    for name, block in backbone.named_modules():
        if isinstance(block, FractalBlock) and type(block.mixer) is not FractalMixer:
            mixers.append(prefix := f"{name}.mixer.")
            is_same = all((k in own) == (k in weights) for k in {*own, *weights} if prefix in k)
            if not (is_same or isinstance(block.mixer, FractalMixer)):
                _remove(weights, prefix)
    with torch.device("meta"):
        stock = FractalMamba(backbone.arch, out_indices=backbone.out_indices).state_dict()
    added = (name for name in own if name.startswith(tuple(mixers)) or name not in stock)
    fresh = {name: own[name] for name in added if name not in weights}
    weights.update(fresh)
    return [f"new, and still to be trained: {listing(fresh, 3)}"] if fresh else []


def _is_named(path: str | Path) -> bool:
    named = (entry for entry in CATALOGUE.values() if entry.fitted)
    return any(str(path) in (entry.name, str(assembled_file(entry))) for entry in named)


def _changed_variant(backbone: FractalMamba, checkpoint: dict, path: str | Path) -> list[str]:
    """Only VMamba and named weights may change their curve, edges and rotation: a warm start."""
    if stored_backbone(checkpoint).get("d_state") != 1 and not _is_named(path):
        check_variant(backbone, checkpoint, path)
    changes = variant_changes(backbone, checkpoint)
    if changes and not any(p.requires_grad for p in backbone.stages.parameters()):
        raise UserError(
            f"{path} was trained as another variant of the backbone ({changes}), and a frozen "
            f"backbone cannot adapt to this one. Give model.backbone the options that it was "
            f"trained with, as --backbone does for a released name, or do not freeze it."
        )
    return [f"a warm start that needs fine-tuning ({changes})"] if changes else []
