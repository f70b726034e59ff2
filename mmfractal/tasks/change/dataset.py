"""Pairs of images with a mask of what changed between them."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from mmengine.logging import print_log

from mmfractal.data.sample_list import SampleList
from mmfractal.data.splits import HoldOut
from mmfractal.errors import UserError
from mmfractal.io.binary_masks import read_mask
from mmfractal.io.class_maps import IGNORED
from mmfractal.io.filler import undeclared_filler
from mmfractal.io.lists import list_of, listed_stems
from mmfractal.io.rasters import Band, Raster
from mmfractal.io.samples import Sample
from mmfractal.io.scenes import Reading, Units, no_data, sample_pixels
from mmfractal.io.split_lists import Names
from mmfractal.registry import DATASETS
from mmfractal.tasks.scenes.bands import Scale
from mmfractal.tasks.scenes.dates import Dates, check_same_place, open_dates
from mmfractal.tasks.scenes.imagery import ImageryDataset
from mmfractal.utils.config_tree import SPLITS
from mmfractal.utils.limits import MAX_LABELLED_VALUES

from .layouts import every_pair, find_pairs

_PAIRS_SAMPLED = 16


def open_sample(sample: Mapping[str, Any]) -> AbstractContextManager[Dates]:
    reading = Reading(**sample.get("reading", {}))
    return open_dates((sample["before_path"], sample["img_path"]), reading)


def load_labelled_pair(sample: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """float32 (H, W, 2 * bands), and uint8 (H, W) labels that ignore where there is no data."""
    with open_sample(sample) as pair:
        return _read_labelled(pair, sample)


def _read_labelled(pair: Dates, sample: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    image = pair.last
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
class ChangeDataset(ImageryDataset):
    """One split of ``data_root``, in any layout of docs/scenes.md.

    Args:
        split: the folder or list to read. It also labels the metrics.
        ann_file: a list of the split's names, relative to ``data_root``. By default
            ``list/<split>.txt`` or ``<split>_set.txt``, if there is one.
        names: the pairs to use instead, from any split.
        folders: of the earlier date, the later date and the masks, if they have unusual names.
        ignore_255: masks hold 0 and 1, and 255 for pixels to ignore.
        official_size: the name of the data set and the number of pairs in its split. Another
            number is warned of.
        bands, no_data, units: how the images are read, as in ``Reading``.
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
        *,
        hold_out_by: HoldOut = "groups",
        **options: Any,
    ) -> None:
        self._hold_out_by = hold_out_by
        self.split, self._folders, self._list_file = split, folders, ann_file
        self.names, self.ignore_255, self.official_size = names, ignore_255, official_size
        super().__init__(bands, no_data, units, None, data_root=str(data_root), **options)

    def _pairs(self) -> list[Sample]:
        root, rule = Path(self.data_root).expanduser(), self._hold_out_by
        listed = root / self._list_file if self._list_file else None
        if self.split not in SPLITS and root.is_dir():  # a folder or a list of that name
            listed = listed or list_of(root, self.split)
            root = root / self.split if (root / self.split).is_dir() else root
        if self.names is not None or listed:
            names = listed_stems(listed) if self.names is None and listed else self.names
            if not names:
                raise UserError(f"{listed or 'names'} lists no pairs.")
            pairs = Names(every_pair(root, self._folders)[0])
            source = "The data set's `names`" if self.names else listed
            found = SampleList(root, "pairs", pairs.listed(names, "train", source, self.split))
            return found.select("train", "nothing")
        found = find_pairs(root, self._folders, rule == "files")
        if self.split in SPLITS:
            found.attach(self, found.serving(self.split), rule)
            return found.select(self.split, rule)
        if root == Path(self.data_root).expanduser():
            raise UserError(f"{root} has no folder {self.split}, and no list/{self.split}.txt.")
        return [pair for split in found.splits for pair in found.select(split, "nothing")]

    def load_data_list(self) -> list[dict[str, Any]]:
        pairs = self._pairs()
        self._metainfo["split"] = self.split  # held-out pairs must not pass for a test split
        if self.official_size and len(pairs) != self.official_size[1]:
            title, count = self.official_size
            _warn(
                f"The {self.split} split of {title} has {count} pairs, but {self.data_root} has "
                f"{len(pairs)}, so results will not compare with published ones. (LEVIR-CD+ has "
                f"985 pairs in all, 637 + 348; LEVIR-CD has 637, 445 + 64 + 128.)"
            )
        self.choose_units(tuple(map(Path, pair.images)) for pair in pairs[:_PAIRS_SAMPLED])
        reading = asdict(self.reading)
        return [
            {
                "name": pair.name,
                "before_path": pair.images[0],
                "img_path": pair.images[1],
                "seg_map_path": pair.label,
                "group": pair.group,
                "ignore_255": self.ignore_255,
                "reading": reading,
            }
            for pair in pairs
        ]

    def check_sample(self, sample: Mapping[str, Any]) -> set[int]:
        """For the runner's preflight. Returns the classes in the mask."""
        with open_sample(sample) as pair:
            _, labels = _read_labelled(pair, sample)
            first = self._first_scale
            for date in pair.rasters:
                is_other = (date.bands, date.dtype) != (first.bands, first.dtype)
                if is_other and (fault := _scale(date).mismatch(first)):
                    raise UserError(fault)
        return {label for label in (0, 1) if (labels == label).any()}

    def read_sample(self, sample: Mapping[str, Any]) -> tuple[list[np.ndarray], np.ndarray]:
        """For ``check-data``: both dates, and the mask."""
        values, labels = load_labelled_pair(sample)
        return np.split(values, 2, axis=2), labels

    @cached_property
    def _first_scale(self) -> Scale:
        """The first that can be read, so that a damaged one is not blamed on every pair."""
        for index in range(len(self)):
            with suppress(UserError), open_sample(self.get_data_info(index)) as pair:
                return _scale(pair.first)
        raise UserError(f"No pair of {self.data_root} can be read.")

    def check_split(self, role: str, labels: set[int], model: Any) -> None:
        """For the runner's preflight, with the classes in all masks of the loader ``role``."""
        if 1 not in labels:
            cause = " With ignore_255=True, only 1 means changed." if self.ignore_255 else ""
            message = f"No mask of the {self.split} split of {self.data_root} has a changed pixel"
            if role == "train":
                raise UserError(f"{message}, so there is nothing to learn.{cause}")
            _warn(f"{message}, so its IoU and F1 will be 0.{cause}")
        pairs, _, fillers = self._sampled()
        for filler in fillers[:1]:
            _warn(filler)
        for notes in [pair.notes for pair in pairs if pair.notes][:1]:
            print_log(f"{' '.join(notes)} Other such pairs are not named.", logger="current")
        self.check_model(model, str(pairs[0]), fillers)

    def sample_values(self) -> tuple[list[np.ndarray], np.dtype, float]:
        pairs, values, _ = self._sampled()
        first, area = pairs[0].last, np.mean([p.last.height * p.last.width for p in pairs])
        return (
            [v for v in values if v.shape[1] == first.bands],
            first.dtype,
            float(area) * len(self),
        )

    def _sampled(self) -> tuple[list[Dates], list[np.ndarray], list[str]]:
        """Evenly spaced pairs, closed; (n, bands) pixels of each of their dates; any fillers."""
        pairs, samples, fillers = [], [], list[str]()
        for index in np.unique(np.linspace(0, len(self) - 1, _PAIRS_SAMPLED).astype(int)):
            info = self.get_data_info(index)
            # A faulty pair is named with all the others, when every file is checked.
            with suppress(UserError), open_sample(info) as pair:
                fillers += filter(None, map(undeclared_filler, pair.stored))
                samples += [sample_pixels(date) for date in pair.rasters]
                pairs.append(pair)
        if not pairs:
            self.check_sample(info)
        return pairs, samples, fillers


def _scale(image: Raster) -> Scale:
    return Scale.of(image.name, image.bands, image.dtype, sample_pixels(image))


def _warn(message: str) -> None:
    print_log(message, logger="current", level=logging.WARNING)
