"""What ``test --show-dir`` draws for change detection."""

from typing import Any

import numpy as np

from mmfractal.io.pictures import PICTURE_SIDE, viewable
from mmfractal.io.rasters import ArrayRaster
from mmfractal.registry import HOOKS
from mmfractal.tasks.drawing import error_map
from mmfractal.tasks.scenes.hook import ScenePictureHook

from .dataset import open_sample


@HOOKS.register_module()
class ChangeVisualizationHook(ScenePictureHook):
    """Draws the earlier date, the later one, and the errors."""

    legend = "hits white, misses blue, false alarms orange"

    def draw(self, sample: Any, image: np.ndarray, dataset: Any) -> np.ndarray:
        if "window" in sample:
            before, after = (viewable(ArrayRaster(d, "A date")) for d in np.split(image, 2, axis=2))
        else:
            with open_sample(sample.metainfo) as pair:
                before, after = map(viewable, pair.rasters)
        predicted, truth = (
            ArrayRaster(maps.data[0].byte().cpu().numpy(), "labels").overview(PICTURE_SIDE)[..., 0]
            for maps in (sample.pred_sem_seg, sample.gt_sem_seg)
        )
        return np.hstack([before, after, error_map(after, predicted, truth)])
