"""Describes what the package offers to programs, configs and scripts, as plain data.

``python -m tests.released.surface FILE`` records a release. A record is never written again.
"""

import argparse
import inspect
import json
import pkgutil
import sys
from importlib import import_module
from pathlib import Path

import torch

import mmfractal
from mmfractal import registry
from mmfractal.cli import build_parser
from mmfractal.utils.shipped import shipped_configs

REGISTRIES = ("MODELS", "DATASETS", "TRANSFORMS", "METRICS", "HOOKS", "RUNNERS")
_PLAIN = (type(None), bool, int, float, str, tuple, list, Path)


def signature(callable_):
    """``[name, kind, default]`` of each parameter. ``required`` stands for no default."""

    def default(value):
        if value is inspect.Parameter.empty:
            return "required"
        return repr(value) if isinstance(value, _PLAIN) else "an object"

    try:
        parameters = inspect.signature(callable_).parameters.values()
    except ValueError:  # of an exception
        return []
    return [[p.name, p.kind.name, default(p.default)] for p in parameters]


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("mmfractal")


def signatures(value):
    """Of a function, under the key ``""``, or of a class and its own public methods."""
    if not (is_ours(value) and (inspect.isclass(value) or inspect.isfunction(value))):
        return {}
    methods = inspect.getmembers(value, inspect.isroutine) if inspect.isclass(value) else ()
    own = {name: m for name, m in methods if is_ours(m) and not name.startswith("_")}
    return {name: signature(callable_) for name, callable_ in {"": value, **own}.items()}


def modules():
    names = (info.name for info in pkgutil.walk_packages(mmfractal.__path__, "mmfractal."))
    return [import_module(n) for n in names if not n.endswith("__main__") and ".libmm" not in n]


def public_names(module):
    """Its ``__all__``, and the functions and classes that it defines."""
    defined = (
        name
        for name, value in vars(module).items()
        if getattr(value, "__module__", None) == module.__name__ and signatures(value)
    )
    return sorted({*getattr(module, "__all__", ()), *(n for n in defined if n[0] != "_")})


def commands(parser=None):
    """Each command's arguments: flags by their spelling, and the others by their position."""
    parser, found, arguments = parser or build_parser(), {}, {}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for inner in action.choices.values():
                found |= commands(inner)
            continue
        position = sum(not name.startswith("-") for name in arguments)
        for name in action.option_strings or [str(position)]:
            arguments[name] = {
                "nargs": action.nargs,
                "default": repr(action.default),
                "required": action.required,
                "choices": list(action.choices or ()),
            }
    return {parser.prog: arguments, **found}


def operators():
    schemas = (s for s in torch._C._jit_get_all_schemas() if s.name.startswith("mmfractal::"))
    return {schema.name: str(schema) for schema in schemas}


def record():
    found = modules()
    return {
        "exports": {m.__name__: m.__all__ for m in found if hasattr(m, "__all__")},
        "modules": {
            m.__name__: {name: signatures(getattr(m, name)) for name in public_names(m)}
            for m in found
        },
        "registries": {
            kind: {k: signatures(v) for k, v in getattr(registry, kind).module_dict.items()}
            for kind in REGISTRIES
        },
        "commands": commands(),
        "configs": {"names": shipped_configs()},
        "operators": operators(),
    }


def as_text(surface):
    """JSON with one line for each module, registry or command."""
    parts = (
        f"{json.dumps(section)}: {{\n"
        + ",\n".join(f" {json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items())
        + "\n}"
        for section, entries in surface.items()
    )
    return "{\n" + ",\n".join(parts) + "\n}\n"


if __name__ == "__main__":
    with Path(sys.argv[1]).open("x") as file:
        file.write(as_text(record()))
