"""Where the toolboxes call mmcv's compiled operators for CUDA tensors only, forced on a CPU."""

import ast
import re
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import pytest
import torch
from torchvision.ops import sigmoid_focal_loss as textbook_loss

from mmfractal.compat import mmcv_ops

from ..commands import CONFIGS

pytestmark = pytest.mark.skipif(
    mmcv_ops.has_compiled_operators(), reason="its own kernels take only real CUDA tensors"
)
FOCAL = ("sigmoid_focal_loss_forward", "sigmoid_focal_loss_backward")


@contextmanager
def cuda_branch(*operators):
    """Every tensor claims to be on a GPU, and each of ``operators`` must be reached."""
    from mmcv import _ext

    spies = {name: mock.Mock(wraps=getattr(_ext, name)) for name in operators}
    with (
        mock.patch.object(torch.Tensor, "is_cuda", True),
        mock.patch.object(torch.cuda, "is_available", lambda: True),
        mock.patch("mmcv.ops.multi_scale_deform_attn.IS_CUDA_AVAILABLE", True),
        mock.patch.multiple(_ext, **spies),
    ):
        yield
    assert all(spy.called for spy in spies.values())


def with_gradients(output, *inputs):
    weights = torch.linspace(0.5, 1.5, output.numel()).bfloat16().to(output.dtype)
    return output, *torch.autograd.grad(output, inputs, weights.view_as(output))


def test_every_branch_on_the_device_beside_an_operator_is_known():
    asks = re.compile(r"is_cuda|cuda\.is_available|IS_CUDA|['\"]cuda['\"]|type [!=]= 'cpu'")
    found = set()
    for package in ("mmcv", "mmdet", "mmpretrain", "mmseg"):
        root = Path(find_spec(package).origin).parent
        for file in root.rglob("*.py"):
            source = file.read_text(encoding="utf-8")
            if ".mim" in file.parts or not re.search(r"mmcv\.ops|ext_loader\.", source):
                continue
            branches = (n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.If | ast.IfExp))
            if any(asks.search(ast.unparse(branch.test)) for branch in branches):
                found.add(f"{package} {file.stem}")
    tested = {"mmdet focal_loss", "mmseg focal_loss", "mmcv multi_scale_deform_attn"}
    # These choose between two ways in PyTorch, or call the same operator on either device.
    harmless = {"mmdet fcn_mask_head", "mmdet inference", "mmdet score_hlr_sampler", "mmcv bbox"}
    # StyleGAN's, which none of the three toolboxes imports.
    unused = {"bias_act", "filtered_lrelu", "fused_bias_leakyrelu", "upfirdn2d"}
    assert found == tested | harmless | {f"mmcv {name}" for name in unused}


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("gamma", "alpha"), [(2.0, 0.25), (1.5, 0.6), (0.0, 0.5)])
def test_mmdetections_focal_loss_equals_torchvisions(dtype, gamma, alpha):
    from mmdet.models.losses import FocalLoss

    logits, labels = (4 * torch.randn(60, 5)).to(dtype), torch.arange(60) % 6  # 5: background
    logits[:2] = torch.tensor([[200.0], [-200.0]])
    logits.requires_grad_()
    with cuda_branch(*FOCAL):
        loss = FocalLoss(gamma=gamma, alpha=alpha, reduction="none")(logits, labels)
        actual = with_gradients(loss, logits)
    exact, truth = logits.double(), torch.eye(6, 5).double()[labels]
    expected = with_gradients(textbook_loss(exact, truth, alpha, gamma), exact)
    torch.testing.assert_close(actual, tuple(x.to(dtype) for x in expected))


def test_focal_loss_weighs_a_sample_by_its_class_and_has_a_slope_at_sure_logits():
    from mmcv.ops import sigmoid_focal_loss

    logits = torch.tensor([[0.0, 0.0], [-200.0, 200.0]], requires_grad=True)
    loss = sigmoid_focal_loss(logits, torch.tensor([1, 1]), 0.5, 0.25, torch.tensor([7.0, 3.0]))
    loss.backward()
    assert loss.item() == pytest.approx(3 * 0.5**0.5 * 0.693147 / 2)
    assert logits.grad[1].tolist() == [0, 0]


@pytest.mark.parametrize("classes", [1, 4])
def test_mmsegmentations_focal_loss_equals_torchvisions(classes):
    from mmseg.models.losses import FocalLoss

    logits = torch.randn(2, classes, 5, 6, requires_grad=True)
    labels = torch.randint(max(classes, 2), (2, 5, 6))
    labels[:, 0] = 255
    with cuda_branch(*FOCAL):
        actual = with_gradients(FocalLoss(alpha=0.3)(logits, labels), logits)
    truth = labels[:, None] == (torch.arange(classes).view(-1, 1, 1) if classes > 1 else 1)
    losses = textbook_loss(logits, truth.float(), 0.3) * (labels[:, None] != 255)
    torch.testing.assert_close(actual, with_gradients(losses.mean(), logits))


def test_deformable_attention_equals_its_cpu_branch():
    from mmcv.ops import MultiScaleDeformableAttention

    layer = MultiScaleDeformableAttention(16, 2, 2, 3, dropout=0.0, batch_first=True)
    for weight in layer.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    query, value = (torch.randn(2, count, 16, requires_grad=True) for count in (5, 26))
    levels = {
        "reference_points": torch.rand(2, 5, 2, 2),
        "spatial_shapes": torch.tensor([[4, 5], [2, 3]]),
        "level_start_index": torch.tensor([0, 20]),
    }

    def results():
        output = layer(query, value=value, **levels)
        return with_gradients(output, query, value, *layer.parameters())

    with cuda_branch("ms_deform_attn_forward", "ms_deform_attn_backward"):
        actual = results()
    torch.testing.assert_close(actual, results())


def test_the_retinanet_example_learns_the_same_on_either_branch():
    from mmdet.registry import MODELS
    from mmdet.testing import demo_mm_inputs

    from mmfractal.apis import load_config

    config = load_config(CONFIGS / "examples/retinanet.py").model
    narrow = {"in_channels": 8, "feat_channels": 8}
    head = MODELS.build(
        config.bbox_head | narrow | {"train_cfg": config.train_cfg, "_scope_": "mmdet"}
    )
    features = [torch.randn(2, 8, side, side) for side in (16, 8, 4, 2, 1)]
    samples = demo_mm_inputs(2, [[3, 128, 128]] * 2, num_items=[3, 0])["data_samples"]
    for sample in samples:
        sample.set_metainfo({"pad_shape": (128, 128)})

    def results():
        losses = head.loss(features, samples)
        return with_gradients(sum(losses["loss_cls"] + losses["loss_bbox"]), *head.parameters())

    with cuda_branch(*FOCAL):
        actual = results()
    torch.testing.assert_close(actual, results())
