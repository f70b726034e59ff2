"""A dumped config is code, and MMEngine lets names from a checkpoint or the data become part of it.

It writes a key between quotes without escaping it, and expands ``{{...}}`` even inside a text.
"""

from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmfractal.compat.config_speed import skip_reformatting


def dump(settings: Config, file: Path) -> None:
    """As ``settings.dump``, but reading the file gives every key and text back as it was."""
    if file.suffix != ".py":
        return settings.dump(file)
    escaped = Config(_with_escaped_keys(settings.to_dict()))
    skip_reformatting(escaped)
    file.write_text(escaped.pretty_text.replace("{{", r"{\x7b"), encoding="utf-8")


def _with_escaped_keys(node: Any) -> Any:
    if isinstance(node, dict):
        return {_escaped(key): _with_escaped_keys(child) for key, child in node.items()}
    if isinstance(node, list | tuple):
        return (list if isinstance(node, list) else tuple)(map(_with_escaped_keys, node))
    return node


def _escaped(key: Any) -> Any:
    # The double quote makes repr choose single ones, and so escape those.
    return repr(f'"{key}')[2:-1] if isinstance(key, str) else key
