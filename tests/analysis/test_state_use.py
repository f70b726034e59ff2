import json

import pytest
import torch

from mmfractal.analysis.state_use import state_weights, zeroed
from mmfractal.apis import evaluate, load_config
from mmfractal.nn import FractalMamba, Vim

from ..commands import open_checkpoint, refusal, run


def holder(**parts):
    return torch.nn.ModuleDict(parts).eval()


def test_without_the_state_a_far_pixel_has_no_influence():
    model = holder(backbone=FractalMamba({"embed_dims": 8, "depths": (2,)}, out_indices=0))
    before = {name: weight.clone() for name, weight in model.state_dict().items()}

    def reach():
        image = torch.randn(1, 3, 64, 64, requires_grad=True)
        model.backbone(image)[0][0, 0, 0, 0].backward()
        return int(image.grad[0].abs().sum((0, 1)).nonzero().max())

    with zeroed(state_weights(model)["stage 1"]):
        assert reach() == 3 + 2 * 4  # the stem's 7x7 field, and two 3x3 convolutions at stride 4
    assert reach() == 63
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_the_weights_are_grouped_by_stage_quarter_or_part():
    staged = FractalMamba({"embed_dims": 8, "depths": (1, 3)}, out_indices=1)
    model = holder(backbone=staged, decode_head=FractalMamba("nano", out_indices=0))
    counts = {name: len(weights) for name, weights in state_weights(model).items()}
    assert counts == {"stage 1": 1, "stage 2": 3, "decode_head": 1}
    groups = state_weights(holder(backbone=Vim(embed_dims=8, depth=8)))
    assert {name: len(w) for name, w in groups.items()} == {f"quarter {n}": 4 for n in (1, 2, 3, 4)}


def test_each_score_is_that_of_a_checkpoint_edited_by_hand(tmp_path, capsys):
    options = {"model.backbone.arch.depths": (1, 1), "model.backbone.out_indices": (1,)}
    options |= {"model.decode_head.in_channels": 64, "model.decode_head.channels": 64}
    options |= {"train_cfg.max_iters": 60, "test_dataloader.dataset.length": 20}
    config = load_config("nearest-dot", options=options | {"work_dir": str(tmp_path / "run")})
    config.dump(tmp_path / "mine.py")
    run("train", tmp_path / "mine.py", "--no-validate")
    run("analyze", "state-use", tmp_path / "mine.py", tmp_path / "run", "--out", tmp_path)
    found = json.loads((tmp_path / "state-use.json").read_text())
    assert found["metric"] == "mIoU"
    stages = {"nowhere": (), "stage 1": (0,), "stage 2": (1,), "everywhere": (0, 1)}
    assert list(found["scores"]) == list(stages)
    for where, removed in stages.items():
        stored = open_checkpoint(tmp_path / "run/iter_60.pth")
        for stage in removed:
            stored["state_dict"][f"backbone.stages.{stage}.0.mixer.factor_weight"].zero_()
        torch.save(stored, tmp_path / "edited.pth")
        expected = evaluate(config, tmp_path / "edited.pth")["mIoU"]
        assert found["scores"][where]["mIoU"] == pytest.approx(expected)
    assert len({scores["mIoU"] for scores in found["scores"].values()}) == 4
    assert "everywhere" in capsys.readouterr().out


@pytest.mark.parametrize(("name", "metric"), [("classifier", "top1"), ("detector", "bbox_mAP")])
def test_other_tasks_report_their_main_score(request, tmp_path, name, metric):
    task = request.getfixturevalue(name)
    run("analyze", "state-use", task.config, task.checkpoint, "--out", tmp_path)
    found = json.loads((tmp_path / "state-use.json").read_text())
    assert found["metric"].endswith(metric)
    assert len(found["scores"]) == 6


def test_a_model_without_a_scan_is_refused(classifier, tmp_path, capsys, downloads):
    options = (classifier.config, tmp_path, "--backbone", "timm:test_resnet.r160_in1k")
    run("train", options[0], *options[2:], "--work-dir", tmp_path, "--max-steps", 1)
    assert "has no scan" in refusal(capsys, "analyze", "state-use", *options, "--out", tmp_path)
