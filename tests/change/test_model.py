import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS
from mmengine.structures import PixelData
from mmseg.models.losses.lovasz_loss import lovasz_softmax
from mmseg.structures import SegDataSample
from torch import nn
from torch.testing import assert_close

from mmfractal.apis import load_config
from mmfractal.errors import UserError
from mmfractal.tasks.change.decoder import Arrangements
from mmfractal.tasks.change.loss import ChangeLoss
from mmfractal.tasks.scenes.tiling import Tiling


def build(config, **parts):
    model = {"_scope_": "mmseg", **load_config(config).model, **parts}
    return revert_sync_batchnorm(MODELS.build(model))


def step(model, label, size=(32, 32)):
    labels = torch.as_tensor(label).expand(1, *size)
    samples = [SegDataSample(gt_sem_seg=PixelData(data=labels)) for _ in range(2)]
    batch = {"inputs": list(255 * torch.rand(2, 6, *size)), "data_samples": samples}
    loss, logs = model.parse_losses(model(**model.data_preprocessor(batch, True), mode="loss"))
    loss.backward()
    assert all(value.isfinite() for value in logs.values())
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    return loss


@pytest.mark.parametrize("classes", [(0, 1), (0, 1, 255), (0,), (1,), (1, 255)])
@pytest.mark.parametrize("weight", [1.0, 4.0])
def test_the_loss_equals_pytorch_s_plus_mmsegmentation_s(classes, weight):
    logits = (3 * torch.randn(2, 2, 9, 11)).requires_grad_()
    labels = torch.tensor(classes)[torch.randint(len(classes), (2, 9, 11))]
    expected = F.cross_entropy(logits, labels, torch.tensor([1, weight]), ignore_index=255)
    expected = expected + 0.75 * lovasz_softmax(logits.softmax(1), labels)
    actual = ChangeLoss(changed_weight=weight)(logits, labels)
    assert_close(actual, expected)
    assert_close(torch.autograd.grad(actual, logits), torch.autograd.grad(expected, logits))


@pytest.mark.parametrize("label", [0, 1, 255])
def test_a_batch_of_one_label_trains(small_config, label):
    assert (step(build(small_config), label) > 0) == (label != 255)


def test_the_three_arrangements():
    seen = []
    layer = Arrangements(3, 4, nn.Identity)
    for part in layer.children():
        part.register_forward_hook(lambda _, inputs, output: seen.append((inputs[0], output)))
    before, after = torch.randn(2, 2, 5, 6, 3)
    result = layer(torch.cat([before, after], 3).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    woven = torch.empty(2, 5, 12, 3)
    woven[:, :, 0::2], woven[:, :, 1::2] = before, after
    inputs, (stacked, mixed, wide) = zip(*seen, strict=True)
    assert_close(inputs, (torch.cat([before, after], 3), woven, torch.cat([before, after], 2)))
    maps = [stacked, mixed[:, :, 0::2], mixed[:, :, 1::2], wide[:, :, :6], wide[:, :, 6:]]
    assert_close(result, torch.cat(maps, 3))


def test_one_backbone_sees_each_date(small_config):
    model = build(small_config).eval()
    before, after = torch.randn(2, 3, 3, 16, 24)
    apart = zip(model.backbone(before), model.backbone(after), strict=True)
    assert_close(
        model.extract_feat(torch.cat([before, after], 1)), [torch.cat(x, 1) for x in apart]
    )


def test_another_registered_backbone(small_config):
    backbone = {"type": "ResNet", "depth": 18, "base_channels": 8, "stem_channels": 8}
    head = {"type": "mmfractal.ChangeDecoder", "in_channels": [8, 16, 32, 64], "channels": 8}
    assert step(build(small_config, backbone=backbone, decode_head=head), 1, (64, 64)) > 0
    head["in_channels"] = [8, 16, 32, 60]
    with pytest.raises(UserError, match=r"gives \[8, 16, 32, 64\]"):
        step(build(small_config, backbone=backbone, decode_head=head), 1, (64, 64))


def test_each_band_is_normalised_and_sizes_are_padded():
    options = {"type": "mmfractal.PairPreprocessor", "mean": [1000, 2], "std": [500, 4]}
    preprocessor = MODELS.build(options)
    pair = torch.tensor([2000, 6, 0, torch.nan]).view(4, 1, 1)
    samples = [SegDataSample(gt_sem_seg=PixelData(data=torch.ones(1, 1, w))) for w in (2, 1)]
    batch = preprocessor({"inputs": [pair.repeat(1, 1, 2), pair], "data_samples": samples}, True)
    assert batch["inputs"][1, :, 0].T.tolist() == [[2, 1, -2, 0], [0, 0, 0, 0]]
    assert batch["data_samples"][1].gt_sem_seg.data.tolist() == [[[1, 255]]]
    assert preprocessor.normalise(pair).flatten().tolist() == [2, 1, -2, 0]


@given(st.integers(1, 150), st.integers(1, 150), st.integers(32, 70), st.floats(0, 0.5))
def test_tiles_cover_every_pixel_with_weight_one(height, width, tile, share):
    scene = torch.randn(2, height, width)
    scene[0, height // 2, width // 3] = torch.nan
    strips = Tiling(tile, int(share * tile)).blend(lambda r, c: scene[:, r, c], height, width)
    assert_close(torch.cat(list(strips), 1), scene, equal_nan=True)


def test_tiles_that_disagree_leave_no_seam():
    def roughness(overlap):
        votes = iter(np.random.default_rng(0).integers(0, 2, 100))
        strips = Tiling(128, overlap).blend(
            lambda *_: torch.full((128, 128), next(votes)), 400, 500
        )
        scene = torch.cat(list(strips))
        return max(scene.diff(dim=0).abs().max(), scene.diff(dim=1).abs().max())

    assert roughness(0) == 1
    assert roughness(32) < 2.1 / 32  # the steepest slope of a sin² cross-fade is 1.57 / overlap


def test_work_grows_with_the_area():
    tiling = Tiling(1024, 256)
    assert tiling.count(1024, 1024) == 1
    assert [tiling.count(256 + 768 * n, 256 + 768 * n) for n in (5, 10, 20)] == [25, 100, 400]


def test_pairs_of_different_sizes_are_not_scored_together(detector):
    batch = {"inputs": [torch.zeros(6, 32, side) for side in (32, 40)], "data_samples": [{}, {}]}
    with pytest.raises(ValueError, match="batch_size=1"):
        detector.data_preprocessor(batch)
