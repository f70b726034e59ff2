"""A curve with its skip edges and hierarchy levels, and the paper's Table I."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mmfractal.errors import UserError
from mmfractal.geometry import curve_order, hierarchy_levels, skip_edges, structure_distortion
from mmfractal.utils.reporting import plot_text, save_analysis

THRESHOLDS = (1.3, 1.5, 1.9, 2.5)
MAX_TOKENS = 512 * 512


def shares_below(curve: str, height: int, width: int) -> list[float]:
    """The percentage of steps whose structure distortion is below each of ``THRESHOLDS``."""
    scores = structure_distortion(curve_order(curve, height, width), width)
    return [100 * (scores < threshold).double().mean().item() for threshold in THRESHOLDS]


def analyze_curve(
    out: str | Path, curve: str = "hilbert", grid: tuple[int, int] = (8, 8), rule: str = "hilbert"
) -> dict[str, Any]:
    """Writes ``curves.png`` and ``curves.json``. On 8x8, ``distortion`` is Table I."""
    height, width = grid
    if not 2 <= height * width <= MAX_TOKENS:
        raise UserError(f"The grid must have 2 to {MAX_TOKENS:,} tokens, got {height}x{width}.")
    try:
        order, edges = curve_order(curve, *grid).numpy(), skip_edges(height * width, rule).numpy()
    except ValueError as error:
        raise UserError(str(error)) from error
    levels = hierarchy_levels(height * width).numpy()
    points = np.stack([order % width, order // width], axis=1)

    figure = Figure((7, float(np.clip(6 * height / width, 2, 9))), layout="constrained")
    axes = figure.subplots()
    axes.plot(*points.T, color="0.45", linewidth=min(1.5, 60 / max(grid)), zorder=1)
    sizes = min(25, 8000 / max(grid) ** 2) * (1 + 1.5 * levels)
    dots = axes.scatter(
        points[:, 0], points[:, 1], s=sizes, c=levels, vmin=0, vmax=max(levels.max(), 1)
    )
    arrow = {"arrowstyle": "-|>", "color": "crimson", "connectionstyle": "arc3,rad=0.3", "lw": 1.5}
    for source, target in edges:
        axes.annotate("", tuple(points[target]), tuple(points[source]), arrowprops=arrow)
    axes.set(xlim=(-1, width), ylim=(height, -1), aspect="equal")
    axes.set_title(plot_text(f"{curve} curve on {height}x{width}, with {rule} skip edges"))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    figure.colorbar(dots, label="hierarchy level", ticks=range(levels.max() + 1), shrink=0.7)

    compared = dict.fromkeys(("raster", "local", "hilbert", curve))
    numbers = {
        "thresholds": THRESHOLDS,
        "distortion": {name: shares_below(name, *grid) for name in compared},
        "edges": edges.tolist(),
        "order": order.tolist(),
        "levels": levels.tolist(),
    }
    return save_analysis(out, "curves", figure, numbers)
