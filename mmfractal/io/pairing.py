"""Which masks belong to which images.

They belong together when their paths agree but for what all of a kind share: folders, a suffix, or
words at either end of the name. A few masks suggest the kinds, and all files then test them.
"""

import heapq
import re
import statistics
import zlib
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cache, cached_property
from os.path import commonprefix
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmfractal.errors import UserError

from .folders import IMAGE_SUFFIXES, split_named
from .samples import Sample
from .scenes import open_scene, sample_pixels
from .tree import SPLIT_WORD, UNSPLIT, Tree, split_within, stem_of

_TOKEN = re.compile(r"[^\W\d_]+|\d+|.")
_PROBES, _NAMESAKES, _FRUITLESS_FOLDERS = 3, 12, 48
#: Nearly all pixels of a mask have one of so many values, even if it is blurred or a JPEG.
_MASK_VALUES, _NEARLY_ALL = 32, 0.95
# Where the pixels leave it open, as with drawings or a damaged file.
_SAYS_MASK = re.compile("mask|label|ann|gt|truth|seg")
_SAYS_IMAGE = re.compile("^(jpeg|png)?(images?|imgs?)(_dir)?$")
Key = tuple[tuple[str, ...], tuple[str, ...], str]


class File(NamedTuple):
    path: str
    #: Below the root, with * for a split's name, and without those that are only that.
    folders: tuple[str, ...]
    stem: str
    suffix: str
    split: str
    #: Whether a link repeats it. It then serves an image, but asks for none.
    is_repeat: bool = False


@dataclass(frozen=True)
class Kind:
    """What some files' paths share. ``depth`` is where the folders stand, if that is known."""

    folders: tuple[str, ...] = ()
    depth: int | None = None
    head: str = ""
    tail: str = ""
    suffix: str = ""

    @cached_property
    def name(self) -> str:
        text = " ".join([*self.folders, self.head, self.tail, self.suffix])
        return "_".join(re.findall(r"[^\W_]+", text.lower())) or "plain"

    @cached_property
    def _stem(self) -> re.Pattern[str]:
        head, tail = (
            f"(?:{SPLIT_WORD.pattern})".join(map(re.escape, SPLIT_WORD.split(end)))
            for end in (self.head, self.tail)
        )
        return re.compile(f"{head}(.*){tail}", re.IGNORECASE | re.DOTALL)

    def key(self, file: File) -> Key | None:
        """The rest of its path: the folders above, those below, and the middle of the name."""
        count, lower = len(self.folders), _lower(file.folders)
        for at in range(len(lower) + 1) if self.depth is None else [self.depth]:
            if lower[at : at + count] == self.folders and self.suffix in ("", file.suffix):
                match = self._stem.fullmatch(file.stem)
                return match and (file.folders[:at], file.folders[at + count :], match[1])
        return None


@cache
def _lower(folders: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(str.lower, folders))


class Reading(NamedTuple):
    """A kind of masks, and the kinds of images that they fit, the likeliest first."""

    masks: Kind
    images: Sequence[Kind]


def _kinds(mask: File, image: File) -> tuple[Kind, Kind] | None:
    """Under which these two agree. A number tells samples apart, not kinds."""
    paths = _lower(mask.folders), _lower(image.folders)
    depth = len(commonprefix(paths))  # noqa: RUF071
    below = len(commonprefix([path[depth:][::-1] for path in paths]))  # noqa: RUF071
    words = _TOKEN.findall(mask.stem), _TOKEN.findall(image.stem)
    *starts, size = SequenceMatcher(None, *words, autojunk=False).find_longest_match()
    one, other = (
        (path[depth : len(path) - below], depth, "".join(own[:at]), "".join(own[at + size :]))
        for path, own, at in zip(paths, words, starts, strict=True)
    )
    # But an image may add one to its mask's whole name, as a channel or a year.
    ends = other[2:3] if one[2:] == ("", "") else (*one[2:], *other[2:])
    if any(end and not re.search(r"[^\W\d_]", end) for end in ends):
        return None
    if one != other:
        return Kind(*one), Kind(*other)
    is_told = mask.suffix != image.suffix
    return (Kind(*one, mask.suffix), Kind(*other, image.suffix)) if is_told else None


class Pairing:
    """Of the images under a root."""

    def __init__(self, tree: Tree, without: Container[str] = ()) -> None:
        self.files = [file for file in _files(tree) if file.path not in without]
        self._keys = cache(lambda kind: {f: key for f in self.files if (key := kind.key(f))})
        self._variety = cache(_variety)

    def has(self, *kinds: Kind) -> bool:
        """Whether those are kinds of files in one place."""
        places = ({(key[0], f.split) for f, key in self._keys(kind).items()} for kind in kinds)
        return bool(set.intersection(*places))

    def readings(self, dates: int = 1) -> list[Reading]:
        """One for each kind of masks that fits at least so many kinds of images."""
        found, taken, fruitless = list[Reading](), set[File](), 0
        folders: dict[tuple[tuple[str, ...], str], list[File]] = defaultdict(list)
        for file in self.files:
            folders[file.folders, file.split] += [] if file.is_repeat else [file]

        def likeliest(place: tuple[tuple[str, ...], str]) -> tuple[bool, int]:
            return not _SAYS_MASK.search(str(place[0]).lower()), zlib.crc32(ascii(place).encode())

        for place in sorted(folders, key=likeliest):
            while fruitless < _FRUITLESS_FOLDERS and (
                rest := [file for file in folders[place] if file not in taken]
            ):
                if not (reading := self._reading(rest, found, dates)):
                    fruitless += 1
                    break
                found.append(reading)
                for kind in reading.images[:dates]:
                    taken.update(*self._pairs(reading.masks, kind))
        return found

    def _reading(self, files: list[File], found: list[Reading], dates: int) -> Reading | None:
        starts = range(0, len(files), -(-len(files) // _PROBES))
        probes = [file for start in starts for file in files[start : start + dates + 1]]
        fitting = {}
        for probe in filter(self._may_be_mask, dict.fromkeys(probes)):
            # A mask that lacks its image must not take another's.
            is_orphan = any(reading.masks.key(probe) for reading in found)
            for kinds in filter(None, (_kinds(probe, other) for other in self._namesakes(probe))):
                if kinds in fitting or (is_orphan and (kinds[1].head or kinds[1].tail)):
                    continue
                pairs = self._pairs(*kinds)
                is_chance = len(pairs) < 2 and not self._keys(kinds[0])[probe][2].strip("_-. ")
                is_new = any(mask == probe for mask, _ in pairs) and not is_chance
                fitting[kinds] = pairs if is_new else []
        fits = {kinds: _fit(kinds, pairs) for kinds, pairs in fitting.items() if pairs}
        ranked = sorted(fits, key=fits.__getitem__, reverse=True)
        best, best_rank, most = None, -1, 0
        for masks in dict.fromkeys(kinds[0] for kinds in ranked):
            own = [kinds for kinds in ranked if kinds[0] == masks]
            count, in_one_split, _ = fits[own[0]]
            if 2 * count <= most:
                break
            own = [k for k in own if 2 * fits[k][0] > count and fits[k][1] >= in_one_split]
            ranks = {k[1]: rank for k in own if (rank := self._rank(*k, fitting[k])) is not None}
            if len(ranks) >= dates and not any(masks == reading.masks for reading in found):
                last = sorted(ranks.values())[-dates]
                order = sorted(ranks, key=ranks.__getitem__, reverse=True)
                if last > best_rank:  # the nearest files may be other masks, or overlays
                    best = Reading(masks, [kind for kind in order if ranks[kind] >= last])
                    best_rank, most = last, most or count
        return best

    def _may_be_mask(self, file: File) -> bool:
        words = " ".join([*file.folders, file.stem]).lower()
        return bool(_SAYS_MASK.search(words)) or self._variety(file.path) <= _MASK_VALUES

    def _rank(self, masks: Kind, images: Kind, pairs: list[tuple[File, File]]) -> int | None:
        """How sure it is that ``images`` are the images. None if they are not."""
        probes = zip(*pairs[:: -(-len(pairs) // _PROBES)], strict=True)
        few, many = (statistics.median(self._variety(f.path) for f in side) for side in probes)
        is_mask, is_other_mask = (bool(_SAYS_MASK.search(kind.name)) for kind in (masks, images))
        if _SAYS_IMAGE.search(masks.name) and is_other_mask:
            return None
        if _SAYS_IMAGE.search(images.name) and (is_mask or few <= _MASK_VALUES < many):
            return 2
        if (few <= _MASK_VALUES) != (many <= _MASK_VALUES):
            return 1 if few < many else None
        is_plainer = 4 * few <= many <= _MASK_VALUES
        return 0 if not is_other_mask and (is_mask or is_plainer) else None

    @cached_property
    def _words(self) -> tuple[list[frozenset[str]], Counter[str]]:
        texts = (" ".join([*file.folders, file.stem]).lower() for file in self.files)
        words = [frozenset(re.findall(r"[^\W\d_]+|\d+", text)) for text in texts]
        return words, Counter(word for own in words for word in own)

    def _namesakes(self, file: File) -> list[File]:
        """Those of its split that share the most and the rarest words with it."""
        words, counts = self._words
        own = words[self.files.index(file)]
        scores = (
            (sum(1 / counts[word] for word in sorted(own & theirs)), other.stem == file.stem, other)
            for other, theirs in zip(self.files, words, strict=True)
            if other != file and not other.is_repeat and _share_split(file, other)
        )
        return [other for *_, other in heapq.nlargest(_NAMESAKES, scores)]

    def _sides(self, kinds: Sequence[Kind], others: Sequence[Kind]) -> list[dict[Key, list[File]]]:
        """Each kind's files by key. A file that fits several has the kind that says most of it."""
        sides: list[dict[Key, list[File]]] = []
        for kind in kinds:
            closer = [self._keys(k) for k in (*kinds, *others) if _detail(k) > _detail(kind)]
            sides.append(side := defaultdict[Key, list[File]](list))
            for file, key in self._keys(kind).items():
                if not any(file in keys for keys in closer):
                    side[key].append(file)
        return list(map(dict, sides))

    def _pairs(self, masks: Kind, images: Kind) -> list[tuple[File, File]]:
        ours, theirs = self._sides((masks, images), ())
        return [
            (mask, image)
            for key, own in ours.items()
            for mask in own
            for image in theirs.get(key, ())
            if mask != image and _share_split(mask, image)
        ]

    def compete(self, readings: Sequence[Reading]) -> bool:
        """Whether they give some image two kinds of masks."""
        images = [
            {file for kind in kinds for _, file in self._pairs(masks, kind)}
            for masks, kinds in readings
        ]
        return sum(map(len, images)) > len(set().union(*images))

    def samples(self, reading: Reading, others: Sequence[Reading] = ()) -> list[Sample]:
        """With one image of each of its kinds. A file without its partners is a fault.

        That does not hold for an image in a folder where none has a mask, as is usual for tests.
        """
        kinds = (*reading.images, reading.masks)
        sides = self._sides(kinds, [other.masks for other in others])
        keys = sorted(set().union(*sides))
        rows = [(key, *row) for key in keys for row in _rows([s.get(key, []) for s in sides])]
        folders = [
            {split: Path(file.path).parent for _, split, row in rows if (file := row[n])}
            for n in range(len(kinds))
        ]
        labelled = {(f.folders, f.split) for *_, row in rows if row[-1] for f in row if f}
        above = len(commonprefix([key[0] for key, _, row in rows if row[-1]]))  # noqa: RUF071
        samples = []
        for key, split, row in rows:
            first, fault = next(filter(None, row)), ""
            if not row[-1] and (first.folders, first.split) not in labelled:
                continue
            if None in row:
                lacking = row.index(None)
                folder = folders[lacking].get(split) or f"The {split or 'data'}'s folder"
                what = "image" if lacking < len(reading.images) else "mask"
                fault = f"{folder} has no {what} for {first.stem}, the name of {first.path}."
            *images, mask = (file.path if file else "" for file in row)
            name = "/".join(filter(None, [*key[0][above:], *key[1], key[2]]))
            samples.append(Sample(tuple(images), mask, split, name=name, fault=fault))
        return sorted(samples, key=lambda sample: sample.name)


def _fit(kinds: tuple[Kind, Kind], pairs: list[tuple[File, File]]) -> tuple[int, bool, int]:
    """Best are the kinds that pair the most masks, within their splits, and that say the least."""
    in_one_split = all(mask.split == image.split for mask, image in pairs)
    return len(dict(pairs)), in_one_split, -sum(len(kind.folders) for kind in kinds)


def _rows(sides: list[list[File]]) -> Iterator[tuple[str, list[File | None]]]:
    """Of the files of one key: each split, and its file of each kind."""
    stated = {file.split for side in sides for file in side if not file.is_repeat}
    for split in sorted(stated - {UNSPLIT}) or stated:
        row: list[File | None] = []
        for side in sides:
            own = [f for f in side if f.split == split] or [f for f in side if not f.split]
            if len(own) > 1:
                raise UserError(f"{own[0].path} and {own[1].path} are named alike. Keep one.")
            row += own or [None]
        yield split, row


def _share_split(one: File, other: File) -> bool:
    return one.split == other.split or UNSPLIT in (one.split, other.split)


def _detail(kind: Kind) -> tuple[int, int]:
    return len(kind.folders), len(kind.head + kind.tail + kind.suffix)


def _files(tree: Tree) -> Iterator[File]:
    listed = tree.by_folder(*IMAGE_SUFFIXES)
    repeated = {
        link / folder.relative_to(first): names
        for link, first in tree.repeats.items()
        for folder, names in listed.items()
        if folder.is_relative_to(first)
    }

    @cache
    def are_splits(folder: Path) -> bool:
        """No folder is a class here, so one word of a name is enough, if a neighbour has one."""
        return sum(bool(split_within(name)) for name in tree.children.get(folder, ())) > 1

    for folder, names in (listed | repeated).items():
        split, parts = UNSPLIT, []
        for step in tree.steps(folder):
            own = tree.splits.get(step) or (
                split_within(step.name) if are_splits(step.parent) else ""
            )
            split, part = own or split, SPLIT_WORD.sub("*", step.name) if own else step.name
            is_bare = split_named(step.name) and not re.search("[^\\W\\d_]", part)
            parts += [] if is_bare else [part]
        for name in names:
            ends = stem_of(name), name.rpartition(".")[2].lower()
            yield File(str(folder / name), tuple(parts), *ends, split, folder in repeated)


def looks_like_mask(path: str) -> bool:
    return _variety(path) <= _MASK_VALUES


def _variety(path: str) -> float:
    """How many different values nearly all of its pixels have."""
    try:
        with open_scene(path) as image:
            pixels = sample_pixels(image)
    except UserError:  # the check of every file names it
        return _MASK_VALUES
    _, counts = np.unique(pixels[:: len(pixels) // 4096 | 1], axis=0, return_counts=True)
    return 1 + int(np.searchsorted(np.sort(counts)[::-1].cumsum(), _NEARLY_ALL * counts.sum()))
