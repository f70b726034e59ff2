"""A segmentor's class maps, of photos and of scenes."""

from collections.abc import Mapping
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from mmfractal.data.label_values import checked_values
from mmfractal.errors import UserError, listing
from mmfractal.io.band_files import has_numbered_bands, is_band_folder
from mmfractal.io.legends import legend_name, write_legend
from mmfractal.io.pixels import Pixels, to_bgr
from mmfractal.io.scenes import find_scenes, is_scene
from mmfractal.tasks.outputs import Record
from mmfractal.tasks.predictor import Predictor
from mmfractal.tasks.scenes.dates import open_dates
from mmfractal.tasks.scenes.options import SceneOptions

from .land_cover import CLASS_MAPS, LandCoverPredictor, TileLoader, indexed_picture

PREDICTED_MASKS = "predicted_masks"


class ClassMapPredictor(Predictor):
    """Hands scenes to a ``LandCoverPredictor``, and photos if an option asks."""

    options = SceneOptions()
    _has_legend = False

    @cached_property
    def _loader(self) -> TileLoader:
        return TileLoader(self)

    def configure(self, options: Mapping[str, Any]) -> None:
        self.options = SceneOptions.of(options)
        if self.options != SceneOptions() and not self._loader.takes_scenes:
            raise UserError(
                f"This model's pipeline reads files its own way, so it takes no {listing(options)}."
            )
        if self.out is not None:
            self.options.check_writable()
        elif self.options.geojson:
            raise UserError("GeoJSON is written to a file. Give the folder `out`.")

    def images_in(self, folder: Path) -> list[Path]:
        loader = self._loader
        if not (loader.takes_scenes and find_spec("rasterio")):
            return super().images_in(folder)
        # A model of photos can also mean each grey image by itself.
        is_open = self.options.reading(self.model).bands or not loader.takes_photos
        return find_scenes(
            folder,
            lambda place: (
                loader.bands > 1
                and (is_open or has_numbered_bands(place))
                and is_band_folder(place)
            ),
        )

    def __call__(self, path: Path | Pixels, name: str) -> Record:
        loader = self._loader
        as_scene = loader.is_scene_loader or (
            loader.takes_scenes and not isinstance(path, Pixels) and is_scene(Path(path))
        )
        if not as_scene and self.options == SceneOptions():
            return super().__call__(path, name)
        source = to_bgr(path, name)[..., ::-1] if isinstance(path, Pixels) else path
        scenes = LandCoverPredictor(self, loader, self.options, as_scene)
        with open_dates([source], scenes.reading, [name]) as dates:
            return scenes.predict(dates, self.outputs, name, self.pictures)

    def run(self, batch: dict[str, Any]) -> np.ndarray:
        """(H, W) class numbers."""
        if self.model.out_channels == 1:
            return super().run(batch).pred_sem_seg.data[0].numpy().astype(np.uint8)
        # The toolbox resizes all logits at once: 7 GB for a phone photo and 150 classes.
        sample = batch["data_samples"][0]
        size = sample.ori_shape
        sample.set_metainfo({"ori_shape": tuple(batch["inputs"][0].shape[-2:])})
        logits = self.model.test_step(batch)[0].seg_logits.data
        if not logits.isfinite().all():  # they would pass for the first class
            raise UserError("The model's logits are not finite.")
        return _resized_argmax(logits, size, self.model.align_corners).cpu().numpy()

    def describe(self, result: np.ndarray, name: str) -> dict[str, Any]:
        count = max(self.model.num_classes, 2)
        image = indexed_picture(result, range(count), self.palette(count))
        pixels = np.bincount(result.ravel()).tolist()
        record = {"class_map": self.save(image, f"{CLASS_MAPS}/{name}.png")}
        if self.outputs and (values := self.model.dataset_meta.get("mask_values")):
            record["mask"] = self._save_as_trained_on(result, checked_values(values), name)
        return record | {
            "areas": [{**self.labelled(k), "pixels": n} for k, n in enumerate(pixels) if n]
        }

    def _save_as_trained_on(self, result: np.ndarray, values: list[Any], name: str) -> Any:
        """In the numbers or colours of the training masks, with a legend beside it."""
        assert self.outputs
        if not self._has_legend:
            claimed = self.outputs.claim(f"{PREDICTED_MASKS}/{legend_name(values)}")
            with self.outputs.writing(claimed) as scratch:
                write_legend(scratch, self.classes, values)
            self._has_legend = True
        if isinstance(values[0], int):
            has_palette = self.model.dataset_meta.get("has_own_palette")
            image = indexed_picture(
                result, values, self.palette(len(values)) if has_palette else None
            )
        else:
            image = Image.fromarray(np.array(values, np.uint8)[result])
        return self.save(image, f"{PREDICTED_MASKS}/{name}.png")

    def draw(self, image: np.ndarray, result: np.ndarray) -> np.ndarray:
        return image // 2 + self.palette(max(self.model.num_classes, 2))[result] // 2


def _resized_argmax(logits: Tensor, size: tuple[int, int], align_corners: bool) -> Tensor:
    """(C, h, w) -> the int16 (H, W) best class after a bilinear resize, one class at a time."""
    best = logits.new_full(size, -torch.inf)
    labels = torch.zeros_like(best, dtype=torch.int16)
    for label, plane in enumerate(logits):
        plane = F.interpolate(plane[None, None], size, mode="bilinear", align_corners=align_corners)
        labels.masked_fill_(plane[0, 0] > best, label)
        torch.maximum(best, plane[0, 0], out=best)
    return labels
