"""Strict loading of a state dictionary, with one message for all that does not fit."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from mmfractal.errors import UserError, listing
from mmfractal.geometry.curves import curve_names
from mmfractal.nn import FractalMamba, Vim


def check_weights(model: nn.Module, weights: Mapping[str, Tensor], source: object) -> None:
    """Raise ``UserError`` unless ``weights`` has exactly the model's names and shapes."""
    own = model.state_dict()
    reshaped = [
        f"{name} is {tuple(weights[name].shape)}, not {tuple(tensor.shape)}"
        for name, tensor in own.items()
        if name in weights and weights[name].shape != tensor.shape
    ]
    faults = {
        "other shapes": reshaped,
        "missing from it": [name for name in own if name not in weights],
        "unknown to the model": [name for name in weights if name not in own],
    }
    found = [f"{kind}: {listing(names, 2)}" for kind, names in faults.items() if names]
    if found:
        raise UserError(
            f"{source} holds a model of another size or kind than the config describes "
            f"({'; '.join(found)}). Use the config that it was trained with."
        )


def load_weights(model: nn.Module, weights: Mapping[str, Tensor], source: object) -> None:
    """Load all of ``weights`` into ``model``, or nothing. ``source`` names them in the error."""
    check_weights(model, weights, source)
    # Without this, layers take the weights for an old version's and rename or reshape them.
    versioned = model.state_dict()
    versioned.update(weights)
    model.load_state_dict(versioned)


def stored_backbone(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """The options of the backbone that ``checkpoint`` was saved from, if it records them."""
    return checkpoint.get("config", {}).get("model", {}).get("backbone") or {}


def check_stored_curve(checkpoint: Mapping[str, Any], source: object) -> None:
    """A checkpoint holds only the name of a curve, since opening one must run no code."""
    curve = stored_backbone(checkpoint).get("curve")
    if isinstance(curve, str) and curve not in curve_names():
        raise UserError(
            f"{source} was trained with the curve {curve!r}, which is not registered. Pass the "
            f"config file that it was trained with, whose custom_imports names the curve's "
            f"module: --config FILE, or load_model(..., config=FILE). In Python, you may instead "
            f"import that module first."
        )


def variant_changes(model: nn.Module, checkpoint: Mapping[str, Any]) -> str:
    """How ``model``'s backbone differs from the checkpoint's in options that no tensor shows."""
    stored = stored_backbone(checkpoint)
    backbone = next((m for m in model.modules() if isinstance(m, FractalMamba | Vim)), None)
    if backbone is None or not stored:
        return ""
    defaults = inspect.signature(type(backbone)).parameters
    trained = {option: stored.get(option, defaults[option].default) for option in backbone.variant}
    return ", ".join(
        f"{option} {trained[option]} -> {value}"
        for option, value in backbone.variant.items()
        if trained[option] != value
    )


def check_variant(model: nn.Module, checkpoint: Mapping[str, Any], source: object) -> None:
    if changes := variant_changes(model, checkpoint):
        raise UserError(
            f"{source} was trained as another variant of the backbone ({changes}). Give "
            f"model.backbone the options that it was trained with."
        )
