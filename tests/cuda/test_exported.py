"""A program that was exported on a CPU runs with the CUDA library."""

import pytest
import torch

from mmfractal.nn import FractalMixer
from tests.gpu.emulation import emulated_kernel


# The first has the rank of base's last stage, and the second an odd number of channels.
@pytest.mark.parametrize(("dim", "ssm_ratio"), [(1024, 1 / 64), (12, 1), (16, 1)])
def test_it_asks_only_for_fusions_that_the_library_has(emulated_library, dim, ssm_ratio):
    mixer, x = FractalMixer(dim, ssm_ratio).eval().requires_grad_(False), torch.randn(2, 3, 5, dim)
    program, expected = torch.export.export(mixer, (x,), strict=False), mixer(x)
    with emulated_kernel(emulated_library) as kernel:
        torch.testing.assert_close(program.module()(x), expected, atol=1e-4, rtol=1e-4)
    assert kernel.controls.launches > 0
    assert ("mixer_scan" in str(program.graph)) == (dim == 16)
