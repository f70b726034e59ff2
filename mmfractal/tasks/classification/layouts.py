"""Telling whether a data root's folders or its tables give the classes."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from mmfractal.data.sample_list import SampleList
from mmfractal.errors import UserError, listing
from mmfractal.io.folders import IMAGE_SUFFIXES, existing_folder, find_images, split_named
from mmfractal.io.samples import Sample, list_advice
from mmfractal.io.tables import TABLE_SUFFIXES, read_table
from mmfractal.io.tree import UNSPLIT, Tree, split_within, words_of

from .class_folders import ClassFolders, place_of
from .image_index import ImageIndex
from .label_table import OtherTable, is_label_heading, option, read_entries

_SUBMISSION_WORDS = {"submission", "submissions", "submit", "solution"}
_GENERIC_WORDS = {"label", "labels", "annotations", "data", "set", "image", "images", "img", "imgs"}
_SHARD_WORDS = {"part", "batch", "shard", "fold", "chunk"}


def _is_generic(name: str) -> bool:
    """Whether it says no more than ``train_images``, ``labels`` or ``test1`` do."""
    words = words_of(name)
    return bool(words) and all(word in _GENERIC_WORDS or split_named(word) for word in words)


def _are_shards(names: Collection[str]) -> bool:
    """As ``skin_part_1`` and ``skin_part_2`` are."""
    kinds = {frozenset(words_of(name)) for name in names}
    return len(kinds) == 1 and not min(kinds).isdisjoint(_GENERIC_WORDS | _SHARD_WORDS)


class Tables:
    """Reads tables of the images under a root. The options are those of ``ImageFolder``."""

    def __init__(self, tree: Tree, columns: Sequence[str] | None, image_folder: str | None) -> None:
        self.root, self._columns = tree.root, columns
        self._split_of = {
            folder: self._split(tree, folder) for folder in tree.by_folder(*IMAGE_SUFFIXES)
        }
        self._images = tree.files(*IMAGE_SUFFIXES)
        if image_folder:
            self._images = find_images(existing_folder(self.root / Path(image_folder).expanduser()))

    @staticmethod
    def _split(tree: Tree, folder: Path) -> str:
        generic = (step.name for step in tree.steps(folder) if _is_generic(step.name))
        return place_of(tree, folder)[0] or next(filter(None, map(split_within, generic)), UNSPLIT)

    def read(self, file: Path, split: str = UNSPLIT) -> list[Sample]:
        """A row's split is in its own column, or else ``split``, or else its folder's."""
        index = ImageIndex(self.root, self._images_for(file))
        samples = read_entries(file, index, self._columns)
        splits = [self._split_of.get(Path(s.images[0]).parent, UNSPLIT) for s in samples]
        sound = {own or "train" for own, s in zip(splits, samples, strict=True) if not s.fault}
        if split or "train" not in sound or len(sound) == 1:
            splits = [split] * len(samples)
        rest = "train" if any(splits) or any(sample.split for sample in samples) else UNSPLIT
        pairs = zip(samples, splits, strict=True)
        return [sample._replace(split=sample.split or own or rest) for sample, own in pairs]

    def _images_for(self, file: Path) -> list[Path]:
        """Test images often have the same names as the others, so each split has its own."""
        by_split = defaultdict(list)
        for image in self._images:
            by_split[self._split_of.get(image.parent, UNSPLIT)].append(image)
        rest = [image for key in (UNSPLIT, "train", "val") for image in by_split[key]]
        beside = UNSPLIT if file.parent == self.root else split_named(file.parent.name)
        if named := split_within(file.stem) or beside:
            return by_split[named] or rest or self._images
        share_names = {image.stem for image in rest} & {image.stem for image in by_split["test"]}
        return rest if share_names else self._images

    def with_validation(self, training: Path) -> tuple[list[Path], list[Sample]]:
        """Of several tables for validation, the one that is named like ``training``."""

        def other_words(file: Path) -> list[str]:
            return [word for word in re.split(r"[\W_]+", file.stem) if not split_named(word)]

        found = [f for f in _table_files(training.parent) if split_within(f.stem) == "val"]
        found = [file for file in found if other_words(file) == other_words(training)] or found
        if len(found) > 1:
            raise UserError(
                f"{listing(found)} could each be for validation. Move all but one away."
            )
        samples = self.read(training, "train" if found else UNSPLIT)
        return [training, *found], samples + [s for file in found for s in self.read(file, "val")]

    def tests(self, tables: list[Path], others: list[Sample]) -> list[Sample]:
        """Those of a test table beside them, unless its labels only fill their column."""
        found = [f for f in _table_files(tables[0].parent) if split_within(f.stem) == "test"]
        with suppress(UserError):
            samples = self.read(found[0], "test") if len(found) == 1 else []
            labels = {sample.label for sample in samples if not sample.fault}
            if len(labels & {sample.label for sample in others}) > 1 and found[0] not in tables:
                return samples
        return []

    def choose(self, candidates: list[Path]) -> Path:
        """The one that is a table of these images. Usual names come first."""
        usual = [file for file in candidates if _is_generic(file.stem)]
        candidates, fitting = (
            sorted(usual or candidates, key=lambda f: not split_within(f.stem)),
            [],
        )
        for file in candidates if len(candidates) > 1 else ():
            with suppress(UserError):  # it may list the classes, or anything else
                fitting += [file] if self.read(file) else []
        if len(fitting) > 1:
            raise UserError(
                f"{listing(fitting)} all label the images. Choose one with "
                f"{option(f'layout={fitting[0].name}')}."
            )
        return (fitting or candidates)[0]


def _table_files(folder: Path) -> list[Path]:
    files = (p for p in sorted(folder.glob("[!.]*")) if p.suffix.lower() in TABLE_SUFFIXES)
    return [f for f in files if f.is_file() and not _SUBMISSION_WORDS & set(words_of(f.stem))]


def _training_tables(tree: Tree) -> list[Path]:
    """In the root, or in the folder that an archive wrapped them in."""
    folder = tree.root
    while not tree.names[folder] and len(inner := tree.children[folder]) == 1:
        if folder / inner[0] not in tree.names or (folder := folder / inner[0]) in tree.splits:
            return []
    files = (file for file in _table_files(folder) if file.name in tree.names[folder])
    return [file for file in files if split_within(file.stem) in ("train", UNSPLIT)]


def _has_label_column(file: Path) -> bool:
    """Other tables beside class folders are the user's own business, as are our predictions."""
    with suppress(UserError):
        return file.stem != "predictions" and any(map(is_label_heading, read_table(file)[0].cells))
    return False


def by_class(
    root: Path,
    title: str,
    samples: list[Sample],
    tree: Tree | None = None,
    splits_train: bool = True,
) -> SampleList:
    """In an order that the rows' does not change."""
    samples.sort(key=lambda sample: sample.images)
    return SampleList(root, title, samples, tree, splits_train, by_class=True, by_order=True)


def find_samples(
    tree: Tree,
    layout: str | None,
    columns: Sequence[str] | None,
    image_folder: str | None,
    known: Collection[str],
    splits_train: bool,
    is_old: bool = False,
) -> SampleList:
    """The options are those of ``ImageFolder``. ``known`` are the model's classes, if any."""
    if is_old and (outer := {at: s for at, s in tree.splits.items() if at.parent == tree.root}):
        tree.splits = outer  # its release learnt the inner ones too
    folders = ClassFolders(tree, known, are_classes=layout == "folders" or is_old)
    is_chosen = bool(layout or columns or image_folder)
    has_classes = len(folders.names) > 1 and not all(map(_is_generic, folders.names))
    may_be_shards = has_classes and not is_old and _are_shards(folders.names)
    files, listed = list[Path](), list[Sample]()
    try:
        if layout != "folders":
            files, listed = _read_tables(
                tree, layout, columns, image_folder, is_chosen, has_classes and not may_be_shards
            )
    except UserError as error:
        if is_chosen or not has_classes:
            raise
        if not isinstance(error, OtherTable):
            raise UserError(f"{error} To go by the folders, add recipe.layout=folders.") from None
    is_sound = any(not sample.fault for sample in listed)
    if files and (is_chosen or not has_classes or not is_sound):
        if not is_old:
            listed += Tables(tree, columns, image_folder and str(image_folder)).tests(files, listed)
        return by_class(tree.root, f"the table {listing(f.name for f in files)}", listed, tree)
    if not (samples := folders.samples()):
        raise UserError(
            f"{tree.root} has no class folders with images. Put each class's into a folder of "
            f"its own, such as {tree.root / 'cat'}. {list_advice('the name of a class')}"
        )
    if files and not _agree(listed, samples):
        raise UserError(
            f"Both {files[0]} and the folders {listing(sorted(folders.names), 3)} label the "
            f"images, and they differ in their labels or splits. Choose with "
            f"{option('layout=table or recipe.layout=folders')}."
        )
    return by_class(tree.root, "the class folders", samples, tree, splits_train or bool(files))


def _read_tables(
    tree: Tree,
    layout: str | None,
    columns: Sequence[str] | None,
    image_folder: str | None,
    is_chosen: bool,
    has_classes: bool,
) -> tuple[list[Path], list[Sample]]:
    candidates = _training_tables(tree)
    of_roboflow = [at / "_classes.csv" for at in tree.splits if (at / "_classes.csv").is_file()]
    if layout and layout != "table":
        if not str(layout).lower().endswith(TABLE_SUFFIXES):
            raise UserError(
                f"layout is folders, table or a CSV or TSV file's name, not {layout!r}."
            )
        candidates = [tree.root / Path(layout).expanduser()]
    elif has_classes and not is_chosen:
        candidates = [f for f in candidates if _is_generic(f.stem) or _has_label_column(f)]
    if not (candidates or of_roboflow):
        if is_chosen:
            raise UserError(f"{tree.root} holds no CSV or TSV file of training labels.")
        return [], []
    tables = Tables(tree, columns, image_folder and str(image_folder))
    if candidates:
        return tables.with_validation(tables.choose(candidates))
    return of_roboflow, [s for f in of_roboflow for s in tables.read(f, tree.splits[f.parent])]


def _agree(listed: list[Sample], in_folders: list[Sample]) -> bool:
    """Whether a table only repeats what the folders say, in any words."""
    folder_of = {sample.images: sample for sample in in_folders}
    both = [(sample, folder_of.get(sample.images)) for sample in listed if not sample.fault]
    if not all(own and (s.split or "train") == (own.split or "train") for s, own in both):
        return False
    pairs = {(sample.label, own.label) for sample, own in both if own}
    labels, folders = ({pair[side] for pair in pairs} for side in (0, 1))
    is_renamed = all(label == folder or label not in folders for label, folder in pairs)
    return len(pairs) == len(labels) == len(folders) and is_renamed
