"""The tables and pictures of a test's review."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont

from mmfractal.io.pictures import save_picture
from mmfractal.utils.reporting import (
    csv_text,
    plot_text,
    printable,
    save_csv,
    save_figure,
    short_paths,
)

from .review import NOTHING, Case, Findings, Review

_CLASSES_DRAWN = 16
_LONGEST_NAME = 22
_SHEET_WIDTH, _GAP, _LINE = 2000, 12, 17


def write_review(review: Review, shares: Sequence[Findings], folder: Path) -> list[str]:
    """Returns the files' names: none, if the data has no labels to judge by."""
    found = Findings.joined(shares)
    if not found.is_whole or all(truth == NOTHING for truth, _ in found.confusion):
        return []
    _write_class_scores(review, found, folder / "classes.csv")
    cells = sorted(found.confusion.items(), key=lambda cell: (-cell[1], cell[0]))
    rows = ([*(csv_text(review.name(label)) for label in pair), count] for pair, count in cells)
    save_csv(["truth", "predicted", review.unit], rows, folder / "confusion.csv", "utf-8-sig")
    save_figure(_draw_confusion(review, found.confusion), folder / "confusion.png")
    names = ["classes.csv", "confusion.csv", "confusion.png"]
    if not found.worst:
        return names
    files = short_paths(case.file for case in found.worst)
    rows = ([csv_text(files[c.file]), f"{c.error:.6g}", csv_text(c.caption)] for c in found.worst)
    save_csv(["file", "error", "description"], rows, folder / "worst.csv", "utf-8-sig")
    save_picture(_draw_cases(found.worst, review.legend), folder / "worst.png")
    return [*names, "worst.csv", "worst.png"]


def label_font() -> ImageFont.FreeTypeFont:
    """Matplotlib's, since Pillow's own lacks most alphabets."""
    return ImageFont.truetype(font_manager.findfont("DejaVu Sans"), 13)


def _write_class_scores(review: Review, found: Findings, path: Path) -> None:
    """In percent. A score with nothing to count is left empty."""
    actual, predicted = Counter[int](), Counter[int]()
    for (truth, said), count in found.confusion.items():
        actual[truth] += count
        predicted[said] += count
    rows, more = [], review.more_scores(found)
    for label in range(max(len(review.classes) - 1, *actual, *predicted) + 1):
        hits, both = found.confusion[label, label], actual[label] + predicted[label]
        scores = {
            "precision": hits / predicted[label] if predicted[label] else None,
            "recall": hits / actual[label] if actual[label] else None,
            "F1": 2 * hits / both if both else None,
            "IoU": hits / (both - hits) if both else None,
        }
        scores = {name: scores[name] for name in review.scores}
        scores |= {name: by_label.get(label) for name, by_label in more.items()}
        shown = ("" if score is None else f"{100 * score:.2f}" for score in scores.values())
        rows.append([csv_text(review.name(label)), actual[label], predicted[label], *shown])
    save_csv(["class", review.unit, "predicted", *scores], rows, path, "utf-8-sig")


def _draw_confusion(review: Review, confusion: Counter[tuple[int, int]]) -> Figure:
    """Of many classes, those with the most errors; the rest share a row and a column."""
    errors = Counter[int]()
    for pair, count in sorted(confusion.items()):
        errors.update(dict.fromkeys(pair, count * (pair[0] != pair[1])))
    chosen = (label for label, _ in errors.most_common(_CLASSES_DRAWN))
    labels = sorted(chosen, key=lambda label: (label == NOTHING, label))
    names = [plot_text(_shortened(review.name(label))) for label in labels]
    names += [f"({len(errors) - len(labels):,} others)"] * (len(errors) > len(labels))
    places = {label: place for place, label in enumerate(labels)}
    matrix = np.zeros((len(names), len(names)))
    for (truth, said), count in confusion.items():
        matrix[places.get(truth, -1), places.get(said, -1)] += count
    shares = 100 * matrix / matrix.sum(1, keepdims=True).clip(min=1)
    if len(names) > len(labels):
        shares[-1, -1] = 0  # hits and errors alike, which would pass for hits

    # Placed by hand: a layout engine and an axis's ticks would take most of a short test's time.
    side, margin = max(0.36 * len(names), 3.5), 0.6 + 0.085 * max(map(len, names))
    width, height = side + margin + 0.6, side + margin + 0.4
    figure = Figure((width, height))
    axes = figure.add_axes((margin / width, margin / height, side / width, side / height))
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=100, edgecolors="0.9", linewidth=0.5)
    axes.set(xticks=[], yticks=[], ylim=(len(names), 0))
    axes.set_title(f"Percent of each true class's {review.unit}", y=1, size=10)
    figure.text(0.1 / width, (margin + side / 2) / height, "truth", rotation=90, va="center")
    figure.text((margin + side / 2) / width, 0.1 / height, "predicted", ha="center")
    gap = 0.08 * len(names) / side
    for place, name in enumerate(names):
        axes.text(-gap, place + 0.5, name, ha="right", va="center", size=9)
        axes.text(place + 0.5, len(names) + gap, name, ha="center", va="top", size=9, rotation=90)
    for row, column in np.argwhere(shares >= 1):
        share = shares[row, column]
        style = {"ha": "center", "va": "center", "color": "white" if share > 55 else "black"}
        axes.text(column + 0.5, row + 0.5, f"{share:.0f}", style, size=8)
    return figure


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


def _draw_cases(cases: Sequence[Case], legend: str) -> np.ndarray:
    """uint8 RGB (H, W, 3): each case under its file's name and its caption."""
    width = max(case.picture.shape[1] for case in cases) + _GAP
    width = max(width, 300)  # room for the caption of a narrow image
    height = max(case.picture.shape[0] for case in cases) + 2 * _LINE + _GAP
    columns, font = min(_SHEET_WIDTH // width, len(cases), 4), label_font()
    top, heading = _LINE + 2 * _GAP, f"The worst cases, worst first. {legend}"
    sheet_width = max(columns * width, int(font.getlength(heading)) + _GAP) + _GAP
    sheet = Image.new("RGB", (sheet_width, top + -(-len(cases) // columns) * height), "white")
    ImageDraw.Draw(sheet).text((_GAP, _GAP), heading, "black", font)
    for place, case in enumerate(cases):
        tile = Image.new("RGB", (width - _GAP, height), "white")  # it cuts a long text off
        tile.paste(Image.fromarray(case.picture), (0, 2 * _LINE))
        name = "/".join(Path(case.file).parts[-2:])[-width // 9 :]
        for line, text in enumerate((name, case.caption)):
            ImageDraw.Draw(tile).text((0, line * _LINE), printable(text)[:200], "black", font)
        sheet.paste(tile, (_GAP + place % columns * width, top + place // columns * height))
    return np.asarray(sheet)
