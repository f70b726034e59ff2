import json
import math

import numpy as np
import pytest
import timm
import torch
from mmengine.registry import MODELS
from PIL import Image

from mmfractal.apis import load_config, load_model, predict, train
from mmfractal.io.binary_masks import load_binary_mask
from mmfractal.tasks.saliency.dataset import RandomTrim
from mmfractal.tasks.saliency.losses import attention_guided_loss, structure_loss
from mmfractal.tasks.saliency.metric import f_measures

from ..commands import CONFIGS, open_checkpoint, refusal, run
from ..configs.test_real_data import EVERYTHING
from ..synthetic import noise, offline_options, save, write_saliency_pairs

EXAMPLE = CONFIGS / "examples/pgnet.py"


def test_the_structure_loss_by_hand():
    masks = torch.tensor([1.0, 0, 0, 0]).view(1, 1, 2, 2)
    soft_iou = (0.5 + 1) / (2 + 1 - 0.5 + 1)
    assert structure_loss(0 * masks, masks).item() == pytest.approx(math.log(2) + 1 - soft_iou)


def test_the_attention_loss_by_hand():
    masks = torch.tensor([1.0, 0]).view(1, 1, 1, 2)
    undecided, right = torch.zeros_like(masks, requires_grad=True), 100 * (2 * masks - 1)
    loss = attention_guided_loss(torch.ones(1, 1, 2, 2), masks, [undecided, right])
    linked, unlinked = math.log(1 + math.exp(-1)), math.log(1 + math.e)
    assert loss.item() == pytest.approx(
        ((1 + 0.75 / 2) * linked + 3 * (1 + 0.25 / 2) * unlinked) / 4
    )
    assert not loss.requires_grad


def test_trimming_keeps_the_mask_on_its_image():
    np.random.seed(0)
    image, shapes = noise(16, 32), set()
    for _ in range(100):
        sample = {"img": image, "gt_seg_map": image[..., 0], "seg_fields": ["gt_seg_map"]}
        trimmed = RandomTrim()(sample)
        np.testing.assert_array_equal(trimmed["img"][..., 0], trimmed["gt_seg_map"])
        shapes.add(trimmed["img_shape"])
    assert shapes == {(h, w) for h in range(14, 17) for w in range(28, 33)}


def test_predict_writes_the_maps_that_test_scores(tmp_path):
    data = write_saliency_pairs(tmp_path / "data")
    common = ("--data-root", data, "--work-dir", tmp_path)
    run("train", EXAMPLE, *common, *offline_options(EXAMPLE), "--max-steps", 3, "--no-validate")
    run("test", EXAMPLE, tmp_path / "iter_3.pth", *common, "--out", tmp_path / "test.json")
    images = [data / f"images/{index}.jpg" for index in range(45, 60)]
    records = predict(load_model(tmp_path / "iter_3.pth"), images, tmp_path)
    curves = [
        f_measures(
            np.asarray(Image.open(tmp_path / record["saliency_map"])),
            load_binary_mask(data / f"ground_truth_mask/{image.stem}.png") == 1,
        )
        for record, image in zip(records, images, strict=True)
    ]
    expected = json.loads((tmp_path / "test.json").read_text())["saliency/maxF"]
    assert np.mean(curves, axis=0).max() == pytest.approx(expected)


def test_a_mask_of_another_size_is_named(tmp_path, capsys):
    data = write_saliency_pairs(tmp_path / "data")
    save(np.zeros((5, 5), np.uint8), data / "ground_truth_mask/07.png")
    assert "07.png is 5x5" in refusal(
        capsys, "train", EXAMPLE, "--data-root", data, "--work-dir", tmp_path
    )


@pytest.mark.parametrize("path", sorted((CONFIGS / "hrsod").glob("*.py")), ids=lambda p: p.stem)
@pytest.mark.slow
def test_each_paper_config_steps_and_evaluates_on_real_images(shared, tmp_path, path):
    """At a quarter of the side, unless MMFRACTAL_ALL_CONFIGS=1."""
    prefix = {"img_path": "images", "seg_map_path": "ground_truth_mask"}
    loader = {"num_workers": 0, "dataset": {"data_prefix": prefix, "indices": 2}}
    options = {"train_dataloader": loader, "val_dataloader": loader, "work_dir": str(tmp_path)}
    config = load_config(path, data_root=shared / "data/ECSSD", options=options)
    config.val_dataloader.dataset.indices = [2, 3]
    config.model.cnn.init_cfg = None  # a download
    if not EVERYTHING:
        config.model.train_sizes = (256,)
        config.val_dataloader.dataset.pipeline[1].scale = (256, 256)
    runner = train(config, max_steps=1, accumulate=1)
    assert 0 < runner.message_hub.get_scalar("val/saliency/maxF").current() <= 1
    optimiser = open_checkpoint(tmp_path / "iter_1.pth")["optimizer"]
    assert len(optimiser["state"]) == len(list(runner.model.parameters()))
    assert all(state["momentum_buffer"].isfinite().all() for state in optimiser["state"].values())
    backbone = {id(parameter) for parameter in runner.model.backbone.parameters()}
    rate = 0.015 if path.stem.endswith("duts") else 0.03
    for group in runner.optim_wrapper.optimizer.param_groups:
        for parameter in group["params"]:
            share = 0.1 if id(parameter) in backbone else 1
            assert group["initial_lr"] == pytest.approx(share * rate)
    (tmp_path / "iter_1.pth").unlink()


def test_the_cnn_starts_from_timms_weights(monkeypatch):
    resnet = timm.create_model("resnet18")
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained: resnet.eval())
    model = MODELS.build({**load_config(EXAMPLE).model, "_scope_": "mmseg"})
    model.init_weights()
    images = torch.randn(1, 3, 64, 64)
    torch.testing.assert_close(model.eval().cnn(images)[-1], resnet.forward_features(images))
