import pytest
import torch
import torch.nn.functional as F

from mmfractal.geometry import curve_order, hierarchy_levels, skip_edges
from mmfractal.nn import Vim

SMALL = {"embed_dims": 8, "depth": 2, "img_size": 12, "patch_size": 4}


def direction_by_hand(direction, x, angles, edges, gamma):
    """(L, E) -> (L, E), one step at a time, with each rotated pair as a complex number."""
    taps, states, outputs = direction.conv.weight[:, 0], [], []
    rates = direction.A_log.exp()
    h = 0
    for t in range(len(x)):
        u = F.silu(
            sum(taps[:, 3 - lag] * x[t - lag] for lag in range(min(t, 3) + 1)) + direction.conv.bias
        )
        step = F.softplus(
            direction.step_up_weight @ direction.step_down_weight @ u + direction.step_bias
        )
        B, C = (direction.factor_weight @ u).chunk(2)
        if angles is not None:
            B, C = (torch.complex(v[::2], v[1::2]) * torch.exp(1j * angles[t]) for v in (B, C))
        injected = sum(gamma * states[source] for source, target in edges if target == t)
        h = torch.exp(-step[:, None] * rates) * (h + injected) + (step * u)[:, None] * B
        states.append(h)
        outputs.append((h * C.conj()).sum(1).real + direction.D * u)
    return torch.stack(outputs)


def vim_by_hand(model, image, curve, fractal):
    patches = (model.patch_embed(image) + model.positions)[0].flatten(1).T
    order, middle = curve_order(curve, 3, 3).tolist(), 4
    tokens = [patches[index] for index in order]
    tokens.insert(middle, (model.cls_token + model.cls_position)[0, 0])
    x, angles = torch.stack(tokens), [None, None]
    if fractal:
        levels, steps = hierarchy_levels(9).tolist(), [0, 1, 2, 3, 4, 4, 5, 6, 7, 8]
        place = [(order[s] // 3 / 3, order[s] % 3 / 3) for s in steps]
        ahead = [(*place[i], levels[s]) for i, s in enumerate(steps)]
        back = [(*place[i], levels[8 - s]) for i, s in enumerate(steps)][::-1]
        angles = torch.tensor([ahead, back])
    edges = skip_edges(10).tolist() if fractal else []
    for block in model.blocks:
        mixer = block.mixer
        u, gate = mixer.in_proj(block.norm(x)).chunk(2, 1)
        forward = direction_by_hand(mixer.directions[0], u, angles[0], edges, mixer.gamma)
        backward = direction_by_hand(mixer.directions[1], u.flip(0), angles[1], edges, mixer.gamma)
        x = x + mixer.out_proj((forward + backward.flip(0)) / 2 * F.silu(gate))
    return model.norm(x[middle])


@pytest.mark.parametrize("backend", ["cpu", "portable"])
@pytest.mark.parametrize("fractal", [False, True], ids=["plain", "curve, FHSC and FA-RoPE"])
def test_vim_equals_its_definition(monkeypatch, backend, fractal):
    monkeypatch.setenv("MMFRACTAL_BACKEND", backend)
    options = {"curve": "hilbert", "fhsc": "hilbert", "rope": "fractal", "d_state": 6}
    model = Vim(**SMALL, **options if fractal else {})
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.copy_(torch.randn_like(parameter) / 2)
    image, weights = torch.randn(1, 3, 12, 12), torch.randn(8)
    outputs = model(image)[0][0], vim_by_hand(model, image, model.curve, fractal)
    found, expected = (
        (y, *torch.autograd.grad(y @ weights, [*model.parameters()])) for y in outputs
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


def test_plain_vim_tiny_has_its_published_size():
    with torch.device("meta"):
        assert sum(p.numel() for p in Vim().parameters()) + 193 * 1000 == 7_148_008


@pytest.mark.parametrize("size", [(1, 1), (13, 30), (64, 9)])
def test_any_size_trains_and_every_pixel_counts(size):
    model = Vim(**SMALL, curve="hilbert", fhsc="hilbert", rope="fractal", with_cp=True)
    images = torch.randn(2, 3, *size, requires_grad=True)
    (features,) = model(images)
    (features * torch.randn(2, 8)).sum().backward()
    assert images.grad.abs().sum(1).all()
    assert all(parameter.grad is not None for parameter in model.parameters())
