"""The figures that explain the method: the scan's order, its skip edges, its rotation, a block."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from mmfractal.geometry import curve_order, rotary_angles, skip_edges
from mmfractal.utils.reporting import save_analysis

_SIDE = 8
_NAMES = {"raster": "Raster scan", "hilbert": "Hilbert curve"}
_MIXER = (
    *("Norm", "Linear", "3x3 conv,\nSiLU", "Step size,\nB and C", "Rotate\nB and C"),
    *("Scan four\nroutes", "Sum,\nnorm", "Linear", "+", "Norm", "MLP", "+"),
)
_PAPERS_PARTS = {"Rotate\nB and C": "FA-RoPE", "Scan four\nroutes": "Hilbert curve,\nFHSC"}

Drawing = tuple[Figure, dict[str, Any]]


def _points(curve: str) -> np.ndarray:
    """(steps, 2): the column and the row of each."""
    return np.stack(np.divmod(curve_order(curve, _SIDE, _SIDE).numpy(), _SIDE)[::-1], axis=1)


def _panels(*titles: str) -> tuple[Figure, Any]:
    figure = Figure((3.6 * len(titles), 3.7), layout="constrained")
    panels = figure.subplots(1, len(titles))
    for axes, title in zip(panels, titles, strict=True):
        axes.set(title=title, xlim=(-0.7, _SIDE - 0.3), ylim=(_SIDE - 0.3, -0.7), aspect="equal")
        axes.set(xticks=[], yticks=[])
    return figure, panels


def _arrow(axes: Any, start: Any, end: Any, bend: float = 0, colour: str = "0.3") -> None:
    style = {"arrowstyle": "-|>", "color": colour, "connectionstyle": f"arc3,rad={bend}", "lw": 1.6}
    axes.annotate("", tuple(end), tuple(start), arrowprops=style)


def _order() -> Drawing:
    figure, panels = _panels(*_NAMES.values())
    for axes, curve in zip(panels, _NAMES, strict=True):
        points, steps = _points(curve), np.arange(_SIDE**2)
        axes.add_collection(LineCollection(list(pairwise(points)), array=steps, linewidth=2))
        dots = axes.scatter(*points.T, c=steps, zorder=2)
    figure.colorbar(dots, ax=panels, label="step", shrink=0.8)
    return figure, {curve: _points(curve).tolist() for curve in _NAMES}


def _edges() -> Drawing:
    figure, (grid, line) = _panels("Skip edges on the grid", "The same, along the sequence")
    points, edges = _points("hilbert"), skip_edges(_SIDE**2).tolist()
    grid.plot(*points.T, ".-", color="0.65")
    line.plot(range(_SIDE**2), [0] * _SIDE**2, ".", color="0.65", markersize=3)
    line.set(xlim=(-3, _SIDE**2 + 2), ylim=(-0.3, 1), aspect="auto", xlabel="step")
    line.set_xticks(sorted(step for edge in edges[:2] for step in edge))
    for source, target in edges:
        _arrow(grid, points[source], points[target], 0.3, "crimson")
        _arrow(line, (source, 0), (target, 0), -1.1, "crimson")
    return figure, {"edges": edges}


def _rotation() -> Drawing:
    figure, panels = _panels("First pair: by row", "Second pair: by column", "Third pair: by level")
    angles = rotary_angles("fractal", "hilbert", _SIDE, _SIDE, 6)[:, 0].numpy()
    rows, columns = np.divmod(np.arange(_SIDE**2), _SIDE)
    for axes, angle in zip(panels, angles.T, strict=True):
        axes.plot(*_points("hilbert").T, color="0.88", zorder=0)
        axes.quiver(columns, rows, np.cos(angle), np.sin(angle), angle, pivot="middle", scale=12)
    return figure, {"angles": angles.tolist()}


def _block() -> Drawing:
    figure = Figure((11, 2.1), layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(-1, len(_MIXER) - 0.3), ylim=(-1, 1.2))
    axes.set_axis_off()
    _arrow(axes, (-1, 0), (len(_MIXER) - 0.3, 0))
    for place, name in enumerate(_MIXER):
        colour = "gold" if name in _PAPERS_PARTS else "white"
        box = {"boxstyle": "circle" if name == "+" else "round,pad=0.5", "facecolor": colour}
        axes.text(place, 0, name, ha="center", va="center", bbox=box, zorder=4)
        axes.text(place, -0.45, _PAPERS_PARTS.get(name, ""), ha="center", va="top", style="italic")
    sums = [place for place, name in enumerate(_MIXER) if name == "+"]
    for start, end in zip((-0.7, sums[0] + 0.45), sums, strict=True):
        axes.plot([start, start, end], [0, 0.9, 0.9], color="0.3", linewidth=1.6)
        _arrow(axes, (end, 0.92), (end, 0.14))
    return figure, {"layers": [name.replace("\n", " ") for name in _MIXER]}


_DRAWINGS: dict[str, Callable[[], Drawing]] = {
    "order": _order,
    "edges": _edges,
    "rotation": _rotation,
    "block": _block,
}


def analyze_method(out: str | Path) -> dict[str, Any]:
    """Writes ``method-order``, ``-edges``, ``-rotation`` and ``-block``, as PNG and as JSON."""
    return {name: save_analysis(out, f"method-{name}", *draw()) for name, draw in _DRAWINGS.items()}
