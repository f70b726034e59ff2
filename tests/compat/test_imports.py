import os
import subprocess
import sys

import pytest
from mmengine.config import utils

from mmfractal.apis import load_config

from ..commands import CONFIGS

SCRIPT = """
import sys
import mmcv
mmcv.__version__ = "2.2.0"
import mmfractal.models
assert not {"mmdet", "mmseg", "mmpretrain"} & sys.modules.keys()

from mmpretrain.utils import dependency
real = dependency.satisfy_requirement
dependency.WITH_MULTIMODAL = True
dependency.satisfy_requirement = lambda name: name.startswith("transformers") or real(name)

import mmdet.registry, mmpretrain.models, mmpretrain.registry, mmseg.registry
assert not dependency.WITH_MULTIMODAL
for toolbox in (mmdet, mmpretrain, mmseg):
    backbone = toolbox.registry.MODELS.build(dict(type="mmfractal.FractalMamba", arch="nano"))
    print(mmcv.__version__, backbone.out_channels)
"""


def test_each_toolbox_builds_the_backbone_beside_mmcv_2_2_and_transformers_5(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, text=True)
    assert output.splitlines() == 3 * ["2.2.0 (384,)"]


def test_a_toolbox_base_is_found_without_its_model_index(monkeypatch):
    monkeypatch.delattr(utils, "_get_cfg_metainfo")
    assert load_config(CONFIGS / "examples/upernet.py").model.type == "EncoderDecoder"


@pytest.mark.parametrize(
    ("module", "hook", "bytes_written"),
    [
        ("mmengine", "1", 0),
        ("mmfractal.models", "0", 500),
        pytest.param("mmfractal.apis", "0", 0, marks=pytest.mark.slow),
        ("mmfractal.cli", "0", 0),
    ],
)
def test_a_process_starts_while_another_writes_yapfs_cache(tmp_path, module, hook, bytes_written):
    variables = {"HOME": tmp_path, "XDG_CACHE_HOME": tmp_path, "MMFRACTAL_AUTOLOAD": hook}

    def python(code):
        command = [sys.executable, "-c", code]
        return subprocess.check_output(command, env=os.environ | variables, text=True)

    python("import yapf")
    grammars = list(tmp_path.rglob("*.pickle"))
    assert grammars
    for grammar in grammars:
        os.truncate(grammar, bytes_written)
    text = python(f"import {module}, mmengine; print(mmengine.Config(dict(a=[1])).pretty_text)")
    assert text.split() == ["a", "=", "[", "1,", "]"]
