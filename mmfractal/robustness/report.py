"""One self-contained HTML page of a study."""

import base64
import io
import json
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from matplotlib.figure import Figure

from mmfractal.data.splits import evenly

from . import figures
from .results import Row, Store
from .summary import by_cell, confidence_interval

_EXAMPLES_SHOWN, _LONG_TABLE = 8, 25
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; margin: .8rem 0 }
th, td { padding: .2rem .8rem; border-bottom: 1px solid #ddd; text-align: left }
td.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
small, figcaption { color: #555 } img { max-width: 100% }
li, th, figcaption { overflow-wrap: anywhere }
figure { display: inline-block; vertical-align: top; margin: .3rem; width: min-content }
figure img { max-width: none; height: 128px } figcaption { font-size: 12px }
nav a { margin-right: .8rem } pre { overflow: auto }
"""
_ATTACK = "Top-1 under a white-box attack, with eps in 255ths."
_BAND = (
    "PGD's change is filtered once, afterwards, so it may exceed eps: linf is the largest reached."
)
_SALIENT = "share is the attention mass removed, and area the percentage of pixels that this took."
_NOTES = {
    "clean": "The unperturbed images.",
    "scanline": "Pixels are dropped along a scan of the patches.",
    "drop": "A share of the patches is blackened at random.",
    "shuffle": "The tiles of a grid are permuted.",
    "corruptions": "CE is the error relative to the reference model's, so lower is better. mPC is "
    "the mean score under corruption, and rPC that as a percentage of the clean one.",
    "shift": "For ImageNet-A and -R, top1 chooses among their 200 classes. Only top1_unmasked "
    "compares with the paper.",
    "transfer": "Top-1 on images that were made against another model. The diagonal is white-box.",
    **dict.fromkeys(("salient", "nonsalient"), _SALIENT),
    **dict.fromkeys(("fgsm", "pgd", "mifgsm"), _ATTACK),
    **dict.fromkeys(("lowpass", "highpass", "allpass"), _BAND),
}


def write_report(rows: Sequence[Row], store: Store, path: Path) -> None:
    models = list(dict.fromkeys(row.model for row in rows))
    tests = [test for test in _NOTES if any(row.test == test for row in rows)]
    recorded = {key: store.recorded()[key] for key in ("settings", "protocol", "versions")}
    page = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Robustness study</title>',
        f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>',
        "<h1>Robustness study</h1><ol>",
        *(f"<li>{escape(model)}</li>" for model in models),
        "</ol><p>Scores are in percent. Brackets and bands are Wilson's 95% intervals over the "
        "sampling of the images.</p><nav>",
        *(f'<a href="#{test}">{test}</a> ' for test in tests),
        "</nav>",
        *(
            _section(test, [row for row in rows if row.test == test], models, store)
            for test in tests
        ),
        f"<h2>Settings</h2><pre>{escape(json.dumps(recorded, indent=1))}</pre></html>",
    ]
    path.write_text("\n".join(page), encoding="utf-8", errors="backslashreplace")


def _section(test: str, rows: list[Row], models: list[str], store: Store) -> str:
    figure = (figures.transfer_maps if test == "transfer" else figures.curves)(rows, models)
    parts = [f'<h2 id="{test}">{test}</h2><p>{escape(_NOTES[test])}</p><div>']
    settings = [
        s for s in dict.fromkeys(r.setting for r in rows) if store.example_path(test, s).exists()
    ]
    for setting in evenly(settings, _EXAMPLES_SHOWN):
        picture = _image(
            store.example_path(test, setting).read_bytes(), "jpeg", f"{test} {setting}"
        )
        parts.append(f"<figure>{picture}<figcaption>{escape(setting)}</figcaption></figure>")
    parts += ["</div>", _plot(figure, test) if figure else ""]
    means = ("mCE", "relative_mCE", "mPC", "rPC", "mean", "drop")
    for title, metrics in (("Means", means), ("CE", ["CE"]), ("Relative CE", ["relative_CE"])):
        parts.append(_table(title, [row for row in rows if row.metric in metrics], models))
        rows = [row for row in rows if row.metric not in metrics]
    return "\n".join([*parts, _table("Every setting", rows, models)])


def _image(content: bytes, kind: str, description: str) -> str:
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return f'<img alt="{escape(description)}" src="{source}">'


def _plot(figure: Figure, test: str) -> str:
    figure.savefig(saved := io.BytesIO(), format="png", dpi=100)
    return _image(saved.getvalue(), "png", f"Plot of {test}")


def _table(title: str, rows: Iterable[Row], models: list[str]) -> str:
    lines = []
    for (_, setting, metric), cell in by_cell(rows).items():
        scores = "".join(f'<td class="number">{_score(cell.get(model))}</td>' for model in models)
        images = f'<td class="number">{next(iter(cell.values())).images}</td>'
        lines.append(
            f"<tr><td>{escape(setting)}</td><td>{escape(metric)}</td>{scores}{images}</tr>"
        )
    if not lines:
        return ""
    names = ["Setting", "Metric", *(f"({i}) {name}" for i, name in enumerate(models, 1)), "Images"]
    heading = "".join(f"<th>{escape(name)}</th>" for name in names)
    opened = " open" if len(lines) <= _LONG_TABLE else ""
    table = f"<table><tr>{heading}</tr>{''.join(lines)}</table>"
    return f"<details{opened}><summary>{title}</summary>{table}</details>"


def _score(row: Row | None) -> str:
    if row is None:
        return ""
    interval = confidence_interval(row)
    bounds = f" <small>[{interval[0]:.1f}, {interval[1]:.1f}]</small>" if interval else ""
    return f"{row.value:.1f}{bounds}"
