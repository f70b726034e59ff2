"""What ``test --show-dir`` draws for change detection."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.hooks import Hook

from mmfractal.datasets.change.dataset import open_sample
from mmfractal.evaluation.change_pictures import error_map
from mmfractal.io.pictures import PICTURE_SIDE, save_picture, viewable
from mmfractal.io.rasters import ArrayRaster
from mmfractal.registry import HOOKS


@HOOKS.register_module()
class ChangeVisualizationHook(Hook):
    """Writes ``out_dir/<name>.png``: the earlier date, the later one, and the errors."""

    legend = "hits white, misses blue, false alarms orange"

    def __init__(self, out_dir: str | None = None) -> None:
        self.out_dir = out_dir

    def before_test(self, runner: Any) -> None:
        if self.out_dir:
            runner.logger.info(f"Drawing into {self.out_dir}: {self.legend}.")

    def after_test_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Sequence[Any] = ()
    ) -> None:
        if not self.out_dir:
            return
        loader = runner.test_dataloader
        samples = zip(outputs, data_batch["inputs"], strict=True)
        for index, (sample, image) in enumerate(samples, batch_idx * (loader.batch_size or 1)):
            # Past the end, the sampler repeats pairs that another process may be writing.
            if index * runner.world_size + runner.rank < len(loader.dataset):
                picture = self.draw(sample, image.permute(1, 2, 0).cpu().numpy(), loader.dataset)
                save_picture(picture, Path(self.out_dir) / f"{sample.name}.png")

    def draw(self, sample: Any, image: np.ndarray, dataset: Any) -> np.ndarray:
        """uint8 RGB, given the (H, W, channels) that the model got."""
        if "window" in sample:
            before, after = (viewable(ArrayRaster(d, "A date")) for d in np.split(image, 2, axis=2))
        else:
            with open_sample(sample.metainfo) as pair:
                before, after = viewable(pair.before), viewable(pair.after)
        predicted, truth = (
            ArrayRaster(maps.data[0].byte().cpu().numpy(), "labels").overview(PICTURE_SIDE)[..., 0]
            for maps in (sample.pred_sem_seg, sample.gt_sem_seg)
        )
        return np.hstack([before, after, error_map(after, predicted, truth)])
