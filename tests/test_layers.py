"""Who may import whom, and only tasks tell tasks apart."""

import ast
import graphlib
from importlib.util import resolve_name

import pytest

from .commands import ROOT

PACKAGE = ROOT / "mmfractal"
OPENMMLAB = {"mmengine", "mmcv", "mmdet", "mmpretrain", "mmseg"}


def imported_by(source, package):
    """Absolute names, also of imports inside functions."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.fixture(scope="module")
def imports():
    """For each of our modules, the modules that it imports."""
    files = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
        for file in PACKAGE.rglob("*.py")
    }
    graph = {}
    for module, file in files.items():
        package = ".".join(file.relative_to(ROOT).parent.parts)
        names = imported_by(file.read_text(encoding="utf-8"), package)
        graph[module] = {n if n in files else n.rpartition(".")[0] or n for n in names}
    return graph


def test_the_backbone_imports_no_toolbox_and_nothing_that_does(imports):
    plain = tuple(f"mmfractal.{name}" for name in ("errors", "utils", "geometry", "ops", "nn"))
    needed = set().union(*(names for module, names in imports.items() if module.startswith(plain)))
    assert OPENMMLAB.isdisjoint(name.partition(".")[0] for name in needed)
    assert all(name.startswith(plain) for name in needed if name.startswith("mmfractal."))


def test_no_modules_import_each_other(imports):
    assert "mmfractal.nn.mixer" in imports["mmfractal.nn.block"]
    graphlib.TopologicalSorter(imports).prepare()  # raises for a cycle


@pytest.mark.parametrize("task", ["change", "detection", "saliency"])
def test_only_its_registration_imports_a_task_that_none_builds_on(imports, task):
    folder = f"mmfractal.tasks.{task}"
    users = {module for module, names in imports.items() if any(folder in n for n in names)}
    assert {module for module in users if not module.startswith(folder)} == {"mmfractal.tasks"}


TASK_NAMES = {"classification", "detection", "segmentation", "change", "saliency"}
TASK_NAMES |= {"Classification", "Detection", "Segmentation", "ChangeDetection", "Saliency"}
# These ask a Task about everything, so they do not even name a model's class or a drawing hook.
ASKING = ("engine", "apis", "analysis", "robustness", "cli")


@pytest.fixture(scope="module")
def model_classes():
    """The names of every whole model of the toolboxes and of this project, and of their bases."""
    import mmdet.models
    import mmpretrain.models
    import mmseg.models
    from mmengine.model import BaseModel

    import mmfractal.tasks.change.detector
    import mmfractal.tasks.classification.trades
    import mmfractal.tasks.saliency.pgnet  # noqa: F401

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
        if path.parts[0] != "tasks"
    }
    assert {path: words for path, words in found.items() if words} == {}


@pytest.mark.parametrize(
    ("source", "package"),
    [
        ("task.name == 'detection'", "data"),
        ("task in ('change', 'other')", "io"),
        ("isinstance(model, models.EncoderDecoder)", "checkpoints"),
        ("isinstance(task, Detection | Other)", "apis"),
        ("{'mmdet.MaskRCNN': 1}", "engine"),
        ("config.type.endswith('SiameseSegmentor')", "engine"),
        ("name in kinds_of(model)", "models"),
        ("WANTED = 'ImageClassifier'", "robustness"),
        ("hook = 'DetVisualizationHook'", "apis"),
    ],
)
def test_the_check_sees_each_kind_of_switch(source, package, model_classes):
    assert switches(source, package, model_classes)
