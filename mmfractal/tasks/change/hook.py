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

    def __init__(self, out_dir: str | None = None) -> None:
        self.out_dir = out_dir

    def before_test(self, runner: Any) -> None:
        if self.out_dir:
            runner.logger.info(
                f"Drawing into {self.out_dir}: hits white, misses blue, false alarms orange."
            )

    def after_test_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Sequence[Any] = ()
    ) -> None:
        if not self.out_dir:
            return
        loader = runner.test_dataloader
        for index, sample in enumerate(outputs, batch_idx * (loader.batch_size or 1)):
            # Past the end, the sampler repeats pairs that another process may be writing.
            if index * runner.world_size + runner.rank < len(loader.dataset):
                save_picture(_draw(sample), Path(self.out_dir) / f"{sample.name}.png")


def _draw(sample: Any) -> np.ndarray:
    with open_sample(sample.metainfo) as pair:
        before, after = viewable(pair.before), viewable(pair.after)
    predicted, truth = (
        ArrayRaster(labels.data[0].byte().cpu().numpy(), "labels").overview(PICTURE_SIDE)[..., 0]
        for labels in (sample.pred_sem_seg, sample.gt_sem_seg)
    )
    return np.hstack([before, after, error_map(after, predicted, truth)])
