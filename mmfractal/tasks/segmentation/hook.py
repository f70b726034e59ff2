"""What ``test --show-dir`` draws for land cover."""

from typing import Any

import numpy as np

from mmfractal.io.class_maps import IGNORED
from mmfractal.io.pictures import viewable
from mmfractal.io.rasters import ArrayRaster
from mmfractal.registry import HOOKS
from mmfractal.tasks.scenes.hook import ScenePictureHook


@HOOKS.register_module()
class LandCoverVisualizationHook(ScenePictureHook):
    legend = "each window, its labels, and the prediction"

    def draw(self, sample: Any, image: np.ndarray, dataset: Any) -> np.ndarray:
        picture = viewable(ArrayRaster(image, sample.name))
        colours, panels = np.array(dataset.metainfo["palette"], np.uint8), [picture]
        for pixels in (sample.gt_sem_seg, sample.pred_sem_seg):
            labels = pixels.data[0, : len(image), : image.shape[1]].byte().cpu().numpy()
            labels = ArrayRaster(labels, "labels").overview(max(picture.shape)).astype(np.uint8)
            painted = picture // 2 + colours.take(labels[..., 0], axis=0, mode="clip") // 2
            panels.append(np.where(labels == IGNORED, picture, painted))
        return np.hstack(panels)
