"""An edit to the source changes training and inference alike, whatever shortcut would apply."""

import json
import shutil
import subprocess
import sys

import pytest
import torch

from mmfractal.errors import UserError
from mmfractal.nn import FractalMamba, FractalMixer, mixer, scan
from mmfractal.utils import sources

# Each edit waits for a switch, as a gate that starts at zero does. So no trial run could find it.
EDITS = {
    "block": ("self.mixer(self.norm1(x))", "self.mixer(self.norm1(x)) * (1 + SWITCH)"),
    "mixer": ("project(self.out_proj, y)", "project(self.out_proj, y * (1 + SWITCH * u))"),
    "fused_layers": ("F.silu(conv(x))", "F.silu(conv(x) + SWITCH)"),
    "scan": ("B, C = factors.chunk(2, dim=3)", "B, C = (factors + SWITCH).chunk(2, dim=3)"),
}
PROGRAM = """
import importlib, json, sys, torch
from mmfractal.nn import FractalMamba

torch.manual_seed(0)
model = FractalMamba({"embed_dims": 16, "depths": (1,)}, out_indices=0)
x = torch.randn(1, 3, 16, 16)
for weight in model.parameters():
    weight.data += 0.3 * torch.randn_like(weight)

def outputs():
    trained = model.train()(x)[0].detach()
    with torch.no_grad():
        return torch.stack([trained, model.eval()(x)[0]])

before = outputs()
importlib.import_module(f"mmfractal.nn.{sys.argv[1]}").SWITCH = 1
training, inference = outputs() - before
print(json.dumps([training.norm().item(), (training - inference).norm().item()]))
"""


@pytest.mark.parametrize("name", EDITS)
def test_an_edited_forward_changes_training_and_inference_alike(name, tmp_path):
    for part in ("geometry", "nn", "ops", "utils"):
        shutil.copytree(sources.PACKAGE / part, tmp_path / "mmfractal" / part)
    for file in ("__init__.py", "errors.py"):
        shutil.copy(sources.PACKAGE / file, tmp_path / "mmfractal")
    file, (old, new) = tmp_path / f"mmfractal/nn/{name}.py", EDITS[name]
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new) + "SWITCH = 0\n")
    command = [sys.executable, "-c", PROGRAM, name]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    change, disagreement = json.loads(done.stdout)
    assert change > 1 and disagreement < 1e-4 * change
    assert f"mmfractal.nn.{name} was edited" in done.stderr


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (FractalMixer.forward, "__code__", (lambda self, x: x).__code__),  # as %autoreload does
        (mixer, "conv_silu", lambda conv, x: conv(x)),
        (scan, "rotate_factors", lambda factors, *_: 2 * factors),
    ],
)
def test_so_does_a_patch_after_the_import(owner, name, value, monkeypatch):
    model, x = FractalMamba({"embed_dims": 16, "depths": (1,)}, 3, 0), torch.randn(1, 3, 16, 16)
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    before = model(x)[0]
    monkeypatch.setattr(owner, name, value)
    trained = model(x)[0]
    assert (trained - before).norm() > 1
    with torch.no_grad():
        torch.testing.assert_close(model.eval()(x)[0], trained, rtol=1e-4, atol=1e-4)


def test_the_variant_is_what_the_mixers_have():
    model = FractalMamba({"embed_dims": 8, "depths": (1, 2)}, 3, 1, fhsc=None)
    model.stages[1][1].mixer.curve = "raster"
    curves = ["hilbert", ["hilbert", "raster"]]
    assert model.variant == {"curve": curves, "fhsc": None, "rope": "fractal"}
    with pytest.raises(UserError, match="fhsc=None"):
        model.stages[0][0].mixer.fhsc = "hilbert"


def test_the_recorded_digests_are_those_of_the_source():
    """After an edit that the kernels follow, copy the new digest into ``sources.DIGESTS``."""
    assert {name: sources.source_digest(name) for name in sources.DIGESTS} == sources.DIGESTS
