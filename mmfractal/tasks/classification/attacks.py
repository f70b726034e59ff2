"""Untargeted L-infinity attacks on (b, 3, H, W) images from 0 to 1."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mmfractal.errors import UserError

Model = Callable[[Tensor], Tensor]
#: Of 224 coefficients along each axis, the first 32 are the low frequencies.
_LOW_SHARE = 32 / 224


def ascend(
    loss: Model,
    images: Tensor,
    start: Tensor,
    epsilon: float,
    step: float,
    steps: int,
    momentum: float = 0.0,
) -> Tensor:
    """Signed steps up ``loss``. Returns the last change: within epsilon, but not yet clipped."""
    change, direction = start, torch.zeros_like(images)
    for _ in range(steps):
        with torch.enable_grad():
            attacked = (images + change).clamp(0, 1).requires_grad_()
            (gradient,) = torch.autograd.grad(loss(attacked), attacked)
        scale = gradient.abs().mean((1, 2, 3), keepdim=True)
        direction = momentum * direction + gradient / scale.clamp(min=torch.finfo(scale.dtype).tiny)
        change = (attacked.detach() + step * direction.sign() - images).clamp(-epsilon, epsilon)
    return change


def cross_entropy_of(model: Model, labels: Tensor) -> Model:
    """Summed, so that an image's gradient does not depend on the size of its batch."""
    return lambda images: F.cross_entropy(model(images).float(), labels, reduction="sum")


def random_start(images: Tensor, epsilon: float, seeds: Sequence[int]) -> Tensor:
    noise = [
        torch.rand(images.shape[1:], generator=torch.Generator().manual_seed(s)) for s in seeds
    ]
    return epsilon * (2 * torch.stack(noise).to(images) - 1)


def perturbation(
    attack: str,
    model: Model,
    images: Tensor,
    labels: Tensor,
    seeds: Sequence[int],
    epsilon: float,
    step: float = 2 / 255,
    steps: int = 20,
) -> Tensor:
    """The change that ``fgsm``, ``pgd`` or ``mifgsm`` makes. Add it, and clip to [0, 1]."""
    if images.min() < 0 or images.max() > 1:
        raise UserError("An attack takes images from 0 to 1, and a model that normalises them.")
    loss, clean = cross_entropy_of(model, labels), torch.zeros_like(images)
    if attack == "fgsm":
        return ascend(loss, images, clean, epsilon, epsilon, 1)
    if attack == "mifgsm":
        return ascend(loss, images, clean, epsilon, step, steps, momentum=1.0)
    if attack == "pgd":
        return ascend(loss, images, random_start(images, epsilon, seeds), epsilon, step, steps)
    raise UserError(f"Unknown attack {attack!r}; choose from fgsm, pgd, mifgsm.")


def dct_matrix(size: int) -> Tensor:
    """float64 (frequency, position): the orthonormal DCT-II."""
    indexes = torch.arange(size, dtype=torch.float64)
    matrix = torch.cos(math.pi / size * indexes[:, None] * (indexes + 0.5)) * math.sqrt(2 / size)
    matrix[0] /= math.sqrt(2)
    return matrix


def filtered(change: Tensor, band: str) -> Tensor:
    """``lowpass`` keeps what is low along both axes, and ``highpass`` what is high along both."""
    if band == "allpass":
        return change

    def projection(size: int) -> Tensor:
        low, high = dct_matrix(size).tensor_split([max(round(size * _LOW_SHARE), 1)])
        kept = low if band == "lowpass" else high
        return (kept.T @ kept).to(change)

    return projection(change.shape[2]) @ change @ projection(change.shape[3])
