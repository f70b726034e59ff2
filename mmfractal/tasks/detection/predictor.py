"""What ``predict`` reports and draws of an image's objects."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.logging import print_log

from mmfractal.errors import UserError, listing
from mmfractal.io.images import image_size
from mmfractal.io.pixels import Pixels, checked_size
from mmfractal.tasks.outputs import Writer
from mmfractal.tasks.predictor import Predictor
from mmfractal.utils.config_tree import dictionaries
from mmfractal.utils.reporting import plot_text

from .exports import EXPORTS, Export
from .limits import USUAL_LIMIT, object_limit

_FACTORS, _SURE, _MOST_MASK_PIXELS = (2, 4, 8, 16), 0.5, 2**30


class ObjectPredictor(Predictor):
    _export: Export | None = None
    #: On objects, in the last pass.
    _limit: int | None = None

    def configure(self, options: Mapping[str, Any]) -> None:
        super().configure({name: value for name, value in options.items() if name != "format"})
        if (format := options.get("format")) is None:
            return
        if format not in EXPORTS:
            raise UserError(f"The format is one of {listing(EXPORTS)}, not {format!r}.")
        if self.outputs is None:
            raise UserError(f"Give `out`, a folder for the {format} files.")
        if not self.classes:
            raise UserError(f"The checkpoint does not name its classes, which {format} needs.")
        self._export = EXPORTS[format](self.outputs, self.classes)

    def __call__(self, path: Path | Pixels, name: str) -> dict[str, Any]:
        if self._export:
            _file_name(path, name)  # which may refuse it
        record = super().__call__(path, name)
        if len(record["objects"]) == (limit := self._limit) and self.score_threshold > 0:
            record["warnings"] = [
                f"{name} reached the detector's limit of {limit} objects, so it may hold more. Cut "
                f"it into tiles, or raise max_per_img in a --config."
            ]
            print_log(record["warnings"][0], "current", logging.WARNING)
        return record

    def collect(self, path: Path | Pixels, name: str, record: dict[str, Any]) -> None:
        if self._export:
            file = _file_name(path, name)
            size = image_size(path) if isinstance(path, Path) else checked_size(path, name)
            record["annotations"] = self._export.add(name, file, size, record["objects"])

    def writers(self) -> dict[str, Writer]:
        return {self._export.index: self._export.write_index} if self._export else {}

    def run(self, batch: dict[str, Any]) -> Any:
        """Again with higher limits, as long as they cut off objects that the model is sure of."""
        self._limit = usual = object_limit(self.model.cfg.model.get("test_cfg"))
        found = self._objects(batch)
        for factor in _FACTORS if usual and usual >= USUAL_LIMIT else ():
            has_room = "masks" not in found or found.masks.numel() < _MOST_MASK_PIXELS
            if len(found) != self._limit or found.scores.min() < _SURE or not has_room:
                break
            with _limits_times(factor, self.model):
                found, self._limit = self._objects(batch), 2 * len(found)
        return found

    def _objects(self, batch: dict[str, Any]) -> Any:
        from mmdet.structures.mask import mask2bbox

        found = super().run(batch).get("pred_instances")
        if found is None:
            raise UserError(
                f"This {type(self.model).__name__} gives only a panoptic map, and predict reports "
                f"objects. `mmfractal test --show-dir` draws such maps."
            )
        found = found[found.scores >= self.score_threshold]
        if "masks" in found and not found.bboxes.any():  # SOLO leaves them at zero
            found.bboxes = mask2bbox(found.masks)
        return found

    def describe(self, result: Any, name: str) -> dict[str, Any]:
        from mmdet.structures.mask import encode_mask_results

        columns = (result.labels.tolist(), result.scores.tolist(), result.bboxes.tolist())
        objects = [
            {**self.labelled(label), "score": score, "box": box}
            for label, score, box in zip(*columns, strict=True)
        ]
        if "masks" in result:
            for entry, runs in zip(objects, encode_mask_results(result.masks.numpy()), strict=True):
                entry["mask"] = {"size": runs["size"], "counts": runs["counts"].decode()}
        return {"objects": objects}

    def draw(self, image: np.ndarray, result: Any) -> np.ndarray:
        from mmdet.visualization import DetLocalVisualizer

        if len(result) == 0:
            return image
        names = self.classes and [plot_text(name) for name in self.classes]
        colours = self.palette(int(result.labels.max()) + 1).tolist()
        state = np.random.get_state()
        np.random.seed(0)  # the toolbox shades each mask at random
        try:
            return DetLocalVisualizer()._draw_instances(
                image, result, names, [*map(tuple, colours)]
            )
        finally:
            np.random.set_state(state)


@contextmanager
def _limits_times(factor: int, model: Any) -> Iterator[None]:
    parts = dictionaries([getattr(part, "test_cfg", None) for part in model.modules()])
    limits = [(p, key, p[key]) for p in parts for key in ("max_per_img", "nms_pre") if key in p]
    for rules, key, limit in limits:
        rules[key] = limit * factor
    try:
        yield
    finally:
        for rules, key, limit in limits:
            rules[key] = limit


def _file_name(path: Path | Pixels, name: str) -> str:
    """What the annotations call the image whose outputs have that ``name``."""
    if not isinstance(path, Path):
        return f"{name}.png"
    if Path(name).name not in (path.stem, path.name):
        raise UserError(
            f"Another input has the name of {path}, and annotations go by name. Rename it, or give "
            f"a folder that holds both."
        )
    return Path(name).with_name(path.name).as_posix()
