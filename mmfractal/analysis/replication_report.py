"""The replication's tables and plot."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from prettytable import PrettyTable, TableStyle
from scipy import stats

NO_STATE, WARM_START = "no state", "warm start"
_PANELS = {
    "The three parts (Table VII)": ("raster", "hilbert", "hilbert-fhsc", "full"),
    "Curves and scales (Table VIII)": ("raster-multiscale", "coil", "meurthe", "full"),
    "Edges (Table IX)": ("hilbert", "edges-random", "edges-uniform", "hilbert-fhsc"),
    "Rotations (Table IX)": ("hilbert-fhsc", "rope-1d", "rope-2d", "full"),
}
#: Each part's gain is the second row's score minus the first's.
_PARTS = {
    "Hilbert curve": ("raster", "hilbert"),
    "FHSC": ("hilbert", "hilbert-fhsc"),
    "FA-RoPE": ("hilbert-fhsc", "full"),
    "All three": ("raster", "full"),
}

Runs = Sequence[Mapping[str, Any]]


def _scores(runs: Runs, columns: Sequence[str]) -> np.ndarray:
    """(seeds, columns)."""
    return np.array([[run[column] for column in columns] for run in runs])


def _with_deviation(values: np.ndarray) -> str:
    return f"{values.mean():.1f}" + (f" ± {values.std(ddof=1):.1f}" if len(values) > 1 else "")


def _with_interval(gains: np.ndarray) -> str:
    """Half the width of Student's 95% interval."""
    if len(gains) < 2:
        return f"{gains.mean():+.1f}"
    return f"{gains.mean():+.1f} ± {stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains):.1f}"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    table = PrettyTable(header)
    table.set_style(TableStyle.MARKDOWN)
    table.add_rows([list(row) for row in rows])
    return [table.get_string()] if rows else []


def format_tables(numbers: Mapping[str, Any]) -> str:
    """For each task: the rows' accuracies, the parts' gains by seed, and the warm start."""
    sizes, tables = list(numbers["protocol"]["sizes"]), []
    for task, rows in numbers["scores"].items():
        columns = [*sizes, NO_STATE]
        tables += _table(
            [f"{task}: mean ± deviation", *columns],
            [[row, *map(_with_deviation, _scores(runs, columns).T)] for row, runs in rows.items()],
        )
        gains = {
            part: _scores(rows[after], sizes) - _scores(rows[before], sizes)
            for part, (before, after) in _PARTS.items()
            if {before, after} <= rows.keys()
        }
        tables += _table(
            [f"{task}: gain ± 95% interval", *sizes],
            [[part, *map(_with_interval, gain.T)] for part, gain in gains.items()],
        )
        if warm := [run[WARM_START] for run in rows.get("vmamba", ())]:
            steps = list(warm[0])
            tables += _table(
                [WARM_START, *steps], [[task, *map(_with_deviation, _scores(warm, steps).T)]]
            )
    return "\n\n".join(tables)


def plot(numbers: Mapping[str, Any]) -> Figure:
    """A line is the mean over the seeds, and its band their range. Square sizes only."""
    sizes = [size for size in numbers["protocol"]["sizes"] if len(set(size.split("x"))) == 1]
    sides, tasks = [size.partition("x")[0] for size in sizes], numbers["scores"]
    figure = Figure((3.1 * len(_PANELS), 3.2 * len(tasks)), layout="constrained")
    grid = figure.subplots(len(tasks), len(_PANELS), sharey=True, squeeze=False)
    colours = list(dict.fromkeys(row for names in _PANELS.values() for row in names))
    for panels, (task, rows) in zip(grid, tasks.items(), strict=True):
        panels[0].set_ylabel(f"{task}: accuracy (%)")
        for axes, (title, names) in zip(panels, _PANELS.items(), strict=True):
            for row in filter(rows.__contains__, names):
                scores, number = _scores(rows[row], sizes), colours.index(row)
                colour = f"C{number}" if number < 10 else "black"
                axes.plot(sides, scores.mean(0), marker="o", color=colour, label=row)
                axes.fill_between(sides, scores.min(0), scores.max(0), color=colour, alpha=0.12)
            axes.set(title=title, xlabel="Test size (pixels)", ylim=(20, 101))
            axes.grid(alpha=0.3)
            if axes.lines:
                axes.legend(fontsize="small", loc="lower left")
    return figure
