"""Finding the files of each pair in the folder layouts of change detection data sets."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from mmengine.logging import print_log

from mmfractal.data.splits import HoldOut, share_of
from mmfractal.errors import UserError, listing, refuse_samples
from mmfractal.io.folders import existing_folder, images_by_stem, matching_images, subfolders
from mmfractal.io.lists import list_of, listed_stems
from mmfractal.tasks.scenes.layouts import Names, SceneFiles, SceneLayout

#: Earlier date, later date, mask.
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

Files = tuple[Path, ...]


def match_by_stem(folders: Sequence[Path], stems: Iterable[str] | None = None) -> dict[str, Files]:
    """One file from each folder, for ``stems`` or else for every stem in any of them."""
    wanted, contents = matching_images(folders, stems)
    for folder, files in zip(folders, contents, strict=True):
        missing = [stem for stem in wanted if stem not in files]
        partners = [next((c[stem] for c in contents if stem in c), stem) for stem in missing]
        refuse_samples(
            [f"{folder} has no file for {partner}." for partner in partners],
            f"{folder} has no file for {listing(partners)}. Pairs match by name.",
        )
    whole = [stem for stem in wanted if all(stem in files for files in contents)]
    return {stem: tuple(files[stem] for files in contents) for stem in whole}


class PairLayout:
    """``root/<split>/<folders>``, or ``root/<folders>`` with or without a list of each split.

    Args:
        folders: the names of the three folders, if they are none of ``FOLDER_NAMES``.
    """

    def __init__(self, root: str | Path, folders: Sequence[str] | None = None) -> None:
        if folders is not None and (isinstance(folders, str) or len(folders) != 3):
            raise UserError(f"folders names the earlier date, later date and mask; got {folders}.")
        self.root = existing_folder(root)
        if (self.root / _CDD_INSIDE).is_dir():
            self.root /= _CDD_INSIDE
        self.choices = [tuple(folders)] if folders else list(FOLDER_NAMES)

    def split(
        self, name: str, list_file: str | None = None, rule: HoldOut = "groups"
    ) -> dict[str, Files]:
        if not list_file and name in ("train", "val") and self.is_unsplit():
            return self._share_of_unsplit(name, rule)
        listed = self.root / list_file if list_file else list_of(self.root, name)
        folders = self._folders_in(self.root / name)
        if folders is None and listed:
            folders = self._folders_in(self.root)
        if folders is None:
            raise self._no_split(name)
        stems = listed_stems(listed) if listed else None
        if stems == []:
            raise UserError(f"{listed} lists no pairs.")
        return match_by_stem(folders, stems)

    def is_unsplit(self) -> bool:
        return (
            not any(list_of(self.root, split) for split in ("train", "val", "test"))
            and self._folders_in(self.root) is not None
            and not any(self._folders_in(self.root / name) for name in subfolders(self.root))
        )

    def _share_of_unsplit(self, name: str, rule: HoldOut) -> dict[str, Files]:
        """Of the pairs that have a mask."""
        folders = self._folders_in(self.root) or ()
        _, (earlier, later, masks) = matching_images(folders)
        labelled = sorted(masks)
        stems = share_of(labelled, name, rule, lambda s: (str(earlier.get(s)), str(later.get(s))))
        if not stems:
            raise UserError(
                f"{folders[2]} has one mask, so no pair can be held out. Hold out blocks of it "
                f"with --cfg-options scenes=True, or train with --no-validate."
            )
        bare = len(later.keys() - masks.keys())
        print_log(
            f"{self.root} has no splits, so {len(stems)} of its {len(labelled)} labelled pairs are "
            f"for {name}: {listing(stems)}. Pairs without a mask, left out: {bare}.",
            logger="current",
        )
        return match_by_stem(folders, stems)

    def named(self, stems: Sequence[str], preferred_split: str) -> dict[str, Files]:
        """The pairs of these names, in whichever split they are."""
        places = [self.root, *(self.root / name for name in subfolders(self.root))]
        held: Mapping[Path, tuple[Files, set[str]]] = {
            place: (folders, set().union(*map(images_by_stem, folders)))
            for place in places
            if (folders := self._folders_in(place))
        }
        chosen: dict[Files, list[str]] = {}
        for stem in stems:
            homes = [place for place, (_, names) in held.items() if stem in names]
            homes = [place for place in homes if place.name == preferred_split] or homes
            if len(homes) != 1:
                where = f"is in each of {listing(homes)}" if homes else f"is not under {self.root}"
                raise UserError(f"The pair {stem}, from the data set's names, {where}.")
            chosen.setdefault(held[homes[0]][0], []).append(stem)
        found = {k: v for item in chosen.items() for k, v in match_by_stem(*item).items()}
        return {stem: found[stem] for stem in stems}

    def _folders_in(self, place: Path) -> Files | None:
        present = {name.lower(): name for name in subfolders(place)} if place.is_dir() else {}
        for names in self.choices:
            folders = tuple(place / present.get(name.lower(), name) for name in names)
            if all(map(os.path.isdir, folders)):
                return folders
        return None

    def _no_split(self, name: str) -> UserError:
        place = self.root / name if (self.root / name).is_dir() else self.root
        expected = " or ".join(f"{name}/{{{','.join(names)}}}" for names in self.choices[:3])
        hint = " To train without validation, add --no-validate." if name == "val" else ""
        return UserError(
            f"{self.root} has no {name} split: {place} holds "
            f"{listing(subfolders(place), 10) or 'no folders'}. Expected {expected}, or those "
            f"three folders at the top, alone or with list/{name}.txt. The data set's `folders` "
            f"takes other names.{hint}"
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
