"""The toolboxes' own scripts, runner and inferencers."""

import os
import pickle
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from mmengine.logging import HistoryBuffer
from mmengine.registry import init_default_scope
from mmengine.runner import CheckpointLoader

import mmfractal.models  # noqa: F401
from mmfractal.apis import load_model

from ..commands import derive_config


def test_mmdetections_script_tests_a_config_that_inherits_ours(detector, tmp_path):
    """It imports mmcv's operators, and resolves the base, before it sees ``custom_imports``."""
    text = detector.config.read_text().split("\n", 1)[1]
    (tmp_path / "mine.py").write_text(f"_base_ = 'mmfractal::examples/mask-rcnn.py'\n{text}")
    script = Path(find_spec("mmdet").origin).parent / ".mim/tools/test.py"
    command = [sys.executable, script, "mine.py", detector.checkpoint]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "coco/segm_mAP" in result.stdout, result.stderr


@pytest.mark.slow
def test_mim_trains_a_config_that_inherits_ours(detector, tmp_path, monkeypatch):
    """openmim requires opendatalab, which pins setuptools 60 and is only for ``mim download``."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", tmp_path / "site"]
    subprocess.run([*pip, "--no-deps", "openmim==0.3.9", "pandas"], check=True)
    subprocess.run([*pip, "colorama", "requests", "tabulate"], check=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)

    text = detector.config.read_text().split("\n", 1)[1]
    (tmp_path / "mine.py").write_text(f"_base_ = 'mmfractal::examples/mask-rcnn.py'\n{text}")
    command = [sys.executable, "-m", "mim", "train", "mmdet", "mine.py", "--work-dir", "run"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and "coco/segm_mAP" in result.stdout, result.stderr
    assert load_model(tmp_path / "run/iter_4.pth").backbone.out_channels == (8, 16, 32, 64)


@pytest.mark.parametrize(("switch", "expected"), [("", "False True"), ("0", "False False")])
def test_the_start_up_hook_waits_for_an_openmmlab_import(tmp_path, switch, expected):
    probe = "print('mmfractal' in sys.modules)"
    command = [sys.executable, "-c", f"import sys; {probe}; import mmengine; {probe}"]
    variables = os.environ | {"MMFRACTAL_AUTOLOAD": switch}
    output = subprocess.check_output(command, cwd=tmp_path, env=variables, text=True)
    assert output.split() == expected.split()


def test_inferencers_take_the_dumped_config_and_checkpoint(classifier, detector, segmentor):
    from mmdet.apis import DetInferencer
    from mmpretrain import ImageClassificationInferencer
    from mmseg.apis import MMSegInferencer

    image = str(classifier.data / "val/ant/0.png")
    for task, kind in (
        (classifier, ImageClassificationInferencer),
        (detector, DetInferencer),
        (segmentor, MMSegInferencer),
    ):
        model = load_model(task.checkpoint)
        init_default_scope(model.cfg.default_scope)  # an earlier test's toolbox would stay current
        inferencer = kind(str(task.work_dir / "tiny.py"), str(task.checkpoint), device="cpu")
        torch.testing.assert_close(inferencer.model.state_dict(), model.state_dict())
        assert inferencer(image)


def test_mmengines_own_runner_resumes_its_checkpoint(detector, tmp_path):
    from mmengine.config import Config
    from mmengine.runner import Runner

    text = f"work_dir = {str(tmp_path)!r}\nresume = True\ntrain_cfg = dict(val_interval=2)"
    config = Config.fromfile(derive_config(tmp_path / "plain.py", detector.config, text))
    config.param_scheduler = None
    for steps in (2, 3):
        config.train_cfg.max_iters, config.experiment_name = steps, f"plain_{steps}"
        runner = Runner.from_cfg(config)
        runner.train()
    assert "resumed epoch: 0, iter: 2" in "".join(p.read_text() for p in tmp_path.glob("*/*.log"))


class Attribute:
    def __reduce__(self):
        return getattr, (HistoryBuffer, "__init__")


def test_only_the_logs_attributes_are_let_through(tmp_path):
    torch.save({"trap": Attribute()}, tmp_path / "a.pth")
    with pytest.raises(pickle.UnpicklingError):
        CheckpointLoader.load_checkpoint(str(tmp_path / "a.pth"), "cpu")


def test_anchors_keep_their_digits_under_autocast():
    from mmdet.models.task_modules import AnchorGenerator

    generator = AnchorGenerator([4], [0.5], [3])
    with torch.autocast("cpu"):
        found = generator.grid_priors([(2, 333)], dtype=torch.bfloat16, device="cpu")
    torch.testing.assert_close(found, generator.grid_priors([(2, 333)], device="cpu"))
