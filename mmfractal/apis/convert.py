"""Importing other projects' checkpoints."""

from pathlib import Path
from typing import Any

from mmfractal.checkpoints import write_checkpoint
from mmfractal.checkpoints.families import import_file
from mmfractal.checkpoints.format import existing_checkpoint
from mmfractal.checkpoints.weights import stored_backbone
from mmfractal.errors import UserError
from mmfractal.utils.outputs import output_file

from .model import build_stored_model


def convert_vmamba(source: str | Path, target: str | Path, *, ema: bool = False) -> dict[str, Any]:
    """Write a VMamba v2 classifier, Mask R-CNN or UPerNet as a checkpoint of this project.

    Args:
        ema: take ``model_ema`` in place of ``model``.

    Returns:
        The options of the backbone, as read from the tensors.
    """
    return _convert("vmamba", source, target, "model_ema" if ema else "model")


def convert_changemamba(source: str | Path, target: str | Path) -> dict[str, Any]:
    """As ``convert_vmamba``, for ChangeMamba's binary change detectors."""
    return _convert("changemamba", source, target, "model")


def _convert(family: str, source: str | Path, target: str | Path, key: str) -> dict[str, Any]:
    file = existing_checkpoint(source)
    checkpoint = import_file(file, family, key)
    try:
        build_stored_model(checkpoint, file, None)
    except UserError as error:
        cause = str(error).removesuffix(" Use the config that it was trained with.")
        raise UserError(
            f"Only the authors' own neck and heads can be imported: {cause} Give the file to "
            f"--pretrained to use its backbone."
        ) from error
    with output_file(target, "convert") as scratch:
        write_checkpoint(checkpoint, scratch)
    return {name: value for name, value in stored_backbone(checkpoint).items() if name != "type"}
