"""Reads the tensors of a PyTorch file that also pickles objects, without running any of them."""

import pickle
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

import torch

from mmfractal.errors import UserError, listing

from .integrity import is_zip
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


def _sparing_tensors(opcode: bytes, target: Callable[[Any], Any]) -> dict[int, Any]:
    """The step of ``opcode``, which changes ``target(unpickler)``, unless that is raw memory."""
    step = pickle._Unpickler.dispatch[opcode[0]]

    def checked(unpickler: Any) -> None:
        if isinstance(target(unpickler), torch.Tensor | torch.TypedStorage):
            raise pickle.UnpicklingError("The file writes into a tensor.")
        step(unpickler)

    return {opcode[0]: checked}


class _TensorUnpickler(pickle._Unpickler):
    """torch.load subclasses this, and resolves storage types itself."""

    # It reads what PyTorch's safe reader refuses, so it must refuse the writes that that one does.
    dispatch: ClassVar[dict[int, Any]] = {
        **pickle._Unpickler.dispatch,
        **_sparing_tensors(pickle.SETITEM, lambda self: self.stack[-3]),
        **_sparing_tensors(pickle.SETITEMS, lambda self: self.metastack[-1][-1]),
        **_sparing_tensors(pickle.BUILD, lambda self: self.stack[-2]),
    }

    def find_class(self, module: str, name: str) -> Any:
        known = _TENSOR_PARTS.get((module, name))
        # Fresh objects, since a pickle can set attributes on whatever it is handed.
        if known is None:
            return type("Ignored", (_Ignored,), {})
        return known if known is OrderedDict else lambda *args: known(*args)  # type: ignore[operator]


def read_tensors_only(file: Path, source: object) -> Any:
    """The content of a checked ``file``, with an inert placeholder for each other object."""
    try:
        if not is_zip(file):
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
