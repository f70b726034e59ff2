"""Whole scenes, with polygons or a raster of their classes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from matplotlib import colormaps

from mmfractal.errors import UserError, listing
from mmfractal.io.class_maps import IGNORED
from mmfractal.io.label_maps import colour_name
from mmfractal.io.legends import IGNORED_NAMES, find_legend
from mmfractal.io.polygons import as_text, is_vector_file
from mmfractal.registry import DATASETS
from mmfractal.tasks.scenes.dataset import SceneDataset
from mmfractal.tasks.scenes.labelled import COVERED, Labelling
from mmfractal.tasks.scenes.layouts import (
    Names,
    SceneFiles,
)
from mmfractal.tasks.scenes.statistics import SceneStatistics

#: The names of the images' folder or file, and then of the labels'.
LAND_COVER_NAMES: Names = (
    *product(("images", "image"), ("masks", "mask", "labels", "label", "annotations")),
    ("img_dir", "ann_dir"),
)
_BACKGROUND = "background"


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
        **options: Any,
    ) -> None:
        meta = {key: value for key, value in (metainfo or {}).items() if value is not None}
        self.mask_values, self.ignore_values = _spelt(mask_values), _spelt(ignore_values)
        name = str(attribute) if attribute else None
        self._may_add_background, self._names_of = background is None, dict[str, str]()
        open_ground = None if background is False else as_text(background) or None
        labelling = Labelling(False, name, layer, open_ground)
        super().__init__(data_root, labelling, metainfo=meta, **options)

    def labelling_for(self, scenes: Sequence[SceneFiles]) -> Labelling:
        files = {each.labels for each in scenes}
        has_room = not self.mask_values or _BACKGROUND in self.mask_values
        if not (self._may_add_background and has_room and all(map(is_vector_file, files))):
            return self.labelling
        with suppress(UserError):  # the census names it
            values = {value for file in files for value in self.labelling.polygons(file)[1]}
            if len([value for value in values if not self._is_ignored(value)]) == 1:
                return replace(self.labelling, background=_BACKGROUND)
        return self.labelling

    def _is_ignored(self, value: str) -> bool:
        name = self._names_of.get(value, value)
        return value in (self.ignore_values or ()) or name.lower() in IGNORED_NAMES

    def labels_of(self, all_stats: Sequence[SceneStatistics]) -> list[dict[str, int]]:
        names = self._names_of = self._legend(all_stats[0])
        values = self.mask_values = self.mask_values or self._find_values(all_stats)
        classes = self._metainfo.setdefault("classes", [names.get(v, v) for v in values])
        if not len(values) == len(set(values)) == len(classes):
            raise UserError(
                f"The classes are {listing(classes, 20)}, but the labels of {self.data_root} hold "
                f"{listing(values, 20)}. Give recipe.mask_values one value for each class."
            )
        self._metainfo.setdefault("palette", _palette(values, all_stats))
        labels = {value: label for label, value in enumerate(values)}
        for stats in all_stats:
            others = {v for v in stats.counts.keys() - labels.keys() if not self._is_ignored(v)}
            if unknown := others - self._blanks(stats):
                raise UserError(
                    f"{stats.scene.files.labels} holds {listing(sorted(unknown))}, outside the "
                    f"classes {listing(values, 20)}. Correct it, or add that to "
                    f"recipe.ignore_values."
                )
        return [dict.fromkeys(stats.counts, IGNORED) | labels for stats in all_stats]

    def _blanks(self, stats: SceneStatistics) -> set[str]:
        """What a raster holds for pixels to ignore, unless the user has said."""
        is_usual = self.ignore_values is None and not is_vector_file(stats.scene.files.labels)
        return {str(IGNORED)} if is_usual else set()

    def _find_values(self, all_stats: Sequence[SceneStatistics]) -> list[str]:
        found = {v for stats in all_stats for v in stats.counts if not self._is_ignored(v)}
        path = all_stats[0].scene.files.labels
        found -= self._blanks(all_stats[0]) if len(found) > 2 else set()
        named = list(map(as_text, self._metainfo.get("classes") or ()))
        if found <= set(named):
            return named
        if not 2 <= len(found) <= IGNORED:
            raise UserError(
                f"The labels, such as {path}, hold {listing(sorted(found)) or 'no class'}, and a "
                f"model needs 2 to {IGNORED} classes. To make a class of the ground without a "
                f"label, add --cfg-options scenes.background=NAME."
            )
        first = self.labelling.background
        values = sorted(found, key=lambda v: (v != first, int(v) if v.isdecimal() else np.inf, v))
        for value, name in zip(values, named, strict=False):
            if value != name and value in named and not value.isdecimal():
                raise UserError(
                    f"The classes are {listing(named, 20)}, but the labels, such as {path}, hold "
                    f"{listing(values, 20)}. Spell them alike, or give recipe.mask_values the "
                    f"value of each class."
                )
        return values

    def _legend(self, stats: SceneStatistics) -> dict[str, str]:
        """The name of each value, from a file beside the labels or above them."""
        if is_vector_file(stats.scene.files.labels) and not self.labelling.attribute:
            return {COVERED: "foreground"}
        legend = find_legend(stats.scene.files.labels.parent, self.layout.root)
        entries = legend.entries if legend else ()
        coloured = {colour_name(entry.colour): entry.name for entry in entries if entry.colour}
        return coloured | {str(entry.number): entry.name for entry in entries}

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
        return found | {"tile": self._window}


def _spelt(values: Any) -> list[str] | None:
    if values is None:
        return None
    values = values if isinstance(values, list | tuple) else [values]
    return [colour_name(v) if isinstance(v, list | tuple) else as_text(v) for v in values]


def _palette(values: Sequence[str], all_stats: Sequence[SceneStatistics]) -> list[list[int]]:
    """The colours of the files' tables, if they have one for every class."""
    painted = {value: colour for stats in all_stats for value, colour in stats.colours.items()}
    if painted.keys() >= set(values):
        return [painted[value] for value in values]
    count = len(values)
    scale = colormaps["tab10" if count <= 10 else "tab20" if count <= 20 else "turbo"]
    places = np.arange(count) if count <= 20 else np.linspace(0, 1, count)
    return scale(places, bytes=True)[:, :3].tolist()
