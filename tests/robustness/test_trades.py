import json

import pytest
import torch
import torch.nn.functional as F
from mmpretrain.structures import DataSample

from mmfractal.apis import load_config, load_model
from mmfractal.registry import MODELS

from ..commands import CONFIGS, run
from ..synthetic import write_class_folders


def test_the_loss_is_cross_entropy_plus_beta_times_a_maximised_divergence():
    options = {"model.head.num_classes": 3, "model.backbone.drop_path_rate": 0.0}
    config = load_config(CONFIGS / "examples/trades.py", options=options)
    model = MODELS.build(
        {
            "_scope_": "mmpretrain",
            **config.model,
            "data_preprocessor": {"mean": [120, 110, 100], "std": [60, 50, 40]},
        }
    )
    pixels, labels = torch.rand(4, 3, 32, 32), torch.tensor([0, 1, 2, 0])
    inputs = model.data_preprocessor({"inputs": 255 * pixels})["inputs"]
    calls = []
    model.backbone.register_forward_pre_hook(lambda m, x: calls.append((m.training, x[0])))
    losses = model.train().loss(inputs, [DataSample().set_gt_label(label) for label in labels])
    assert [training for training, _ in calls] == [False] * 3 + [True] * 2

    start, attacked = calls[1][1].detach(), calls[-1][1]
    reach = ((attacked - inputs) * model.data_preprocessor.std).abs().max()
    assert reach.item() == pytest.approx(8, abs=1e-3)
    clean = model(inputs)

    def divergence(other):
        return (clean.softmax(1) * (clean.log_softmax(1) - model(other).log_softmax(1))).sum() / 4

    smoothing = config.model.head.loss.label_smooth_val
    expected = F.cross_entropy(clean, labels, label_smoothing=smoothing)
    torch.testing.assert_close(losses["loss_clean"], expected)
    torch.testing.assert_close(losses["loss_robust"], 6 * divergence(attacked))
    assert divergence(attacked) > 2 * divergence(start)

    dtypes = []
    model.head.fc.register_forward_hook(lambda *call: dtypes.append(call[2].dtype))
    with torch.autocast("cpu", torch.bfloat16):
        losses = model.loss(inputs, [DataSample().set_gt_label(label) for label in labels])
    sum(losses.values()).backward()
    assert dtypes == [torch.float32] * 3 + [torch.bfloat16] * 2
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.parametrize(
    "backbone",
    [
        "timm:test_resnet.r160_in1k",
        "timm:test_vit.r160_in1k",  # made for one size, which is not CIFAR's
        "timm:densenet121.tv_in1k",  # has no drop path
        pytest.param("timm:swin_tiny_patch4_window7_224.ms_in1k", marks=pytest.mark.slow),
        pytest.param("timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k", marks=pytest.mark.slow),
        pytest.param("nano", marks=pytest.mark.slow),
    ],
)
def test_any_backbone_is_fine_tuned_and_attacked(tmp_path, downloads, backbone):
    data = write_class_folders(tmp_path / "data", train=1, val=1)
    (data / "test").symlink_to("val")
    options = ["model.train_steps=1", "model.test_steps=2", "train_dataloader.batch_size=3"]
    options += [f"{split}_dataloader.num_workers=0" for split in ("train", "val")]
    arguments = ("--data-root", data, "--work-dir", tmp_path, "--backbone", backbone)
    config = "trades_fractalmamba-tiny_8xb128_cifar10"
    run("train", config, *arguments, "--max-steps", 1, "--cfg-options", *options)
    assert downloads == [backbone.removeprefix("timm:")] * backbone.startswith("timm:")
    scalars = next(tmp_path.glob("*/vis_data/scalars.json")).read_text().splitlines()
    scores = json.loads(scalars[-1])
    attacked, clean = (round(3 * scores[f"{name}/top1"] / 100) for name in ("pgd", "accuracy"))
    assert 0 <= attacked <= clean  # images, of three
    # The attack's passes must leave BatchNorm's statistics alone: only the two of the loss count.
    buffers = load_model(tmp_path).named_buffers()
    assert {int(count) for name, count in buffers if name.endswith("_tracked")} <= {2}


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("robustness/trades*")), ids=lambda p: p.stem)
def test_config_fine_tunes_and_reports_both_accuracies(classifier, tmp_path, path):
    data = write_class_folders(tmp_path / "data", train=1, val=1)
    (data / "test").symlink_to("val")
    config = load_config(path)
    assert (config.model.beta, config.model.epsilon) == (6, 8)
    config.model.backbone.arch = {"embed_dims": 8, "depths": (1, 1, 1, 1)}
    config.dump(tmp_path / "small.py")
    options = ["model.head.in_channels=64", "model.train_steps=1", "model.test_steps=2"]
    options += [f"{split}_dataloader.num_workers=0" for split in ("train", "val")]
    options += ["train_dataloader.batch_size=2"]
    arguments = ("--data-root", data, "--work-dir", tmp_path, "--pretrained", classifier.checkpoint)
    run("train", tmp_path / "small.py", *arguments, "--max-steps", 1, "--cfg-options", *options)
    scalars = next(tmp_path.glob("*/vis_data/scalars.json")).read_text().splitlines()
    scores = json.loads(scalars[-1])
    assert 0 <= scores["pgd/top1"] <= scores["accuracy/top1"]
    assert load_model(next(tmp_path.glob("*_1.pth")))(torch.zeros(1, 3, 32, 32)).shape == (1, 3)
