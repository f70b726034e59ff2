"""A classifier's records, table and pictures."""

import warnings
from pathlib import Path
from typing import Any

import mmcv
import numpy as np
from mmengine.visualization import Visualizer

from mmfractal.tasks.outputs import Record, Writer
from mmfractal.tasks.predictor import Predictor
from mmfractal.utils.reporting import csv_text, plot_text, write_csv

_TOP_CLASSES = 5
_PICTURE_SIDE = 512
_TABLE = "predictions.csv"


class ClassPredictor(Predictor):
    max_pixels = None

    def describe(self, result: Any, name: str) -> dict[str, Any]:
        scores, labels = result.pred_score.topk(min(_TOP_CLASSES, len(result.pred_score)))
        top = [
            {**self.labelled(label), "score": score}
            for label, score in zip(labels.tolist(), scores.tolist(), strict=True)
        ]
        return {**top[0], "top": top}

    def writers(self) -> dict[str, Writer]:
        """Nobody asked for the table, so one of the user's does not stop the run."""
        if self.outputs is None or self.outputs.is_free(_TABLE):
            return {_TABLE: _write_table}
        warnings.warn(
            f"{self.outputs.folder / _TABLE} is kept as it is, since predict did not write it, or "
            f"it was edited since. Move it to get a table of this run.",
            stacklevel=2,
        )
        return {}

    def draw(self, image: np.ndarray, result: Any) -> np.ndarray:
        best = self.describe(result, "")
        size = np.maximum(mmcv.rescale_size(image.shape[1::-1], (_PICTURE_SIDE,) * 2), 1)
        canvas = Visualizer(image=mmcv.imresize(image, tuple(size.tolist()), backend="pillow"))
        canvas.draw_texts(
            plot_text(f"{best['class']}: {best['score']:.1%}"),
            np.array([0, 0]),
            font_sizes=12,
            colors="white",
            bboxes={"facecolor": "black", "alpha": 0.6},
        )
        return canvas.get_image()


def _write_table(records: list[Record], path: Path) -> None:
    """With whole paths, so that it serves as training data from any folder."""

    def row(record: Record) -> list[str]:
        image = record["image"]
        file = str(Path(image).absolute() if isinstance(image, str) else image)
        return [csv_text(file), csv_text(str(record["class"])), f"{record['score']:.4f}"]

    rows = (row(record) for record in records if "error" not in record)
    write_csv(["file", "class", "score"], rows, path, "utf-8-sig")
