"""How the kernel must behave inside PyTorch on a GPU. Each check takes the device."""

from unittest import SkipTest

import torch

from mmfractal.benchmark.timing import capture
from mmfractal.nn import FractalBlock, FractalMamba
from mmfractal.ops import grid_scan, routes, unfuse
from mmfractal.ops.library import grid_scan_op

from . import conformance, layers
from .conformance import Case, differentiate, make_inputs, relative_error
from .suite import assert_identical, poisoned_memory

_GRID = (9, 15)
_CASE = Case(length=135, channels=40)


def _leaves(device):
    arguments, _, grad_y = make_inputs(_CASE, torch.bfloat16, device)
    return {name: x.requires_grad_() for name, x in arguments.items()}, grad_y


def _scan_grid(leaves, grad_y, grid=_GRID):
    y = grid_scan(**leaves, grid=grid, curve="hilbert", rule="hilbert")
    gradients = torch.autograd.grad(y, list(leaves.values()), grad_y)
    return {"y": y.detach(), **dict(zip(leaves, gradients, strict=True))}


def bit_reproducible(device):
    inputs = make_inputs(Case(length=300, channels=96), torch.bfloat16, device)
    first = differentiate(*inputs, device.type)
    for _ in range(3 if device.type == "cpu" else 20):
        assert_identical(differentiate(*inputs, device.type), first)


def side_stream(device):
    leaves, grad_y = _leaves(device)
    expected = _scan_grid(leaves, grad_y)
    late = {name: torch.zeros_like(x, requires_grad=True) for name, x in leaves.items()}
    ballast = torch.ones(64 if device.type == "cpu" else 4096, device=device).diag()
    stream = torch.cuda.Stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(stream):
        # The inputs arrive late, so a kernel on any other stream would read zeros.
        for _ in range(20):
            ballast = ballast @ ballast
        for name, x in leaves.items():
            late[name].detach().copy_(x.detach())
        actual = _scan_grid(late, grad_y)
    torch.cuda.synchronize(device)
    assert_identical(actual, expected)


def graph_capture(device):
    leaves, grad_y = _leaves(device)
    graph, results = capture(lambda: _scan_grid(leaves, grad_y))
    # Other grids push the graph's routes out of the cache, and would reuse their memory.
    for width in range(1, 80):
        other = routes.GridRoutes("raster", None, 3, width)
        other.order(device)
        other.chunks(device, 8)
    before = results["y"].clone()
    leaves["u"].detach().mul_(-2)
    graph.replay()
    assert not torch.equal(results["y"], before)
    assert_identical(results, _scan_grid(leaves, grad_y))


def graph_capture_of_the_backbone(device):
    model = FractalMamba({"embed_dims": 16, "depths": (1, 1)}, out_indices=1).to(device)
    images = torch.randn(2, 3, 40, 56, device=device)

    def step():
        (features,) = model(images)
        return features.detach(), torch.autograd.grad(features[:, 0].sum(), model.parameters())

    graph, (features, gradients) = capture(step)
    images.normal_()
    graph.replay()
    expected_features, expected_gradients = step()
    # cuDNN need not sum in the same order twice.
    torch.testing.assert_close(features, expected_features, rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(gradients, expected_gradients, rtol=1e-3, atol=1e-3)


def compiled_with_graphs(device):
    arguments, _, _ = make_inputs(Case(length=77), torch.bfloat16, device)

    def scan(*operands):
        return grid_scan_op(*operands, "coil", "hilbert", 7, 11)

    # The grid is new, so its tables are uploaded while the compiler warms its graph up.
    compiled = torch.compile(scan, mode="reduce-overhead", fullgraph=True)
    results = [compiled(*arguments.values()).clone() for _ in range(4)]
    assert all(torch.equal(y, scan(*arguments.values())) for y in results)


def autocast(device):
    block = FractalBlock(32).to(device)
    x = torch.randn(2, 7, 9, 32, device=device)
    expected = (block(x) - x).detach().cpu().double()
    for dtype in (torch.bfloat16, torch.float16):
        block.zero_grad()
        with torch.autocast(device.type, dtype):
            y = block(x)
        y.square().sum().backward()
        assert relative_error(y - x, expected) < 8 * torch.finfo(dtype).eps, dtype
        assert all(weight.grad.isfinite().all() for weight in block.parameters()), dtype


def float16_sums_beyond_its_range(device):
    block = FractalBlock(32).to(device)
    with torch.no_grad():
        block.mixer.in_proj.weight.mul_(300)
        block.mixer.step_bias.fill_(5)
    seen = []
    block.mixer.scan.register_forward_pre_hook(lambda module, inputs: seen.extend(inputs))
    with torch.autocast(device.type, torch.float16):
        y = block(torch.randn(1, 12, 12, 32, device=device))
    plain = unfuse(*seen[:2], "hilbert", "fractal")._asdict()
    assert (
        grid_scan(**plain, grid=(12, 12), curve="hilbert").abs().max()
        > torch.finfo(torch.float16).max
    )
    assert y.isfinite().all()


def more_than_65535_routes_or_channels(device):
    for case in (
        Case(batch=16_400, length=2, channels=8, states=1, edges=((0, 1),)),
        Case(batch=1, length=2, routes=1, channels=65_544, states=1, edges=((0, 1),)),
    ):
        with poisoned_memory():
            results = differentiate(*make_inputs(case, device=device), device.type)
        conformance.assert_matches(results, case, torch.float32)


def more_than_2_to_the_31_elements(device):
    """Only the last image gets a gradient, so every result is that of this image alone."""
    case, dtype = Case(batch=1, length=256, routes=1, channels=1024, states=1), torch.bfloat16
    batch = 2 if device.type == "cpu" else 2**31 // (case.length * case.channels) + 2
    needed = 20 * batch * case.length * case.channels
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info(device)[0] < needed:
        raise SkipTest(f"needs {needed / 2**30:.0f} GiB of free memory")

    def as_last(x, others):
        whole = x.new_full((batch, *x.shape[1:]), others)
        whole[-1:] = x
        return whole

    arguments, order_and_edges, grad_y = make_inputs(case, dtype, device)
    batched = ("u", "delta", "B", "C")
    arguments |= {name: as_last(arguments[name], 0.5) for name in batched}
    results = differentiate(arguments, order_and_edges, as_last(grad_y, 0), device.type)
    results |= {name: results[name][-1:] for name in ("y", *batched)}
    conformance.assert_matches(results, case, dtype)


def another_gpu_than_the_current(device):
    if torch.cuda.device_count() < 2:
        raise SkipTest("needs two GPUs")
    current = torch.cuda.current_device()
    other = torch.device(device.type, (current + 1) % torch.cuda.device_count())
    conformance.assert_conforms(_CASE, device.type, device=other)
    assert torch.cuda.current_device() == current


CHECKS = {
    check.__name__.replace("_", " "): check
    for check in (
        bit_reproducible,
        side_stream,
        layers.tables_of_the_host,
        layers.fused_norm,
        layers.fused_convolution,
        layers.prepared_inference,
        autocast,
        float16_sums_beyond_its_range,
        more_than_65535_routes_or_channels,
        another_gpu_than_the_current,
        more_than_2_to_the_31_elements,
        graph_capture,
        graph_capture_of_the_backbone,
        compiled_with_graphs,
    )
}
