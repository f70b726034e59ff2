"""A curve in a file beside its config, from training to prediction."""

import shutil
import sys
from importlib import import_module

import pytest
import torch

from mmfractal.apis import load_config, load_model
from mmfractal.errors import UserError
from mmfractal.geometry import curve_order, curves

from ..commands import derive_config, refusal, run

MODULE = """
from mmfractal.geometry import register_curve

@register_curve("columns")
def columns(height, width):
    return [row * width + column for column in range(width) for row in range(height)]
"""
CONFIG = """
custom_imports = dict(imports=["mmfractal.models", "{}"])
model = dict(backbone=dict(curve="columns"))
"""


@pytest.fixture
def restart(monkeypatch, tmp_path):
    """Forgets what a config has imported, as a new process would."""
    builders, path = dict(curves._BUILDERS), list(sys.path)

    def forget():
        monkeypatch.setattr(curves, "_BUILDERS", dict(builders))
        monkeypatch.setattr(sys, "path", list(path))
        sys.modules.pop("my_curve", None)

    monkeypatch.chdir(tmp_path)
    forget()
    yield forget
    forget()


def project(folder, base="examples/upernet.py", entry="my_curve", module=MODULE):
    folder.mkdir()
    (folder / "my_curve.py").write_text(module)
    return derive_config(folder / "mine.py", base, CONFIG.format(entry))


def test_a_run_with_its_own_curve_opens_as_the_refusal_says(classifier, tmp_path, restart, capsys):
    config = project(tmp_path / "project", classifier.config)
    run("train", "project/mine.py", "--work-dir", "run", "--max-steps", 1, "--no-validate")
    image, images = next(classifier.data.rglob("*.png")), torch.randn(1, 3, 32, 32)
    expected, predict = load_model("run")(images), ("predict", "run", image, "--out", "out")

    restart()
    message = refusal(capsys, *predict)
    assert "'columns'" in message and "--config FILE" in message and "import that" in message
    for given in (config, "run/mine.py"):
        restart()
        run(*predict, "--config", given)
        restart()
        assert load_model("run", config=given)(images).equal(expected)

    restart()
    sys.path.append(str(config.parent))
    import_module("my_curve")
    assert load_model("run")(images).equal(expected)

    restart()
    shutil.move("project/my_curve.py", "elsewhere.py")
    assert "beside the config" in refusal(capsys, *predict, "--config", "run/mine.py")
    shutil.move("elsewhere.py", "run/my_curve.py")
    assert load_model("run", config="run/mine.py")(images).equal(expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["model.onnx", "model.pt2"])
def test_a_run_with_its_own_curve_exports(classifier, tmp_path, restart, name):
    config = project(tmp_path / "project", classifier.config)
    run("train", config, "--work-dir", "run", "--max-steps", 1, "--no-validate")
    restart()
    run("export", "run", "--out", name, "--config", config)  # compares it with the model
    assert (tmp_path / name).is_file()


@pytest.mark.parametrize("entry", ["my_curve", "my_curve.py"])
def test_the_module_may_lie_beside_a_base(tmp_path, restart, entry):
    project(tmp_path / "project", entry=entry)
    (tmp_path / "child.py").write_text('_base_ = "project/mine.py"')
    assert load_config("child.py").custom_imports.imports == ["mmfractal.models", "my_curve"]
    assert curve_order("columns", 2, 3).tolist() == [0, 3, 1, 4, 2, 5]


def test_another_module_of_the_same_name_is_never_taken_for_it(tmp_path, restart):
    load_config(project(tmp_path / "first"))
    load_config(project(tmp_path / "copy"))
    with pytest.raises(UserError, match=r"second.*already knows.*first.*Rename"):
        load_config(project(tmp_path / "second", module=MODULE.replace("row *", "1 *")))


def test_a_module_that_lacks_a_package_names_it(tmp_path, restart):
    with pytest.raises(UserError, match=r"my_curve.*absent_package"):
        load_config(project(tmp_path / "project", module="import absent_package"))
