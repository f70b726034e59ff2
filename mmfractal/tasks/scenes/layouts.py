"""Finding each scene's images, labels and area of interest."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mmfractal.errors import UserError, listing, refuse_samples
from mmfractal.io.band_files import is_band_folder, is_raster_file
from mmfractal.io.dates import is_earlier
from mmfractal.io.folders import existing_data, is_stray, split_named, subfolders
from mmfractal.io.pairing import Pairing, Reading
from mmfractal.io.polygons import is_vector_file
from mmfractal.io.samples import Sample, is_list, list_advice, read_samples
from mmfractal.io.scenes import find_scenes
from mmfractal.io.tree import Tree
from mmfractal.utils.results import Results

#: Each choice names the dates' folders or files, and then the labels'.
Names = Sequence[Sequence[str]]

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
        self.root, self._names = existing_data(root), names
        #: The scenes of each split, where a list or the rule for pairing gives them.
        self._listed: dict[str, list[SceneFiles]] = {}
        self._faults: dict[str, list[str]] = {}
        self._aoi = self.folder / Path(aoi).expanduser() if aoi else None
        if self._aoi and not self._aoi.exists():
            raise UserError(f"The area of interest {self._aoi} is missing.")
        self._unordered: list[Path] = []
        #: The parts of each split that has a folder. Data without splits has only ``train``.
        self.splits = {} if is_list(root) else self._find_splits()
        self.splits = self.splits or self._of_samples()

    @property
    def folder(self) -> Path:
        return self.root.parent if is_list(self.root) else self.root

    def _of_samples(self) -> dict[str, tuple[Path, ...]]:
        dates = len(self._names[0]) - 1
        samples = read_samples(self.root, dates) if is_list(self.root) else self._paired(dates)
        first = Path(samples[0].label) if samples else None
        if first and not (is_raster_file(first) or is_vector_file(first) or samples[0].fault):
            return {}  # a detection format's outlines
        uses, places = Counter(sample.label for sample in samples), dict[str, tuple[Path, ...]]()
        for sample in samples:
            split, labels = sample.split or "train", Path(sample.label)
            files = SceneFiles(sample.name, tuple(map(Path, sample.images)), labels)
            places.setdefault(split, tuple(path.parent for path in (*files.images, labels)))
            self._faults.setdefault(split, []).extend(filter(None, [sample.fault]))
            own = [] if sample.fault else [replace(files, shares_labels=uses[sample.label] > 1)]
            self._listed.setdefault(split, []).extend(own)
        return places

    def _paired(self, dates: int) -> list[Sample]:
        """If only one reading fits. The tasks' tiles have the messages for the other cases."""
        pairing = Pairing(Tree(self.root))
        readings = [each for each in pairing.readings(dates) if len(each.images) == dates]
        if len(readings) != 1:
            return []
        [(masks, images)] = readings
        is_in_order = dates == 1 or is_earlier(*(kind.name for kind in images))
        if is_in_order is None:
            return []
        return pairing.samples(Reading(masks, images if is_in_order else images[::-1]))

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
        if len(scenes) != 2:
            return None
        is_in_order = is_earlier(*(p.name if p.is_dir() else p.stem for p in scenes))
        self._unordered += scenes if is_in_order is None else ()
        return (*(scenes if is_in_order else scenes[::-1]), *vectors)

    def _is_aoi(self, path: Path) -> bool:
        return path == self._aoi or path.stem.lower() == _AOI

    def scenes(self, split: str) -> tuple[list[SceneFiles], list[str]]:
        """Those that have labels, and the names of the others."""
        if split not in self.splits:
            raise self._no_split(split)
        *dates, labelling = self.splits[split]
        if split in self._listed:
            refuse_samples(self._faults[split])
            areas = self._areas(labelling, [files.name for files in self._listed[split]])
            return [replace(files, aoi=areas.get(files.name)) for files in self._listed[split]], []
        if dates[0] in self._unordered:
            raise UserError(
                f"The names of {listing(dates)} do not tell which is the earlier. Put before and "
                f"after into them, or give --cfg-options scenes.folders=EARLIER,LATER,"
                f"{labelling.name}."
            )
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

    def area_for(self, labelling: Path) -> Path | None:
        """The file or folder of polygons that is nearest above those labels, or the given one."""
        places = [p for p in (labelling, *labelling.parents) if p.is_relative_to(self.folder)]
        places = places or [labelling, labelling.parent]  # a list may lie anywhere
        beside = (p for place in places for p in sorted(place.glob("[Aa][Oo][Ii]*")))
        named = (p for p in beside if p.stem.lower() == _AOI)
        found = (p for p in named if is_vector_file(p) or (p.is_dir() and _vector_files(p)))
        return self._aoi or next(found, None)

    def _areas(self, labelling: Path, names: Sequence[str]) -> dict[str, Path]:
        source = self.area_for(labelling)
        if source is None or source.is_file():
            return dict.fromkeys(names, source) if source else {}
        areas = _by_name(source, _vector_files(source))
        if len(areas) == 1 and areas.keys().isdisjoint(names):
            return dict.fromkeys(names, *areas.values())
        if lacking := [name for name in names if name not in areas]:
            raise UserError(
                f"{source} has no area of interest for {listing(lacking)}. It needs a file of "
                f"polygons with each scene's name, or one for all."
            )
        return areas

    def _no_split(self, split: str) -> UserError:
        held = sorted(path.name for path in self.folder.iterdir() if not is_stray(path.name))
        expected = ", ".join(self._names[min(2, len(self._names) - 1)])
        return UserError(
            f"{self.root} has no {split} scenes: it holds {listing(held, 10) or 'nothing'}. "
            f"Expected {expected}, at the top or under {split}/, or scenes beside one file of "
            f"polygons. {list_advice('a mask or a file of polygons', len(self._names[0]) - 1)}"
        )


def _folders(part: Path) -> list[str]:
    return subfolders(part) if part.is_dir() else []


def _entries(place: Path) -> dict[str, Path]:
    """By lower-case name, and a file's without its suffix. A folder comes before a file."""
    files = [p for p in sorted(place.iterdir()) if is_raster_file(p) or is_vector_file(p)]
    return {p.stem.lower(): p for p in files} | {n.lower(): place / n for n in subfolders(place)}


def _is_one_scene(path: Path) -> bool:
    return is_band_folder(path) if path.is_dir() else is_raster_file(path)


def _vector_files(folder: Path) -> list[Path]:
    files = sorted(filter(is_vector_file, folder.rglob("*")))
    return [path for path in files if not any(map(is_stray, path.relative_to(folder).parts))]


def _label_files(place: Path) -> dict[str, Path]:
    """A raster comes before polygons of the same name, from which it was probably burnt."""
    if place.is_file():
        return {place.stem: place}
    rasters = find_scenes(place, lambda _: False)
    return _by_name(place, _vector_files(place)) | _by_name(place, rasters)


def _scenes_in(place: Path, labels: dict[str, Path]) -> dict[str, Path]:
    if place.is_file():
        return {place.stem: place}

    def is_one_scene(folder: Path) -> bool:
        """Grey scenes of one place look like bands, but have labels of their own."""
        names = (_name(place, file) for file in folder.iterdir() if is_raster_file(file))
        return labels.keys().isdisjoint(names) and is_band_folder(folder)

    # A user who works in the data's folder leaves runs and predictions there.
    ours = {place / "work_dirs", *(file.parent for file in place.glob("*/predictions.json"))}
    scenes, results = find_scenes(place, is_one_scene), Results(place)
    return _by_name(place, (s for s in scenes if ours.isdisjoint(s.parents) and s not in results))


def _name(place: Path, path: Path) -> str:
    inner = path.relative_to(place.parent if path == place else place)
    return (inner if path.is_dir() else inner.with_suffix("")).as_posix()


def _by_name(place: Path, paths: Iterable[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in paths:
        if (first := found.setdefault(_name(place, path), path)) != path:
            raise UserError(f"{first} and {path} differ only in their suffix. Keep one.")
    return found
