"""Which number or colour stands for which label, as entries of a sample for ``load_labels``."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from mmfractal.errors import UserError
from mmfractal.io.class_maps import BLACK, IGNORED, WHITE, MaskValue, packed, read_stored_mask
from mmfractal.io.legends import Legend

from .class_table import ClassTable
from .splits import evenly

UNKNOWN = -1
_MASKS_PROBED = 32
Labels = dict[MaskValue, int]
#: What each value that has no label stands for.
Notes = dict[MaskValue, str]


def checked_values(values: Any, option: str = "mask_values") -> list[MaskValue]:
    """Of an option that lists numbers or colours. The command line gives one number bare."""
    checked: list[Any] = []
    is_bare = values is not None and not isinstance(values, list | tuple | range | np.ndarray)
    for value in [values] if is_bare else () if values is None else values:
        if isinstance(value, Integral):
            checked.append(int(value))
        elif np.shape(value) == (3,) and all(part in range(256) for part in value):
            checked.append(tuple(map(int, value)))
        else:
            raise UserError(
                f"{option} lists whole numbers, as in [0, 255], or colours, as in "
                f"[(0, 0, 0), (255, 0, 0)]; got {value!r}."
            )
    return checked


def labels_in_order(values: Sequence[MaskValue], classes: Sequence[str]) -> tuple[Labels, Notes]:
    """A value that two classes share gets no label."""
    names = [[n for n, v in zip(classes, values, strict=True) if v == value] for value in values]
    notes = {v: " or ".join(own) for v, own in zip(values, names, strict=True) if len(own) > 1}
    return {v: UNKNOWN if v in notes else label for label, v in enumerate(values)}, notes


def labels_by_name(
    values: Sequence[MaskValue], names: Sequence[str], classes: Sequence[str]
) -> tuple[Labels, Notes]:
    """Of a legend, which may have other classes than the model, in another order."""
    label_of = ClassTable(classes)
    lines, notes = labels_in_order(values, names)
    labels = {v: n if n == UNKNOWN else label_of[names[n]] for v, n in lines.items()}
    return labels, {v: names[lines[v]] for v in values if labels[v] == UNKNOWN} | notes


def value_maps(
    labels: Labels, notes: Notes, ignored: Iterable[MaskValue], class_count: int
) -> dict[str, Any]:
    """The files are read by numbers or by colours, as the first value is. No class is ignored."""
    labels = labels | {value: IGNORED for value in ignored if labels.get(value, UNKNOWN) < 0}
    maps: dict[str, Any] = {"label_map": None, "value_notes": notes}
    if isinstance(next(iter(labels)), int):
        # A class number that is not a listed value must not pass for that class.
        unlisted = dict.fromkeys(range(class_count), UNKNOWN)
        maps["label_map"] = unlisted | {v: n for v, n in labels.items() if isinstance(v, int)}
        ends: Any = (0, 255)
    else:
        keys = [int(packed((v, v, v) if isinstance(v, int) else v)) for v in labels]
        maps["colour_map"] = dict(reversed([*zip(keys, labels.values(), strict=True)]))
        ends = (BLACK, WHITE)
    if {value for value, label in labels.items() if label != IGNORED} == {*ends}:
        maps["black_and_white"] = [labels[end] for end in ends]
    return maps


class _Probe:
    """What some of the masks hold. One file alone may be grey by chance."""

    def __init__(self, masks: Sequence[Path]) -> None:
        self.has_colours = self.has_palettes = False
        self.greys: set[int] = set()
        #: How many more files hold colours than numbers.
        self.colour_lead = 0
        for path in evenly(list(masks), _MASKS_PROBED):
            with suppress(UserError):  # the check of every file names it
                mask = read_stored_mask(path)
                self.has_colours |= mask.numbers is None
                self.colour_lead += 1 if mask.numbers is None else -1
                self.has_palettes |= mask.palette is not None
                if mask.numbers is not None and mask.palette is None:
                    self.greys.update(np.unique(mask.numbers).tolist())

    def greys_are_among(self, colours: Iterable[Any]) -> bool:
        return {(level, level, level) for level in self.greys} <= {*colours}


def are_painted(masks: Sequence[Path], palette: Sequence[MaskValue]) -> bool:
    """Whether masks that would by default hold class numbers hold ``palette``'s colours."""
    probe = _Probe(masks)
    if not probe.greys_are_among(palette):  # the fewer kind of file gets the blame
        return probe.colour_lead >= 0
    is_grey_paint = not probe.has_palettes and max(probe.greys, default=0) >= len(palette)
    return probe.has_colours or is_grey_paint


def legend_values(legend: Legend, masks: Sequence[Path]) -> list[MaskValue]:
    """The number or the colour of each entry, whichever ``masks`` hold."""
    numbers: list[Any] = [entry.number for entry in legend.entries]
    colours: list[Any] = [entry.colour for entry in legend.entries]
    if None in colours:
        is_white_for_one = numbers == [0, 1] and _Probe(masks).greys == {0, 255}
        return [0, 255] if is_white_for_one else numbers
    probe = _Probe(masks)
    if not legend.is_of_colours:
        return colours if probe.has_colours else numbers
    # CVAT also takes masks of one band, which hold the number of each class's line.
    is_grey = not (probe.has_colours or probe.has_palettes or probe.greys_are_among(colours))
    return numbers if is_grey and probe.greys <= {*numbers, IGNORED} else colours
