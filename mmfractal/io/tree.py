"""The files under a data root, listed once, and the splits that their folders' names give."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mmfractal.errors import UserError, listing
from mmfractal.utils.outputs import LEDGER
from mmfractal.utils.results import Results

from .folders import IMAGE_SUFFIXES, existing_folder, is_stray, split_named, subfolders

#: The split of files whose names and folders give none.
UNSPLIT = ""
#: What ``predict --out ROOT`` writes to be corrected and trained on. Other results are no data.
_PREDICTED_LABELS = ("labels", "data.yaml", "annotations", "predicted_masks", "predictions.csv")
SPLIT_WORD = re.compile("train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?", re.IGNORECASE)


def words_of(name: str) -> list[str]:
    """``trainLabels_2`` -> train, labels."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_within(name: str) -> str:
    """``instances_train2017`` -> train. None, if it mentions several."""
    splits = set(filter(None, map(split_named, words_of(name))))
    return splits.pop() if len(splits) == 1 else UNSPLIT


def _splits_among(names: Iterable[str]) -> dict[str, str]:
    """Of sibling folders. ``trainannot`` is a split beside ``valannot``, and ``valley`` is none."""
    splits, alike = {}, defaultdict[str, dict[str, str]](dict)
    for name in names:
        if split := split_named(name):
            splits[name] = split
        elif words := SPLIT_WORD.findall(name):
            alike[SPLIT_WORD.sub("*", name.lower())][name] = str(split_named(words[-1]))
    for named in alike.values():
        splits |= named if len({*named.values()}) > 1 else {}
    return splits


class Tree:
    """Links come last, and repeat no folder within a split. Splits may share their images."""

    def __init__(self, root: str | Path) -> None:
        self.root = existing_folder(root)
        #: Each folder's files, and its subfolders.
        self.names: dict[Path, list[str]] = {}
        self.children: dict[Path, list[str]] = {}
        #: The folders whose own name gives a split.
        self.splits: dict[Path, str] = {}
        #: The path under which each repeated folder was listed.
        self.repeats: dict[Path, Path] = {}
        self._results = Results(self.root)
        tops, seen = [self.root], dict[tuple[Path, str], Path]()
        for top in tops:
            self._list(top, tops, seen)
        self.names = dict(sorted(self.names.items()))

    def _list(self, folder: Path, links: list[Path], seen: dict[tuple[Path, str], Path]) -> None:
        if (first := seen.setdefault((folder.resolve(), self.split_of(folder)), folder)) != folder:
            self.repeats[folder] = first
            return
        if not os.access(folder, os.R_OK | os.X_OK):
            return
        _, _, files = next(os.walk(folder))
        for link in (folder / name for name in files if "." not in name):
            with suppress(OSError, RuntimeError):  # a link to itself hides nothing
                if link.is_symlink() and not link.resolve().exists():
                    raise UserError(f"The link {link} leads nowhere. Mend it, or remove it.")
        files = self._without_results(folder, files) if LEDGER in files else files
        self.names[folder] = sorted(name for name in files if not is_stray(name))
        self.children[folder] = names = self._without_results(folder, subfolders(folder))
        self.splits |= {folder / name: split for name, split in _splits_among(names).items()}
        for inner in (folder / name for name in names):
            if inner.is_symlink():
                links.append(inner)
            else:
                self._list(inner, links, seen)

    def _without_results(self, folder: Path, names: list[str]) -> list[str]:
        kept = _PREDICTED_LABELS if folder == self.root else ()
        return [name for name in names if name in kept or folder / name not in self._results]

    def keep_plain_splits(self) -> None:
        """Release 0.2.0 saw no split in ``seg_test``, so its models have learnt such folders."""
        self.splits = {at: split for at, split in self.splits.items() if split_named(at.name)}

    def steps(self, folder: Path) -> list[Path]:
        """The folders from below the root down to ``folder``."""
        return [folder, *folder.parents][: len(folder.parts) - len(self.root.parts)][::-1]

    def split_of(self, folder: Path) -> str:
        """That of the innermost folder that is named after one."""
        return next(filter(None, map(self.splits.get, reversed(self.steps(folder)))), UNSPLIT)

    def by_split(self, files: Iterable[Path]) -> dict[str, list[Path]]:
        splits, found = {folder: self.split_of(folder) for folder in self.names}, defaultdict(list)
        for file in files:
            found[splits[file.parent]].append(file)
        return found

    def by_folder(self, *suffixes: str) -> dict[Path, list[str]]:
        """The names with one of those suffixes, in any case."""
        found = {
            folder: [name for name in names if name.lower().endswith(suffixes)]
            for folder, names in self.names.items()
        }
        return {folder: names for folder, names in found.items() if names}

    def files(self, *suffixes: str) -> list[Path]:
        return [at / name for at, names in self.by_folder(*suffixes).items() for name in names]

    def stamp(self) -> int:
        """Changes whenever a file does."""
        marks = []
        for folder, names in self.names.items():
            for path in (f"{folder}{os.sep}{name}" for name in names):
                with suppress(OSError):  # a link to nothing
                    status = os.stat(path)  # noqa: PTH116
                    marks.append((path, status.st_ino, status.st_size, status.st_ctime_ns))
        return hash(tuple(marks))

    def describe_rest(self, used: Iterable[str]) -> str:
        """Counts the files that are none of those. Empty if there are none."""
        taken = defaultdict(set)
        for path in used:
            above, _, name = path.rpartition(os.sep)
            taken[above or "."].add(name)
        images, others = Counter[Path](), Counter[str]()
        for folder, names in self.names.items():
            for name in set(names) - taken[str(folder)]:
                if name.lower().endswith(IMAGE_SUFFIXES):
                    images[folder] += 1
                else:
                    others[Path(name).suffix.lower() or name] += 1
        places = listing((f"{count:,} in {folder}" for folder, count in images.most_common()), 3)
        kinds = listing(f"{count:,} {suffix}" for suffix, count in sorted(others.items()))
        text = f" Images without labels, or in no list, are left out: {places}." if images else ""
        return text + (f" Files that are no samples: {kinds}." if others else "")


def stem_of(name: str) -> str:
    """Archives made on macOS spell accents another way."""
    return unicodedata.normalize("NFC", name.rpartition(".")[0])
