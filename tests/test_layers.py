"""Imports point one way, in the order of CONTRIBUTING.md, and only tasks tell tasks apart."""

import ast
from importlib.util import resolve_name

import pytest

from .commands import ROOT

PACKAGE = ROOT / "mmfractal"
ROWS = [
    "errors",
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
    "tasks",
    "apis",
    "analysis robustness diagnosis timm_models",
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


TASK_NAMES = {"classification", "detection", "segmentation", "change", "saliency"}
TASK_NAMES |= {"Classification", "Detection", "Segmentation", "ChangeDetection", "Saliency"}
# These ask a Task about everything, so they do not even name a model's class or a drawing hook.
ASKING = ("engine", "apis", "analysis", "robustness", "cli")
TABLES_OF_MODULES = ("registry.py", "utils/moved.py")


@pytest.fixture(scope="module")
def model_classes():
    """The names of every whole model of the toolboxes and of this project, and of their bases."""
    import mmdet.models
    import mmpretrain.models
    import mmseg.models
    from mmengine.model import BaseModel

    import mmfractal.models.change.detector
    import mmfractal.models.classification.trades
    import mmfractal.models.saliency.pgnet  # noqa: F401

    found = [BaseModel]
    for model in found:
        found += model.__subclasses__()
    toolboxes = (mmdet.__name__, mmpretrain.__name__, mmseg.__name__, "mmfractal")
    return {model.__name__ for model in found if model.__module__.startswith(toolboxes)}


def words_in(*nodes):
    """Names, attributes, and texts without their scope."""
    for node in (inner for outer in nodes if outer for inner in ast.walk(outer)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value.rpartition(".")[2]
        elif isinstance(node, ast.Name | ast.Attribute):
            name = node.id if isinstance(node, ast.Name) else node.attr
            if not (name in TASK_NAMES and name.islower()):  # a variable may be called change
                yield name


def words_tested_for(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare):
            yield from words_in(node)
        elif isinstance(node, ast.Dict):
            yield from words_in(*node.keys)
        elif isinstance(node, ast.Set | ast.MatchValue | ast.MatchClass):
            yield from words_in(node)
        elif isinstance(node, ast.Call):
            called = list(words_in(node.func))[:1]
            yield from called if called == ["kinds_of"] else ()
            if called in (["isinstance"], ["issubclass"], ["startswith"], ["endswith"]):
                yield from words_in(node.args[-1])


def switches(source, package, model_classes):
    tree = ast.parse(source)
    found = set(words_tested_for(tree)) & {*TASK_NAMES, *model_classes, "kinds_of"}
    if package in ASKING:
        found |= {
            w for w in words_in(tree) if w in model_classes or w.endswith("VisualizationHook")
        }
    return found


def test_nothing_outside_the_tasks_tests_for_one(model_classes):
    found = {
        str(path): switches((PACKAGE / path).read_text("utf-8"), path.parts[0], model_classes)
        for path in (file.relative_to(PACKAGE) for file in PACKAGE.rglob("*.py"))
        if path.parts[0] != "tasks" and path.as_posix() not in TABLES_OF_MODULES
    }
    assert {path: words for path, words in found.items() if words} == {}


@pytest.mark.parametrize(
    ("source", "package"),
    [
        ("task.name == 'detection'", "datasets"),
        ("task in ('change', 'other')", "io"),
        ("isinstance(model, models.EncoderDecoder)", "checkpoints"),
        ("isinstance(task, Detection | Other)", "apis"),
        ("{'mmdet.MaskRCNN': 1}", "evaluation"),
        ("config.type.endswith('SiameseSegmentor')", "engine"),
        ("name in kinds_of(model)", "models"),
        ("WANTED = 'ImageClassifier'", "robustness"),
        ("hook = 'DetVisualizationHook'", "apis"),
    ],
)
def test_the_check_sees_each_kind_of_switch(source, package, model_classes):
    assert switches(source, package, model_classes)
