"""Reads the tensors of a PyTorch file that also pickles objects, without running any of them."""

import pickle
import tarfile
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from mmfractal.errors import UserError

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


def read_tensors_only(file: Path) -> Any:
    """The content of ``file``, with an inert placeholder for each object that is not plain."""
    refuse_programs(file)
    try:
        if not _is_zip(file):
            return torch.load(file, map_location="cpu", weights_only=True)
        restricted = SimpleNamespace(__name__=__name__, Unpickler=_TensorUnpickler)
        return torch.load(file, map_location="cpu", pickle_module=restricted, weights_only=False)
    except Exception as error:  # a damaged file fails in many ways
        raise UserError(f"{file} is truncated, or is not a PyTorch checkpoint.") from error


def refuse_programs(file: Path) -> None:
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
        raise UserError(f"{file} is truncated, or is not a PyTorch checkpoint of weights.")


def _is_zip(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(4) == b"PK\x03\x04"
