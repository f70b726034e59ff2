"""Where a model looks: its effective receptive field, and class activation maps."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from torch import Tensor, nn
from tqdm import tqdm

from mmfractal.data.image_range import common_image_range
from mmfractal.errors import UserError
from mmfractal.utils.reporting import plot_text, save_analysis

from .inputs import Size, normalised, resized_image

_SHARES = (0.2, 0.5, 0.9, 0.99)


def receptive_field(backbone: nn.Module, inputs: Tensor) -> Tensor:
    """(1, C, H, W) -> (H, W): how strongly the last map's centre depends on each pixel."""
    inputs = inputs.detach().requires_grad_()
    features = backbone(inputs)[-1]
    if features.ndim == 4:
        features = features[:, :, features.shape[2] // 2, features.shape[3] // 2]
    # The plain sum of normalised features is nearly constant.
    (gradient,) = torch.autograd.grad(features.relu().sum(), inputs)
    return gradient[0].abs().sum(0).cpu()


def _area_holding(field: Tensor) -> dict[str, float]:
    """The share of the area that the smallest centred box with each share of the field takes."""
    rows, columns = (((torch.arange(n) + 0.5) / n - 0.5).abs() for n in field.shape)
    radii, order = torch.maximum(rows[:, None], columns).flatten().sort()
    mass = field.flatten()[order].double().cumsum(0)
    reach = {share: radii[torch.searchsorted(mass, share * mass[-1])] for share in _SHARES}
    return {f"{share:.0%}": (radii <= r).double().mean().item() for share, r in reach.items()}


def analyze_erf(
    model: Any, images: Sequence[str | Path], out: str | Path, size: Size = (224, 224)
) -> dict[str, Any]:
    """Writes ``erf.png`` and ``erf.json``, of the mean field over ``images``."""
    shape = (size, size) if isinstance(size, int) else size
    field, image_range = torch.zeros(()), common_image_range([model])
    for path in tqdm(images, "Receptive field", unit="image"):
        field = field + receptive_field(
            model.backbone, normalised(model, resized_image(path, shape, image_range))
        )
    field = field / field.max()
    figure = Figure((6.5, 5), layout="constrained")
    axes = figure.subplots()
    shown = axes.imshow(field.clamp(min=1e-4), norm=LogNorm(1e-4, 1), cmap="magma")
    axes.set_title(f"Effective receptive field over {len(images)} images")
    figure.colorbar(shown, label="gradient, relative to its peak", shrink=0.8)
    numbers = {"area holding": _area_holding(field), "values": field.tolist()}
    return save_analysis(out, "erf", figure, numbers)


@torch.no_grad()
def class_activations(model: Any, inputs: Tensor) -> Tensor:
    """(1, C, H, W) -> (classes, h, w). Each map's mean is that class's logit."""
    features, layer = model.backbone(inputs)[-1], getattr(getattr(model, "head", None), "fc", None)
    if features.ndim != 4 or not isinstance(layer, nn.Linear):
        raise UserError("A class activation map needs a classifier that pools a feature map.")
    return layer(features[0].permute(1, 2, 0)).permute(2, 0, 1).cpu()


def _label_of(wanted: str | int, names: Sequence[str]) -> int:
    if wanted in names:
        return names.index(wanted)
    if str(wanted).isdecimal() and int(wanted) < len(names):
        return int(wanted)
    raise UserError(f"{wanted!r} is no class name, nor a label from 0 to {len(names) - 1}.")


def analyze_cam(
    model: Any, image: str | Path, out: str | Path, size: Size = 224, label: str | int | None = None
) -> dict[str, Any]:
    """Writes ``cam.png`` and ``cam.json``, for ``label`` or else the predicted class."""
    picture = resized_image(image, size, common_image_range([model]))
    maps = class_activations(model, normalised(model, picture))
    names = list(model.dataset_meta.get("classes") or map(str, range(len(maps))))
    scores = maps.mean((1, 2)).softmax(0)
    label = int(scores.argmax()) if label is None else _label_of(label, names)
    heat = F.interpolate(maps[None, None, label], picture.shape[:2], mode="bilinear")[0, 0]
    aspect = float(np.clip(picture.shape[0] / picture.shape[1], 0.3, 2))
    figure = Figure((10, 4.4 * aspect + 0.6), layout="constrained")
    plain, overlaid = figure.subplots(1, 2)
    for axes in (plain, overlaid):
        axes.imshow(picture)
        axes.set_axis_off()
    figure.colorbar(overlaid.imshow(heat, cmap="turbo", alpha=0.5), label="logit", shrink=0.8)
    overlaid.set_title(plot_text(f"{names[label]}: {scores[label]:.1%}"))
    numbers = {"label": label, "class": names[label], "score": scores[label].item()}
    return save_analysis(out, "cam", figure, numbers | {"values": maps[label].tolist()})
