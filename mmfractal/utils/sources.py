"""Tells whether the files that state the method are still those that the kernels were written for.

A kernel repeats what some Python says, and would hide an edit to it. Comparing their results once
cannot tell: a gate that starts at zero, or an option that is off, changes nothing at first.
"""

import hashlib
import logging
import re
import sys
from collections.abc import Mapping
from functools import cache
from inspect import isclass, isfunction
from pathlib import Path
from typing import Any

import torch

PACKAGE = Path(__file__).parents[1]
#: ``tests/nn/test_edits.py`` prints a file's new digest, for when its shortcuts follow the edit.
DIGESTS = {
    "mmfractal.geometry.angles": "1fae52a70a37",
    "mmfractal.geometry.curves": "03e3bf578a11",
    "mmfractal.geometry.hierarchy": "32b13ebcaef9",
    "mmfractal.nn.backbone": "94c76a13b4b1",
    "mmfractal.nn.block": "99fbdba7bc58",
    "mmfractal.nn.fused_layers": "9d1e61de297f",
    "mmfractal.nn.layers": "c9baabcdb7a4",
    "mmfractal.nn.mixer": "e02fcaf270d5",
    "mmfractal.nn.scan": "2ff1fd1416c8",
    "mmfractal.ops.rotation": "a9ce98e64419",
    "mmfractal.ops.routes": "bd9b7f863b42",
}


def source_digest(module: str) -> str:
    """Of its code, without comments, docstrings and empty lines."""
    text = (PACKAGE.parent / f"{module.replace('.', '/')}.py").read_text(encoding="utf-8")
    lines = re.sub(r'(?s)""".*?"""|#[^\n]*', "", text).splitlines()
    return hashlib.sha256("\n".join(filter(None, map(str.rstrip, lines))).encode()).hexdigest()[:12]


# Read with the modules themselves, so that an edit during a run changes nothing.
EDITED = {name: found for name in DIGESTS if (found := source_digest(name)) != DIGESTS[name]}
# Each module's functions and methods as imported: the namespace, name, function and code.
_functions: dict[str, list[tuple[Mapping[str, Any], str, Any, Any]]] = {}


def remember_functions() -> None:
    """So that a later patch, or a notebook's reloading, counts as an edit too."""
    for module in DIGESTS:
        names = vars(sys.modules[module])
        classes = [vars(c) for c in names.values() if isclass(c) and c.__module__ == module]
        _functions[module] = [
            (space, name, function, function.__code__)
            for space in (names, *classes)
            for name, function in space.items()
            if isfunction(function)
        ]


def _is_edited(module: str) -> bool:
    return module in EDITED or any(
        function.__code__ is not code or space.get(name) is not function
        for space, name, function, code in _functions.get(module, ())
    )


@torch.compiler.assume_constant_result
def are_unedited(*modules: str) -> bool:
    for module in (edited := list(filter(_is_edited, modules))):
        _announce(module)
    return not edited


@cache
def _announce(module: str) -> None:
    logging.getLogger("mmfractal").warning(
        "%s was edited, so it runs as written, without the faster kernels that repeat it.", module
    )
