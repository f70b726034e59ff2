"""``torch.jit.trace``, which TensorBoard's graphs and MMEngine's operation counts use."""

import io

import pytest
import torch

from mmfractal.nn import FractalMamba, Vim
from mmfractal.ops import using_backend

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit")
HOSTS = {
    "fractal": lambda: FractalMamba({"embed_dims": 8, "depths": (1,)}, out_indices=0, with_cp=True),
    "vim": lambda: Vim(8, 1, 3, 16, 4, "hilbert", "hilbert", "fractal", 2),
}


@pytest.mark.parametrize("backend", ["auto", "portable"])
@pytest.mark.parametrize("host", HOSTS)
def test_a_trace_equals_the_model_and_refuses_another_grid(host, backend):
    model, images = HOSTS[host]().eval(), torch.randn(2, 3, 20, 28, requires_grad=True)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.2 * torch.randn_like(weight)
    with using_backend(backend):
        torch.jit.save(torch.jit.trace(model, torch.randn(1, 3, 20, 28)), file := io.BytesIO())
    traced = torch.jit.load(io.BytesIO(file.getvalue()))

    [found], [expected] = traced(images), model(images)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    pull = torch.randn_like(found)
    gradients = [torch.autograd.grad(y, images, pull) for y in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
    with pytest.raises(torch.jit.Error, match="only images of the size"):
        traced(images.mT)
