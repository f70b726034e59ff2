"""Programs that never import mmfractal. The oracle is the same program with the hook off."""

import json
import os
import subprocess
import sys


def python(code, hook="1"):
    variables = os.environ | {"MMFRACTAL_AUTOLOAD": hook}
    output = subprocess.check_output([sys.executable, "-c", code], env=variables, text=True)
    return json.loads(output.splitlines()[-1])


LOOK_UP = """
import json, sys, warnings
from importlib.util import find_spec
def state():
    return sorted(sys.modules), repr(sys.meta_path), repr(warnings.filters)
before = state()
origins = [find_spec(name).origin for name in ("mmengine", "mmcv", "mmdet", "mmpretrain", "mmseg")]
print(json.dumps([before == state(), origins]))
"""


def test_looking_a_package_up_changes_nothing():
    assert python(LOOK_UP) == [True, python(LOOK_UP, hook="0")[1]]


def test_an_import_after_a_look_up_is_still_rescued():
    code = f"""{LOOK_UP}
from mmengine import Config
print(json.dumps(Config._get_cfg_path("mmfractal::examples/digits.py", "mine.py")[0]))
"""
    assert python(code).endswith("configs/examples/digits.py")


FOREIGN_PROGRAM = """
import json, os, sys, warnings
import mmengine.runner, mmcv, torch
from mmengine.utils.dl_utils import mmcv_full_available
from PIL import Image
state = {"compiled operators": mmcv_full_available()}

if os.environ["MMFRACTAL_AUTOLOAD"] == "0" and not mmcv_full_available():
    from unittest.mock import MagicMock  # without some stand-in, MMDetection does not import
    sys.modules["mmcv._ext"] = MagicMock(__spec__=mmcv.__spec__)
from mmdet.models.task_modules import AnchorGenerator
from mmdet.datasets.api_wrappers import COCO

def describe():
    with torch.autocast("cpu"):
        (anchors,) = AnchorGenerator([4], [1], [3]).grid_priors([(2, 2)], torch.bfloat16, "cpu")
    return {
        "anchors": str(anchors.dtype),
        "filters": list(map(repr, warnings.filters)),
        "pixels": Image.MAX_IMAGE_PIXELS,
        "coco": COCO.__init__.__module__,
        "optimiser": mmengine.optim.DefaultOptimWrapperConstructor.add_params.__module__,
        "variables": sorted(os.environ),
        "mmcv": mmcv.__version__,
    }
state |= describe()

loader = mmengine.runner.CheckpointLoader._schemes[""]
import mmfractal.models
patched_once = loader is mmengine.runner.CheckpointLoader._schemes[""]
print(json.dumps([state, describe(), patched_once]))
"""


def test_a_foreign_program_is_unchanged_until_it_imports_our_models():
    before, after, patched_once = python(FOREIGN_PROGRAM)
    expected_before, expected_after, _ = python(FOREIGN_PROGRAM, hook="0")
    assert before == expected_before and after == expected_after
    assert (before["anchors"], after["anchors"]) == ("torch.bfloat16", "torch.float32")
    assert any("The draw is False" in entry for entry in after["filters"])
    assert patched_once


def test_the_first_package_to_be_imported_is_adapted_too(tmp_path, monkeypatch):
    """MMDetection refuses mmcv 2.2, here a made-up one, while it is being imported itself."""
    (tmp_path / "mmcv").mkdir()
    (tmp_path / "mmcv/__init__.py").write_text("__version__ = '2.2.0'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    code = """
import json
try:
    import mmdet, mmcv
    print(json.dumps(mmcv.__version__))
except AssertionError as error:
    print(json.dumps(str(error)))
"""
    assert python(code) == "2.2.0"
    assert "incompatible" in python(code, hook="0")
