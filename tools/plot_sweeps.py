"""Join the results of several `mmfractal sweep`s into one picture, with a panel for each."""

import argparse
import csv
import math
from pathlib import Path

from matplotlib.figure import Figure

from mmfractal.utils.reporting import plot_text, save_figure

#: By model, the score at each size or scale.
Lines = dict[str, dict[float, float]]


def read_sweep(folder: Path) -> tuple[str, str, Lines]:
    """The column that was swept, the first score's name, and the lines."""
    with (folder / "sweep.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    swept = [name for name in ("size", "scale") if len({row.get(name) for row in rows}) > 1]
    if len(swept) != 1:
        raise ValueError(f"{folder} must sweep either the size or the scale.")
    score = next(name for name in rows[0] if name not in ("model", "size", "scale"))
    lines: Lines = {}
    for row in rows:
        lines.setdefault(row["model"], {})[float(row[swept[0]])] = float(row[score] or "nan")
    return swept[0], score, lines


def draw(panels: list[tuple[str, str]], names: list[str]) -> Figure:
    columns = min(len(panels), 2)
    rows = math.ceil(len(panels) / columns)
    figure = Figure((4.2 * columns, 2.9 * rows + 0.4), layout="constrained")
    for place, (title, folder) in enumerate(panels, 1):
        swept, score, lines = read_sweep(Path(folder))
        if len(lines) != len(names):
            raise ValueError(f"{folder} holds {len(lines)} models, and --names has {len(names)}.")
        axes = figure.add_subplot(rows, columns, place, xscale="log", title=plot_text(title))
        for line, marker in zip(lines.values(), "os^Dv" * len(names), strict=False):
            axes.plot(list(line), list(line.values()), marker=marker)
        ticks = sorted({step for line in lines.values() for step in line})
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.set_xticks([], minor=True)
        axes.set_xlabel("Size (pixels)" if swept == "size" else "Scale of the images")
        axes.set_ylabel(f"{score.replace('top', 'Top-')} (%)")
        axes.grid(alpha=0.3)
    labels = [plot_text(name) for name in names]
    figure.legend(figure.axes[0].lines, labels, loc="outside lower center", ncols=len(names))
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--panel", nargs=2, action="append", required=True, metavar=("TITLE", "SWEEP_DIR"))
    add("--names", nargs="+", required=True, help="of the models, in every sweep's order")
    add("--out", type=Path, default=Path("sweeps.png"))
    args = parser.parse_args()
    try:
        save_figure(draw(args.panel, args.names), args.out)
    except (OSError, ValueError) as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
