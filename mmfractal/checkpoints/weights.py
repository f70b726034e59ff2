"""Strict loading of a state dictionary, with one message for all that does not fit."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from mmfractal.errors import UserError, listing
from mmfractal.geometry.curves import curve_names
from mmfractal.geometry.hierarchy import edge_rule_names
from mmfractal.nn import FractalMamba, Vim

_DEFAULT_VARIANTS: dict[str, dict[str, Any]] = {
    "FractalMamba": {"curve": "hilbert", "fhsc": "hilbert", "rope": "fractal"},
    "Vim": {"curve": "raster", "fhsc": None, "rope": None},
}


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


def check_registered(checkpoint: Mapping[str, Any], source: object) -> None:
    """A checkpoint holds only the name of a curve or edge rule, since opening one runs no code."""
    stored = stored_backbone(checkpoint)
    for option, known in (("curve", curve_names()), ("fhsc", edge_rule_names())):
        for name in _listed(stored.get(option)):
            if isinstance(name, str) and name not in known:
                raise UserError(
                    f"{source} was trained with the {option} {name!r}, which is not registered. "
                    f"Pass the config file that it was trained with, whose custom_imports names "
                    f"its module: --config FILE, or load_model(..., config=FILE). In Python, you "
                    f"may instead import that module first."
                )


def variant_of(model: nn.Module) -> dict[str, Any]:
    """The options of ``model``'s backbone that no tensor shows."""
    return next((m.variant for m in model.modules() if isinstance(m, FractalMamba | Vim)), {})


def variant_changes(model: nn.Module, checkpoint: Mapping[str, Any]) -> str:
    """How ``variant_of(model)`` differs from the checkpoint's."""
    stored, variant = stored_backbone(checkpoint), variant_of(model)
    kind = str(stored.get("type", "FractalMamba")).rpartition(".")[2] if stored else ""
    trained = _DEFAULT_VARIANTS.get(kind, {}) | {k: stored[k] for k in variant if k in stored}
    trained |= checkpoint.get("meta", {}).get("variant", {})  # which code may have chosen
    return ", ".join(
        f"{option} {trained[option]} -> {value}"
        for option, value in variant.items()
        if option in trained and _listed(trained[option]) != _listed(value)
    )


def _listed(value: Any) -> list[Any]:
    """An option's value for each stage, or its one value if they agree."""
    values = list(value) if isinstance(value, list | tuple) else [value]
    return values[:1] if values == values[:1] * len(values) else values


def check_variant(model: nn.Module, checkpoint: Mapping[str, Any], source: object) -> None:
    if changes := variant_changes(model, checkpoint):
        raise UserError(
            f"{source} was trained as another variant of the backbone ({changes}). Give "
            f"model.backbone the options that it was trained with."
        )
