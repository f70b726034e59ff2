"""The report's curves and transfer heat maps."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from .results import Row
from .summary import confidence_interval, headlines

_PANELS_ACROSS = 4


def _position(setting: str) -> tuple[str, str, float] | None:
    """``patch=16 share=0.1`` -> the series ``patch=16``, the axis ``share``, and 0.1."""
    series, _, last = setting.rpartition(" ")
    axis, _, value = last.partition("=")
    if axis == "grid":
        return series, "tiles", math.prod(map(int, value.split("x")))
    return (
        (series, axis, float(value)) if axis in ("share", "intensity", "severity", "eps") else None
    )


def curves(rows: Sequence[Row], models: Sequence[str]) -> Figure | None:
    """Of one test: a panel for each series of at least two settings. Models go by their number."""
    panels: dict[tuple[str, str, str], dict[str, dict[float, Row]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    for row in rows:
        if row.metric in headlines() and (position := _position(row.setting)):
            panels[position[0], position[1], row.metric][row.model][position[2]] = row
    panels = {key: lines for key, lines in panels.items() if max(map(len, lines.values())) > 1}
    if not panels:
        return None
    across, down = min(len(panels), _PANELS_ACROSS), math.ceil(len(panels) / _PANELS_ACROSS)
    figure = Figure((2.6 * across + 1.2, 2.3 * down + 0.5), layout="constrained")
    for number, ((series, axis, metric), lines) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(down, across, number)
        for model, points in lines.items():
            index, places = models.index(model), sorted(points)
            values = [points[place].value for place in places]
            axes.plot(places, values, "o-", color=f"C{index}", markersize=3, label=f"({index + 1})")
            if metric == "top1":
                bounds = np.array([confidence_interval(points[place]) for place in places])
                axes.fill_between(places, bounds[:, 0], bounds[:, 1], color=f"C{index}", alpha=0.12)
        axes.set(
            xlabel=axis,
            ylabel=metric,
            ylim=(-2, 102),
            xscale="log" if axis == "tiles" else "linear",
        )
        axes.set_title(series.replace(" patch", "\npatch"), fontsize="small")
        axes.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper")
    return figure


def transfer_maps(rows: Sequence[Row], models: Sequence[str]) -> Figure:
    matrices: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((len(models),) * 2))
    for row in rows:
        attack, _, source = row.setting.partition(" from=")
        matrices[attack][models.index(source), models.index(row.model)] = row.value
    across, down = min(len(matrices), 3), math.ceil(len(matrices) / 3)
    side, names = 2.2 + 0.4 * len(models), [f"({index + 1})" for index in range(len(models))]
    figure = Figure((side * across + 0.8, side * down), layout="constrained")
    for number, (attack, matrix) in enumerate(matrices.items(), 1):
        axes = figure.add_subplot(down, across, number)
        shown = axes.imshow(matrix, vmin=0, vmax=100)
        axes.set(title=attack, xlabel="shown to", ylabel="made on")
        axes.set_xticks(range(len(models)), names)
        axes.set_yticks(range(len(models)), names)
        for (source, target), value in np.ndenumerate(matrix):
            colour = "black" if value > 55 else "white"
            axes.text(target, source, f"{value:.1f}", ha="center", va="center", color=colour)
    figure.colorbar(shown, ax=figure.axes, label="top1", shrink=0.8)
    return figure
