"""Pairs of images with a mask of what changed between them."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, replace
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar

import numpy as np
from mmengine.dataset import BaseDataset
from mmengine.logging import print_log

from mmfractal.errors import UserError
from mmfractal.io.binary_masks import read_mask
from mmfractal.io.class_maps import IGNORED
from mmfractal.io.rasters import Band, Raster
from mmfractal.io.scenes import Reading, Units, no_data, sample_pixels, undeclared_filler
from mmfractal.registry import DATASETS
from mmfractal.utils.limits import MAX_LABELLED_VALUES

from .layouts import Layout
from .pairs import Pair, band_statistics, check_fit, check_same_place, open_pair

_PAIRS_SAMPLED = 16
_SCALES_APART = 4


def open_sample(sample: Mapping[str, Any]) -> AbstractContextManager[Pair]:
    reading = Reading(**sample.get("reading", {}))
    return open_pair(sample["before_path"], sample["img_path"], reading)


def load_labelled_pair(sample: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """float32 (H, W, 2 * bands), and uint8 (H, W) labels that ignore where there is no data."""
    with open_sample(sample) as pair:
        return _read_labelled(pair, sample)


def _read_labelled(pair: Pair, sample: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    image = pair.after
    if image.height * image.width * image.bands > MAX_LABELLED_VALUES:
        raise UserError(
            f"{pair} are {image.width}x{image.height} pixels of {image.bands} bands. A "
            f"labelled image may hold {MAX_LABELLED_VALUES:,} values: cut them into tiles, or "
            f"read them by window with --cfg-options scenes=True."
        )
    mask = read_mask(sample["seg_map_path"])
    if (size := mask.values.shape[:2]) != (image.height, image.width):
        raise UserError(
            f"{pair} are {image.width}x{image.height} pixels, but their mask {mask.path} is "
            f"{size[1]}x{size[0]}."
        )
    if mask.georeference and image.georeference:
        check_same_place(image, mask.georeference, str(mask.path))
    values, labels = pair.read(), mask.labels(sample["ignore_255"])
    labels[no_data(values)] = IGNORED
    return values, labels


@DATASETS.register_module()
class ChangeDataset(BaseDataset):
    """One split of ``data_root``, in any layout of docs/change_detection.md.

    Args:
        split: the folder or list to read. It also labels the metrics.
        ann_file: a list of the split's names, relative to ``data_root``. By default
            ``list/<split>.txt`` or ``<split>_set.txt``, if there is one.
        names: the pairs to use instead, from any split.
        folders: of the earlier date, the later date and the masks, if they have unusual names.
        ignore_255: masks hold 0 and 1, and 255 for pixels to ignore.
        official_size: the name of the data set and the number of pairs in its split. Another
            number is warned of.
        bands, no_data, units: how the images are read, as in ``Reading``. By default, ``units``
            are the first pair's.
    """

    METAINFO: ClassVar = {
        "classes": ("unchanged", "changed"),
        "palette": [[0, 0, 0], [255, 255, 255]],
    }

    def __init__(
        self,
        data_root: str,
        split: str = "train",
        ann_file: str | None = None,
        names: Sequence[str] | None = None,
        folders: Sequence[str] | None = None,
        ignore_255: bool = False,
        official_size: tuple[str, int] | None = None,
        bands: Sequence[Band] | None = None,
        no_data: float | None = None,
        units: Units | None = None,
        **options: Any,
    ) -> None:
        self.reading, self._has_units = (
            Reading(bands or (), no_data, units or {}),
            units is not None,
        )
        self.layout, self.split, self.list_file = Layout(data_root, folders), split, ann_file
        self.names, self.ignore_255, self.official_size = names, ignore_255, official_size
        options.setdefault("serialize_data", False)  # it collects garbage, which takes a second
        if names is None and not ann_file and self.layout.is_unsplit() and split == "test":
            self.split = "val"  # the held-out pairs, which must not pass for a test split
        super().__init__(data_root=str(self.layout.root), **options)
        self._metainfo["split"] = self.split

    def load_data_list(self) -> list[dict[str, Any]]:
        if self.names is None:
            pairs = self.layout.split(self.split, self.list_file)
        else:
            pairs = self.layout.named(self.names, self.split)
        if self.official_size and len(pairs) != self.official_size[1]:
            title, count = self.official_size
            _warn(
                f"The {self.split} split of {title} has {count} pairs, but {self.data_root} has "
                f"{len(pairs)}, so results will not compare with published ones. (LEVIR-CD+ has "
                f"985 pairs in all, 637 + 348; LEVIR-CD has 637, 445 + 64 + 128.)"
            )
        for before, after, _ in () if self._has_units else islice(pairs.values(), _PAIRS_SAMPLED):
            with suppress(UserError), open_pair(before, after, self.reading) as pair:
                self.reading = replace(self.reading, units=pair.units)
                break
        reading = asdict(self.reading)
        return [
            {
                "name": name,
                "before_path": str(before),
                "img_path": str(after),
                "seg_map_path": str(mask),
                "ignore_255": self.ignore_255,
                "reading": reading,
            }
            for name, (before, after, mask) in pairs.items()
        ]

    def check_sample(self, sample: Mapping[str, Any]) -> set[int]:
        """For the runner's preflight. Returns the classes in the mask."""
        with open_sample(sample) as pair:
            _, labels = _read_labelled(pair, sample)
            for date in (pair.before, pair.after):
                self._check_like_first(date)
        return {label for label in (0, 1) if (labels == label).any()}

    def read_sample(self, sample: Mapping[str, Any]) -> tuple[list[np.ndarray], np.ndarray]:
        """For ``check-data``: both dates, and the mask."""
        values, labels = load_labelled_pair(sample)
        return np.split(values, 2, axis=2), labels

    @cached_property
    def _first_image(self) -> tuple[str, int, np.dtype, float]:
        """The first that can be read, so that a damaged one is not blamed on every pair."""
        for index in range(len(self)):
            with suppress(UserError), open_sample(self.get_data_info(index)) as pair:
                return pair.before.name, pair.before.bands, pair.before.dtype, _peak(pair.before)
        raise UserError(f"No pair of {self.data_root} can be read.")

    def _check_like_first(self, image: Raster) -> None:
        """One 16-bit file among 8-bit ones would hide in the statistics of the split."""
        name, bands, dtype, peak = self._first_image
        peaks = sorted((peak, _peak(image))) if image.dtype != dtype else (0, 0)
        if image.bands != bands or 0 < peaks[0] * _SCALES_APART < peaks[1]:
            raise UserError(
                f"{image.name} has {image.bands} bands of {image.dtype}, but {name} has "
                f"{bands} of {dtype}. Give all images the same bands and scale."
            )

    def check_split(self, role: str, labels: set[int], model: Any) -> None:
        """For the runner's preflight, with the classes in all masks of the loader ``role``."""
        if 1 not in labels:
            cause = " With ignore_255=True, only 1 means changed." if self.ignore_255 else ""
            message = f"No mask of the {self.split} split of {self.data_root} has a changed pixel"
            if role == "train":
                raise UserError(f"{message}, so there is nothing to learn.{cause}")
            _warn(f"{message}, so its IoU and F1 will be 0.{cause}")
        if hasattr(model, "bands") and hasattr(model.data_preprocessor, "band_mean"):
            self._check_fit(model)

    def measure(self) -> dict[str, Any]:
        """The ``bands``, their ``mean`` and ``std``, and the mean ``pixels`` of some pairs."""
        pairs, samples, _ = self._sampled()
        first, pixels = pairs[0].after, np.mean([p.after.height * p.after.width for p in pairs])
        return band_statistics(p for p in samples if p.shape[1] == first.bands) | {
            "bands": first.bands,
            "pixels": float(pixels),
            "is_photo": first.bands == 3 and first.dtype == np.uint8,
        }

    def _sampled(self) -> tuple[list[Pair], list[np.ndarray], list[str]]:
        """Evenly spaced pairs, closed; (n, bands) pixels of each of their dates; any fillers."""
        pairs, samples, fillers = [], [], list[str]()
        for index in np.unique(np.linspace(0, len(self) - 1, _PAIRS_SAMPLED).astype(int)):
            info = self.get_data_info(index)
            # A faulty pair is named with all the others, when every file is checked.
            with suppress(UserError), open_sample(info) as pair:
                fillers += filter(None, map(undeclared_filler, pair.stored))
                samples += [sample_pixels(date) for date in (pair.before, pair.after)]
                pairs.append(pair)
        if not pairs:
            self.check_sample(info)
        return pairs, samples, fillers

    def _check_fit(self, model: Any) -> None:
        pairs, samples, fillers = self._sampled()
        pair = pairs[-1]
        for filler in fillers[:1]:
            _warn(filler)
        for notes in [pair.notes for pair in pairs if pair.notes][:1]:
            print_log(f"{' '.join(notes)} Other such pairs are not named.", logger="current")
        alike = [pixels for pixels in samples if pixels.shape[1] == pair.after.bands]
        check_fit(alike, str(pair), self.split, model.bands, model.data_preprocessor, fillers)


def _peak(image: Raster) -> float:
    return float(np.nanmax(np.abs(sample_pixels(image)), initial=0))


def _warn(message: str) -> None:
    print_log(message, logger="current", level=logging.WARNING)
