"""A run's losses and validation scores over its steps."""

from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mmfractal.utils.reporting import csv_text, plot_text, save_csv, save_figure

PLOT, NUMBERS = "curves.png", "curves.csv"
_MOST_POINTS, _MOST_LINES = 500, 12
_NOT_SCORED = -1  # COCO's score for a size of which there is no object
_COLOURS = colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)])
#: The mean step, the mean value, and the number of values.
Point = list[float]


class Curves:
    """A long curve is kept as the means of equal stretches, so its size is bounded."""

    def __init__(self, state: Mapping[str, Mapping[str, torch.Tensor]] | None = None) -> None:
        self._points: dict[str, dict[str, list[Point]]] = {
            split: {name: rows.tolist() for name, rows in (state or {}).get(split, {}).items()}
            for split in ("train", "val")
        }

    def state(self) -> dict[str, dict[str, torch.Tensor]]:
        """For a checkpoint: the (n, 3) points of each name of each split."""
        return {
            split: {name: torch.tensor(rows, dtype=torch.float64) for name, rows in lines.items()}
            for split, lines in self._points.items()
        }

    def add(self, split: str, step: int, values: Mapping[str, Any]) -> None:
        """Takes those ``values`` that are single numbers. A step that is repeated counts once."""
        for name, value in values.items():
            if isinstance(value, Real) or getattr(value, "shape", None) == ():
                points = self._points[split].setdefault(name, [])
                if points and points[-1][0] == step:
                    points.pop()
                points.append([step, float(value), 1])
                if len(points) > 2 * _MOST_POINTS:
                    points[:] = _averaged(points).tolist()

    def save(self, folder: Path) -> None:
        losses, scores = (
            {name: _averaged(points)[:, :2] for name, points in lines.items()}
            for lines in self._points.values()
        )
        rows = (
            [split, csv_text(name), f"{step:.10g}", f"{value:.6g}"]
            for split, lines in (("train", losses), ("val", scores))
            for name, line in lines.items()
            for step, value in line
        )
        save_csv(["split", "name", "step", "value"], rows, folder / NUMBERS)
        save_figure(_draw(losses, scores), folder / PLOT)


def _averaged(points: list[Point]) -> np.ndarray:
    """(n, 3), of at most ``_MOST_POINTS``."""
    steps, values, counts = np.array(points).T
    if len(points) <= _MOST_POINTS:
        return np.array(points)
    stretches = (steps - 1) * _MOST_POINTS // steps[-1]
    places = np.unique(stretches, return_inverse=True)[1]
    totals = np.bincount(places, counts)
    means = (np.bincount(places, column * counts) / totals for column in (steps, values))
    return np.column_stack([*means, totals])


def _draw(losses: dict[str, np.ndarray], scores: dict[str, np.ndarray]) -> Figure:
    scores = {name: line for name, line in scores.items() if (line[:, 1] != _NOT_SCORED).any()}
    # A fraction would lie flat beside a percentage or a distance.
    fractions = {name: line for name, line in scores.items() if 0 < line[:, 1].max() <= 1}
    others = {name: line for name, line in scores.items() if line[:, 1].max() > 1}
    (fractions or others).update({n: line for n, line in scores.items() if line[:, 1].max() <= 0})
    panels = [
        ("Training losses", {name: line for name, line in losses.items() if "loss" in name}),
        *(("Validation scores", lines) for lines in (others, fractions) if lines),
    ]
    # A layout engine would draw it all twice.
    figure = Figure((5.5 * len(panels), 4))
    margins = {"left": 0.14 / len(panels), "right": 0.98, "bottom": 0.13, "top": 0.91}
    grid = figure.subplots(1, len(panels), squeeze=False, sharex=True, gridspec_kw=margins)
    for axes, (title, lines) in zip(grid[0], panels, strict=True):
        names = list(lines)[:_MOST_LINES]
        for name, colour in zip(names, _COLOURS, strict=False):
            marker = "o" if len(lines[name]) < 30 else ""
            axes.plot(*lines[name].T, color=colour, marker=marker, markersize=3, linewidth=1.2)
        axes.legend(axes.lines, map(plot_text, names), fontsize="small", framealpha=0.6)
        axes.set_title(title, y=1)
        axes.set_xlabel("step")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axes.locator_params("y", nbins=5)
        axes.grid(alpha=0.3)
    return figure
