"""The figures that are derived from a study's cells."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from statistics import fmean

from prettytable import PrettyTable

from mmfractal.registry import TASKS

from .results import Row

_Z_95 = 1.96


def headlines() -> set[str]:
    """The score of each task that is plotted and averaged."""
    return {task.headline for task in TASKS.every()}


def derived_rows(rows: Sequence[Row], reference: str) -> list[Row]:
    derived = [*_corruption_errors(rows, reference), *_performance_under_corruption(rows)]
    return [*derived, *_shift_means(rows)]


def _corrupted(rows: Iterable[Row], metrics: Collection[str]) -> Iterator[tuple[str, Row]]:
    """Each corrupted cell, with its setting less the severity."""
    for row in rows:
        if row.test == "corruptions" and row.metric in metrics and row.setting != "clean":
            yield row.setting.rpartition(" severity=")[0], row


def _corruption_errors(rows: Sequence[Row], reference: str) -> Iterator[Row]:
    """Hendrycks and Dietterich's CE. A corruption that the reference never fails has none."""
    clean = {row.model: row for row in rows if row[1:4] == ("corruptions", "clean", "top1")}
    errors: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, row in _corrupted(rows, ["top1"]):
        errors[row.model][name].append(100 - row.value)

    def excess(model: str, name: str, relative: bool) -> float:
        return sum(error - relative * (100 - clean[model].value) for error in errors[model][name])

    for model in list(errors):
        for metric, relative in (("CE", False), ("relative_CE", True)):
            ratios = {
                name: 100 * excess(model, name, relative) / excess(reference, name, relative)
                for name in errors[model]
                if excess(reference, name, relative) > 1e-9
            }
            images = clean[model].images
            for name, ratio in ratios.items():
                yield Row(
                    model, "corruptions", f"{name} reference={reference}", metric, ratio, images
                )
            if ratios:
                setting = f"corruptions={len(ratios)} reference={reference}"
                mean = fmean(ratios.values())
                yield Row(model, "corruptions", setting, metric.replace("CE", "mCE"), mean, images)


def _performance_under_corruption(rows: Sequence[Row]) -> Iterator[Row]:
    clean = {(row.model, row.metric): row for row in rows if row.test == "clean"}
    groups: dict[tuple[str, str, str], list[tuple[str, float]]] = defaultdict(list)
    for name, row in _corrupted(rows, headlines() - {"top1"}):
        name, _, dates = name.partition(" ")
        groups[row.model, row.metric, dates].append((name, row.value))
    for (model, metric, dates), cells in groups.items():
        names, values = zip(*cells, strict=True)
        setting = f"corruptions={len(set(names))} cells={len(cells)} of={metric} {dates}".strip()
        base, mean = clean[model, metric], fmean(values)
        yield Row(model, "corruptions", setting, "mPC", mean, base.images)
        if base.value > 0:
            yield Row(model, "corruptions", setting, "rPC", 100 * mean / base.value, base.images)


def _shift_means(rows: Sequence[Row]) -> Iterator[Row]:
    """The paper's averages, and how far they lie below the matching clean score."""
    for model in dict.fromkeys(row.model for row in rows):
        own = [row for row in rows if row.model == model and row.test == "shift"]
        masked = {row.setting.lower(): row for row in own if row.metric in headlines()}
        unmasked = masked | {row.setting: row for row in own if row.metric == "top1_unmasked"}
        domains = [name for name in masked if name.startswith("coco-o/")]
        natural = ("v2", "sketch", "a", "r")
        for title, cells, parts, base in (
            ("v2+sketch+a+r", masked, natural, "clean"),
            ("v2+sketch+a+r unmasked", unmasked, natural, "clean"),
            (f"coco-o domains={len(domains)}", masked, domains, None),
            (
                "coco-dc color+texture",
                masked,
                ("coco-dc/color", "coco-dc/texture"),
                "coco-dc/original",
            ),
        ):
            if parts and all(part in cells for part in parts):
                mean, images = (
                    fmean(cells[p].value for p in parts),
                    sum(cells[p].images for p in parts),
                )
                yield Row(model, "shift", title, "mean", mean, images)
                if base in cells:
                    yield Row(model, "shift", title, "drop", cells[base].value - mean, images)


def confidence_interval(row: Row) -> tuple[float, float] | None:
    """Wilson's 95% interval of an accuracy, over the sampling of its images."""
    if not row.metric.startswith("top1"):
        return None
    share, spread = row.value / 100, _Z_95**2 / row.images
    reach = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    low, high = (100 * (share + spread / 2 + sign * reach) / (1 + spread) for sign in (-1, 1))
    return max(low, 0.0), min(high, 100.0)


def by_cell(rows: Iterable[Row]) -> dict[tuple[str, str, str], dict[str, Row]]:
    """The rows of each (test, setting, metric), by model."""
    cells: dict[tuple[str, str, str], dict[str, Row]] = defaultdict(dict)
    for row in rows:
        cells[row.test, row.setting, row.metric][row.model] = row
    return cells


def format_summary(rows: Sequence[Row]) -> str:
    """One line for each test: its score, or the mean over its settings."""
    models = list(dict.fromkeys(row.model for row in rows))
    groups: dict[tuple[str, str], list[dict[str, Row]]] = defaultdict(list)
    for (test, setting, metric), cell in by_cell(rows).items():
        if metric in ("mCE", "relative_mCE", "mPC", "rPC") or (
            test == "shift" and metric in headlines()
        ):
            groups[f"{test} {setting}", metric].append(cell)
        elif metric in headlines() and test != "transfer" and setting != "clean":
            groups[test, metric].append(cell)
    table = PrettyTable(["Test", "Metric", "Settings", *(f"({i + 1})" for i in range(len(models)))])
    for (title, metric), cells in groups.items():
        values = ([cell[model].value for cell in cells if model in cell] for model in models)
        table.add_row(
            [title, metric, len(cells), *(f"{fmean(v):.1f}" if v else "" for v in values)]
        )
    table.align["Test"] = "l"
    return "\n".join([table.get_string(), *(f"({i + 1}) {name}" for i, name in enumerate(models))])
