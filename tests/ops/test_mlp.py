import pytest
import torch

from mmfractal.nn import FractalBlock
from mmfractal.nn.fused_layers import run_mlp
from tests.gpu.suite import poisoned_memory


def make():
    torch.manual_seed(0)
    mlp = FractalBlock(10).mlp
    for weight in mlp.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    return mlp, torch.randn(2, 5, 3, 10).transpose(1, 2).requires_grad_()


@pytest.mark.parametrize("slab_floats", [2**21, 333], ids=["whole", "uneven slabs"])
@pytest.mark.parametrize("frozen", [(), ("fc1",), ("fc2",), ("fc1", "fc2")], ids=str)
def test_it_has_the_layers_gradients_and_keeps_less(monkeypatch, frozen, slab_floats):
    monkeypatch.setattr("mmfractal.ops.mlp._SLAB_FLOATS", slab_floats)
    mlp, x = make()
    for name in frozen:
        getattr(mlp, name).requires_grad_(False)
    inputs = [x, *(weight for weight in mlp.parameters() if weight.requires_grad)]
    results, kept = [], []
    for function in (mlp, lambda x: run_mlp(mlp, x)):
        saved = []
        hooks = torch.autograd.graph.saved_tensors_hooks(
            lambda t, saved=saved: saved.append(t) or t, lambda t: t
        )
        with hooks, poisoned_memory():
            y = function(x)
            grad = y.detach().cos().mT.contiguous().mT
            results.append((y, *torch.autograd.grad(y, inputs, grad)))
        kept.append(sum(t.numel() == 4 * x.numel() for t in saved))
    torch.testing.assert_close(*results)
    assert kept == [1 if "fc2" in frozen else 2, 1]


def test_the_backward_pass_may_run_under_autocast():
    mlp, x = make()
    y = run_mlp(mlp, x)
    with torch.autocast("cpu"):
        found = torch.autograd.grad(y.sum(), x)
    torch.testing.assert_close(found, torch.autograd.grad(mlp(x).sum(), x))
