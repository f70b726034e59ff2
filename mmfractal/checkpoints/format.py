"""The checkpoint file: tensors and plain values, which open without running code.

``state_dict`` holds the weights to use, which are the EMA ones if there are any. As in
MMEngine, ``ema_state_dict`` then holds the *raw* ones. docs/weights.md lists the keys.
"""

import os
import pickle
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any

import torch

from mmfractal import __version__
from mmfractal.errors import UserError
from mmfractal.utils.files import FullDiskError, replacing
from mmfractal.utils.torch_release import require_safe_reader

from .catalogue import CATALOGUE
from .families import import_if_foreign
from .foreign import read_tensors_only, stored_dataset_meta
from .integrity import check_file, check_finite, is_zip
from .model_folder import WEIGHT_FILES, is_safetensors, read_safetensors
from .plain import is_state_dict, rebuilt, to_plain
from .remote import fetch, is_remote, similar_names

FORMAT_VERSION = 1
STAMP = {"format_version": FORMAT_VERSION, "mmfractal_version": __version__}
#: The file of a work directory that names its latest checkpoint.
POINTER = "last_checkpoint"
_DESCRIPTIONS: dict[str, Any] = {
    **dict.fromkeys(("config", "config.model", "meta", "meta.dataset_meta"), dict),
    "config.model.backbone": dict | None,
    "meta.dataset_meta.classes": list | tuple | None,
}


def write_checkpoint(checkpoint: Mapping[str, Any], path: str | Path) -> None:
    """Save atomically: whatever happens, ``path`` holds the old file or the whole new one."""
    try:
        with replacing(Path(path)) as scratch, scratch.open("wb") as file:
            torch.save(to_plain(checkpoint) | STAMP, file)
    except FullDiskError as error:
        raise UserError(f"{error} Checkpoints saved earlier are intact.") from error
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


def training_meta(path: Path) -> dict[str, Any]:
    """The ``meta`` of a checkpoint that training saved, without reading its tensors. Else empty."""
    require_safe_reader(path)
    try:
        meta = rebuilt(torch.load(path, "cpu", weights_only=True, mmap=True)["meta"], path)
        return meta if {"run", "epoch", "iter"} <= meta.keys() else {}
    except Exception:  # any other file fails in its own way
        return {}


def existing_checkpoint(path: str | Path) -> Path:
    """The file, the latest checkpoint of a work directory, or the weights of a model folder.

    Where there is no such path, a name of the catalogue, an http(s) address or an ``hf-hub:`` name
    is downloaded, once. The result is then the file in the cache.
    """
    if _is_elsewhere(path):
        require_safe_reader(path)  # before a download
        return fetch(str(path), _read_file)
    file = Path(path).expanduser()
    if file.is_dir():
        published = (file / name for name in WEIGHT_FILES if (file / name).is_file())
        file = latest_checkpoint(file) or next(published, file)
    if file.is_file():
        return file
    if is_remote(str(path)):
        hint = " A folder of that name hides the released weights. Rename it."
    elif "://" in str(path):
        hint = " Download it first, and give its path."
    else:
        hint = f"{similar_names(str(path))} `mmfractal weights` lists the released ones."
    raise UserError(f"There is no checkpoint file {path}.{hint}")


def default_output(checkpoint: str | Path, suffix: str) -> Path:
    """Beside a local checkpoint. For a downloaded one, in the current folder, not the cache."""
    if not _is_elsewhere(checkpoint):
        return existing_checkpoint(checkpoint).with_suffix(suffix)
    named = checkpoint if str(checkpoint) in CATALOGUE else existing_checkpoint(checkpoint).stem
    return Path(f"{named}{suffix}")


def _is_elsewhere(path: str | Path) -> bool:
    # Path.exists raises for an address that is too long for a file name.
    return is_remote(str(path)) and not os.path.exists(path)  # noqa: PTH110


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Open what ``existing_checkpoint`` finds: ours, or any other with a ``state_dict``.

    A file of VMamba or ChangeMamba is imported, so the result has a config and class names.
    """
    return _read_file(existing_checkpoint(path), path)


def _read_file(file: Path, path: object) -> dict[str, Any]:
    content, is_plain = _content_of(file, path)
    if imported := import_if_foreign(content, path):
        return to_plain(imported)
    checkpoint = content if is_plain else _weights_only(content)
    if is_state_dict(checkpoint):
        checkpoint = {"state_dict": checkpoint}
    if not isinstance(checkpoint, dict) or not is_state_dict(dict.get(checkpoint, "state_dict")):
        raise UserError(
            f"{path} has no state_dict of tensors, and is not a file of VMamba or ChangeMamba."
        )
    checkpoint = dict(dict.items(checkpoint))
    version = checkpoint.get("format_version", FORMAT_VERSION)
    if type(version) is not int or version != FORMAT_VERSION:
        raise UserError(
            f"{path} has checkpoint format {version}, and this release reads format "
            f"{FORMAT_VERSION}. Upgrade mmfractal."
        )
    check_finite(dict(dict.items(checkpoint["state_dict"])), path)
    _tidy_descriptions(checkpoint, path)
    if described := stored_dataset_meta(content, path):
        meta = checkpoint.setdefault("meta", {})
        meta["dataset_meta"] = meta.get("dataset_meta", {}) | described
    return checkpoint


def _content_of(file: Path, path: object) -> tuple[Any, bool]:
    """And whether that is all tensors and plain values."""
    if is_safetensors(file):
        return read_safetensors(file, path), True
    check_file(file, path)
    try:
        return torch.load(file, map_location="cpu", weights_only=True), True
    except Exception as error:  # a damaged file fails in many ways
        if not (isinstance(error, pickle.UnpicklingError) and is_zip(file)):
            raise UserError(f"{path} is truncated, or is not a PyTorch checkpoint.") from error
        return read_tensors_only(file, path), False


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


def _weights_only(content: Any) -> dict[str, Any]:
    """Of a checkpoint that also pickles objects, as MMEngine's do."""
    return {"state_dict": dict.get(content, "state_dict") if isinstance(content, dict) else None}
