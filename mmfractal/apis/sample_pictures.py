"""Training samples as the model gets them, after augmentation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mmfractal.errors import UserError
from mmfractal.tasks import Task

_ROWS, _COLUMNS = 3, 4


def draw_samples(dataset: Any, classes: Sequence[str], task: Task | None = None) -> Figure:
    figure = Figure((4 * _COLUMNS, 3.2 * _ROWS), layout="compressed")
    for place, axes in enumerate(figure.subplots(_ROWS, _COLUMNS).ravel()):
        axes.set_axis_off()
        try:
            packed = dataset[place * len(dataset) // (_ROWS * _COLUMNS)]
        except UserError:
            axes.set_title("(a faulty file)")
        else:
            image = np.moveaxis(packed["inputs"].numpy(), 0, 2)
            (task or Task()).draw_sample(axes, image, packed["data_samples"], classes)
        axes.title.set_fontsize("small")
    return figure
