"""Importing VMamba checkpoints."""

from pathlib import Path
from typing import Any

from mmfractal.checkpoints import write_checkpoint
from mmfractal.checkpoints.format import existing_checkpoint
from mmfractal.checkpoints.vmamba import CLASSIFIER, read_vmamba
from mmfractal.datasets.classification.imagenet import imagenet_meta
from mmfractal.errors import UserError
from mmfractal.tasks.classifier import STANDARD_PIPELINE

_NORMALISATION = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375], "to_rgb": True}


def convert_vmamba(source: str | Path, target: str | Path, *, ema: bool = False) -> dict[str, Any]:
    """Write the VMamba v2 classifier in ``source`` as a checkpoint of this project.

    Args:
        ema: take ``model_ema`` in place of ``model``.

    Returns:
        The options of the backbone, as read from the tensors.
    """
    file, target = existing_checkpoint(source), Path(target).expanduser()
    if target.exists() and (target.is_dir() or target.samefile(file)):
        raise UserError(f"{target} is a folder or the input itself. Name a new file to write.")
    weights, options = read_vmamba(file, "model_ema" if ema else "model")
    class_count, channels = weights["head.fc.weight"].shape
    model = {
        "type": CLASSIFIER,
        "data_preprocessor": _NORMALISATION,
        "backbone": {"type": "mmfractal.FractalMamba", **options},
        "neck": {"type": "GlobalAveragePooling"},
        "head": {"type": "LinearClsHead", "num_classes": class_count, "in_channels": channels},
    }
    checkpoint = {
        "config": {
            "default_scope": "mmpretrain",
            "model": model,
            "test_pipeline": STANDARD_PIPELINE,
        },
        "state_dict": weights,
        "meta": {"dataset_meta": imagenet_meta(class_count)},
    }
    write_checkpoint(checkpoint, target)
    return options
