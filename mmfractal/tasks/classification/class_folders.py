"""Images whose folders give their classes and their splits."""

from collections import defaultdict
from collections.abc import Collection
from os.path import commonprefix
from pathlib import Path

from mmfractal.errors import UserError, listing
from mmfractal.io.folders import IMAGE_SUFFIXES
from mmfractal.io.samples import Sample
from mmfractal.io.tree import SPLIT_WORD, UNSPLIT, Tree

from .label_table import option

_NEVER_CLASSES = ("training", "val", "validation", "test", "testing")


def place_of(tree: Tree, folder: Path, known: Collection[str] = ()) -> tuple[str, list[Path]]:
    """Its split, and the other folders that lead to it. In ``val/train``, a train is a vehicle."""
    split, rest = UNSPLIT, []
    for step in tree.steps(folder):
        own = tree.splits.get(step)
        if own and split:
            beside = [tree.splits.get(step.parent / name) for name in tree.children[step.parent]]
            own = own if None not in beside and len({*beside}) == len(beside) else None
        if own and not (step.name in known and not tree.children.get(step)):
            split = own
        else:
            rest.append(step)
    return split, rest


def _any_split(folder: Path) -> str:
    return SPLIT_WORD.sub("*", folder.name)


class ClassFolders:
    """An image's class is its outermost folder that neither names a split nor holds all classes.

    Args:
        known: a model's classes, which are classes whatever they look like.
        are_classes: whether the user says so of folders such as ``train`` among classes.
    """

    def __init__(self, tree: Tree, known: Collection[str] = (), are_classes: bool = False) -> None:
        self._tree, self._known, self._images = tree, {*known}, tree.by_folder(*IMAGE_SUFFIXES)
        self._find()
        #: Folders that could be a class or a split, as a train and a valid coin can.
        self.doubtful = [
            folder
            for folder in self._images.keys() - self._classes.keys()
            if folder in tree.splits and folder.name.lower() not in _NEVER_CLASSES
            if any(own.parent == folder.parent for _, own in self._classes.values())
            or all(self._places[other][0] == tree.splits[folder] for other in self._images)
            if len(self._images) > 1 and not self._has_splits()
        ]
        self._are_classes = are_classes
        if self.doubtful and are_classes:
            self._known |= {folder.name for folder in self.doubtful}
            self.doubtful = []
            self._find()

    def _has_splits(self) -> bool:
        return any(split for split, _ in self._classes.values())

    def _find(self) -> None:
        self._places = {at: place_of(self._tree, at, self._known) for at in self._images}
        places = [place for place in self._places.values() if place[1]]
        training = [rest for split, rest in places if split == "train"]
        names = [list(map(_any_split, rest)) for rest in training or (p[1] for p in places)]
        shared = list(commonprefix(names))  # noqa: RUF071
        # With one class, that is shared too.
        self._wrappers = shared[: len(shared) - all(len(own) == len(shared) for own in names)]
        self._classes = {at: own for at in self._images if (own := self._class_of(at))}
        self._classes = {at: self._classes[at] for at in self._labelled()}

    def _labelled(self) -> list[Path]:
        """Beside training classes, a lone folder that is none has no labels, as ``test/all``."""
        learnt = {own for split, own in self._classes.values() if split == "train"}
        learnt = learnt or {own for split, own in self._classes.values() if not split}
        names, parents = {own.name for own in learnt} | self._known, {own.parent for own in learnt}
        groups = defaultdict(list)
        for at, (split, own) in self._classes.items():
            groups[split or own].append(at)
        unlabelled = set()
        for group, folders in groups.items():
            owns = {self._classes[at][1] for at in folders}
            if group == "test" or (group == "val" and min(owns).name.lower() == "images"):
                is_lone = len({own.name for own in owns}) == 1
            else:
                is_lone = (
                    isinstance(group, Path) and len(folders) == 1 and group.parent not in parents
                )
            steps = (step.name for at in folders for step in self._places[at][1])
            unlabelled |= {*folders} if learnt and is_lone and names.isdisjoint(steps) else set()
        return [at for at in self._classes if at not in unlabelled]

    def _class_of(self, folder: Path) -> tuple[str, Path] | None:
        split, rest = place_of(self._tree, folder, self._known)
        for name in self._wrappers:
            if rest and _any_split(rest[0]) == name and rest[0].name not in self._known:
                rest = rest[1:]
        return (split, rest[0]) if rest else None

    @property
    def names(self) -> set[str]:
        return {own.name for _, own in self._classes.values()}

    def samples(self) -> list[Sample]:
        self._check()
        samples = []
        for folder, (split, own) in self._classes.items():
            start, inner = f"{folder}/".removeprefix("./"), folder.relative_to(own).as_posix()
            samples += [
                Sample((start + name,), own.name, split, name=f"{inner}/{name.rpartition('.')[0]}")
                for name in self._images[folder]
            ]
        return samples

    def _check(self) -> None:
        tree = self._tree
        if self.doubtful:
            raise UserError(
                f"{listing(sorted(self.doubtful))} could be a class, or a split without labels. If "
                f"it is a class, add {option('layout=folders')}. Otherwise move it away."
            )
        for own in sorted({own for _, own in self._classes.values() if not self._are_classes}):
            if place_of(tree, own)[0] or own.name in self._known:
                continue
            splits = [own / name for name in tree.children[own] if own / name in tree.splits]
            top = splits[0] if splits else own
            inner = tree.children.get(top, [])
            if len(inner) > 1 and top not in self._images and (splits or not self._has_splits()):
                raise UserError(
                    f"{own} could be a class, or hold the classes {listing(inner, 3)}. Give it as "
                    f"--data-root, or if it is a class, add {option('layout=folders')}."
                )
        for link, first in tree.repeats.items():
            one, other = self._class_of(link), self._class_of(first)
            if one and other and one[1].name != other[1].name:
                raise UserError(
                    f"Through a link, {first} and {link} are one folder, whose images would be in "
                    f"two classes. Remove the link."
                )
        full = {step for folder in self._images for step in tree.steps(folder)} | {*tree.repeats}
        parents = {own.parent for split, own in self._classes.values() if split in ("", "train")}
        beside = (parent / name for parent in sorted(parents) for name in tree.children[parent])
        empty = [f for f in beside if f not in full and f not in tree.splits and f.name != "meta"]
        if empty and not self._known:
            raise UserError(
                f"These class folders hold no images: {listing(empty)}. Add images, such as JPEG "
                f"or PNG files, or move those folders elsewhere."
            )
