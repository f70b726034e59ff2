import pytest
import torch

from mmfractal.apis import load_config, train
from mmfractal.checkpoints import write_checkpoint
from mmfractal.errors import UserError
from mmfractal.models import FractalMamba

from ..commands import open_checkpoint, refusal

ARCH = {"embed_dims": 8, "depths": (1, 1, 1, 1)}


def started_from(checkpoint, **options):
    init_cfg = {"type": "Pretrained", "checkpoint": str(checkpoint)}
    backbone = FractalMamba(**{"arch": ARCH, **options}, init_cfg=init_cfg)
    backbone.init_weights()
    return backbone


@pytest.mark.parametrize("name", ["detector", "segmentor"])
def test_downstream_models_start_from_the_ema_weights(request, classifier, tmp_path, capsys, name):
    options = {"work_dir": str(tmp_path), "optim_wrapper.optimizer.lr": 0.0}
    config = load_config(request.getfixturevalue(name).config, options=options)
    runner = train(config, pretrained=classifier.checkpoint, max_steps=1, validate=False)

    stored = open_checkpoint(classifier.checkpoint)
    loaded = runner.model.backbone.state_dict(prefix="backbone.")
    shared = [name for name in stored["state_dict"] if name.startswith("backbone.")]
    assert len(shared) == len(loaded) - 6  # all but three new output norms
    for name in shared:
        assert torch.equal(loaded[name], stored["state_dict"][name]), name
    raw = stored["ema_state_dict"]
    assert not any(loaded[n].equal(raw[f"module.{n}"]) for n in shared if n.endswith(".weight"))
    [line] = [line for line in capsys.readouterr().out.splitlines() if "Backbone: " in line]
    assert "EMA weights" in line
    assert "the head dropped; new output norms for stages [0, 1, 2]" in line


def test_state_dict_holds_the_average_and_not_the_raw_weights(classifier, tmp_path):
    """With a momentum of 0.3, the average after two steps is known."""
    config = load_config(classifier.config, options={"work_dir": str(tmp_path)})
    first, second = (
        train(config, max_steps=step, validate=False).model.head.fc.weight.detach()
        for step in (1, 2)
    )
    stored = open_checkpoint(tmp_path / "iter_2.pth")["state_dict"]["head.fc.weight"]
    torch.testing.assert_close(stored, 0.7 * first + 0.3 * second, rtol=0, atol=1e-8)
    assert (stored - second).abs().max() > 1e-5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"arch": {**ARCH, "embed_dims": 16}}, "other shapes"),
        ({"arch": {**ARCH, "depths": (1, 1, 2, 1)}}, r"missing from it: stages\.2\.1"),
        ({"d_state": 12}, "factor_weight is"),
        ({"curve": "raster"}, "curve hilbert -> raster"),
        ({"rope": "2d"}, "rope fractal -> 2d"),
        ({"fhsc": None}, "fhsc hilbert -> None"),
    ],
)
def test_another_variant_is_refused(classifier, options, cause):
    with pytest.raises(UserError, match=cause):
        started_from(classifier.checkpoint, **options)


def test_an_extra_block_is_refused(tmp_path):
    deeper = FractalMamba({**ARCH, "depths": (1, 1, 2, 1)})
    write_checkpoint({"state_dict": deeper.state_dict(prefix="backbone.")}, tmp_path / "a.pth")
    with pytest.raises(UserError, match=r"unknown to the model: stages\.2\.1"):
        started_from(tmp_path / "a.pth")


def test_a_missing_file_stops_the_run(segmentor, tmp_path, capsys):
    command = ("train", segmentor.config, "--work-dir", tmp_path)
    assert "no checkpoint file absent.pth" in refusal(
        capsys, *command, "--pretrained", "absent.pth"
    )


def test_stages_that_are_not_built_are_dropped(classifier):
    stored = open_checkpoint(classifier.checkpoint)["state_dict"]
    weight = started_from(classifier.checkpoint, out_indices=(0, 1)).stages[1][0].mlp.fc1.weight
    assert torch.equal(weight, stored["backbone.stages.1.0.mlp.fc1.weight"])


@pytest.mark.parametrize("bands", [1, 4, 13])
def test_an_adapted_stem_sees_a_grey_image_as_the_original_does(classifier, capsys, bands):
    grey = torch.randn(1, 1, 32, 32)
    adapted = started_from(classifier.checkpoint, in_channels=bands)
    original = started_from(classifier.checkpoint)
    outputs = adapted(grey.expand(1, bands, 32, 32)), original(grey.expand(1, 3, 32, 32))
    torch.testing.assert_close(*outputs, rtol=1e-4, atol=1e-4)


def test_init_weights_keeps_the_special_initialisation(classifier):
    from mmengine.registry import MODELS

    options = load_config(classifier.config).model
    model = MODELS.build({**options, "_scope_": "mmpretrain"})
    before = {name: tensor.clone() for name, tensor in model.backbone.state_dict().items()}
    model.init_weights()
    torch.testing.assert_close(model.backbone.state_dict(), before, rtol=0, atol=0)
    mixer = model.backbone.stages[0][0].mixer
    steps = torch.nn.functional.softplus(mixer.step_bias)
    assert 0.999e-3 <= steps.min() < steps.max() <= 0.1001
    assert (mixer.D == 1).all()
    assert (mixer.A_log == 0).all()
