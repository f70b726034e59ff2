"""What ``check-data`` draws of whole scenes: their labels, and the blocks that are held out."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from mmfractal.io.pictures import viewable
from mmfractal.tasks.drawing import COLOURS, paint
from mmfractal.utils.reporting import plot_text

from .blocks import ScenePart
from .statistics import CELL

_SCENES_SHOWN, _CLASSES_SHOWN = 4, 20
_HELD_OUT: dict[str, Any] = {"fill": False, "edgecolor": "red", "linewidth": 1.5, "hatch": "//"}


def draw_blocks(dataset: Any) -> Figure | None:
    if not (parts := getattr(dataset, "parts", [])[:_SCENES_SHOWN]):
        return None
    figure = Figure((7 * len(parts) + 2, 7), layout="compressed")
    for axes, part in zip(figure.subplots(1, len(parts), squeeze=False)[0], parts, strict=True):
        stats = part.stats
        with stats.scene.opened() as opened:
            picture = viewable(opened.dates.last)
        axes.imshow(picture, extent=(-0.5, stats.width - 0.5, stats.height - 0.5, -0.5))
        rarest = _rarest(ScenePart.whole(stats, part.label_of))
        paint(axes, rarest, rarest >= 0, tuple(CELL * side for side in stats.shape))
        for top, left, height, width in part.blocks:
            axes.add_patch(Rectangle((left - 0.5, top - 0.5), width, height, **_HELD_OUT))
        axes.set_title(plot_text(stats.scene.files.name[:50]))
    classes = enumerate(dataset.metainfo["classes"][:_CLASSES_SHOWN])
    keys = [Patch(color=COLOURS[label], label=plot_text(name)) for label, name in classes]
    figure.legend(handles=[*keys, Patch(label="held out", **_HELD_OUT)], loc="outside right upper")
    return figure


def _rarest(part: ScenePart) -> np.ndarray:
    """(rows, columns): the rarest class in each cell, so that small ones show; -1 for none."""
    labels = np.full(part.stats.shape, -1)
    for label, counts in sorted(part.counts.items(), key=lambda item: -int(item[1].sum())):
        labels[counts > 0] = label
    return labels
