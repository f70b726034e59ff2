"""What changed between two dates of one place."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from mmfractal.errors import UserError
from mmfractal.evaluation.change_pictures import overlay
from mmfractal.evaluation.pixel_review import ChangeReview
from mmfractal.io.pictures import viewable
from mmfractal.io.rasters import ArrayRaster
from mmfractal.registry import TASKS
from mmfractal.tasks.dense_scorer import DenseScorer
from mmfractal.tasks.predictor import Predictor
from mmfractal.tasks.scenes import windows
from mmfractal.tasks.segmentation import Segmentation
from mmfractal.tasks.task import bare_dataset, picture_hook
from mmfractal.utils.config_tree import split_datasets
from mmfractal.utils.reporting import plot_text

from .prediction import predict_pairs
from .scorer import ChangeScorer


@TASKS.register_module()
class ChangeDetection(Segmentation):
    models = ("SiameseSegmentor",)
    trusted_types = "SiameseSegmentor PairPreprocessor ChangeDecoder ChangeLoss LoadPair PackPair"
    dates, inputs_name = 2, "pairs"
    review_class = ChangeReview
    headline = "F1"

    def choose_windows(self, config: Any, with_data: bool) -> None:
        windows.window_pairs(config, with_data)

    def measure_data(self, config: Any, values: Mapping[str, Any]) -> dict[str, Any]:
        if windows.is_windowed(config):
            return windows.measure_windows(config, values)
        parts = [bare_dataset(data) for data in split_datasets(config, "train")]
        found = parts[0].measure()
        return windows.recipe_values(found, found["pixels"] * sum(map(len, parts)), values["size"])

    def draw_sample(self, axes: Any, image: np.ndarray, sample: Any, names: Sequence[str]) -> None:
        name = Path(sample.img_path).name
        before, after = (viewable(ArrayRaster(date, name)) for date in np.split(image, 2, axis=2))
        mask = ArrayRaster(sample.gt_sem_seg.data[0].numpy(), name).overview(max(after.shape))
        axes.imshow(np.hstack([before, after, overlay(after, mask[..., 0] == 1)]))
        axes.set_title(plot_text(name[:50]))

    def example_size(self, config: Any) -> tuple[int, int]:
        return 512, 512  # of the paper's Table VI

    def logits(self, model: Any, images: Tensor) -> Tensor:
        return model.encode_decode(images)

    def predictor(
        self, model: Any, out: Path | None, score_threshold: float, pictures: bool
    ) -> Predictor:
        raise UserError("A change detector takes two dates: call predict_change or predict_pairs.")

    def predict(
        self,
        model: Any,
        inputs: Sequence[str | Path],
        out: Path,
        *,
        score_threshold: float,
        pictures: bool,
        **options: Any,
    ) -> list[dict[str, Any]]:
        if len(inputs) != 2:
            raise UserError(
                f"A change detector takes two files or two folders, BEFORE and AFTER; got "
                f"{len(inputs)}."
            )
        return predict_pairs(model, inputs[0], inputs[1], out, pictures=pictures, **options)

    def describe(self, record: Mapping[str, Any], out: Path) -> str:
        return f"{out / record['mask']}: {record['changed_pixels']:,} pixels changed"

    def draw_test_results(self, config: Any, folder: Path) -> None:
        if (hook := picture_hook(config)).get("type") != "mmfractal.ChangeVisualizationHook":
            return super().draw_test_results(config, folder)
        hook.update(out_dir=str(folder))

    def scorer(self, name: str, model: Any) -> DenseScorer:
        return ChangeScorer(name, model)
