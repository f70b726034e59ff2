"""Finding the files of each pair in the folder layouts of change detection data sets."""

from collections.abc import Sequence
from pathlib import Path

from mmfractal.data.sample_list import SampleList, found_once
from mmfractal.errors import UserError, listing
from mmfractal.io.dates import is_earlier
from mmfractal.io.folders import existing_folder, subfolders
from mmfractal.io.pairing import Kind, Pairing, Reading
from mmfractal.io.samples import Sample, is_list, list_advice, read_samples
from mmfractal.io.split_lists import as_released, with_listed_splits
from mmfractal.io.tree import Tree
from mmfractal.tasks.scenes.layouts import Names, SceneFiles, SceneLayout

#: The benchmarks' names for the earlier date, the later date and the mask. Some have more masks.
FOLDER_NAMES = (
    *(("A", "B", "label"), ("T1", "T2", "GT"), ("before", "after", "masks")),
    *(("time1", "time2", "label"), ("Image1", "Image2", "label"), ("A", "B", "OUT")),
)
#: The same for whole scenes.
CHANGE_NAMES: Names = (
    *FOLDER_NAMES,
    # WHU-CD, whose folders may hold other rasters too.
    ("before/before.tif", "after/after.tif", "change label/change_label.tif"),
    *(("before", "after", name) for name in ("labels", "change label")),
)
_CDD_INSIDE = "Real/subset"  # where that archive keeps its splits
_LISTS = ("list/*", "*_set.txt")


def every_pair(
    data_root: str | Path, folders: Sequence[str] | None
) -> tuple[list[Sample], Tree | None]:
    """With the splits of their folders. ``folders`` are those of both dates and of the masks."""
    if folders is not None and (isinstance(folders, str) or len(folders) != 3):
        raise UserError(f"folders names the earlier date, later date and mask; got {folders}.")
    if is_list(data_root):
        return read_samples(data_root, dates=2), None
    root = existing_folder(data_root)
    tree = Tree(root / _CDD_INSIDE if (root / _CDD_INSIDE).is_dir() else root)
    names = folders and tuple(map(str, folders))
    return found_once(tree, ("pairs", names), lambda: _paired(tree, names)), tree


def find_pairs(data_root: str | Path, folders: Sequence[str] | None, is_old: bool) -> SampleList:
    samples, tree = every_pair(data_root, folders)
    if tree:
        samples = as_released(tree.root, samples, depth=1) if is_old else samples
        has_splits = any(sample.split for sample in samples)
        samples = with_listed_splits(tree, samples, _LISTS, is_old, needs_masks=has_splits)
    root = tree.root if tree else Path(data_root)
    return SampleList(root, "pairs", samples, tree, splits_train=not tree, by_order=True)


def _paired(tree: Tree, folders: Sequence[str] | None) -> list[Sample]:
    pairing, samples = Pairing(tree), list[Sample]()
    for names in [folders] if folders else FOLDER_NAMES:
        kinds = [Kind(Path(name.lower()).parts) for name in names]
        if pairing.has(*kinds):
            samples += pairing.samples(Reading(kinds[-1], kinds[:-1]))
            if folders:
                return samples
            # Another split or region may have other names.
            pairing = Pairing(tree, {file for s in samples for file in (*s.images, s.label)})
    readings = pairing.readings(dates=2)
    fitting = [r for r in readings if not folders or r.masks.name == folders[2].lower()]
    if not (fitting or samples):
        raise UserError(
            f"{tree.root} holds no masks that are named after two dates' images, as in A/1.png, "
            f"B/1.png and label/1.png. Its folders are "
            f"{listing(tree.children[tree.root], 10) or 'none'}. "
            f"{list_advice('the file of a mask', dates=2)}"
        )
    for masks, dates in fitting:
        named = [kind for name in folders or () for kind in dates if kind.name == name.lower()]
        is_in_order = is_earlier(*(kind.name for kind in dates)) if len(dates) == 2 else None
        ordered = named or {True: dates, False: dates[::-1], None: []}[is_in_order]
        if len(ordered) != 2 or pairing.compete(fitting):
            kinds = [*dates, *(reading.masks for reading in fitting)]
            raise UserError(
                f"Of {listing((kind.name for kind in kinds), 9)} in {tree.root}, it is open which "
                f"are the earlier date, the later date and the masks. Name them in that order with "
                f"--cfg-options train_dataloader.dataset.folders=EARLIER,LATER,MASKS, and likewise "
                f"for val and test. {list_advice('the file of a mask', dates=2)}"
            )
        samples += pairing.samples(Reading(masks, ordered), readings)
    return samples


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
