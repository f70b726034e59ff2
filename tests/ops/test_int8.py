"""The integer products, against NumPy's."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from mmfractal.ops.backends import cpu_kernel
from mmfractal.ops.half_block import AfterScan, Downsampling, SecondHalf
from mmfractal.ops.int8 import pack


@pytest.fixture(params=["avx2", "avx2 vnni", "avx512", "avx512 vnni"], autouse=True)
def instructions(request, monkeypatch):
    name, *vnni = request.param.split()
    if name not in cpu_kernel().instruction_sets:
        pytest.skip(f"this processor lacks {name}")
    monkeypatch.setenv("MMFRACTAL_CPU_ISA", name)
    monkeypatch.setenv("MMFRACTAL_CPU_VNNI", str(len(vnni)))
    if cpu_kernel().has_vnni != bool(vnni):
        pytest.skip(f"this processor lacks {request.param}")


def product(x, weight, bias=None):
    """``x @ weight.T + bias`` in int8, as the convolution's last pixel of 4 x 4 images."""
    x, weight = (torch.as_tensor(a, dtype=torch.float32) for a in (x, weight))
    images = F.pad(x.view(len(x), 3, 3, -1), (0, 0, 1, 0, 1, 0))
    kernel = weight.view(len(weight), 3, 3, -1).permute(0, 3, 1, 2)
    layer = Downsampling(kernel, bias, None, int8=True)
    y = torch.empty(layer.output_shape(images.shape))
    layer.bind(images, y)()
    return y[:, 1, 1]


def integers(inputs, tokens=37, outputs=21):
    """Whose scales are 1: each token spans 254 in each group, and each weight reaches 127."""
    rng, group = np.random.default_rng(inputs), pack(torch.ones(1, inputs), None)[1]
    lowest = rng.integers(-254, 1, (tokens, 1))
    x, weight = (
        lowest + rng.integers(0, 255, (tokens, inputs)),
        rng.integers(-63, 64, (outputs, inputs)),
    )
    # Token 0 has bytes of 255, token 1 of 0, and the first weights are at their limits.
    lowest[:2], x[0], x[1] = [[-1], [-254]], 253, -254
    for row, pair in enumerate([(127, 0), (-127, 0), (127, -127), (64, 63), (-63, -64)]):
        weight[row] = np.resize(pair, inputs)
    x[:, 0::group], x[:, 1::group] = lowest, lowest + 254
    weight[:, 0::group], weight[:, 1::group] = 127, -127
    return x, weight


@pytest.mark.parametrize("inputs", [9, 27, 378, 432, 756])
def test_the_products_of_integers_are_exact(inputs):
    x, weight = integers(inputs)
    expected = x @ weight.T  # in int64
    assert np.abs(expected).max() > 127 * 253 * (inputs // 2 - 4)
    np.testing.assert_array_equal(product(x, weight).numpy(), expected)


def test_neighbouring_weights_at_their_largest_do_not_saturate():
    x = np.full((1, 36), 253)
    x[:, 0] = -1
    for sign in (1, -1):
        # 127 is halved to 63.5 and rounded up, so that each pair adds up to 128.
        found = product(x, np.full((1, 36), 127 * sign))
        assert found.item() == sign * 2 * 64 * x.sum()


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_real_numbers_err_by_their_rounding_alone(scale):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(50, 900, generator=generator) * torch.logspace(-3, 3, 50)[:, None] * scale
    weight = torch.randn(13, 900, generator=generator) * torch.logspace(-2, 2, 13)[:, None]
    error = product(x, weight).double() - x.double() @ weight.double().T
    relative = error / x.double().square().mean(1, True).sqrt() / weight.norm(dim=1)
    assert 0.005 < relative.square().mean().sqrt() < 0.015 and relative.abs().max() < 0.05


def test_zeros_give_the_bias_and_a_nan_stays_in_its_token():
    x, bias = torch.zeros(3, 54), torch.arange(5.0)
    x[1, 17], x[2, 40] = torch.nan, torch.inf
    y = product(x, torch.randn(5, 54), bias)
    assert y[0].equal(bias) and y[1:].isnan().all()
    assert product(torch.randn(2, 54), torch.zeros(5, 54), bias).equal(bias.expand(2, 5))


def test_the_activation_is_within_its_stated_error():
    # With weights of zero, the first bias is the input of the activation.
    inputs, zeros, one = torch.linspace(-9, 9, 1001), torch.zeros(1001), torch.eye(1001)
    for part in inputs.split(143):  # a token's rounding follows its largest value
        count = len(part)
        eye, nothing = one[:count, :count], zeros[:count]
        weights = SecondHalf(0 * eye, nothing, nothing, 0 * eye, part, eye, nothing)
        layer, x = AfterScan(weights, 1e-5, int8=True), torch.zeros(1, 1, 1, count)
        scanned = torch.zeros(1, 1, count)
        layer.bind(x, scanned, x)()
        expected = F.gelu(part)
        rounding = (expected.max().clamp_min(0) - expected.min().clamp_max(0)) / 254 / 2
        assert (x.flatten() - expected).abs().max() < 0.002 + rounding
