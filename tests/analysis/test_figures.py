import json

import numpy as np
import pytest
import torch
from mmengine.dataset import pseudo_collate
from PIL import Image

from mmfractal.analysis.inputs import normalised, resized_image
from mmfractal.analysis.maps import receptive_field
from mmfractal.analysis.states import deepest_states, final_state_correlation
from mmfractal.apis import load_model
from mmfractal.io.images import load_image
from mmfractal.nn import FractalMamba
from mmfractal.ops import unfuse
from mmfractal.tasks.predictor import unlabelled_pipeline

from ..commands import open_checkpoint, refusal, run
from ..synthetic import noise, save


@pytest.fixture
def image(tmp_path):
    return save(noise(64, 160), tmp_path / "wide.png")


def analyze(kind, *arguments, out):
    run("analyze", kind, *arguments, "--out", out)
    assert Image.open(out / f"{kind}.png").width > 500
    return json.loads((out / f"{kind}.json").read_text())


def test_curves_gives_table_one(tmp_path):
    numbers = analyze("curves", out=tmp_path)
    reported = [[0, 3.1, 56.2, 56.2], [0, 3.1, 43.8, 93.8], [62.5, 100, 100, 100]]
    np.testing.assert_allclose(list(numbers["distortion"].values()), reported, atol=0.051)
    assert numbers["edges"] == [[8, 56], [2, 14], [0, 3]]


def test_curves_takes_any_grid(tmp_path, capsys):
    numbers = analyze("curves", "--curve", "coil", "--grid", "1x3", out=tmp_path)
    assert (sorted(numbers["order"]), numbers["edges"]) == ([0, 1, 2], [])
    assert "Unknown curve" in refusal(capsys, "analyze", "curves", "--curve", "peano")
    assert "262,144 tokens" in refusal(capsys, "analyze", "curves", "--grid", 9999)


def test_the_states_follow_the_recurrence():
    backbone = FractalMamba({"embed_dims": 8, "depths": [1]}, out_indices=0)
    mixer, inputs, seen = backbone.stages[0][0].mixer, torch.randn(1, 3, 8, 16), []
    mixer.gamma.data.fill_(0.7)
    mixer.scan.register_forward_pre_hook(lambda _, operands: seen.extend(operands))
    states, order = deepest_states(backbone, inputs)
    u, delta, A, B, _, _, bias, _ = unfuse(*seen[:2], "hilbert", "fractal")
    history = [torch.zeros(8, 6)]
    for t, i in enumerate(order):
        step = torch.nn.functional.softplus(delta[0, i, 0] + bias[0])[:, None]
        carried = history[-1] + (0.7 * history[2] if t == 7 else 0)  # the edge (1, 7)
        history.append((step * A[0]).exp() * carried + step * u[0, i, :, None] * B[0, i, 0])
    expected = torch.stack(history[1:]).flatten(1).detach()
    torch.testing.assert_close(states.flatten(0, 1)[order], expected, rtol=1e-4, atol=1e-8)
    correlation = final_state_correlation(backbone, inputs).flatten()[order]
    np.testing.assert_allclose(correlation, np.corrcoef(expected)[-1], atol=1e-5)


def test_states_compares_fhsc_with_gamma_at_zero(classifier, image, tmp_path):
    checkpoint = open_checkpoint(classifier.checkpoint)
    checkpoint["state_dict"]["backbone.stages.3.0.mixer.gamma"].fill_(2)
    torch.save(checkpoint, tmp_path / "a.pth")
    maps = analyze("states", tmp_path / "a.pth", image, "--sizes", "64x128", out=tmp_path)["maps"]
    assert [(m["model"], np.shape(m["values"])) for m in maps] == [
        ("gamma = 0", (2, 4)),
        ("with FHSC", (2, 4)),
    ]
    assert np.abs(np.subtract(maps[0]["values"], maps[1]["values"])).max() > 1e-3


def test_the_receptive_field_of_a_convolution_is_its_kernel():
    kernel = torch.rand(1, 1, 3, 3)
    field = receptive_field(lambda x: [torch.conv2d(x, kernel, padding=1)], torch.ones(1, 1, 5, 9))
    torch.testing.assert_close(field, torch.nn.functional.pad(kernel[0, 0], (3, 3, 1, 1)))


def test_erf_is_centred_on_a_non_square_image(task, image, tmp_path):
    numbers = analyze("erf", task.checkpoint, image, "--size", "64x256", out=tmp_path)
    field = np.array(numbers["values"])
    assert (field.shape, field.max()) == ((64, 256), 1)
    assert abs(field.sum(0).argmax() - 128) < 32
    assert 0 < numbers["area holding"]["20%"] < numbers["area holding"]["99%"] <= 1


def test_images_are_normalised_as_the_toolbox_does(task, image):
    model = load_model(task.checkpoint)
    sample = unlabelled_pipeline(model.cfg)({"img_path": str(image), "img_id": 0})
    sample["inputs"] = torch.tensor(load_image(image)).permute(2, 0, 1)
    expected = model.data_preprocessor(pseudo_collate([sample]))["inputs"]
    torch.testing.assert_close(normalised(model, resized_image(image, 64)), expected)


def test_a_class_activation_map_averages_to_its_logit(classifier, image, tmp_path, capsys):
    arguments = (classifier.checkpoint, image, "--size", 64, "--label")
    numbers = analyze("cam", *arguments, "bee", out=tmp_path)
    model = load_model(classifier.checkpoint)
    logit = model(normalised(model, noise(64, 160)))[0, 1].item()
    assert np.shape(numbers["values"]) == (2, 5)
    assert np.mean(numbers["values"]) == pytest.approx(logit, abs=1e-6)
    assert "no class name" in refusal(capsys, "analyze", "cam", *arguments, "dog")
