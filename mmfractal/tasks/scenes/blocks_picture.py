"""What ``check-data`` draws of whole scenes: their labels, and the blocks that are held out."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from mmfractal.datasets.scenes.blocks import Ground
from mmfractal.datasets.scenes.census import CELL
from mmfractal.io.pictures import viewable
from mmfractal.tasks.drawing import COLOURS, paint
from mmfractal.utils.reporting import plot_text

_SCENES_SHOWN, _CLASSES_SHOWN = 4, 20
_HELD_OUT: dict[str, Any] = {"fill": False, "edgecolor": "red", "linewidth": 1.5, "hatch": "//"}


def draw_blocks(dataset: Any) -> Figure | None:
    if not (grounds := getattr(dataset, "grounds", [])[:_SCENES_SHOWN]):
        return None
    figure = Figure((7 * len(grounds) + 2, 7), layout="compressed")
    for axes, ground in zip(
        figure.subplots(1, len(grounds), squeeze=False)[0], grounds, strict=True
    ):
        census = ground.census
        with census.site.opened() as opened:
            picture = viewable(opened.dates.last)
        axes.imshow(picture, extent=(-0.5, census.width - 0.5, census.height - 0.5, -0.5))
        rarest = _rarest(Ground(census, ground.label_of))
        paint(axes, rarest, rarest >= 0, tuple(CELL * side for side in census.shape))
        for top, left, height, width in ground.blocks:
            axes.add_patch(Rectangle((left - 0.5, top - 0.5), width, height, **_HELD_OUT))
        axes.set_title(plot_text(census.site.files.name[:50]))
    classes = enumerate(dataset.metainfo["classes"][:_CLASSES_SHOWN])
    keys = [Patch(color=COLOURS[label], label=plot_text(name)) for label, name in classes]
    figure.legend(handles=[*keys, Patch(label="held out", **_HELD_OUT)], loc="outside right upper")
    return figure


def _rarest(ground: Ground) -> np.ndarray:
    """(rows, columns): the rarest class in each cell, so that small ones show; -1 for none."""
    labels = np.full(ground.census.shape, -1)
    for label, counts in sorted(ground.counts.items(), key=lambda item: -int(item[1].sum())):
        labels[counts > 0] = label
    return labels
