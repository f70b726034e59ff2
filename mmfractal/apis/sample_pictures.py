"""Training samples as the model gets them, after augmentation."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from mmfractal.errors import UserError
from mmfractal.evaluation.change_pictures import overlay
from mmfractal.io.class_maps import IGNORED
from mmfractal.io.pictures import viewable
from mmfractal.io.rasters import ArrayRaster
from mmfractal.utils.reporting import plot_text

_ROWS, _COLUMNS = 3, 4
_COLOURS = colormaps["tab20"](np.arange(20))


def draw_samples(dataset: Any, classes: Sequence[str]) -> Figure:
    figure = Figure((4 * _COLUMNS, 3.2 * _ROWS), layout="compressed")
    for place, axes in enumerate(figure.subplots(_ROWS, _COLUMNS).ravel()):
        axes.set_axis_off()
        try:
            packed = dataset[place * len(dataset) // (_ROWS * _COLUMNS)]
        except UserError:
            axes.set_title("(a faulty file)")
        else:
            image = np.moveaxis(packed["inputs"].numpy(), 0, 2)
            _draw(axes, image, packed["data_samples"], [plot_text(name) for name in classes])
    return figure


def _draw(axes: Any, image: np.ndarray, sample: Any, names: Sequence[str]) -> None:
    title = plot_text(Path(sample.get("img_path") or "").name)
    mask = sample.gt_sem_seg.data[0].numpy() if "gt_sem_seg" in sample else None
    if "before_path" in sample and mask is not None:
        before, after = (viewable(ArrayRaster(date, title)) for date in np.split(image, 2, axis=2))
        changed = ArrayRaster(mask, title).overview(max(after.shape))[..., 0] == 1
        axes.imshow(np.hstack([before, after, overlay(after, changed)]))
    else:
        axes.imshow(viewable(ArrayRaster(image[..., ::-1], title)))
        if mask is not None:
            _paint(axes, mask, mask != IGNORED, image.shape)
    if "gt_label" in sample and names:
        title = ", ".join(names[label] for label in sample.gt_label.tolist())
    if "gt_instances" in sample:
        _draw_objects(axes, sample.gt_instances, names, image.shape)
    axes.set_title(title[:50], fontsize="small")


def _paint(axes: Any, labels: np.ndarray, where: np.ndarray, shape: tuple[int, ...]) -> None:
    colours = _COLOURS[labels % len(_COLOURS)]
    colours[..., 3] = 0.45 * where
    axes.imshow(colours, extent=(-0.5, shape[1] - 0.5, shape[0] - 0.5, -0.5))


def _draw_objects(axes: Any, objects: Any, names: Sequence[str], shape: tuple[int, ...]) -> None:
    boxes = getattr(objects.bboxes, "tensor", objects.bboxes).tolist()
    for index, (label, (x1, y1, x2, y2)) in enumerate(
        zip(objects.labels.tolist(), boxes, strict=True)
    ):
        colour = _COLOURS[index % len(_COLOURS)]
        axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color=colour))
        axes.text(x1, y1, names[label], va="top", size="x-small", backgroundcolor=colour)
    if "masks" in objects and len(objects):
        masks = objects.masks.to_ndarray()
        _paint(axes, masks.argmax(0), masks.any(0), shape)
