"""A classifier's records, table and pictures."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mmcv
import numpy as np
from mmengine.visualization import Visualizer

from mmfractal.tasks.outputs import TABLE, Record, Writer
from mmfractal.tasks.predictor import Predictor
from mmfractal.utils.reporting import csv_text, plot_text, write_csv

NO_LABEL = "no label"
_TOP_CLASSES = 5
_PICTURE_SIDE = 512


class ClassPredictor(Predictor):
    max_pixels = None

    def describe(self, result: Any, name: str) -> dict[str, Any]:
        scores = result.pred_score

        def ranked(labels: list[int]) -> list[dict[str, Any]]:
            entries = [{**self.labelled(k), "score": scores[k].item()} for k in labels]
            return sorted(entries, key=lambda entry: -entry["score"])

        top = ranked(scores.topk(min(_TOP_CLASSES, len(scores))).indices.tolist())
        record = {**top[0], "top": top}
        if hasattr(getattr(self.model, "head", None), "thr"):  # MultiLabelClsHead and its kind
            record["labels"] = ranked(result.pred_label.tolist())
        return record

    def writers(self) -> dict[str, Writer]:
        return {TABLE: _write_table}

    def draw(self, image: np.ndarray, result: Any) -> np.ndarray:
        lines = [f"{e['class']}: {e['score']:.1%}" for e in answers(self.describe(result, ""))]
        size = np.maximum(mmcv.rescale_size(image.shape[1::-1], (_PICTURE_SIDE,) * 2), 1)
        canvas = Visualizer(image=mmcv.imresize(image, tuple(size.tolist()), backend="pillow"))
        canvas.draw_texts(
            plot_text("\n".join(lines) or NO_LABEL),
            np.array([0, 0]),
            font_sizes=12,
            colors="white",
            bboxes={"facecolor": "black", "alpha": 0.6},
        )
        return canvas.get_image()


def answers(record: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Every label that a multi-label head gives, or else the one best class."""
    return record.get("labels", [record])


def _path_from(folder: Path, file: Path) -> str:
    return os.path.relpath(file.parent.resolve() / file.name, folder)


def _write_table(records: list[Record], path: Path) -> None:
    """With paths from the table's own folder, so that it serves as training data."""
    folder = path.parent.resolve()

    rows = []
    for record in (record for record in records if "error" not in record):
        image, found = record["image"], answers(record)
        file = _path_from(folder, Path(image)) if isinstance(image, str) else str(image)
        classes = ";".join(str(entry["class"]) for entry in found)
        scores = ";".join(f"{entry['score']:.4f}" for entry in found)
        rows.append([csv_text(file), csv_text(classes), scores])
    write_csv(["file", "class", "score"], rows, path, "utf-8-sig")
