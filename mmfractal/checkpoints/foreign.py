"""Reads the tensors of a PyTorch file that also pickles objects, without running any of them."""

import pickle
import tarfile
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from mmfractal.errors import UserError, listing

from .plain import is_state_dict, rebuilt

_TENSOR_PARTS = {
    ("collections", "OrderedDict"): OrderedDict,
    ("torch._utils", "_rebuild_tensor_v2"): torch._utils._rebuild_tensor_v2,
    ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
}


class _Ignored:
    """Takes the place of any other class or function, and swallows what it is given."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def _swallow(self, *args: Any) -> "_Ignored":
        return self

    __call__ = __setstate__ = __setitem__ = append = extend = add = _swallow


class _TensorUnpickler(pickle.Unpickler):
    """torch.load subclasses this, and resolves storage types itself."""

    def find_class(self, module: str, name: str) -> Any:
        known = _TENSOR_PARTS.get((module, name))
        # Fresh objects, since a pickle can set attributes on whatever it is handed.
        if known is None:
            return type("Ignored", (_Ignored,), {})
        return known if known is OrderedDict else lambda *args: known(*args)  # type: ignore[operator]


def read_tensors_only(file: Path, source: object = None) -> Any:
    """The content of ``file``, with an inert placeholder for each object that is not plain."""
    source = source or file
    refuse_programs(file, source)
    try:
        if not _is_zip(file):
            return torch.load(file, map_location="cpu", weights_only=True)
        restricted = SimpleNamespace(__name__=__name__, Unpickler=_TensorUnpickler)
        return torch.load(file, map_location="cpu", pickle_module=restricted, weights_only=False)
    except Exception as error:  # a damaged file fails in many ways
        raise UserError(f"{source} is truncated, or is not a PyTorch checkpoint.") from error


def weights_by_key(content: Any) -> dict[str, dict[str, torch.Tensor]]:
    """The state dictionaries in a file. ``model`` also stands for a bare one, and MMEngine's."""
    entries = dict(dict.items(content)) if isinstance(content, dict) else {}
    entries = {"model": content} if is_state_dict(content) else entries
    entries.setdefault("model", entries.pop("state_dict", None))
    return {
        key: {name.removeprefix("module."): tensor for name, tensor in dict.items(value)}
        for key, value in entries.items()
        if is_state_dict(value)
    }


def select_weights(content: Any, key: str, source: object) -> dict[str, torch.Tensor]:
    held = weights_by_key(content)
    if key not in held:
        found = f"its weights are under {listing(held)}" if held else "it holds no weights at all"
        raise UserError(f"{source} has no {key!r} entry; {found}.")
    return held[key]


def stored_dataset_meta(content: Any, source: object) -> dict[str, Any]:
    """What MMEngine's ``meta`` says of the classes, as far as it is plain data."""
    meta = _entry(content, "meta")
    # Files from before MMEngine have these two, beside or inside dataset_meta.
    holders = (meta, _entry(meta, "dataset_meta"))
    former = {
        key.lower(): dict.get(holder, key)
        for holder in holders
        for key in ("CLASSES", "PALETTE")
        if dict.__contains__(holder, key)
    }
    stored = rebuilt(former, source) | rebuilt(holders[1], source)
    is_usable = {
        "classes": _is_list(stored.get("classes")),
        "palette": _is_list(stored.get("palette")) and all(map(_is_colour, stored["palette"])),
        "reduce_zero_label": isinstance(stored.get("reduce_zero_label"), bool),
        "label_map": _is_label_map(stored.get("label_map")),
    }
    return {key: stored[key] for key, usable in is_usable.items() if usable}


def _entry(holder: Any, key: str) -> dict[Any, Any]:
    entry = dict.get(holder, key) if isinstance(holder, dict) else None
    return entry if isinstance(entry, dict) else {}


def _is_label_map(value: Any) -> bool:
    return isinstance(value, dict) and all(type(n) is int for pair in value.items() for n in pair)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0


def _is_colour(value: Any) -> bool:
    return (
        _is_list(value) and len(value) == 3 and all(type(v) is int and 0 <= v < 256 for v in value)
    )


def refuse_programs(file: Path, source: object = None) -> None:
    """PyTorch 2.5 hands TorchScript and tar files to other readers, despite ``weights_only``."""
    try:
        if _is_zip(file):
            with file.open("rb") as stream:
                is_other = "constants.pkl" in torch._C.PyTorchFileReader(stream).get_all_records()
        else:
            is_other = tarfile.is_tarfile(file)
    except RuntimeError:
        is_other = True
    if is_other:
        raise UserError(
            f"{source or file} is truncated, or is not a PyTorch checkpoint of weights."
        )


def _is_zip(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(4) == b"PK\x03\x04"
