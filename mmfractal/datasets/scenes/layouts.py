"""Finding each scene's images, labels and area of interest."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from mmfractal.datasets.change.layouts import FOLDER_NAMES
from mmfractal.errors import UserError, listing, refuse_samples
from mmfractal.io.band_files import is_band_folder, is_raster_file
from mmfractal.io.folders import existing_folder, is_stray, split_named, subfolders
from mmfractal.io.polygons import is_vector_file
from mmfractal.io.scenes import find_scenes

Names = Sequence[Sequence[str]]

#: The names of the dates' folders or files, and then of the labels'.
CHANGE_NAMES: Names = (
    *FOLDER_NAMES,
    # WHU-CD, whose folders may hold other rasters too.
    ("before/before.tif", "after/after.tif", "change label/change_label.tif"),
    *(("before", "after", name) for name in ("labels", "change label")),
)
LAND_COVER_NAMES: Names = (
    *product(("images", "image"), ("masks", "mask", "labels", "label", "annotations")),
    ("img_dir", "ann_dir"),
)
_AOI = "aoi"


@dataclass(frozen=True)
class SceneFiles:
    name: str
    images: tuple[Path, ...]
    labels: Path
    aoi: Path | None = None
    #: Whether its labels' file serves other scenes too.
    shares_labels: bool = False


class SceneLayout:
    """``root/<parts>`` or ``root/<split>/<parts>``. Each part is a folder, or one scene's file.

    Args:
        aoi: a file or folder of polygons, relative to ``root``. By default one called ``aoi``.
    """

    def __init__(self, root: str | Path, names: Names, aoi: str | None = None) -> None:
        self.root, self._names = existing_folder(root), names
        self._aoi = self.root / Path(aoi).expanduser() if aoi else None
        if self._aoi and not self._aoi.exists():
            raise UserError(f"The area of interest {self._aoi} is missing.")
        #: The parts of each split that has a folder. Data without splits has only ``train``.
        self.splits = self._find_splits()

    def _find_splits(self) -> dict[str, tuple[Path, ...]]:
        inner = {split_named(name) or name: self.root / name for name in subfolders(self.root)}
        found = {name: parts for name, place in inner.items() if (parts := self._named(place))}
        if found.keys() & {"train", "val", "test"}:
            return found
        if parts := self._named(self.root):
            roles = [{split_named(n): part / n for n in _folders(part)} for part in parts]
            shared = [r for r in roles[0] if r and all(r in others for others in roles)]
            return {r: tuple(each[r] for each in roles) for r in shared} or {"train": parts}
        places = {role: inner[role] for role in ("train", "val", "test") if role in inner}
        places = places or {"train": self.root}
        return {role: parts for role, place in places.items() if (parts := self._loose(place))}

    def _named(self, place: Path) -> tuple[Path, ...] | None:
        entries = _entries(place)
        for names in self._names:
            parts = [entries.get(name.lower(), place / name) for name in names]
            if all(map(os.path.exists, parts)):
                return tuple(parts)
        return None

    def _loose(self, place: Path) -> tuple[Path, ...] | None:
        """One file of polygons, of any name, beside the scenes."""
        vectors = [p for p in sorted(place.iterdir()) if is_vector_file(p) and not self._is_aoi(p)]
        if len(vectors) != 1:
            return None
        entries = _entries(place)
        for *names, _ in self._names:
            if all(name.lower() in entries for name in names):
                return (*(entries[name.lower()] for name in names), *vectors)
        scenes = [p for p in sorted(place.iterdir()) if _is_one_scene(p)]
        if len(self._names[0]) == 2 and scenes:
            return place, *vectors
        return (*scenes, *vectors) if len(scenes) == 2 else None

    def _is_aoi(self, path: Path) -> bool:
        return path == self._aoi or path.stem.lower() == _AOI

    def scenes(self, split: str) -> tuple[list[SceneFiles], list[str]]:
        """Those that have labels, and the names of the others."""
        if split not in self.splits:
            raise self._no_split(split)
        *dates, labelling = self.splits[split]
        labels = {n: p for n, p in _label_files(labelling).items() if not self._is_aoi(p)}
        images = [_scenes_in(date, labels) for date in dates]
        for place, found in zip(self.splits[split], (*images, labels), strict=True):
            if not found:
                raise UserError(f"{place} holds no {'labels' if found is labels else 'scenes'}.")
        if all(len(found) == 1 for found in images):  # so their names need not match
            name = next((n for found in images for n in found if n in labels), min(images[-1]))
            images = [{name: next(iter(found.values()))} for found in images]
        names = sorted(set().union(*images))
        only = next(iter(labels.values()))
        if len(labels) == 1 and labels.keys().isdisjoint(names):
            labels = (
                dict.fromkeys(names, only) if len(names) == 1 or is_vector_file(only) else labels
            )
        for place, found in zip(dates, images, strict=True):
            lacking = [name for name in labels if name not in found]
            refuse_samples(
                [f"{place} has no scene for {labels[name]}." for name in lacking],
                f"{place} has no scene called {listing(lacking)}. Files match by name.",
            )
        is_shared = len(set(labels.values())) < len(labels)
        whole = [name for name in sorted(labels) if all(name in found for found in images)]
        areas = self._areas(labelling, whole)
        return [
            SceneFiles(n, tuple(found[n] for found in images), labels[n], areas.get(n), is_shared)
            for n in whole
        ], [name for name in names if name not in labels]

    def _areas(self, labelling: Path, names: Sequence[str]) -> dict[str, Path]:
        places = [p for p in (labelling, *labelling.parents) if p.is_relative_to(self.root)]
        beside = (_entries(place).get(_AOI) for place in places if place.is_dir())
        source = self._aoi or next((p for p in beside if p and not is_raster_file(p)), None)
        if source is None or source.is_file():
            return dict.fromkeys(names, source) if source else {}
        areas = {n: p for n, p in _label_files(source).items() if is_vector_file(p)}
        if len(areas) == 1 and len(names) == 1:
            return dict.fromkeys(names, *areas.values())
        return areas

    def _no_split(self, split: str) -> UserError:
        held = sorted(path.name for path in self.root.iterdir() if not is_stray(path.name))
        expected = ", ".join(self._names[min(2, len(self._names) - 1)])
        return UserError(
            f"{self.root} has no {split} scenes: it holds {listing(held, 10) or 'nothing'}. "
            f"Expected {expected}, at the top or under {split}/, or scenes beside one file of "
            f"polygons."
        )


class OscdLayout(SceneLayout):
    """Each city has a folder of bands for each date, and its mask among its split's labels."""

    def _find_splits(self) -> dict[str, tuple[Path, ...]]:
        def folder(ending: str) -> Path | None:
            names = (name for name in subfolders(self.root) if name.lower().endswith(ending))
            return next((self.root / name for name in names), None)

        found = {
            split: (folder("- images"), folder(f"- {split} labels")) for split in ("train", "test")
        }
        return {
            split: (images, masks) for split, (images, masks) in found.items() if images and masks
        }

    def scenes(self, split: str) -> tuple[list[SceneFiles], list[str]]:
        if split not in self.splits:
            raise UserError(
                f"{self.root} needs OSCD's folders '... - Images' and '... - {split.title()} "
                f"Labels'. It holds {listing(subfolders(self.root)) or 'no folders'}."
            )
        images, masks = self.splits[split]
        cities = subfolders(masks)
        areas = self._areas(masks, cities)
        return [
            SceneFiles(
                city,
                (images / city / "imgs_1_rect", images / city / "imgs_2_rect"),
                masks / city / "cm/cm.png",
                areas.get(city),
            )
            for city in cities
        ], []


def _folders(part: Path) -> list[str]:
    return subfolders(part) if part.is_dir() else []


def _entries(place: Path) -> dict[str, Path]:
    """By lower-case name, and a file's without its suffix. A folder comes before a file."""
    files = [p for p in sorted(place.iterdir()) if is_raster_file(p) or is_vector_file(p)]
    return {p.stem.lower(): p for p in files} | {n.lower(): place / n for n in subfolders(place)}


def _is_one_scene(path: Path) -> bool:
    return is_band_folder(path) if path.is_dir() else is_raster_file(path)


def _label_files(place: Path) -> dict[str, Path]:
    """A raster comes before polygons of the same name, from which it was probably burnt."""
    if place.is_file():
        return {place.stem: place}
    vectors = sorted(filter(is_vector_file, place.rglob("*")))
    vectors = [path for path in vectors if not any(map(is_stray, path.relative_to(place).parts))]
    return _by_name(place, vectors) | _by_name(place, find_scenes(place, lambda _: False))


def _scenes_in(place: Path, labels: dict[str, Path]) -> dict[str, Path]:
    if place.is_file():
        return {place.stem: place}

    def is_one_scene(folder: Path) -> bool:
        """Grey scenes of one place look like bands, but have labels of their own."""
        names = (_name(place, file) for file in folder.iterdir() if is_raster_file(file))
        return labels.keys().isdisjoint(names) and is_band_folder(folder)

    return _by_name(place, find_scenes(place, is_one_scene))


def _name(place: Path, path: Path) -> str:
    inner = path.relative_to(place.parent if path == place else place)
    return (inner if path.is_dir() else inner.with_suffix("")).as_posix()


def _by_name(place: Path, paths: Iterable[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in paths:
        if (first := found.setdefault(_name(place, path), path)) != path:
            raise UserError(f"{first} and {path} differ only in their suffix. Keep one.")
    return found
