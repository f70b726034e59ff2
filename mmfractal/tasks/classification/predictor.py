"""A classifier's records, table and pictures."""

import os
from pathlib import Path
from typing import Any

import mmcv
import numpy as np
from mmengine.visualization import Visualizer

from mmfractal.tasks.outputs import TABLE, Record, Writer
from mmfractal.tasks.predictor import Predictor
from mmfractal.utils.reporting import csv_text, plot_text, write_csv

_TOP_CLASSES = 5
_PICTURE_SIDE = 512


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
        return {TABLE: _write_table}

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


def _path_from(folder: Path, file: Path) -> str:
    return os.path.relpath(file.parent.resolve() / file.name, folder)


def _write_table(records: list[Record], path: Path) -> None:
    """With paths from the table's own folder, so that it serves as training data."""
    folder = path.parent.resolve()

    def row(record: Record) -> list[str]:
        image = record["image"]
        file = _path_from(folder, Path(image)) if isinstance(image, str) else str(image)
        return [csv_text(file), csv_text(str(record["class"])), f"{record['score']:.4f}"]

    rows = (row(record) for record in records if "error" not in record)
    write_csv(["file", "class", "score"], rows, path, "utf-8-sig")
