"""The checkpoint file: tensors and plain values, which open without running code.

``state_dict`` holds the weights to use, which are the EMA ones if there are any. As in
MMEngine, ``ema_state_dict`` then holds the *raw* ones. docs/checkpoints.md lists all keys.
"""

import pickle
import zipfile
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any

import torch

from mmfractal import __version__
from mmfractal.errors import UserError
from mmfractal.utils.files import replacing

from .foreign import read_tensors_only, refuse_programs
from .plain import rebuilt, to_plain

FORMAT_VERSION = 1
#: The file of a work directory that names its latest checkpoint.
POINTER = "last_checkpoint"
_DESCRIPTIONS: dict[str, Any] = {
    **dict.fromkeys(("config", "config.model", "meta", "meta.dataset_meta"), dict),
    "config.model.backbone": dict | None,
    "meta.dataset_meta.classes": list | tuple | None,
}


def write_checkpoint(checkpoint: Mapping[str, Any], path: str | Path) -> None:
    """Save atomically: whatever happens, ``path`` holds the old file or the whole new one."""
    stamp = {"format_version": FORMAT_VERSION, "mmfractal_version": __version__}
    try:
        with replacing(Path(path)) as scratch, scratch.open("wb") as file:
            torch.save(to_plain(checkpoint) | stamp, file)
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"Could not save {path}: {error.__context__ or error}. Check the disk's free space "
            f"and permissions. Checkpoints saved earlier are intact."
        ) from error


def latest_checkpoint(work_dir: str | Path) -> Path | None:
    """The checkpoint that the run in ``work_dir`` saved last, also if the folder was moved."""
    pointer = Path(work_dir) / POINTER
    if not pointer.is_file():
        return None
    path = Path(pointer.read_text().strip())
    beside = pointer.with_name(path.name)
    return beside if beside.is_file() else path


def existing_checkpoint(path: str | Path) -> Path:
    """The file, or the latest checkpoint of a work directory."""
    file = Path(path).expanduser()
    file = (file.is_dir() and latest_checkpoint(file)) or file
    if not file.is_file():
        hint = " Download it first, and give its path." if "://" in str(path) else ""
        raise UserError(f"There is no checkpoint file {path}.{hint}")
    return file


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Open a checkpoint of this project, or any other with a ``state_dict`` of plain data."""
    file = existing_checkpoint(path)
    refuse_programs(file)
    try:
        checkpoint = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file fails in many ways
        if isinstance(error, pickle.UnpicklingError) and zipfile.is_zipfile(file):
            checkpoint = _read_foreign(file)
        else:
            raise UserError(f"{path} is truncated, or is not a PyTorch checkpoint.") from error
    if is_state_dict(checkpoint):
        checkpoint = {"state_dict": checkpoint}
    if not isinstance(checkpoint, dict) or not is_state_dict(dict.get(checkpoint, "state_dict")):
        raise UserError(
            f"{path} has no state_dict of tensors. If it is a VMamba checkpoint, import it with "
            f"`mmfractal convert vmamba`."
        )
    checkpoint = dict(dict.items(checkpoint))
    version = checkpoint.get("format_version", FORMAT_VERSION)
    if type(version) is not int or version != FORMAT_VERSION:
        raise UserError(
            f"{path} has checkpoint format {version}, and this release reads format "
            f"{FORMAT_VERSION}. Upgrade mmfractal."
        )
    _tidy_descriptions(checkpoint, path)
    return checkpoint


def _tidy_descriptions(checkpoint: dict[str, Any], source: object) -> None:
    """Other projects keep other things under these names. Those are dropped."""
    for key in checkpoint.keys() & {"config", "meta"}:
        checkpoint[key] = rebuilt(checkpoint[key], source)
    for path, kind in _DESCRIPTIONS.items():
        *parents, key = path.split(".")
        holder = reduce(lambda part, name: part.get(name) or {}, parents, checkpoint)
        if not isinstance(holder.get(key), kind):
            holder.pop(key, None)


def holds_ema(checkpoint: Mapping[str, Any]) -> bool:
    """Whether its ``state_dict`` is the averaged one."""
    return "ema_state_dict" in checkpoint or bool(checkpoint.get("meta", {}).get("ema"))


def is_state_dict(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and len(value) > 0
        and all(isinstance(k, str) and isinstance(v, torch.Tensor) for k, v in dict.items(value))
    )


def _read_foreign(file: Path) -> dict[str, Any]:
    """The weights and class names of a checkpoint that also pickles objects, as MMEngine's do."""
    content = read_tensors_only(file)
    content = content if isinstance(content, dict) else {}
    meta = content.get("meta")
    dataset = meta.get("dataset_meta") if isinstance(meta, dict) else None
    classes = dataset.get("classes") if isinstance(dataset, dict) else None
    return {
        "state_dict": content.get("state_dict"),
        "meta": {"dataset_meta": {"classes": classes}} if classes else {},
    }
