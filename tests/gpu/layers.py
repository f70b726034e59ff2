"""The CUDA library's layers and tables, against PyTorch and the host. Each takes the device."""

import copy
from itertools import product

import torch
import torch.nn.functional as F

from mmfractal.geometry import ROPE_MODES, rotary_angles, route_orders
from mmfractal.nn import FractalMamba, prepared_weights
from mmfractal.nn.prepared import prepared_copy
from mmfractal.ops import using_backend
from mmfractal.ops.gpu_layers import add_and_normalise, filter_and_gate
from mmfractal.ops.gpu_tables import order_on_gpu, phases_on_gpu

from .conformance import relative_error
from .suite import DTYPES, poisoned_memory


def _assert_rounds_to(found, expected, dtype):
    assert found.dtype == dtype
    rounding = torch.finfo(dtype).eps / 2
    torch.testing.assert_close(found.cpu().double(), expected, rtol=rounding + 1e-5, atol=1e-5)


def fused_norm(device):
    for dtype, channels in product(DTYPES.values(), (2, 70, 2048)):
        stream, branch = torch.randn(2, 5, channels) + 3
        branch, norm = branch.to(dtype), torch.randn(3, channels)
        for adds, has_branch, rows, result, gelu in (
            (True, True, 2, dtype, False),
            (True, False, 2, dtype, False),
            (False, True, 3, torch.float32, False),
            (False, True, 3, dtype, True),
        ):
            total = stream.double() * adds + branch.double() * has_branch + norm[2] * (rows == 3)
            expected = F.layer_norm(total, (channels,), *norm[:2].double(), 0.1)
            residual = stream.to(device, copy=True) if adds else None
            given = branch.to(device) if has_branch else None
            with poisoned_memory():
                y = add_and_normalise(residual, given, norm[:rows].to(device), 0.1, result, gelu)
            _assert_rounds_to(y, F.gelu(expected) if gelu else expected, result)
            if adds:
                _assert_rounds_to(residual, total, torch.float32)


def fused_convolution(device):
    for dtype, shape in product(DTYPES.values(), ((1, 1, 1, 2), (2, 3, 9, 70), (3, 5, 4, 8))):
        x, taps = (3 * torch.randn(shape)).to(dtype), torch.randn(3, 3, shape[3])
        weight, planes = taps.double().permute(2, 0, 1)[:, None], x.double().permute(0, 3, 1, 2)
        expected = F.silu(F.conv2d(planes, weight, padding=1, groups=shape[3]))
        with poisoned_memory():
            y = filter_and_gate(x.to(device), taps.to(device))
        _assert_rounds_to(y, expected.permute(0, 2, 3, 1), dtype)


def tables_of_the_host(device):
    grids = [*product(range(1, 14), repeat=2), (1, 97), (64, 64), (25, 42), (101, 38), (3, 200)]
    for curve, grid in product(("hilbert", "raster"), grids):
        (order,) = order_on_gpu(device, curve, *grid)
        assert torch.equal(order.cpu().long(), route_orders(curve, *grid)), (curve, grid)
    for mode, curve, states in product(ROPE_MODES, ("hilbert", "raster"), (2, 6, 16)):
        with poisoned_memory():
            (phases,) = phases_on_gpu(device, mode, curve, 13, 22, states, torch.float32)
        expected = torch.view_as_real((1j * rotary_angles(mode, curve, 13, 22, states)).exp())
        torch.testing.assert_close(phases.cpu().double(), expected, rtol=0, atol=6e-8)


def prepared_inference(device):
    arch = {"embed_dims": 16, "depths": (2, 1, 1), "ssm_ratio": 1.5}
    model, images = FractalMamba(arch, out_indices=(0, 2)).eval(), torch.randn(2, 3, 22, 35)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.1 * torch.randn_like(weight)
        with using_backend("reference"):
            expected = copy.deepcopy(model).double()(images.double())
        model, images = model.to(device), images.to(device)
        for dtype in DTYPES.values():
            # cuDNN may round float32 convolutions to TF32, which has the precision of float16.
            is_exact = device.type == "cpu" and dtype == torch.float32
            tolerance = 1e-5 if is_exact else 4 * max(torch.finfo(dtype).eps, 2**-10)
            narrow = None if dtype == torch.float32 else dtype
            with prepared_weights(model), torch.autocast(device.type, narrow, bool(narrow)):
                maps = prepared_copy(model, images)(images)
            for found, wanted in zip(maps, expected, strict=True):
                assert found.dtype == torch.float32 and found.is_contiguous()
                assert relative_error(found, wanted) < tolerance, dtype
