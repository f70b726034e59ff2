"""The closed-form starts against timm's own layers, and the optimiser against least squares."""

import pytest
import torch
from timm.layers import PatchEmbed
from timm.models.swin_transformer import PatchMerging, WindowAttention

from mmfractal.distillation import starts
from mmfractal.distillation.layerwise import stream_error
from mmfractal.distillation.soap import Soap
from mmfractal.distillation.teachers import attention_received
from mmfractal.nn import FractalBlock, FractalMamba
from mmfractal.nn.layers import Downsample


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_stem_starts_as_the_patch_embedding(dtype):
    embedding = PatchEmbed(32, 4, 3, 96, torch.nn.LayerNorm, output_fmt="NHWC")
    stem, images = FractalMamba(out_indices=0).stem, torch.randn(2, 3, 32, 32)
    starts.stem_from_patches(stem, embedding)
    found = stem.to(dtype)(images.permute(0, 2, 3, 1).to(dtype))
    assert stream_error(found.float(), embedding(images)).max() < 1e-3


def test_the_downsampling_finds_the_scales_that_make_it_patch_merging():
    """Its rows are those of a permutation with unequal gains, so such scales exist."""
    merging, ours = PatchMerging(16, 64), Downsample(16, 64)
    x = torch.randn(16, 16, 16, 16) * torch.randn(16, 16, 16, 16).exp()
    with torch.no_grad():
        merging.reduction.weight.copy_(torch.linspace(1, 4, 64).diag()[:, torch.randperm(64)])
        starts.downsample_from_merging(ours, merging, x, merging(x))
        assert stream_error(ours(x), merging(x)).max() < 1e-3


def test_a_mixer_starts_near_a_linear_layer_and_an_added_block_as_the_identity():
    block, added, x = (
        FractalBlock(32),
        FractalBlock(32),
        torch.randn(8, 1, 1, 32).expand(8, 8, 8, 32),
    )
    x, layer = x + 0.1 * torch.randn(x.shape), torch.nn.Linear(32, 32, bias=False)
    with torch.no_grad():
        target = x + layer(torch.nn.functional.layer_norm(x, (32,)))
        starts.mixer_as_average(block, torch.eye(32), x, target)
        found = x + block.mixer(block.norm1(x))
        assert stream_error(found, target).mean() < stream_error(x, target).mean() / 20
        starts.block_as_identity(added, block)
        assert torch.equal(added(x.clone()), x)


def test_the_attention_that_a_token_receives_is_timms():
    attention, x, seen = WindowAttention(16, 2, window_size=3), 5 * torch.randn(4, 9, 16), []
    attention.fused_attn = False
    attention.softmax.register_forward_hook(lambda _, __, weights: seen.append(weights))
    attention(x)
    expected = torch.einsum("bhqk->bkh", seen[0]) / 9
    torch.testing.assert_close(attention_received(attention, x), expected)


def test_soap_solves_an_ill_conditioned_regression_that_adam_does_not():
    x = torch.randn(400, 16) * torch.logspace(0, -2, 16) @ torch.linalg.qr(torch.randn(16, 16)).Q
    y = x @ torch.randn(16, 8)
    best, start = torch.linalg.lstsq(x, y).solution, torch.randn(16, 8)

    def distance(kind):
        weight = start.clone().requires_grad_()
        optimiser = kind([weight], lr=0.1)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, 200)
        for _ in range(200):
            optimiser.zero_grad()
            (x @ weight - y).square().mean().backward()
            optimiser.step()
            schedule.step()
        return (weight - best).norm() / best.norm()

    assert distance(Soap) < 0.05 < distance(torch.optim.Adam)
