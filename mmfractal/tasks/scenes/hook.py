"""What ``test --show-dir`` needs of a task whose images may have any bands."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.hooks import Hook

from mmfractal.io.pictures import save_picture


class ScenePictureHook(Hook):
    """Writes ``out_dir/<name>.png`` for each sample."""

    legend: str

    def __init__(self, out_dir: str | None = None) -> None:
        self.out_dir = out_dir

    def before_test(self, runner: Any) -> None:
        if self.out_dir:
            runner.logger.info(f"The pictures show {self.legend}.")

    def after_test_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Sequence[Any] = ()
    ) -> None:
        if not self.out_dir:
            return
        loader = runner.test_dataloader
        samples = zip(outputs, data_batch["inputs"], strict=True)
        for index, (sample, image) in enumerate(samples, batch_idx * (loader.batch_size or 1)):
            # Past the end, the sampler repeats samples that another process may be writing.
            if index * runner.world_size + runner.rank < len(loader.dataset):
                picture = self.draw(sample, image.permute(1, 2, 0).cpu().numpy(), loader.dataset)
                save_picture(picture, Path(self.out_dir) / f"{sample.name}.png")

    @abstractmethod
    def draw(self, sample: Any, image: np.ndarray, dataset: Any) -> np.ndarray:
        """uint8 RGB, given the (H, W, channels) that the model got."""
