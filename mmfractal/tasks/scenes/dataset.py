"""Whole scenes as a data set of windows. docs/scenes.md has the rules."""

import logging
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median_low
from typing import Any, ClassVar

import numpy as np
from mmengine.logging import print_log

from mmfractal.data.splits import evenly
from mmfractal.errors import UserError, listing, refuse_samples
from mmfractal.io.filler import undeclared_filler
from mmfractal.io.lists import list_of, listed_stems
from mmfractal.io.rasters import GDAL_DRIVERS, Band, are_other_bands, gdal_dataset
from mmfractal.io.scenes import Units, open_scene
from mmfractal.utils.config_tree import SPLITS

from .bands import Scale
from .blocks import ScenePart
from .crops import CropSampler
from .held_out import MANY_PLACES, HeldOut, Record, choose_held_out, places_of
from .imagery import ImageryDataset
from .labelled import Labelling, MissedScene, Window
from .layouts import Names, SceneFiles, SceneLayout
from .statistics import CELL, SceneStatistics, cells_of, measure_scenes

_SCENES_INSPECTED, _RESOLUTIONS_COMPARED = 4, 64
_WIDEST_STRIP = 4096


class SceneDataset(ImageryDataset):
    """One split of ``data_root``. Its samples are windows that hold each labelled pixel once.

    Args:
        crop_size: for training. Every index then gives a crop at a random place.
        balance: the share of crops that are drawn around the rarer classes.
        window: the longest side of a window.
        hold_out: the share of the training scenes' ground that is ``val``, if there is no other.
        held_out: the ground that a run held out, as its ``imagery`` lists them.
        folders: of each date and of the labels, if they have unusual names. Each may be a file.
        ann_file, names: a list of the scenes to use, or their names.
        aoi: a file or folder of polygons, outside which nothing is learnt or scored.
        bands, no_data, units, resolution: as in ``Reading``.
    """

    #: The usual names of the folders, and what finds the files in them.
    folder_names: ClassVar[Names]
    layout_class: ClassVar[type[SceneLayout]] = SceneLayout
    is_windowed = True
    #: It has its own check for a class that is lost as "ignored".
    settles_255 = True
    #: Its bands come in the files' order.
    reads_scenes = True

    def __init__(
        self,
        data_root: str,
        labelling: Labelling,
        split: str = "train",
        crop_size: int | Sequence[int] | None = None,
        balance: float = 0.5,
        window: int = 1024,
        hold_out: float = 0.2,
        held_out: Sequence[Mapping[str, Any]] | None = None,
        folders: Sequence[str] | None = None,
        ann_file: str | None = None,
        names: Sequence[str] | None = None,
        aoi: str | None = None,
        bands: Sequence[Band] | None = None,
        no_data: float | None = None,
        units: Units | None = None,
        resolution: float | None = None,
        **options: Any,
    ) -> None:
        if not (0 <= hold_out <= 0.5 and 0 <= balance <= 1 and window >= CELL):
            raise UserError(
                f"hold_out lies from 0 to 0.5, balance from 0 to 1, and a window has at least "
                f"{CELL} pixels; got {hold_out}, {balance} and {window}."
            )
        self.layout = self.layout_of(data_root, folders, aoi)
        #: Labelled folders beside the splits, which stop a run.
        self.unclaimed = [str(p[0]) for name, p in self.layout.splits.items() if name not in SPLITS]
        self.split, self.labelling, self.window = split, labelling, window
        self._hold_out, self._recorded = hold_out, held_out
        self._list_file, self._names = ann_file, names
        self.parts: list[ScenePart] = []
        #: For a checkpoint to keep, so that edited labels and added scenes do not move the split.
        self.held_out: Record = []
        #: Whether its scenes are those of training, of which it has a share.
        self.is_shared = False
        self._left_out = 0
        self._unlabelled, self._missed = list[str](), list[str]()
        self._crop_size = None if crop_size is None else tuple(np.resize(crop_size, 2).tolist())
        self._balance = balance
        self._sampler: CropSampler | None = None
        super().__init__(
            bands, no_data, units, resolution, data_root=str(self.layout.root), **options
        )

    @classmethod
    def layout_of(
        cls, root: str, folders: Sequence[str] | None = None, aoi: str | None = None
    ) -> SceneLayout:
        count = len(cls.folder_names[0])
        if folders is not None and (isinstance(folders, str) or len(folders) != count):
            raise UserError(
                f"folders has {count} names: each date's, and the labels'; got {folders}."
            )
        return cls.layout_class(root, [folders] if folders else cls.folder_names, aoi)

    @abstractmethod
    def labels_of(self, all_stats: Sequence[SceneStatistics]) -> list[dict[str, int]]:
        """For each, the class of every value that its labels hold."""

    def labelling_for(self, scenes: Sequence[SceneFiles]) -> Labelling:
        """With what only the files can say."""
        return self.labelling

    # Which ground

    def load_data_list(self) -> list[dict[str, Any]]:
        scenes, self.is_shared = self._scenes()
        self.choose_units(files.images for files in scenes)
        if self._recorded is None and not self.reading.usual_resolution:
            self.reading = replace(self.reading, usual_resolution=self._usual_resolution(scenes))
        self.labelling = self.labelling_for(scenes)
        all_stats = self._sound(measure_scenes(scenes, self.reading, self.labelling))
        parts = [p for p in map(ScenePart.whole, all_stats, self.labels_of(all_stats)) if p.counts]
        self.parts = [part for part in self._share(parts) if part.counts] if parts else []
        self._left_out = _pixels(parts) - _pixels(self.parts)
        self._metainfo["split"] = self.split
        if self.is_shared and self.split == "val" and not self.parts:
            raise UserError(
                f"Nothing of {self.data_root} is held out, since its labels cover too little "
                f"ground or hold_out is 0. Label more, or train with --no-validate."
            )
        if parts and not self.parts:
            use = "is also scored" if self.split == "train" else "was trained on"
            raise UserError(
                f"All labelled ground of the {self.split} split of {self.data_root} {use}, so no "
                f"score would be fair. Score other ground, or give each split its own area of "
                f"interest. To score what is learnt by heart, add --cfg-options allow_repeats=True."
            )
        if self._crop_size and self.parts:
            self._sampler = CropSampler(self.parts, self._crop_size, self._balance)
        return self._windows(self.window, range(len(self.parts)))

    def _windows(self, side: int, parts: Iterable[int]) -> list[dict[str, Any]]:
        return [
            {"part": number, "window": tuple(window)}
            for number in parts
            for window in self.parts[number].windows(side)
        ]

    def _scenes(self) -> tuple[list[SceneFiles], bool]:
        """And whether ``train`` and ``val`` share them."""
        if self._names is not None:
            return self._named(self.split, self._names), False
        if self._list_file:
            return self._named(self.split, listed_stems(self.layout.root / self._list_file)), False
        lists = {split: list_of(self.layout.root, split) for split in (*SPLITS, self.split)}
        present = {*self.layout.splits, *filter(lists.get, lists)}
        if self.split == "test" and "test" not in present and "val" in present:
            self.split = "val"  # which must not pass for a test split
        borrows = self.split in ("val", "test") and self.split not in present
        is_shared = borrows or (self.split == "train" and "val" not in present)
        source = "train" if is_shared else self.split
        if file := lists[source]:
            return self._named(source, listed_stems(file)), is_shared
        scenes, self._unlabelled = self.layout.scenes(source)
        for split, file in lists.items() if source == "train" else ():
            if file and split not in self.layout.splits:  # so it lists some of these
                taken = set(listed_stems(file))
                scenes = [files for files in scenes if files.name not in taken]
        return scenes, is_shared

    def _usual_resolution(self, scenes: list[SceneFiles]) -> float | None:
        found = []
        for files in () if self.reading.resolution else evenly(scenes, _RESOLUTIONS_COMPARED):
            with suppress(UserError), open_scene(files.images[0], self.reading) as scene:
                found += [scene.grid.resolution] if scene.grid and scene.grid.resolution else []
        return float(f"{median_low(found):.4g}") if found else None

    def _named(self, split: str, names: Sequence[str]) -> list[SceneFiles]:
        scenes, _ = self.layout.scenes(split if split in self.layout.splits else "train")
        if unknown := sorted((wanted := set(names)) - {files.name for files in scenes}):
            raise UserError(f"{self.data_root} has no labelled scene {listing(unknown)}.")
        return [files for files in scenes if files.name in wanted]

    def _sound(self, outcomes: Sequence[SceneStatistics | UserError]) -> list[SceneStatistics]:
        all_stats = [each for each in outcomes if isinstance(each, SceneStatistics)]
        errors = [each for each in outcomes if isinstance(each, UserError)]
        if not all_stats:
            raise UserError(str(errors[0]) if errors else f"{self.data_root} has no whole scene.")
        self._missed = [str(error) for error in errors if isinstance(error, MissedScene)]
        unlike = {stats: fault for stats in all_stats if (fault := _unlike(stats, all_stats[0]))}
        faults = [str(error) for error in errors if not isinstance(error, MissedScene)]
        refuse_samples([*faults, *unlike.values()])
        return [stats for stats in all_stats if stats not in unlike]

    def _share(self, parts: list[ScenePart]) -> list[ScenePart]:
        self.held_out = list(map(dict, self._recorded or ()))
        held = HeldOut(self.held_out)
        if not self.is_shared:
            return held.training(parts) if self.split == "train" else held.untrained(parts)
        if self.split == "test" and self._recorded is not None:
            return self._unseen(parts, held)
        if not any(map(held.knows, parts)):
            if self.split == "val" and self._recorded is not None and not held.holds_out:
                raise UserError(
                    f"The run held out no ground, and {self.data_root} has no val split. Give the "
                    f"val data set its own scenes, or train with --no-validate."
                )
            places = places_of(parts)
            if self.split == "test" and len(places) < MANY_PLACES:
                return parts
            self.held_out = choose_held_out(places, self._hold_out)
            held = HeldOut(self.held_out)
        if self.split == "train":
            return held.training(parts)
        self.split = "val"
        return list(filter(None, map(held.held, parts)))

    def _unseen(self, parts: list[ScenePart], held: HeldOut) -> list[ScenePart]:
        """What the run held out of those, and what else it is known not to have learnt."""
        own = list(filter(None, map(held.held, parts)))
        others = [part for part in parts if not held.knows(part)]
        if own:
            self.split, others = "val", list(filter(held.can_place, others))
        elif self._recorded and not all(map(held.can_place, others)):
            _warn(
                f"The checkpoint does not say where its training ground lies, so the scenes of "
                f"{self.data_root} on other grids are scored whole. That is a fair test only if it "
                f"was trained elsewhere."
            )
        return own + held.untrained(others, margin=CELL)

    # Samples

    def get_data_info(self, idx: int) -> dict[str, Any]:
        return self._described(super().get_data_info(idx))

    def _described(self, info: dict[str, Any]) -> dict[str, Any]:
        return info | self._describe(self.parts[info["part"]], Window(*info["window"]))

    def cut_again(self, samples: Sequence[Mapping[str, Any]], side: int) -> list[dict[str, Any]]:
        """The scenes of those samples, in windows of at most that side."""
        parts = sorted({sample["part"] for sample in samples})
        return [self._described(info) | {"dataset": self} for info in self._windows(side, parts)]

    def census(self, sample: Mapping[str, Any]) -> tuple[Any, ...]:
        """Its window, and the pixels of each class in that."""
        cells, part = cells_of(Window(*sample["window"])), self.parts[sample["part"]]
        return sample["window"], {label: int(n[cells].sum()) for label, n in part.counts.items()}

    def prepare_data(self, idx: int) -> Any:
        if not self._sampler:
            return super().prepare_data(idx)
        return self.pipeline(self._describe(*self._sampler.draw()) | {"pad_to": self._crop_size})

    def _describe(self, part: ScenePart, window: Window) -> dict[str, Any]:
        scene = part.stats.scene
        return {
            "name": f"{scene.files.name}_{window.top}_{window.left}",
            "img_path": str(scene.files.images[-1]),
            "seg_map_path": str(scene.files.labels),
            "scene": scene,
            "label_of": part.label_of,
            "window": tuple(window),
        }

    def check_sample(self, sample: Mapping[str, Any]) -> set[int]:
        """For the runner's preflight. Measuring the scenes has already read every file."""
        return {label for label, pixels in self.census(sample)[1].items() if pixels}

    def read_sample(self, sample: Mapping[str, Any]) -> tuple[list[np.ndarray], np.ndarray]:
        """For ``check-data``: each date, and the labels."""
        image, labels = sample["scene"].read(Window(*sample["window"]), sample["label_of"])
        return np.split(image, len(sample["scene"].files.images), axis=2), labels

    # The whole split

    def sample_values(self) -> tuple[list[np.ndarray], np.dtype, float]:
        if not self.parts:
            raise UserError(f"Every label of {self.data_root} is ignored.")
        values = [
            part.stats.pixels[part.cells[tuple(part.stats.cells.T)]].reshape(-1, part.stats.bands)
            for part in self.parts
        ]
        cells = sum(int(part.labelled.sum()) for part in self.parts)
        return values, self.parts[0].stats.dtype, cells * CELL**2

    def imagery(self) -> dict[str, Any]:
        """What ``predict`` needs to know of these scenes, and the options that repeat the split."""
        found = self.reading_options()
        if resolution := self.reading.resolution or self.reading.usual_resolution:
            found["resolution"] = resolution
        return found | {"scenes": {}}

    def check_split(self, role: str, labels: set[int], model: Any) -> None:
        """For the runner's preflight, with the classes in all windows of the loader ``role``."""
        classes = self._metainfo["classes"]
        if lacking := [name for label, name in enumerate(classes) if label not in labels]:
            message = (
                f"The {self.split} ground of {self.data_root} has no pixel of {listing(lacking)}"
            )
            if role == "train" and len(labels) < 2:
                raise UserError(f"{message}, so there is nothing to learn.")
            _warn(f"{message}, so that is not {'learnt' if role == 'train' else 'scored'}.")
        print_log(self._summary(), logger="current")
        fillers = self._report() if role != "val" else []
        self.check_model(model, f"The scenes of {self.data_root}", fillers)

    def _summary(self) -> str:
        names = [part.stats.scene.files.name for part in self.parts]
        blocks = sum(len(part.blocks) for part in self.parts)
        share = (
            f"{'' if self.split == 'val' else 'all but '}{blocks} held-out blocks"
            if blocks
            else "parts"
            if any(part.barred for part in self.parts)
            else "all"
        )
        pixels = (
            f"{name} {sum(int(g.counts[label].sum()) for g in self.parts if label in g.counts):,}"
            for label, name in enumerate(self._metainfo["classes"])
        )
        line = (
            f"Scenes for {self.split}: {share} of {listing(names)}. Pixels: {listing(pixels, 20)}."
        )
        if self._left_out and not (self.is_shared and self.split != "test"):
            cause = "is scored" if self.split == "train" else "was trained on"
            line += f" Left out, since their ground {cause}: {self._left_out:,}."
        return line

    def _report(self) -> list[str]:
        """Log what a user should know of the files. Returns the warnings of filler."""
        scenes = [part.stats.scene for part in self.parts[:_SCENES_INSPECTED]]
        first, fillers = scenes[0].files, list[str]()
        print_log(f"{scenes[0]}: labelled by {first.labels}.", logger="current")
        for part in self.parts[:_SCENES_INSPECTED]:
            for note in part.stats.notes:
                print_log(note, logger="current")
            with part.stats.scene.opened() as opened:
                fillers += filter(None, map(undeclared_filler, opened.dates.stored))
        slow = [path for scene in scenes for path in scene.files.images if _is_slow_to_crop(path)]
        warnings = {
            f"Scenes without labels are left out: {listing(self._unlabelled)}.": self._unlabelled,
            f"Scenes left out: {len(self._missed)}. {''.join(self._missed[:1])}": self._missed,
            "".join(fillers[:1]): fillers,
            f"Each crop of {listing(slow)} decodes whole rows, which is slow. Save it in tiles: "
            f"rio convert IN.tif OUT.tif --co tiled=true --co compress=deflate": slow,
        }
        for warning in filter(warnings.get, warnings):
            _warn(warning)
        return fillers


def _pixels(parts: Sequence[ScenePart]) -> int:
    return sum(int(counts.sum()) for part in parts for counts in part.counts.values())


def _unlike(stats: SceneStatistics, first: SceneStatistics) -> str | None:
    if are_other_bands(stats.band_names, first.band_names, stats.is_folder and first.is_folder):
        return (
            f"{stats.scene.files.images[-1]} has the bands {listing(stats.band_names, 20)}, but "
            f"{first.scene.files.images[-1]} has {listing(first.band_names, 20)}. Choose them by "
            f"name: --cfg-options scenes.bands=[NAME,NAME]."
        )
    own, usual = (
        Scale.of(each.scene.files.images[-1], each.bands, each.dtype, each.pixels)
        for each in (stats, first)
    )
    return own.mismatch(usual)


def _is_slow_to_crop(path: Path) -> bool:
    if GDAL_DRIVERS.get(path.suffix.lower()) != "GTiff" or path.is_dir():
        return False
    with gdal_dataset(path, "GTiff") as file:
        return bool(file.compression) and file.block_shapes[0][1] > _WIDEST_STRIP


def _warn(message: str) -> None:
    print_log(message, logger="current", level=logging.WARNING)
