"""Whatever is done to a block's layers takes effect, whichever fusions would otherwise apply."""

import copy
from functools import partial, wraps

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from mmfractal.geometry import rotary_angles, route_orders, skip_edges
from mmfractal.nn import FractalBlock
from mmfractal.nn.layers import ChannelsLastConv2d
from mmfractal.ops import MixerOperands, fractal_scan, mixer_scan, using_backend

DIM = 8
LAYERS = [name for name, _ in FractalBlock(DIM).named_modules() if name]
MODES = ["training", "inference"]


def make():
    torch.manual_seed(0)
    block = FractalBlock(DIM)
    for weight in block.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    block.mixer.step_bias.data.fill_(-1)
    return block, torch.randn(2, 2, 3, DIM)


def scan_by_hand(mixer, u):
    """(b, H, W, E) -> (b, L, E)"""
    grid, u = u.shape[1:3], u.flatten(1, 2)
    low_rank = torch.einsum("ble,kre->blkr", u, mixer.step_down_weight)
    delta = torch.einsum("blkr,ker->blke", low_rank, mixer.step_up_weight)
    pairs = torch.einsum("ble,kne->blkn", u, mixer.factor_weight).unflatten(3, (2, 3, 2))
    turn = (1j * rotary_angles("fractal", "hilbert", *grid, 6)).exp()[:, :, None]
    B, C = torch.view_as_real(turn * torch.complex(*pairs.unbind(5))).flatten(4).unbind(3)
    options = {"delta_bias": mixer.step_bias, "edges": skip_edges(u.shape[1]), "gamma": mixer.gamma}
    order, A = route_orders("hilbert", *grid), -mixer.A_log.exp()
    return lambda u: fractal_scan(u, delta, A, B, C, mixer.D, order, **options, backend="reference")


def mixer_by_hand(mixer, x, call):
    u = F.silu(call("mixer.conv", mixer.conv, call("mixer.in_proj", mixer.in_proj, x)))
    y = call("mixer.scan", scan_by_hand(mixer, u), u.flatten(1, 2))
    y = call("mixer.out_proj", mixer.out_proj, call("mixer.out_norm", mixer.out_norm, y))
    return y.unflatten(1, u.shape[1:3])


def block_by_hand(block, x, call):
    """Calls only innermost layers, and each step through ``call(name, step, *inputs)``."""

    def mlp(x):
        for name, layer in block.mlp.named_children():
            x = call(f"mlp.{name}", layer, x)
        return x

    mixer = partial(mixer_by_hand, block.mixer, call=call)
    x = call("residual", torch.add, x, call("mixer", mixer, call("norm1", block.norm1, x)))
    return call("residual", torch.add, x, call("mlp", mlp, call("norm2", block.norm2, x)))


def unchanged(name, step, *inputs):
    return step(*inputs)


def results(function, module, x, mode):
    """The output, and in training the gradients of the input and of every weight."""
    module.train(mode == "training")
    with torch.set_grad_enabled(mode == "training"):
        y = function(x := x.clone().requires_grad_())
    if mode == "inference":
        return [y]
    probe = torch.arange(y.numel()).view_as(y).to(y.dtype).cos()
    return [y, *torch.autograd.grad(y, [x, *module.parameters()], probe)]


def expected_of(module, x, mode, call=unchanged, by_hand=block_by_hand):
    wide = copy.deepcopy(module).double()
    return results(partial(by_hand, wide, call=call), wide, x.double(), mode)


def agree(found, expected):
    pairs = zip(found, expected, strict=True)
    return all(a.shape == b.shape and (a - b).norm() <= 2e-4 * b.norm() for a, b in pairs)


def twist(x):
    """A change that no norm undoes."""
    if isinstance(x, MixerOperands):
        return x._replace(u=twist(x.u))
    return x + 0.5 * x.flip(-1)


def by_forward_hook(layer):
    layer.register_forward_hook(lambda _, __, y: twist(y))


def by_subclass(layer):
    class Twisted(type(layer)):
        def forward(self, *inputs):
            return twist(super().forward(*inputs))

    layer.__class__ = Twisted


def by_patch(layer):
    forward = layer.forward
    layer.forward = lambda *inputs: twist(forward(*inputs))


def by_pre_hook(layer):
    layer.register_forward_pre_hook(lambda _, inputs: (twist(inputs[0]), *inputs[1:]))


def twisting_output(*names):
    return lambda name, step, *inputs: twist(step(*inputs)) if name in names else step(*inputs)


def twisting_input(chosen):
    return lambda name, step, x, *rest: step(twist(x) if name == chosen else x, *rest)


def twisting_gradient(chosen):
    def call(name, step, *inputs):
        y = step(*inputs)
        if name == chosen:
            y = y.clone()
            y.register_hook(twist)
        return y

    return call


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("backend", ["cpu", "portable", "reference"])
def test_a_stock_block_is_the_method(backend, mode):
    block, x = make()
    with using_backend(backend):
        assert agree(results(block, block, x, mode), expected_of(block, x, mode))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", LAYERS)
def test_hooks_subclasses_and_patches_take_effect(name, mode):
    stock, x = make()
    after = expected_of(stock, x, mode, twisting_output(name))
    before = expected_of(stock, x, mode, twisting_input(name))
    ways = {by_forward_hook: after, by_subclass: after, by_patch: after, by_pre_hook: before}
    for customise, expected in ways.items():
        block = copy.deepcopy(stock)
        customise(block.get_submodule(name))
        assert agree(results(block, block, x, mode), expected), customise.__name__
        assert not agree(results(stock, stock, x, mode), expected)


@pytest.mark.filterwarnings("ignore:Full backward hook is firing")  # the scan takes a tuple
@pytest.mark.parametrize("name", LAYERS)
def test_backward_hooks_take_effect(name):
    (block, x), seen = make(), []
    expected = expected_of(block, x, "training", twisting_gradient(name))
    layer = block.get_submodule(name)
    with layer.register_full_backward_pre_hook(lambda _, grads: (twist(grads[0]),)):
        assert agree(results(block, block, x, "training"), expected)
    with layer.register_full_backward_hook(lambda *_: seen.append(name)):
        assert not agree(results(block, block, x, "training"), expected)
    assert len(seen) == (2 if name == "residual" else 1)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["mixer", "mixer.conv", "mixer.scan", "mlp.act", "residual"])
def test_a_patched_class_takes_effect(monkeypatch, name, mode):
    block, x = make()
    expected = expected_of(block, x, mode, twisting_output(name))
    kind = type(block.get_submodule(name))
    forward = kind.forward
    monkeypatch.setattr(kind, "forward", wraps(forward)(lambda *inputs: twist(forward(*inputs))))
    assert agree(results(block, block, x, mode), expected)


@pytest.mark.parametrize("mode", MODES)
def test_a_global_hook_sees_every_layer(mode):
    (block, x), seen = make(), set()
    with nn.modules.module.register_module_forward_hook(lambda layer, *_: seen.add(layer)):
        results(block, block, x, mode)
    assert seen == set(block.modules())


def convolution(kernel=3, **options):
    options = {"padding": 1, "groups": DIM, "bias": False} | options
    return ChannelsLastConv2d(DIM, DIM, kernel, **options)


NORMS = {
    "RMSNorm": lambda: nn.RMSNorm(DIM, eps=1e-5),
    "no affine": lambda: nn.LayerNorm(DIM, elementwise_affine=False),
    "no bias": lambda: nn.LayerNorm(DIM, bias=False),
    "large eps": lambda: nn.LayerNorm(DIM, eps=0.5),
    "none": nn.Identity,
}
REPLACEMENTS = {
    **{
        f"{name}: {kind}": build
        for name in ("norm1", "norm2", "mixer.out_norm")
        for kind, build in NORMS.items()
    },
    "norm2: over the map": lambda: nn.LayerNorm((2, 3, DIM)),
    "mixer.out_norm: over the map": lambda: nn.LayerNorm((6, DIM)),
    "mixer.conv: dilated": lambda: convolution(dilation=2, padding=2),
    "mixer.conv: larger": lambda: convolution(5, padding=2),
    "mixer.conv: bias": lambda: convolution(bias=True),
    "mixer.conv: dense": lambda: convolution(groups=1),
    "mixer.conv: reflecting": lambda: convolution(padding_mode="reflect"),
    "mixer.conv: none": nn.Identity,
    "mixer.in_proj: bias": lambda: nn.Linear(DIM, DIM),
    "mixer.out_proj: bias": lambda: nn.Linear(DIM, DIM),
    "mlp.fc1: no bias": lambda: nn.Linear(DIM, 4 * DIM, bias=False),
    "mlp.act: ReLU": nn.ReLU,
    "mlp.fc2: a convolution": lambda: ChannelsLastConv2d(4 * DIM, DIM, 3, padding=1),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("case", REPLACEMENTS)
def test_a_replaced_layer_takes_effect(case, mode):
    block, x = make()
    parent, _, name = case.partition(":")[0].rpartition(".")
    setattr(block.get_submodule(parent), name, REPLACEMENTS[case]())
    assert agree(results(block, block, x, mode), expected_of(block, x, mode))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("option", ["stride", "dilation"])
def test_a_convolution_that_shrinks_the_grid_takes_effect(option, mode):
    mixer, x = make()[0].mixer, torch.randn(2, 4, 5, DIM)
    setattr(mixer.conv, option, (2, 2))
    expected = expected_of(mixer, x, mode, by_hand=mixer_by_hand)
    assert expected[0].shape == (2, 2, 3, DIM)
    assert agree(results(mixer, mixer, x, mode), expected)


def test_a_hooked_norm_survives_float16_sums_beyond_their_range():
    (block, x), seen = make(), []
    block.mixer.D.data.fill_(6e4)
    block.mixer.out_norm.register_forward_pre_hook(lambda _, sums: seen.append(sums[0].abs().max()))
    expected = block(x)
    assert (block.half()(x.half()) - expected).norm() < 0.02 * expected.norm()
    assert seen[1] > torch.finfo(torch.float16).max


def test_a_hook_on_the_scan_sees_the_sums_before_the_norm():
    (block, x), seen = make(), []
    scan = block.mixer.scan
    with scan.register_forward_hook(lambda _, inputs, sums: seen.extend((*inputs[:2], sums))):
        block(x)
    operands, grid, sums = seen
    found = mixer_scan(operands, grid, curve="hilbert", rule="hilbert", rope="fractal")
    torch.testing.assert_close(found, sums)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("option", [{"curve": "zigzag"}, {"fhsc": "random"}, {"rope": None}])
def test_an_assigned_option_takes_effect(option, mode):
    (block, x), built = make(), FractalBlock(DIM, **option)
    built.load_state_dict(block.state_dict())
    expected = results(built, built, x, mode)
    assert not agree(results(block, block, x, mode), expected)
    setattr(block.mixer, *next(iter(option.items())))
    assert agree(results(block, block, x, mode), expected)
    assert repr(block) == repr(built)


@pytest.mark.parametrize("is_stock", [True, False])
def test_tracers_fuse_only_stock_layers(is_stock):
    block, x = make()
    block.norm2 = block.norm1  # a shared layer makes torch.export trace through proxies
    if not is_stock:
        block.mixer.out_norm = nn.RMSNorm(DIM, eps=1e-5)
        by_patch(block.mixer.conv)
    graphs = [torch.export.export(block, (x,), strict=False).module()]
    torch.compiler.reset()
    compiled = torch.compile(block, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
    torch.testing.assert_close(compiled(x), block(x))
    torch.testing.assert_close(graphs[0](x), block(x))
    for graph in graphs:
        for operator in ("mmfractal.mixer_scan", "mmfractal.convolve_silu"):
            assert (operator in graph.code) == is_stock
