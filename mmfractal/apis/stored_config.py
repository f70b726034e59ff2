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
        refused += [key for key, value in part.items() if _holds_a_selecting_pair(value)]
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


def _holds_a_selecting_pair(value: Any) -> bool:
    """A list of pairs becomes a dictionary wherever a layer calls ``dict`` on it.

    A list of words does not, so a class or a band may be named ``type``.
    """
    items = value if isinstance(value, list | tuple | set) else ()
    return any(_is_a_selecting_pair(item) or _holds_a_selecting_pair(item) for item in items)


def _is_a_selecting_pair(item: Any) -> bool:
    if not isinstance(item, dict | list | tuple | set) or len(item) != 2:
        return False
    first, second = item
    if isinstance(item, dict):  # a pair too, of its two keys
        return first in _SELECTORS and not re.fullmatch("[a-z_0-9]+", str(second))
    return any(isinstance(word, str) and word in _SELECTORS for word in item)
