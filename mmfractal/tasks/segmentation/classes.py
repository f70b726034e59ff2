"""The classes of masks that come without a legend."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from mmfractal.data.mask_labels import refuse_blurred, thresholded
from mmfractal.errors import UserError, listing
from mmfractal.io.class_maps import (
    BLACK,
    IGNORED,
    WHITE,
    Colour,
    LossyMask,
    MaskValue,
    StoredMask,
    read_stored_mask,
    unpacked,
)

_DIFFERENT_COUNTS = 3  # fewer are as likely to be a rare class
_DARKEST_INK = 32  # a darker grey is a class number, not a colour that someone chose


@dataclass
class _Census:
    """Each value, with the first file that holds it."""

    greys: dict[int, Path] = field(default_factory=dict)
    colours: dict[Any, Path] = field(default_factory=dict)  # of palette and colour files
    #: The colours that the files' palettes give each index.
    painted: dict[int, set[Any]] = field(default_factory=lambda: defaultdict(set))
    palettes: set[bytes] = field(default_factory=set)
    has_colour_files: bool = False
    has_255_beside_another: bool = False
    no_data: set[float | None] = field(default_factory=set)
    #: Each file's highest number, or None for one that skips a number.
    counts: set[int | None] = field(default_factory=set)
    faults: list[UserError] = field(default_factory=list)

    def add(self, path: Path, mask: StoredMask) -> None:
        if mask.numbers is None:
            self.has_colour_files = True
            keys = np.unique(mask.colour_keys()).tolist()
            self.colours = dict.fromkeys(map(unpacked, keys), path) | self.colours
            return
        numbers = np.unique(mask.numbers).tolist()
        self.has_255_beside_another |= IGNORED in numbers and bool({*numbers} - {0, IGNORED})
        self.no_data.add(mask.no_data)
        objects = sorted({*numbers} - {0, IGNORED})
        self.counts.add(len(objects) if objects == list(range(1, len(objects) + 1)) else None)
        if mask.palette is None:
            self.greys = dict.fromkeys(numbers, path) | self.greys
            return
        self.palettes.add(mask.palette.tobytes())
        for number in numbers:
            self.painted[number].add(colour := tuple(mask.palette[number].tolist()))
            self.colours.setdefault(colour, path)

    @property
    def is_of_colours(self) -> bool:
        """Image editors and optimisers give each file a palette of its own."""
        inks = [colour for colours in self.painted.values() for colour in colours]
        is_one_to_one = len(self.painted) == len(inks) == len(set(inks))
        is_1_bit_among_8 = self.painted.get(1) == {WHITE} and self.greys.keys() - {0} == {255}
        is_repainted = len(self.palettes) > 1 and not is_one_to_one
        return self.has_colour_files or is_repainted or is_1_bit_among_8


def find_classes(
    masks: Sequence[Path],
    ignored: Sequence[MaskValue] | None,
    border: Colour | None = None,
    read: Callable[[Path], StoredMask] | None = None,
) -> dict[str, Any]:
    """The ascending ``mask_values``, their ``palette`` if any, and the ``ignore_values``.

    A faulty file counts for nothing here. The check before the first step names it.

    Args:
        ignored: the values that are no class. None leaves 255 to be told from the others.
        border: a colour that the format ignores.
        read: gives the values of a mask that is too large to be read whole.
    """
    census = _Census()
    for path in tqdm(masks, "Finding the classes", unit="mask", delay=3):
        try:
            mask = (read or read_stored_mask)(path)
            if not read:
                refuse_blurred(path, mask)
        except UserError as error:
            census.faults.append(error)
            if not isinstance(error, LossyMask) or (binary := thresholded(path)) is None:
                continue
            mask = StoredMask(binary.astype(np.int32) * 255)
        census.add(path, mask)
    palette: list[Any] | None = None
    values: list[Any]
    if census.is_of_colours or any(isinstance(value, tuple) for value in ignored or ()):
        left_out = [(v, v, v) if isinstance(v, int) else v for v in (*(ignored or ()), border)]
        values = palette = [colour for colour in _colours(census) if colour not in left_out]
    else:
        values = _numbers(census, ignored)
        ignored = sorted({*census.greys, *census.painted} - {*values})
        if all(number in census.painted for number in values):
            palette = [min(census.painted[number]) for number in values]
    if len(values) < 2 and census.faults:
        raise census.faults[0]
    if len(values) < 2:
        raise UserError(
            f"The masks, such as {masks[0]}, hold {f'only {values[0]}' if values else 'no class'}, "
            f"and a model needs two classes. Transparency is not read, so save a mask that is "
            f"drawn on a clear background as white on black."
        )
    if len(values) > IGNORED:
        raise UserError(
            f"The masks, such as {masks[0]}, hold {len(values):,} values, but there can be at most "
            f"{IGNORED} classes. Do they number objects, not classes, or are they photos?"
        )
    return {"mask_values": values, "palette": palette, "ignore_values": ignored or None}


def _colours(census: _Census) -> list[Colour]:
    greys = {(level, level, level): path for level, path in census.greys.items()}
    for grey, path in greys.items():
        if grey not in census.colours and grey != BLACK and not _DARKEST_INK <= grey[0] <= 255:
            raise UserError(
                f"The mask {path} holds class numbers, but {next(iter(census.colours.values()))} "
                f"holds colours. Save all masks in one way."
            )
    return sorted({*greys, *census.colours})


def _numbers(census: _Census, ignored: Sequence[MaskValue] | None) -> list[int]:
    present = sorted({*census.greys, *census.painted})
    if None not in census.counts and len(census.counts - {0}) >= _DIFFERENT_COUNTS:
        raise UserError(
            f"Each mask counts from 1 without a gap, up to {max(census.counts)}, as instance "  # type: ignore[type-var]
            f"numbers do. If they number objects of one class, add --cfg-options "
            f"recipe.mask_values=0,others. If they are classes, list them all there."
        )
    declared = [number for number in present if number in census.no_data]
    if ignored is None and declared and len(present) - len(declared) > 1:
        ignored = declared
    numbers = [number for number in present if number not in (ignored or ())]
    if IGNORED not in numbers or ignored == [] or len(numbers) > IGNORED + 1:
        return numbers
    is_class = _is_255_a_class(census, present)
    if is_class is None and not ignored:
        is_mixed = present == [0, 1, IGNORED]
        mixed = " If it is the class that other masks call 1, save all alike." if is_mixed else ""
        raise UserError(
            f"The masks hold {listing(numbers, 12)}, and {IGNORED}, as in "
            f"{census.greys[IGNORED]}, could be a class or mark pixels to ignore. "
            f"Add --cfg-options recipe.ignore_values={IGNORED} to ignore it, or "
            f"'recipe.ignore_values=[]' to make it a class.{mixed}"
        )
    return [number for number in numbers if number != IGNORED or is_class is not False]


def _is_255_a_class(census: _Census, numbers: list[int]) -> bool | None:
    """None where that is ambiguous."""
    others = [number for number in numbers if number != IGNORED]
    steps = np.diff(numbers)
    if len(others) < 2:
        return True
    if IGNORED in census.painted:  # as in VOC
        return False
    if others[-1] > IGNORED or (others == [0, 1] and not census.has_255_beside_another):
        return None
    if np.ptp(steps) <= 2:  # greys that were spread out to be seen
        return True
    return False if any(low + 1 == high for low, high in pairwise(others)) else None


def default_names(values: Sequence[MaskValue]) -> list[str]:
    if len(values) == 2 and values[0] in (0, BLACK):
        return ["background", "foreground"]
    return [str(v) if isinstance(v, int) else "rgb({},{},{})".format(*v) for v in values]
