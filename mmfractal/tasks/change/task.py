"""The change detection task."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from mmfractal.errors import UserError
from mmfractal.io.pictures import viewable
from mmfractal.io.rasters import ArrayRaster
from mmfractal.registry import TASKS
from mmfractal.tasks.dense_scorer import DenseScorer
from mmfractal.tasks.drawing import ERROR_COLOURS
from mmfractal.tasks.predictor import Predictor
from mmfractal.tasks.scenes import windows
from mmfractal.tasks.scenes.imagery import imagery_datasets
from mmfractal.tasks.scenes.options import SceneOptions
from mmfractal.tasks.segmentation.review import ErrorMapReview
from mmfractal.tasks.segmentation.task import Segmentation
from mmfractal.tasks.task import picture_hook
from mmfractal.utils.config_tree import SPLITS, type_name
from mmfractal.utils.reporting import plot_text

from .layouts import CHANGE_NAMES
from .prediction import predict_folders
from .predictor import ChangePredictor, overlay
from .scorer import ChangeScorer


class ChangeReview(ErrorMapReview):
    legend = f"Each shows both dates and the errors: {ERROR_COLOURS}"

    def dates(self, image: np.ndarray) -> list[np.ndarray]:
        return np.split(image, 2, axis=2)


@TASKS.register_module()
class ChangeDetection(Segmentation):
    models = ("SiameseSegmentor",)
    trusted_types = "SiameseSegmentor PairPreprocessor ChangeDecoder ChangeLoss LoadPair PackPair"
    dates, inputs_name = 2, "pairs"
    review_class = ChangeReview
    headline = "F1"

    def choose_windows(self, config: Any, with_data: bool) -> None:
        """Let the data sets read by window, if tiles cannot serve their files."""
        tiled = imagery_datasets(config, *SPLITS, windowed=False)
        follows = windows.stored_settings(config) is not None and config.get("scenes") is not False
        if (
            tiled
            and with_data
            and (follows or windows.wants_windows(config, tiled[0], CHANGE_NAMES))
        ):
            for data in tiled:
                data["type"] = "mmfractal.ChangeScenes"
                data.pop("official_size", None)
        for data in imagery_datasets(config, *SPLITS, windowed=True):
            steps = [
                {"type": windows.LOAD_WINDOW} if type_name(s) == "LoadPair" else s
                for s in data.get("pipeline", ())
            ]
            crop = next((step for step in steps if type_name(step) == "RandomCrop"), None)
            if crop and "crop_size" not in data:  # the data set draws the crop
                data["crop_size"] = crop["crop_size"]
                steps.remove(crop)
            data["pipeline"] = steps
        windows.spread_settings(config)

    def measure_data(self, config: Any, values: Mapping[str, Any]) -> dict[str, Any]:
        return windows.measure_imagery(config, values)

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
        return predict_folders(
            ChangePredictor(model, SceneOptions.of(options)), inputs, out, pictures
        )

    def predict_map(self, model: Any, dates: Sequence[Any], **options: Any) -> np.ndarray:
        return ChangePredictor(model, SceneOptions.of(options)).in_array(dates)

    def describe(self, record: Mapping[str, Any], out: Path) -> str:
        return f"{out / record['mask']}: {record['changed_pixels']:,} pixels changed"

    def draw_test_results(self, config: Any, folder: Path) -> None:
        if (hook := picture_hook(config)).get("type") != "mmfractal.ChangeVisualizationHook":
            return super().draw_test_results(config, folder)
        hook.update(out_dir=str(folder))

    def scorer(self, name: str, model: Any) -> DenseScorer:
        return ChangeScorer(name, model)
