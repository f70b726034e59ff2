"""The paper's Figure 1: how the final state correlates with every earlier one."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from mmfractal.data.image_range import common_image_range
from mmfractal.errors import UserError
from mmfractal.geometry import curve_order, skip_edges
from mmfractal.nn import FractalMamba, FractalMixer
from mmfractal.ops import fractal_scan, unfuse
from mmfractal.utils.reporting import save_analysis

from .inputs import Size, normalised, resized_image


def deepest_states(backbone: nn.Module, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """The last block's states on its first route, (H, W, E * N), and the route's (H * W,) order."""
    if not isinstance(backbone, FractalMamba):
        raise UserError(f"This needs a FractalMamba backbone, not {type(backbone).__name__}.")
    if not (mixers := [m for m in backbone.modules() if isinstance(m, FractalMixer)]):
        raise UserError("This needs a backbone with a FractalMixer in some stage.")
    scan, seen = mixers[-1].scan, []
    with scan.register_forward_pre_hook(lambda _, arguments: seen.extend(arguments)):
        backbone(inputs)
    operands, grid = seen
    u, delta, A, B, _, D, bias, gamma = unfuse(operands, grid, scan.curve, scan.rope)
    order = curve_order(scan.curve, *grid).to(u.device)
    edges = skip_edges(len(order), scan.rule) if scan.rule else None
    B = B[:, :, :1]
    # With C picking one state, and no skip weight, the scan's output is that state.
    states = [
        fractal_scan(
            *(u, delta[:, :, :1], A[:1], B, pick.expand_as(B), 0 * D[:1], order[None]),
            delta_bias=bias[:1],
            edges=edges,
            gamma=gamma,
        )
        for pick in torch.eye(B.shape[3], device=u.device)
    ]
    return torch.stack(states, dim=3)[0].reshape(*grid, -1), order


@torch.no_grad()
def final_state_correlation(backbone: nn.Module, inputs: Tensor) -> Tensor:
    """(H, W): Pearson's correlation of each token's state with that of the route's last token."""
    states, order = deepest_states(backbone, inputs)
    centred = states - states.mean(2, keepdim=True)
    return torch.cosine_similarity(
        centred, centred.flatten(0, 1)[order[-1]], dim=2, eps=1e-30
    ).cpu()


def _without_fhsc(model: Any) -> Any:
    model = copy.deepcopy(model)
    gates = [p for name, p in model.backbone.named_parameters() if name.endswith(".gamma")]
    if not gates:
        raise UserError("The model has no FHSC. Give it as --baseline, beside one that has.")
    for gate in gates:
        nn.init.zeros_(gate)
    return model


def analyze_states(
    model: Any,
    image: str | Path,
    out: str | Path,
    sizes: Sequence[Size] = ((512, 512), (1024, 1024)),
    baseline: Any = None,
) -> dict[str, Any]:
    """Writes ``states.png`` and ``states.json``.

    Args:
        baseline: a model trained without FHSC. By default, ``model`` with every gamma at 0.
    """
    other = {"baseline": baseline} if baseline else {"gamma = 0": _without_fhsc(model)}
    pictures = [resized_image(image, size, common_image_range([model])) for size in sizes]
    figure = Figure((3.6 * len(sizes) + 1, 6.4), layout="constrained")
    panels = figure.subplots(2, len(sizes), squeeze=False)
    maps = []
    for row, (name, variant) in zip(panels, (other | {"with FHSC": model}).items(), strict=True):
        for axes, picture in zip(row, pictures, strict=True):
            values = final_state_correlation(variant.backbone, normalised(variant, picture))
            size, mean = picture.shape[:2], values.mean().item()
            shown = axes.imshow(values, vmin=-1, vmax=1)
            axes.set(title=f"{name}, {size[0]}x{size[1]}: mean {mean:.3f}", xticks=[], yticks=[])
            maps.append({"model": name, "size": size, "mean": mean, "values": values.tolist()})
    figure.colorbar(shown, ax=panels, label="correlation with the final state", shrink=0.7)
    return save_analysis(out, "states", figure, {"maps": maps})
