"""Every kind of derivative is right, or is refused in favour of ``portable``, where it is right.

The oracles are differences of plain float64 forward passes, and their ordinary gradients.
"""

import copy
from functools import cache, partial

import pytest
import torch
from torch import func, nn
from torch.autograd import forward_ad

from mmfractal.errors import UserError
from mmfractal.geometry import route_orders
from mmfractal.nn import FractalBlock, FractalMamba, Vim
from mmfractal.nn.fused_layers import run_mlp
from mmfractal.ops import convolve_silu, fractal_scan, using_backend

pytestmark = [
    pytest.mark.filterwarnings("ignore:The scan falls back"),
    pytest.mark.filterwarnings("ignore:.*torch.jit.script"),  # of PyTorch's own forward-mode rules
]
ARCH = {"embed_dims": 8, "depths": (1,)}


class Scan(nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(3, 2, 4))

    def forward(self, u):
        log_rate, D, bias = self.weights
        delta = torch.stack([u, u.flip(2)], dim=2)
        order = route_orders("hilbert", 2, 3)[1:3]
        options = {"delta_bias": bias, "edges": torch.tensor([[0, 3]]), "gamma": D[0, 0]}
        A = -log_rate.exp()[..., None]
        return fractal_scan(u, delta, A, *delta.chunk(2, dim=3), D, order, **options)


class Convolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(4, 1, 3, 3))

    def forward(self, x):
        return convolve_silu(x, self.weight)


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = FractalBlock(4).mlp

    def forward(self, x):
        return run_mlp(self.mlp, x)


vim = partial(Vim, 8, 1, img_size=8, patch_size=4, curve="hilbert", fhsc="hilbert", rope="fractal")
MODELS = {
    "backbone": (lambda: FractalMamba(ARCH, out_indices=0), (1, 3, 8, 12)),
    "with_cp": (lambda: FractalMamba(ARCH, out_indices=0, with_cp=True), (1, 3, 8, 12)),
    "frozen": (lambda: FractalMamba(ARCH, out_indices=0, frozen_stages=0), (1, 3, 8, 12)),
    "vim": (vim, (1, 3, 8, 12)),
    "vim with_cp": (partial(vim, with_cp=True), (1, 3, 8, 12)),
    "scan": (Scan, (2, 6, 4)),
    "convolution": (Convolution, (1, 2, 3, 4)),
    "mlp": (Mlp, (2, 3, 4)),
    "frozen mlp": (lambda: Mlp().requires_grad_(False), (2, 3, 4)),
}


def flat_output(model, x):
    y = model(x)
    return (y[0] if isinstance(y, tuple) else y).flatten()


def probe(y):
    return torch.arange(len(y), dtype=y.dtype).cos()


def gradient(f, x, **options):
    """The probe is constant, so the gradient that enters the last layer has no graph."""
    y = f(x.requires_grad_())
    return torch.autograd.grad(y, x, probe(y), **options)[0]


def difference(f, x, v, step=1e-6):
    return (f(x + step * v) - f(x - step * v)) / (2 * step)


@cache
def problem(name):
    torch.manual_seed(0)
    build, shape = MODELS[name]
    model, (x, v) = build(), torch.randn(2, *shape)
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    f, wide = partial(flat_output, copy.deepcopy(model).double()), (x.double(), v.double())
    with using_backend("reference"):
        expected = {
            "outputs": torch.stack([f(each) for each in wide]),
            "tangent": difference(f, *wide),
            "gradient": gradient(f, x.double()),
            "curvature": difference(partial(gradient, f), *wide),
        }
    return model, x, v, expected


def jvp(f, x, v):
    return func.jvp(f, (x,), (v,))[1]


def dual(f, x, v):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, v))).tangent


def vmap(f, x, v):
    return func.vmap(f)(torch.stack([x, v]))


def grad(f, x, v=None):
    return func.grad(lambda x: (y := f(x)) @ probe(y))(x)


def jvp_of_grad(f, x, v):
    return jvp(partial(grad, f), x, v)


def unused_graph(f, x, v):
    return gradient(f, x, create_graph=True)


def double_backward(f, x, v):
    return torch.autograd.grad(gradient(f, x, create_graph=True), x, v)[0]


def batched_backward(f, x, v):
    y = f(x.requires_grad_())
    probes = torch.stack([3 * probe(y), 2 * probe(y)])
    return -torch.autograd.grad(y, x, probes, is_grads_batched=True)[0].diff(dim=0)[0]


def vmap_of_backward(f, x, v):
    y = f(x.requires_grad_())
    return func.vmap(lambda p: torch.autograd.grad(y, x, p)[0])(probe(y)[None])[0]


def dual_backward(f, x, v):
    y = f(x.requires_grad_())
    return dual(lambda p: torch.autograd.grad(y, x, p, create_graph=True)[0], y.detach(), probe(y))


# The back end can still be chosen when these begin. The others reach only the backward pass.
OF_THE_FORWARD_PASS = {
    jvp: "tangent",
    dual: "tangent",
    vmap: "outputs",
    grad: "gradient",
    jvp_of_grad: "curvature",
}
OF_THE_BACKWARD_PASS = {
    double_backward: "curvature",
    batched_backward: "gradient",
    vmap_of_backward: "gradient",
    dual_backward: "gradient",
}


def check(way, kind, name, backend, training=True):
    model, x, v, expected = problem(name)

    def f(x):  # the context ends before any backward pass
        with using_backend(backend):
            return flat_output(model.train(training), x)

    found = way(f, x.clone(), v)
    assert found.shape == expected[kind].shape
    assert (found - expected[kind]).norm() <= 1e-4 * expected[kind].norm()


@pytest.mark.parametrize("way", OF_THE_FORWARD_PASS)
@pytest.mark.parametrize("name", MODELS)
def test_transforms_are_right_by_default(name, way):
    kind = OF_THE_FORWARD_PASS[way]
    check(way, kind, name, "portable")
    check(way, kind, name, "auto")
    with torch.no_grad():
        check(way, kind, name, "auto", training=False)


@pytest.mark.parametrize("way", OF_THE_FORWARD_PASS)
@pytest.mark.parametrize("name", ["backbone", "vim", "scan", "convolution"])
def test_a_named_kernel_refuses_transforms(name, way):
    for training in (True, False):
        with torch.set_grad_enabled(training), pytest.raises(UserError, match="portable"):
            check(way, OF_THE_FORWARD_PASS[way], name, "cpu", training)


@pytest.mark.parametrize("way", OF_THE_BACKWARD_PASS)
@pytest.mark.parametrize("name", MODELS)
def test_a_backward_pass_is_right_or_names_portable(name, way):
    kind = OF_THE_BACKWARD_PASS[way]
    if "mlp" in name:
        check(way, kind, name, "auto")
    else:
        with pytest.raises(UserError, match="MMFRACTAL_BACKEND=portable"):
            check(way, kind, name, "auto", training=False)
    check(way, kind, name, "portable")


@pytest.mark.parametrize("name", MODELS)
def test_a_graph_that_is_never_differentiated_is_allowed(name):
    check(unused_graph, "gradient", name, "cpu")


def test_the_mlp_gives_a_penalty_the_gradients_of_its_layers():
    model, x, _, _ = problem("mlp")
    inputs, results = [x.clone().requires_grad_(), *model.parameters()], []
    for f in (model, model.mlp):
        first = torch.autograd.grad(f(inputs[0]).sin().sum(), inputs, create_graph=True)
        penalty = sum(each.square().mean() for each in first)
        results.append((first, torch.autograd.grad(penalty, inputs)))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(("name", "side"), [("backbone", 44), ("vim", 52)])
def test_per_sample_gradients_on_a_new_grid_which_then_serves_the_kernels(name, side):
    model, images = problem(name)[0].train(), torch.randn(2, 1, 3, 4, side)
    weights = dict(model.named_parameters())

    def loss(weights, image):
        return func.functional_call(model, weights, image)[0].sin().sum()

    found = func.vmap(func.grad(loss), (None, 0))(weights, images)
    expected = torch.autograd.grad(loss(weights, images[1]), list(weights.values()))
    for key, wanted in zip(weights, expected, strict=True):
        assert (found[key][1] - wanted).norm() <= 1e-3 * wanted.norm(), key


@pytest.mark.parametrize("name", ["backbone", "vim", "convolution"])
def test_a_program_that_holds_the_operators_refuses_tangents(name):
    model, x, v, _ = problem(name)
    program = torch.export.export(model.eval(), (x,), strict=False).module()
    for way in (jvp, dual):
        with torch.no_grad(), pytest.raises(UserError, match="portable"):
            way(partial(flat_output, program), x, v)
