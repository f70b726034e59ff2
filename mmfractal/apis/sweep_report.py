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
    """The task's two ``scores`` by name. They are NaN where ``note`` says why the model failed."""

    model: str
    size: int
    scores: Mapping[str, float]
    images: int
    note: str = ""
    #: For scenes and pairs, the factor by which they were resampled.
    scale: float | None = None

    @property
    def top1(self) -> float:
        return self.scores["top1"]

    @property
    def top5(self) -> float:
        return self.scores["top5"]

    @property
    def line(self) -> str:
        """Its row of the table, and its line in the plot."""
        return self.model if self.scale is None else f"{self.model}, scale {self.scale:g}"


def write_report(cells: Sequence[Cell], outputs: OutputFolder) -> None:
    names = short_paths(cell.model for cell in cells)
    cells = [cell._replace(model=names[cell.model]) for cell in cells]
    (sizes, rows), (first, second) = _by_line(cells), cells[0].scores
    lines = {
        name: np.array([[cell.scores[first] if cell else np.nan for cell in row]])
        for name, row in rows.items()
    }
    is_tiled = cells[0].scale is not None
    header = ["model", "size", *["scale"] * is_tiled, first, second, "images", "note"]
    labels = {"score": first} if first != "top1" else {}
    labels |= {"size": "Tile size"} if is_tiled else {}
    with outputs.staging() as stage:
        save_csv(header, map(_csv_row, cells), stage / "sweep.csv")
        plot_accuracy(sizes, lines, stage / "sweep.png", **labels)


def _csv_row(cell: Cell) -> list[object]:
    scale = [] if cell.scale is None else [f"{cell.scale:g}"]
    scores = ("" if cell.note else f"{score:.4f}" for score in cell.scores.values())
    return [csv_text(cell.model), cell.size, *scale, *scores, cell.images, cell.note]


def format_table(cells: Sequence[Cell]) -> str:
    def shown(cell: Cell | None) -> str:
        return (
            " / ".join(f"{s:.1f}" for s in cell.scores.values())
            if cell and not cell.note
            else "n/a"
        )

    sizes, rows = _by_line(cells)
    table = PrettyTable([" / ".join(cells[0].scores).replace("top", "top-"), *map(str, sizes)])
    table.add_rows([[name, *map(shown, row)] for name, row in rows.items()])
    notes = [f"n/a: {cell.line} at {cell.size}: {cell.note}" for cell in cells if cell.note]
    return "\n".join([table.get_string(), *notes])


def _by_line(cells: Sequence[Cell]) -> tuple[list[int], dict[str, list[Cell | None]]]:
    sizes, found = sorted({c.size for c in cells}), {(c.line, c.size): c for c in cells}
    return sizes, {c.line: [found.get((c.line, size)) for size in sizes] for c in cells}


def plot_accuracy(
    sizes: Sequence[int],
    scores: Mapping[str, np.ndarray],
    path: Path,
    score: str = "Top-1 accuracy",
    size: str = "Test resolution",
) -> None:
    """Each name has (runs, sizes) scores. The line is their mean, and the band their range."""
    figure = Figure((7, 4.2 + 0.2 * len(scores)), layout="constrained")
    axes = figure.subplots()
    lines = []
    for runs in scores.values():
        lines += axes.plot(sizes, runs.mean(0), marker="o")
        axes.fill_between(sizes, runs.min(0), runs.max(0), color=lines[-1].get_color(), alpha=0.12)
    axes.set(xlabel=f"{size} (pixels)", ylabel=f"{score} (%)", xticks=sizes)
    axes.tick_params("x", labelrotation=90 if len(sizes) > 6 else 0)
    axes.grid(alpha=0.3)
    names = [plot_text(name) for name in scores]
    figure.legend(lines, names, fontsize="small", loc="outside lower center")
    save_figure(figure, path)
