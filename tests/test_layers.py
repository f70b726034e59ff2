"""Imports point one way, in the order of CONTRIBUTING.md."""

import ast
from importlib.util import resolve_name

from .commands import ROOT

PACKAGE = ROOT / "mmfractal"
ROWS = [
    "errors tasks",
    "utils",
    "__init__",
    "geometry",
    "ops",
    "nn",
    "checkpoints io benchmark",
    "compat",
    "registry",
    "datasets models",
    "evaluation",
    "engine",
    "apis analysis",
    "robustness diagnosis timm_models",
    "cli",
    "__main__",
]
ROW_OF = {name: row for row, names in enumerate(ROWS) for name in names.split()}
OPENMMLAB = {"mmengine", "mmcv", "mmdet", "mmpretrain", "mmseg"}


def imported_by(source, package):
    """Absolute names, also of imports inside functions."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def wrong_imports(source, path):
    own, package = path.parts[0].removesuffix(".py"), ".".join(["mmfractal", *path.parts[:-1]])
    for name in imported_by(source, package):
        top, _, rest = name.partition(".")
        part = rest.partition(".")[0].replace("__version__", "__init__")
        upwards = top == "mmfractal" and part != own and ROW_OF[part] >= ROW_OF[own]
        if upwards or (top in OPENMMLAB and ROW_OF[own] <= ROW_OF["nn"]):
            yield f"{path} imports {name}"


def test_each_package_imports_only_from_earlier_rows():
    wrong = [
        fault
        for file in PACKAGE.rglob("*.py")
        for fault in wrong_imports(file.read_text(encoding="utf-8"), file.relative_to(PACKAGE))
    ]
    assert wrong == []


def test_the_check_sees_relative_nested_and_foreign_imports():
    source = "from .. import apis\nimport mmcv\ndef f():\n    from mmfractal.nn import Vim"
    assert len(list(wrong_imports(source, (PACKAGE / "ops/a.py").relative_to(PACKAGE)))) == 3
