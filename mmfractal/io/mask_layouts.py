"""The ways in which tools and people arrange images and their masks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mmfractal.errors import UserError

from .folders import find_images, images_by_stem, matching_images, split_named, subfolders
from .legends import LABEL_MAP
from .lists import listed_stems

PREDICTED_MASKS = "predicted_masks"
_MASK_SUFFIX = "_mask"
_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "img_dir")
_MASK_FOLDERS = {
    "masks": ("masks", "mask"),
    "labels": ("labels", "label"),
    "annotations": ("annotations",),
    "mmseg": ("ann_dir",),
    "predicted": (PREDICTED_MASKS,),
}
MASK_LAYOUTS = (*_MASK_FOLDERS, "voc", "roboflow")


class MaskedImage(NamedTuple):
    """One of the two files may be missing."""

    stem: str
    image: Path | None
    mask: Path | None


@dataclass(frozen=True)
class MaskSplit:
    images: Path
    masks: Path
    #: Those that a list file names. By default, all that either folder has.
    stems: Sequence[str] | None = None

    def pairs(self) -> list[MaskedImage]:
        if self.images == self.masks:
            files = images_by_stem(self.images)
            masks = {s: path for s, path in files.items() if s.endswith(_MASK_SUFFIX)}
            images = {s: path for s, path in files.items() if s not in masks}
        else:
            _, (images, masks) = matching_images([self.images, self.masks], self.stems)
        masks = {s if s in images else s.removesuffix(_MASK_SUFFIX): p for s, p in masks.items()}
        stems = sorted({*images, *masks}) if self.stems is None else dict.fromkeys(self.stems)
        return [MaskedImage(stem, images.get(stem), masks.get(stem)) for stem in stems]


@dataclass(frozen=True)
class MaskLayout:
    name: str
    title: str
    root: Path
    #: By ``train``, ``val`` and ``test``. Data without splits has only ``train``.
    splits: dict[str, MaskSplit] = field(default_factory=dict)

    def legend_folders(self, split: str) -> list[Path]:
        """From the masks' own folder up to the root."""
        masks = self.splits[split].masks
        return [folder for folder in (masks, *masks.parents) if folder.is_relative_to(self.root)]


def mask_layouts(root: Path) -> list[MaskLayout]:
    """All that fit."""
    return [layout for layout in _candidates(root) if layout.splits]


def _candidates(root: Path) -> Iterator[MaskLayout]:
    for name, mask_folders in _MASK_FOLDERS.items():
        splits = _paired_folders(root, mask_folders)
        title = "MMSegmentation's img_dir and ann_dir" if name == "mmseg" else None
        yield MaskLayout(name, title or f"images with {mask_folders[0]}", root, splits)
    title = "CVAT's mask export" if (root / LABEL_MAP).is_file() else "Pascal VOC's masks"
    yield MaskLayout("voc", title, root, _voc(root))
    yield MaskLayout("roboflow", "Roboflow's mask export", root, _side_by_side(root))


def _paired_folders(root: Path, mask_folders: Sequence[str]) -> dict[str, MaskSplit]:
    """``images/SPLIT``, ``SPLIT/images``, or no splits."""
    images, masks = _child(root, _IMAGE_FOLDERS), _child(root, mask_folders)
    if images and masks and find_images(masks):
        image_splits, mask_splits = _split_folders(images), _split_folders(masks)
        if not (image_splits and mask_splits):
            return _listed_splits(images, masks, root / "splits", None)
        return {
            role: MaskSplit(
                image_splits.get(role) or images / folder.name,
                mask_splits.get(role) or masks / folder.name,
            )
            for role, folder in (image_splits | mask_splits).items()
            if role != "test" or _has_images(mask_splits.get(role))  # often unlabelled
        }
    splits = {
        role: MaskSplit(images, _child(folder, mask_folders) or folder / mask_folders[0])
        for role, folder in _split_folders(root).items()
        if (images := _child(folder, _IMAGE_FOLDERS))
    }
    labelled = [role for role, split in splits.items() if _has_images(split.masks)]
    return {r: s for r, s in splits.items() if labelled and (r != "test" or r in labelled)}


def _voc(root: Path) -> dict[str, MaskSplit]:
    """Most of VOC's images have no mask, so an image alone is no fault."""
    folders = [_child(root, [name]) for name in ("segmentationclasspng", "segmentationclass")]
    if not (masks := next(filter(_has_images, folders), None)):
        return {}
    images = _child(root, ("jpegimages", *_IMAGE_FOLDERS))
    if not (images and _has_images(images)):
        raise UserError(
            f"{root} has masks in {masks.name}, but no images in JPEGImages. Put them there, or "
            f"export from CVAT again with 'Save images' turned on."
        )
    return _listed_splits(images, masks, root / "ImageSets/Segmentation", images_by_stem(masks))


def _listed_splits(
    images: Path, masks: Path, lists: Path, labelled: dict[str, Path] | None
) -> dict[str, MaskSplit]:
    """CVAT names a list after its subset, which is ``default`` unless the user chose a name."""
    stems: dict[str | None, list[str]] = {}
    for file in sorted(lists.glob("[!.]*.txt")):
        role = "train" if file.stem == "default" else split_named(file.stem)
        stems.setdefault(role, []).extend(listed_stems(file))
    if labelled is not None and labelled.keys().isdisjoint(stems.get("test", ())):
        stems.pop("test", None)
    others = stems.pop(None, [])
    if not stems.get("train"):
        if not (others or stems or labelled):
            return {"train": MaskSplit(images, masks)}
        taken = {stem for part in stems.values() for stem in part}
        every = others or labelled or images_by_stem(masks)
        stems["train"] = [stem for stem in every if stem not in taken]
    return {str(role): MaskSplit(images, masks, part) for role, part in stems.items() if part}


def _side_by_side(root: Path) -> dict[str, MaskSplit]:
    folders = _split_folders(root) or {"train": root}
    return {
        role: MaskSplit(folder, folder)
        for role, folder in folders.items()
        if any(folder.glob(f"[!.]*{_MASK_SUFFIX}.[pP][nN][gG]"))
    }


def _split_folders(parent: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for name in subfolders(parent):
        if (role := split_named(name)) and found.setdefault(role, parent / name).name != name:
            raise UserError(
                f"Both {found[role]} and {parent / name} could be the {role} split. Keep one."
            )
    return found


def _child(parent: Path, names: Sequence[str]) -> Path | None:
    """The subfolder with the first of those lower-case ``names``, in any case."""
    folders = {name.lower(): parent / name for name in subfolders(parent)}
    return next((folders[name] for name in names if name in folders), None)


def _has_images(folder: Path | None) -> bool:
    return bool(folder and folder.is_dir() and find_images(folder))
