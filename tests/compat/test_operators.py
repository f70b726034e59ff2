"""The stand-ins, through mmcv's own wrappers. With compiled mmcv, its operators are the oracle."""

import pytest
import torch

from mmfractal.compat import mmcv_ops
from mmfractal.errors import UserError

COMPILED = mmcv_ops.has_compiled_operators()
needs_compiled = pytest.mark.skipif(not COMPILED, reason="mmcv-lite is installed")


def random_boxes(count, extent=40):
    corners = torch.rand(count, 2) * extent - 4
    return torch.cat([corners, corners + torch.rand(count, 2) * 20], dim=1)


def greedy_nms(boxes, scores, threshold, offset):
    def area(box):
        return max(box[2] - box[0] + offset, 0) * max(box[3] - box[1] + offset, 0)

    def overlap(a, b):
        common = area([*map(max, a[:2], b[:2]), *map(min, a[2:], b[2:])])
        return common / (area(a) + area(b) - common)

    kept, boxes = [], boxes.tolist()
    for index in scores.argsort(descending=True).tolist():
        if all(overlap(boxes[index], boxes[other]) <= threshold for other in kept):
            kept.append(index)
    return kept


@pytest.mark.parametrize("offset", [0, 1])
def test_nms_is_greedy_suppression(offset):
    from mmcv.ops import nms

    boxes, scores = random_boxes(200), torch.rand(200)
    expected = greedy_nms(boxes, scores, 0.3, offset)
    assert 10 < len(expected) < 190
    assert nms(boxes, scores, 0.3, offset)[1].tolist() == expected
    assert mmcv_ops.nms(boxes, scores, 0.3, offset).tolist() == expected


def test_roi_align_samples_a_ramp_at_the_centres_of_its_bins():
    from mmcv.ops import roi_align

    centres = torch.arange(16.0) + 0.5
    ramp = (centres + 100 * centres[:, None]).expand(1, 1, 16, 16).contiguous()
    pooled = roi_align(ramp, torch.tensor([[0.0, 4, 8, 16, 24]]), (2, 3), 0.5, 0, "avg", True)
    torch.testing.assert_close(pooled[0, 0], torch.tensor([[603.0, 605, 607], [1003, 1005, 1007]]))


def test_roi_align_has_the_gradient_of_its_output():
    from mmcv.ops import roi_align

    features = torch.randn(2, 2, 6, 7, dtype=torch.float64, requires_grad=True)
    rois = torch.tensor([[1, 0.5, 1, 9, 8], [0, -2, 3, 5, 14]], dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda x: roi_align(x, rois, (2, 3), 0.5), features)


@needs_compiled
@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("samples", [0, 2])
def test_roi_align_equals_compiled_mmcv(monkeypatch, aligned, samples):
    import sys

    from mmcv.ops import roi_align

    features, weights = torch.randn(2, 3, 20, 24, requires_grad=True), torch.randn(50, 3, 7, 5)
    rois = torch.cat([torch.randint(2, (50, 1)), random_boxes(50)], dim=1)

    def output_and_gradient():
        output = roi_align(features, rois, (7, 5), 0.5, samples, "avg", aligned)
        return output, *torch.autograd.grad(output, features, weights)

    compiled = output_and_gradient()
    monkeypatch.setattr(sys.modules["mmcv.ops.roi_align"], "ext_module", mmcv_ops)
    torch.testing.assert_close(output_and_gradient(), compiled)


@needs_compiled
def test_compiled_mmcv_is_left_in_place():
    from mmcv.ops import soft_nms

    assert len(soft_nms(random_boxes(5), torch.rand(5) + 0.5)[0]) == 5


@pytest.mark.skipif(COMPILED, reason="compiled mmcv has every operator")
def test_another_operator_is_named_with_the_remedy():
    from mmcv.ops import soft_nms

    with pytest.raises(UserError, match=r"operator softnms\..*compiled mmcv 2\.1 or 2\.2"):
        soft_nms(random_boxes(5), torch.rand(5))


def test_regions_keep_their_place_on_bfloat16_features():
    from mmdet.models.roi_heads import SingleRoIExtractor

    layer = {"type": "RoIAlign", "output_size": 1, "sampling_ratio": 0}
    stripe = torch.zeros(1, 1, 2, 1100, dtype=torch.bfloat16)
    stripe[..., 1027:1029] = 1
    # In bfloat16, this region would span the columns 1024 to 1032.
    pooled = SingleRoIExtractor(layer, 1, [1])([stripe], torch.tensor([[0.0, 1027, 0, 1029, 2]]))
    assert (pooled.item(), pooled.dtype) == (1, torch.bfloat16)


def test_nms_of_many_boxes_takes_narrow_scores():
    from mmcv.ops import batched_nms

    boxes, scores = random_boxes(100), (torch.randperm(100) / 128).bfloat16()
    _, kept = batched_nms(boxes, scores, torch.zeros(100), {"iou_threshold": 0.3, "split_thr": 50})
    assert kept.tolist() == greedy_nms(boxes, scores, 0.3, 0)
