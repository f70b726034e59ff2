"""Tells which project wrote a file, and hands it to that family's importer."""

from pathlib import Path
from typing import Any

from mmfractal.errors import UserError

from . import changemamba, vmamba
from .foreign import read_tensors_only, select_weights, stored_dataset_meta, weights_by_key
from .integrity import check_file, check_finite

#: By the names that ``mmfractal convert`` takes.
_IMPORTERS: dict[str, Any] = {"vmamba": vmamba, "changemamba": changemamba}


def import_if_foreign(content: Any, source: object) -> dict[str, Any] | None:
    """A whole checkpoint of our format, if a file's ``content`` is of a known family."""
    if _is_ours(content):
        return None
    weights = weights_by_key(content).get("model", {})
    family = _family_of(weights)
    return _imported(family, weights, content, source) if family else None


def import_file(file: Path, family: str, key: str = "model") -> dict[str, Any]:
    """A whole checkpoint of our format, from the weights under ``key`` in a file of ``family``."""
    check_file(file, file)
    content = read_tensors_only(file, file)
    if _is_ours(content):
        raise UserError(f"{file} is already a checkpoint of this project. Use it as it is.")
    weights = select_weights(content, key, file)
    if (found := _family_of(weights)) != family:
        fix = f"Import it with `mmfractal convert {found}`" if found else "It cannot be imported"
        raise UserError(f"{file} is not {_IMPORTERS[family].MODELS}. {fix}.")
    return _imported(family, weights, content, file)


def _is_ours(content: Any) -> bool:
    return isinstance(content, dict) and dict.__contains__(content, "format_version")


def _family_of(weights: dict[str, Any]) -> str | None:
    return next((name for name, family in _IMPORTERS.items() if family.recognises(weights)), None)


def _imported(family: str, weights: dict[str, Any], content: Any, source: object) -> dict[str, Any]:
    check_finite(weights, source)
    checkpoint = _IMPORTERS[family].import_weights(weights, source)
    usual, own = checkpoint["meta"]["dataset_meta"], stored_dataset_meta(content, source)
    is_other_data = "classes" in own and tuple(own["classes"]) != usual.get("classes")
    checkpoint["meta"]["dataset_meta"] = own if is_other_data else usual | own
    return checkpoint
