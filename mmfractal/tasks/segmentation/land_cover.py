"""A segmentation model on scenes. Each tile passes through its test pipeline, as a photo would."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mmfractal.checkpoints.vmamba_tensors import NORMALISATION
from mmfractal.errors import UserError, listing
from mmfractal.io.depth import check_depth, levels_of
from mmfractal.io.rasters import Raster, has_bands
from mmfractal.io.scenes import sample_pixels
from mmfractal.tasks.outputs import Record
from mmfractal.tasks.predictor import PICTURES, Predictor
from mmfractal.tasks.scenes.bands import RESCALE, check_scale
from mmfractal.tasks.scenes.dates import Dates
from mmfractal.tasks.scenes.layers import Layers
from mmfractal.tasks.scenes.options import SceneOptions, imagery_of
from mmfractal.tasks.scenes.predictor import ScenePredictor
from mmfractal.tasks.scenes.tiling import (
    LARGEST_TILE,
    SMALLEST_TILE,
    Piece,
    Tiling,
    blended,
    panel_width,
    scored,
)

CLASS_MAPS = "class_maps"
_USUAL_TILE, _LONGEST_WHOLE = 512, 1024
_MOST_SCORES = 2**29  # of a photo that is run whole


class LandCoverPredictor(ScenePredictor):
    """Tiles take the pipeline of ``photos``. Unless it ``is_tiled``, an image is run whole."""

    def __init__(
        self, photos: Predictor, loader: "TileLoader", options: SceneOptions, is_tiled: bool
    ) -> None:
        super().__init__(photos.model, options, loader.takes_colours)
        self.photos, self.loader, self.is_tiled = photos, loader, is_tiled

    def check(self, dates: Dates, causes: list[str]) -> None:
        scene = dates.stored[0]
        is_named = has_bands(scene.band_names, self.reading.band_names)
        self.loader.check(scene, bool(self.reading.bands) or (is_named and scene.is_folder))
        self.loader.check_values(
            dates.last, causes, (scene.dtype, imagery_of(self.model).get("dtype"))
        )

    def layers(self, scene: Raster) -> Layers:
        return _ClassLayers(scene, self.options, self.photos)

    def pieces(self, dates: Dates) -> Iterator[Piece]:
        scene = dates.last
        channels, size = self.model.out_channels, (scene.height, scene.width)
        if self.is_tiled or self.options.tile:
            tile = self.options.tile or self._usual_tile(max(size))
            tiling = Tiling(
                tile, tile // 4 if self.options.overlap is None else self.options.overlap
            )
            # The pipeline would enlarge the tiles of a narrow strip.
            side = tile if max(size) > tile and self._resizes_to else 0
            panel = panel_width(tiling, channels)
            return blended(
                scene, scene.read, lambda v: self._score(v, scene, side), channels, tiling, panel
            )
        if channels * scene.height * scene.width > _MOST_SCORES:
            raise UserError(
                f"{scene.name} is {scene.width}x{scene.height} pixels, too many to hold the scores "
                f"of {channels} classes for. Add --tile."
            )
        scores = scored(scene.read(), lambda values: self._score(values, scene, 0), channels)
        return iter([(slice(0, scene.height), slice(0, scene.width), scores.numpy())])

    @cached_property
    def _resizes_to(self) -> int | None:
        """The shorter side that the pipeline gives every image, if it has a fixed one."""
        steps = (
            step for step in self.photos.pipeline.transforms if "Resize" in type(step).__name__
        )
        return next((int(np.min(s.scale)) for s in steps if getattr(s, "scale", None)), None)

    def _usual_tile(self, longest: int) -> int:
        """A model that resizes sees ground as in training if a tile is as large as those images."""
        if isinstance(tile := imagery_of(self.model).get("tile"), int):  # its scored windows'
            return min(tile, LARGEST_TILE)
        side = imagery_of(self.model).get("side")
        if not (self._resizes_to and isinstance(side, int)):
            side = _LONGEST_WHOLE if longest <= _LONGEST_WHOLE else self._resizes_to or _USUAL_TILE
        return min(max(side, SMALLEST_TILE), LARGEST_TILE)

    def _score(self, values: np.ndarray, scene: Raster, side: int) -> Tensor:
        """(h, w, bands), padded to at least ``side`` -> (channels, h, w)."""
        height, width = values.shape[:2]
        padding = (0, max(side - height, 0)), (0, max(side - width, 0)), (0, 0)
        image = np.pad(self.loader.image(values, scene), padding, "symmetric")
        with torch.inference_mode():
            result = self.model.test_step(self.photos.batch_of(image))[0]
        return result.seg_logits.data[:, :height, :width]


class TileLoader:
    """Makes of a tile what the pipeline's loading step would have made of a file.

    A loading step of scenes has ``reads_scenes = True``, and gives floats in the file's order.
    """

    def __init__(self, predictor: Predictor) -> None:
        loader, model = predictor.pipeline.transforms[0], predictor.model
        kind = getattr(loader, "color_type", None)
        self.is_scene_loader = getattr(loader, "reads_scenes", False)
        self.takes_photos = kind == "color" or str(kind).startswith("grayscale")
        self.takes_scenes = self.is_scene_loader or self.takes_photos or kind == "unchanged"
        self.bands = 3 if self.takes_photos else getattr(model.backbone, "in_channels", 3)
        self._range = predictor.image_range
        # OpenCV, and mmcv's wrapper of Pillow, put blue first.
        is_bgr = self.takes_photos or (kind and loader.imdecode_backend != "tifffile")
        self._order = list(range(self.bands))
        if is_bgr and self.bands in (3, 4):
            self._order[:3] = 2, 1, 0
        self._mean, self._std = _statistics(model.data_preprocessor, self.bands)
        # Of scenes, only 8-bit colour ones take the statistics of photos.
        mean = getattr(model.data_preprocessor, "band_mean", None)
        self.takes_colours = self.takes_photos or mean == list(NORMALISATION["mean"])

    def check(self, scene: Raster, are_chosen: bool) -> None:
        # As in training, a grey picture is repeated, and a fourth band is left out.
        fitting = (1, 3, 4)[: 2 if are_chosen else 3] if self.takes_photos else (self.bands,)
        is_unordered = self.takes_photos and scene.is_folder and not are_chosen
        if scene.bands not in fitting or is_unordered:
            names = f" ({listing(scene.band_names, 20)})" * bool(scene.band_names)
            wanted = "red, green and blue" if self.takes_photos else self.bands
            raise UserError(
                f"{scene.name} has {scene.bands} bands{names}, but the model takes {wanted}. "
                f"Choose them, in that order, with --bands."
            )

    def check_values(self, scene: Raster, causes: list[str], dtypes: tuple[Any, Any]) -> None:
        if self.takes_photos and scene.dtype != np.uint8:
            check_depth(scene.name, sample_pixels(scene)[:, :3], scene.dtype, self._range)
        elif not self.takes_photos and self._mean is not None:
            expected = SimpleNamespace(band_mean=self._mean, band_std=self._std)
            check_scale(
                sample_pixels(scene), scene.name, expected, " ".join([RESCALE, *causes]), dtypes
            )

    def image(self, values: np.ndarray, scene: Raster) -> np.ndarray:
        """(h, w, bands) with NaN -> (h, w, the model's bands), with the mean for no data."""
        if self.takes_photos:
            values = values[..., :3] if scene.bands > 1 else values.repeat(3, 2)
            values = values if scene.dtype == np.uint8 else levels_of(values, self._range)
        values = values[..., self._order]
        values = np.where(np.isnan(values), 0 if self._mean is None else self._mean, values)
        is_8_bit = self.takes_photos or (scene.dtype == np.uint8 and not self.is_scene_loader)
        return values.round().astype(np.uint8) if is_8_bit else values.astype(np.float32)


def _statistics(preprocessor: Any, bands: int) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The mean and std of each band, in the order that ``preprocessor`` is given them."""
    if not isinstance(getattr(preprocessor, "mean", None), Tensor):
        return None, None
    step = -1 if getattr(preprocessor, "channel_conversion", False) and bands == 3 else 1
    mean, std = (
        np.resize(row.flatten().float().cpu().numpy(), bands)[::step]
        for row in (preprocessor.mean, preprocessor.std)
    )
    return mean, std


class _ClassLayers(Layers):
    key, folder, picture_folder = "class_map", CLASS_MAPS, PICTURES

    def __init__(self, scene: Raster, options: SceneOptions, predictor: Predictor) -> None:
        super().__init__(scene, options)
        count, head = max(predictor.model.num_classes, 2), predictor.model.decode_head
        self.no_data = 255 if count < 256 else 65535
        self.colours = self._palette = predictor.palette(count)
        self.regions = {label: predictor.labelled(label) for label in range(count)}
        self.score_names = [str(entry["class"]) for entry in self.regions.values()]
        self._threshold = self.options.threshold
        if predictor.model.out_channels == 1 and self._threshold is None:
            self._threshold = head.threshold

    def labels(self, scores: np.ndarray) -> np.ndarray:
        absent = np.isnan(scores[0])
        if self._threshold is not None and len(scores) <= 2:
            labels = self.probabilities(scores)[1] > self._threshold
        else:
            labels = scores.argmax(0)
            if self._threshold is not None:
                absent |= self.probabilities(scores).max(0) < self._threshold
        return np.where(absent, self.no_data, labels)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        if len(scores) == 1:  # the toolbox has applied the sigmoid
            return np.concatenate([1 - scores, scores])
        return torch.from_numpy(scores).softmax(0).numpy()

    def summary(self, counts: np.ndarray) -> Record:
        areas = [{**e, "pixels": int(counts[k])} for k, e in self.regions.items() if counts[k]]
        if side := self.scene.grid and self.scene.grid.resolution:
            areas = [area | {"area_m2": float(f"{area['pixels'] * side**2:.7g}")} for area in areas]
        return {"areas": areas, "no_data_pixels": int(counts[self.no_data])}

    def as_png(self, labels: np.ndarray) -> Image.Image:
        count = max(len(self._palette), int(labels.max()) + 1)  # with the number of no data
        colours = np.pad(self._palette, ((0, count - len(self._palette)), (0, 0)))
        return indexed_picture(labels, range(count), colours)

    def draw(self, picture: np.ndarray, labels: np.ndarray) -> np.ndarray:
        painted = picture // 2 + self._palette.take(labels, axis=0, mode="clip") // 2
        return np.where((labels == self.no_data)[..., None], picture, painted)


def indexed_picture(
    labels: np.ndarray, numbers: Sequence[int], colours: np.ndarray | None
) -> Image.Image:
    """(H, W) labels as their ``numbers``, in a palette of their (n, 3) ``colours`` if it can be."""
    is_8_bit = max(numbers) < 256
    image = Image.fromarray(np.array(numbers, np.uint8 if is_8_bit else np.uint16)[labels])
    # A grey palette would make the file read as its grey levels, not its class numbers.
    if is_8_bit and colours is not None and (colours != colours[:, :1]).any():
        palette = np.zeros((max(numbers) + 1, 3), np.uint8)
        palette[list(numbers)] = colours
        image.putpalette(palette.tobytes())
    return image
