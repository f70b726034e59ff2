"""What of a checkpoint's own config may be built, given that opening one must run no code.

MMEngine imports and calls any dotted ``type``, imports any ``_scope_``, and mmcv's NMS passes
its ``type`` to ``eval``. So each of them must be among some task's ``trusted_types``. Two more
options become a ``type`` inside a layer: a patch embedding's ``conv_type``, and ``padding_mode``.
"""

import copy
import re
from typing import Any

from mmfractal.errors import UserError, listing
from mmfractal.registry import TASKS
from mmfractal.utils.config_tree import dictionaries

_SCOPES = ("mmpretrain", "mmdet", "mmseg", "mmfractal", "mmengine")
_PADDINGS = ("zeros", "zero", "circular", "reflect", "replicate", "constant", "edge", "symmetric")
_SELECTORS = ("type", "conv_type", "padding_mode", "_scope_")
# These open other files or hosts, and a trained model needs none of them.
_DROPPED = ("init_cfg", "pretrained", "backend_args", "file_client_args")
# Lists of the user's own words, among which "type" may be.
_NAME_LISTS = ("classes", "columns", "folders")


def safe_to_build(node: Any, source: object) -> Any:
    """A copy of ``node`` that is safe to build. Raises ``UserError`` if there is none."""
    node = copy.deepcopy(node)
    trusted = {name for task in TASKS.every() for name in task.trusted_types.split()}
    refused = []
    for part in dictionaries(node):
        for key in _DROPPED:
            part.pop(key, None)
        if isinstance(part.get("class_weight"), str):  # the name of a pickle
            del part["class_weight"]
        types = [part[key] for key in ("type", "conv_type") if key in part]
        refused += [repr(name) for name in types if not _is_among(name, trusted)]
        if part.get("padding_mode", _PADDINGS[0]) not in _PADDINGS:
            refused.append(f"the padding {part['padding_mode']!r}")
        if part.get("_scope_", _SCOPES[0]) not in _SCOPES:
            refused.append(f"the scope {part['_scope_']!r}")
        refused += [k for k, v in part.items() if _spells_a_selector(v) and not _are_names(k, v)]
    if refused:
        raise UserError(
            f"The config stored in {source} uses {listing(dict.fromkeys(refused))}, which is not "
            f"built from a checkpoint, since that could run code or fetch files. Pass the config "
            f"file that it was trained with: --config FILE, or load_model(..., config=FILE)."
        )
    return node


def _is_among(name: Any, trusted: set[str]) -> bool:
    if not isinstance(name, str):
        return False
    scope, _, bare = name.rpartition(".")
    return bare in trusted and scope in ("", *_SCOPES)


def _are_names(key: str, value: Any) -> bool:
    return key in _NAME_LISTS and all(isinstance(name, str) for name in value)


def _spells_a_selector(value: Any) -> bool:
    """A list of pairs becomes a dictionary wherever a layer calls ``dict`` on it."""
    if not isinstance(value, list | tuple | set):
        return False
    return any(map(_is_or_holds_a_selector, value))


def _is_or_holds_a_selector(item: Any) -> bool:
    if isinstance(item, dict) and len(item) == 2:  # a pair too, of its two keys
        first, second = item
        return first in _SELECTORS and not re.fullmatch("[a-z_0-9]+", str(second))
    return item in _SELECTORS if isinstance(item, str) else _spells_a_selector(item)
