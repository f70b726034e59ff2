"""A checkpoint as a Hugging Face model folder: safetensors, and the rest as JSON beside them."""

import base64
import hashlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from mmfractal.errors import UserError

WEIGHTS, CONFIG = "model.safetensors", "config.json"
#: The second is what timm's ``save_for_hf`` writes by default.
WEIGHT_FILES = (WEIGHTS, "pytorch_model.bin")
#: How our names begin in a classifier around one of timm's models.
_BODY, _HEAD = "backbone.model.", "head.fc."


def write_folder(checkpoint: Mapping[str, Any], folder: Path, for_timm: Mapping[str, Any]) -> None:
    """Of plain values. ``for_timm`` holds the entries of the config that timm reads."""
    own = dict(checkpoint)
    weights = {
        name: tensor.clone(memory_format=torch.contiguous_format)  # the format ties no tensors
        for name, tensor in own.pop("state_dict").items()
    }
    # The digests of a large training set would swamp the config, and timm takes no extra tensor.
    header = {
        f"meta.{key}": base64.b64encode(value.numpy().astype("<i8").tobytes()).decode()
        for key, value in own["meta"].items()
        if isinstance(value, Tensor)
    }
    own["meta"] = {key: value for key, value in own["meta"].items() if f"meta.{key}" not in header}
    (folder / WEIGHTS).write_bytes(save(weights, header or None))
    own = _tagged(own) | {"weights_sha256": _digest(folder / WEIGHTS)}
    (folder / CONFIG).write_text(json.dumps({**for_timm, "mmfractal": own}, indent=2) + "\n")


def is_safetensors(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(9)[8:] == b"{"  # after the header's length


def read_safetensors(file: Path, source: object) -> dict[str, Any]:
    """The checkpoint that ``write_folder`` was given, or of any other file, its tensors."""
    try:
        with safe_open(file, "pt") as content:
            weights = {name: content.get_tensor(name) for name in content.keys()}  # noqa: SIM118
            header = content.metadata() or {}
    except SafetensorError as error:
        raise UserError(f"{source} is truncated or damaged. Copy or download it again.") from error
    config = file.with_name(CONFIG)
    if file.name != WEIGHTS or not config.is_file():
        return weights
    try:
        if "mmfractal" not in (entries := json.loads(config.read_bytes(), object_hook=_untagged)):
            return weights
        own = dict(entries["mmfractal"])
        is_whole = own.pop("weights_sha256", None) in (None, _digest(file))
        for key, text in header.items() if is_whole else ():
            if key.startswith("meta."):
                values = np.frombuffer(base64.b64decode(text), "<i8")
                own["meta"][key.removeprefix("meta.")] = torch.tensor(values)
        if heads := own.pop("timm_heads", None):
            weights = _with_our_names(weights, heads)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise UserError(f"{config} is damaged ({error}). Copy or download it again.") from error
    if not is_whole:
        raise UserError(
            f"{source} is damaged: {WEIGHTS} does not match the weights_sha256 of its {CONFIG}. "
            f"Copy or download both again. If you changed the weights, delete that entry."
        )
    return own | {"state_dict": weights}


def with_timm_names(weights: Mapping[str, Tensor], heads: list[str]) -> dict[str, Tensor]:
    """``heads`` are timm's names for the last layer. A distilled model averages two."""
    body = {name.removeprefix(_BODY): t for name, t in weights.items() if name.startswith(_BODY)}
    last = {name.removeprefix(_HEAD): t for name, t in weights.items() if name.startswith(_HEAD)}
    return body | {f"{head}.{name}": tensor for head in heads for name, tensor in last.items()}


def _with_our_names(weights: Mapping[str, Tensor], heads: list[str]) -> dict[str, Tensor]:
    ours = {}
    for name, tensor in weights.items():
        layer, _, kind = name.rpartition(".")
        if layer in heads:  # which may be a 1x1 convolution
            ours[_HEAD + kind] = tensor.flatten(1) if tensor.ndim > 2 else tensor
        else:
            ours[_BODY + name] = tensor
    return ours


def _tagged(value: Any) -> Any:
    """JSON has no tuples, which the toolboxes insist on, no numbers as keys, and no NaN."""
    if isinstance(value, dict):
        if all(isinstance(key, str) for key in value):
            return {key: _tagged(item) for key, item in value.items()}
        return {"__dict__": [_tagged(list(pair)) for pair in value.items()]}
    if isinstance(value, list | tuple):
        items = list(map(_tagged, value))
        return items if isinstance(value, list) else {"__tuple__": items}
    is_odd = isinstance(value, float) and not math.isfinite(value)
    return {"__float__": str(value)} if is_odd else value


def _untagged(entries: dict[str, Any]) -> Any:
    for kind in (tuple, dict, float):
        if entries.keys() == {tag := f"__{kind.__name__}__"}:
            return kind(entries[tag])
    return entries


def _digest(file: Path) -> str:
    """Safetensors hold no checksums."""
    return hashlib.sha256(file.read_bytes()).hexdigest()
