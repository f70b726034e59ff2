"""The boxes in ``samples.png``."""

import numpy as np
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from mmengine.structures import InstanceData

from mmfractal.tasks.detection.task import _draw_objects


def test_a_name_does_not_hide_its_small_object():
    image = np.zeros((224, 224, 3), np.uint8)
    image[100:112, 100:112] = (255, 0, 0)
    canvas = FigureCanvasAgg(Figure((4, 3.2)))
    axes = canvas.figure.subplots()
    axes.imshow(image)

    def red_pixels():
        canvas.draw()
        return (np.asarray(canvas.buffer_rgba()) == (255, 0, 0, 255)).all(-1).sum()

    whole = red_pixels()
    objects = InstanceData(bboxes=torch.tensor([[97.0, 97, 114, 114]]), labels=torch.tensor([0]))
    _draw_objects(axes, objects, ["buoy"], image.shape)
    assert red_pixels() == whole > 50
