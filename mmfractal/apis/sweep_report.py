"""A sweep's CSV, table and plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from prettytable import PrettyTable

from mmfractal.utils.outputs import OutputFolder
from mmfractal.utils.reporting import csv_text, plot_text, save_csv, save_figure, short_paths


class Cell(NamedTuple):
    """Accuracies in percent. They are NaN where ``note`` says why the model failed."""

    model: str
    size: int
    top1: float
    top5: float
    images: int
    note: str = ""


def write_report(cells: Sequence[Cell], outputs: OutputFolder) -> None:
    names = short_paths(cell.model for cell in cells)
    cells = [cell._replace(model=names[cell.model]) for cell in cells]
    sizes, rows = _by_model(cells)
    top1 = {
        model: np.array([[cell.top1 if cell else np.nan for cell in row]])
        for model, row in rows.items()
    }
    with outputs.staging() as stage:
        save_csv(Cell._fields, map(_csv_row, cells), stage / "sweep.csv")
        plot_accuracy(sizes, top1, stage / "sweep.png")


def _csv_row(cell: Cell) -> list[object]:
    scores = ("", "") if cell.note else (f"{cell.top1:.4f}", f"{cell.top5:.4f}")
    return [csv_text(cell.model), cell.size, *scores, cell.images, cell.note]


def format_table(cells: Sequence[Cell]) -> str:
    sizes, rows = _by_model(cells)
    table = PrettyTable(["top-1 / top-5", *map(str, sizes)])
    for model, row in rows.items():
        table.add_row(
            [model, *("n/a" if not c or c.note else f"{c.top1:.1f} / {c.top5:.1f}" for c in row)]
        )
    notes = [f"n/a: {cell.model} at {cell.size}: {cell.note}" for cell in cells if cell.note]
    return "\n".join([table.get_string(), *notes])


def _by_model(cells: Sequence[Cell]) -> tuple[list[int], dict[str, list[Cell | None]]]:
    sizes, found = sorted({cell.size for cell in cells}), {cell[:2]: cell for cell in cells}
    return sizes, {cell.model: [found.get((cell.model, size)) for size in sizes] for cell in cells}


def plot_accuracy(sizes: Sequence[int], top1: Mapping[str, np.ndarray], path: Path) -> None:
    """Each name has (runs, sizes) scores. The line is their mean, and the band their range."""
    figure = Figure((7, 4.2 + 0.2 * len(top1)), layout="constrained")
    axes = figure.subplots()
    lines = []
    for runs in top1.values():
        lines += axes.plot(sizes, runs.mean(0), marker="o")
        axes.fill_between(sizes, runs.min(0), runs.max(0), color=lines[-1].get_color(), alpha=0.12)
    axes.set(xlabel="Test resolution (pixels)", ylabel="Top-1 accuracy (%)", xticks=sizes)
    axes.tick_params("x", labelrotation=90 if len(sizes) > 6 else 0)
    axes.grid(alpha=0.3)
    names = [plot_text(name) for name in top1]
    figure.legend(lines, names, fontsize="small", loc="outside lower center")
    save_figure(figure, path)
