"""Whole scenes, with polygons or a raster of their classes."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any
from unicodedata import normalize

import numpy as np
from matplotlib import colormaps

from mmfractal.data.class_table import ClassTable, distinct
from mmfractal.data.label_values import legend_values
from mmfractal.errors import UserError, collecting_faults, listing
from mmfractal.io.class_maps import IGNORED, StoredMask
from mmfractal.io.label_maps import colour_name
from mmfractal.io.legends import IGNORED_NAMES, Legend, find_legend
from mmfractal.io.polygons import as_text, is_vector_file
from mmfractal.registry import DATASETS
from mmfractal.tasks.scenes.dataset import SceneDataset
from mmfractal.tasks.scenes.labelled import COVERED, Labelling
from mmfractal.tasks.scenes.layouts import (
    Names,
    SceneFiles,
)
from mmfractal.tasks.scenes.statistics import SceneStatistics, measure_scenes
from mmfractal.utils.config_tree import SPLITS

from .classes import default_names, find_classes

#: The names of the images' folder or file, and then of the labels'.
LAND_COVER_NAMES: Names = (
    *product(("images", "image"), ("masks", "mask", "labels", "label", "annotations")),
    ("img_dir", "ann_dir"),
)
_BACKGROUND, _OTHERS = "background", "others"


@DATASETS.register_module()
class LandCoverScenes(SceneDataset):
    """Without ``metainfo.classes``, its classes are the values that its labels hold.

    Args:
        attribute: the one that holds a polygon's class. With False, all are of one class.
        layer: of a GeoPackage that has several.
        background: the class of ground without a label. By default such ground is ignored,
            unless the polygons have only one class. With False, it always is.
        mask_values: the value that stands for each class in the files. By default its name.
        ignore_values: those of pixels that have no class.
        reduce_zero_label: 0 is one of those.
        legend: whether a file beside the labels, or above them, names the classes.
    """

    folder_names = LAND_COVER_NAMES

    def __init__(
        self,
        data_root: str,
        attribute: str | bool = "class",
        layer: str | None = None,
        background: str | int | None = None,
        mask_values: Sequence[Any] | None = None,
        ignore_values: Sequence[Any] | None = None,
        metainfo: dict[str, Any] | None = None,
        reduce_zero_label: bool = False,
        legend: bool = True,
        **options: Any,
    ) -> None:
        meta = {key: value for key, value in (metainfo or {}).items() if value is not None}
        self.mask_values, self.ignore_values = _spelt(mask_values), _spelt(ignore_values)
        if reduce_zero_label:
            self.ignore_values = [*(self.ignore_values or ()), "0"]
        self._ignored, self._follows_legend = ClassTable(self.ignore_values or ()), legend
        name = str(attribute) if attribute else None
        self._may_add_background, self._names_of = background is None, dict[str, str]()
        open_ground = None if background is False else as_text(background) or None
        labelling = Labelling(False, name, layer, open_ground)
        super().__init__(data_root, labelling, metainfo=meta, **options)

    def labelling_for(self, scenes: Sequence[SceneFiles]) -> Labelling:
        """Labels of one class get the rest of the ground as a second."""
        if not self._may_add_background:
            return self.labelling
        files, name = {each.labels for each in scenes}, _BACKGROUND
        values = set[str]()
        if all(map(is_vector_file, files)):
            with suppress(UserError):  # the census names it
                values = {value for file in files for value in self.labelling.polygons(file)[1]}
        elif rasters := [stats for stats in self._measured(scenes) if stats.no_data is not None]:
            # Rasterisers often declare one of two classes as no data.
            values, name = {v for stats in rasters for v in stats.counts}, str(rasters[0].no_data)
        has_room = not self.mask_values or name in self.mask_values
        if has_room and len(distinct(v for v in values if not self._is_ignored(v))) == 1:
            return replace(self.labelling, background=name)
        return self.labelling

    def _measured(self, scenes: Sequence[SceneFiles]) -> list[SceneStatistics]:
        outcomes = measure_scenes(scenes, self.reading, self.labelling)
        return [each for each in outcomes if isinstance(each, SceneStatistics)]

    def _is_ignored(self, value: str) -> bool:
        name = self._names_of.get(value, value)
        return self._ignored[value] >= 0 or name.lower() in IGNORED_NAMES

    def labels_of(self, all_stats: Sequence[SceneStatistics]) -> list[dict[str, int]]:
        path = all_stats[0].scene.files.labels
        legend = find_legend(path.parent, self.layout.root) if self._follows_legend else None
        names = self._names_of = self._names_in(legend, all_stats)
        values = self.mask_values = self.mask_values or self._find_values(all_stats)
        usual = [names.get(value, value) for value in values]
        is_mask = not (names or is_vector_file(path))
        if is_mask and len(values) == 2 and values[0] == "0":
            usual = default_names([0, 1])
        classes = self._metainfo.setdefault("classes", usual)
        if not len(values) == len(set(values)) == len(classes):
            raise UserError(
                f"The classes are {listing(classes, 20)}, but the labels of {self.data_root} hold "
                f"{listing(values, 20)}. Give recipe.mask_values one value for each class."
            )
        self._metainfo.setdefault("palette", _palette(values, all_stats))
        table = ClassTable(values)
        return [self._labels_in(stats, table, values) for stats in all_stats]

    def _labels_in(
        self, stats: SceneStatistics, table: ClassTable, values: Sequence[str]
    ) -> dict[str, int]:
        path, labels = stats.scene.files.labels, {}
        is_of_colours = any(value.startswith("rgb(") for value in values)
        for value in stats.counts:
            colour = colour_name(stats.colours[value]) if value in stats.colours else value
            # Release 0.2.0 read a Shapefile without its .cpg as Latin-1.
            spellings = [colour if is_of_colours else value, value.encode().decode("latin-1")]
            spellings += [colour] * (colour == "255")  # the 1 of a 1-bit file
            label = next((table[each] for each in spellings if table[each] >= 0), -1)
            is_blank = value == str(IGNORED) and not is_vector_file(path)
            if label < 0 and (is_blank or self._is_ignored(value) or self._is_ignored(colour)):
                label = IGNORED
            labels[value] = len(values) - 1 if label < 0 and values[-1] == _OTHERS else label
        if unknown := sorted(value for value, label in labels.items() if label < 0):
            raise UserError(
                f"{path} holds {listing(unknown)}, outside the classes {listing(values, 20)}. "
                f"Correct it, or add that to recipe.ignore_values."
            )
        return labels

    def _find_values(self, all_stats: Sequence[SceneStatistics]) -> list[str]:
        path, first = all_stats[0].scene.files.labels, self.labelling.background
        held = {normalize("NFC", value) for stats in all_stats for value in stats.counts}
        found = distinct(value for value in sorted(held) if not self._is_ignored(value))
        found.sort(key=lambda v: (v != first, int(v) if v.isdecimal() else np.inf, v))
        named = list(map(as_text, self._metainfo.get("classes") or ()))
        table = ClassTable(named)
        if named and all(table[value] >= 0 for value in found):
            return named
        if not any(is_vector_file(stats.scene.files.labels) for stats in all_stats):
            own = [v for v in self._names_of if not self._is_ignored(v)]
            found = own or self._as_for_photos(all_stats) or found
            found = distinct([first, *found]) if first in held and first not in found else found
        if not 2 <= len(found) <= IGNORED:
            raise UserError(
                f"The labels, such as {path}, hold {listing(found) or 'no class'}, and a model "
                f"needs 2 to {IGNORED} classes. To make a class of the ground without a label, add "
                f"--cfg-options scenes.background=NAME."
            )
        for label, value in enumerate(found[: len(named)]):
            if table[value] not in (-1, label) and not value.isdecimal():
                raise UserError(
                    f"The classes are {listing(named, 20)}, but the labels, such as {path}, hold "
                    f"{listing(found, 20)}. Spell them alike, or give recipe.mask_values the "
                    f"value of each class."
                )
        return found

    def _as_for_photos(self, own: Sequence[SceneStatistics]) -> list[str]:
        """The classes in the rasters of all splits. Empty if they hold only one value."""
        others = []
        for split in self.layout.splits.keys() & set(SPLITS):
            with collecting_faults(), suppress(UserError):  # that split names it
                others += self._measured(self.layout.scenes(split)[0])
        masks = {stats.scene.files.labels: stats for stats in (*others, *own)}
        stored = {
            path: _as_mask(stats) for path, stats in masks.items() if not is_vector_file(path)
        }
        if len({*np.concatenate([m.colour_keys().ravel() for m in stored.values()])}) < 2:
            return []
        given = self.ignore_values
        ignored = None if given is None else [v for v in map(_as_value, given) if v is not None]
        found = find_classes(sorted(stored), ignored, read=stored.__getitem__)
        return _spelt(found["mask_values"]) or []

    def _names_in(
        self, legend: Legend | None, all_stats: Sequence[SceneStatistics]
    ) -> dict[str, str]:
        """The name of each value, in the order of the classes."""
        paths = [stats.scene.files.labels for stats in all_stats]
        if is_vector_file(paths[0]) and not self.labelling.attribute:
            return {COVERED: "foreground"}
        if legend is None:
            return {}
        # legend_values cannot look into all that GDAL reads.
        ways = [legend_values(legend, paths), *list(zip(*legend.entries, strict=True))[1:]]
        held = {v for s in all_stats for v in (*s.counts, *map(colour_name, s.colours.values()))}
        spelt = max((_spelt(way) or [] for way in ways), key=lambda way: len(held & {*way}))
        return {value: entry.name for value, entry in zip(spelt, legend.entries, strict=True)}

    def measure(self) -> dict[str, Any]:
        classes = list(self._metainfo["classes"])
        return super().measure() | {
            "classes": classes,
            "class_count": len(classes),
            "mask_values": self.mask_values,
            "palette": self._metainfo["palette"],
        }

    def imagery(self) -> dict[str, Any]:
        found = super().imagery()
        background = self.labelling.background or False
        # A split that lacks a class would otherwise number the rest in its own way.
        found["scenes"] |= {"background": background, "mask_values": self.mask_values}
        return found | {"tile": self.window}


def _spelt(values: Any) -> list[str] | None:
    if values is None:
        return None
    values = values if isinstance(values, list | tuple) else [values]
    return [colour_name(v) if isinstance(v, list | tuple) else as_text(v) for v in values]


def _as_value(text: str) -> Any:
    """The number or the colour that it spells, if any."""
    if colour := re.fullmatch(r"rgb\((\d+),(\d+),(\d+)\)", text):
        return tuple(map(int, colour.groups()))
    return int(text) if text.isdecimal() else None


def _as_mask(stats: SceneStatistics) -> StoredMask:
    """One pixel of each value that its raster holds."""
    values = [value for value in map(_as_value, stats.counts) if value is not None]
    if any(isinstance(value, tuple) for value in values):
        return StoredMask(None, rgb=np.array([[np.resize(v, 3) for v in values]], np.uint8))
    palette = None
    if stats.colours and max(values) <= IGNORED:
        palette = np.zeros((IGNORED + 1, 3), np.uint8)
        palette[list(map(int, stats.colours))] = list(stats.colours.values())
    if stats.no_data is not None and palette is None:
        values.append(stats.no_data)
    return StoredMask(np.array([values], np.int32), palette=palette, no_data=stats.no_data)


def _palette(values: Sequence[str], all_stats: Sequence[SceneStatistics]) -> list[list[int]]:
    """The colours of the files' tables, if they have one for every class."""
    painted = {value: colour for stats in all_stats for value, colour in stats.colours.items()}
    if painted.keys() >= set(values):
        return [painted[value] for value in values]
    count = len(values)
    scale = colormaps["tab10" if count <= 10 else "tab20" if count <= 20 else "turbo"]
    places = np.arange(count) if count <= 20 else np.linspace(0, 1, count)
    return scale(places, bytes=True)[:, :3].tolist()
