"""Choosing the blocks of ground that are held out, and cutting ground into windows."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product

import numpy as np

from mmfractal.io.class_maps import IGNORED
from mmfractal.io.polygons import to_pixels

from .labelled import Window
from .statistics import CELL, SceneStatistics, cells_of

_BLOCKS_A_SIDE, _LARGEST_BLOCK, _FEWEST_BLOCKS = 5, 2048 // CELL, 5
#: The share of a class that margins may take from training, beyond that of the blocks; and that
#: both may take, if a class could not be scored at all otherwise.
_MOST_IN_MARGINS, _MOST_LOST = 0.3, 0.8
#: Rows and columns of cells.
Cells = tuple[slice, slice]


@dataclass(eq=False)
class ScenePart:
    """A split's share of a scene."""

    stats: SceneStatistics
    #: The class of each value of the labels.
    label_of: dict[str, int]
    #: bool (rows, columns): those that belong to it.
    cells: np.ndarray
    #: The scene's held-out blocks, and whether it consists of them.
    blocks: Sequence[Window] = ()
    is_held_out: bool = False

    @classmethod
    def whole(cls, stats: SceneStatistics, label_of: dict[str, int]) -> "ScenePart":
        return cls(stats, label_of, np.ones(stats.shape, bool))

    @classmethod
    def of_blocks(
        cls, stats: SceneStatistics, label_of: dict[str, int], blocks: Sequence[Window]
    ) -> "ScenePart":
        cells = np.zeros(stats.shape, bool)
        for block in blocks:
            cells[cells_of(block)] = True
        return cls(stats, label_of, cells, blocks, is_held_out=True)

    @cached_property
    def counts(self) -> dict[int, np.ndarray]:
        """For each class that it has, (rows, columns): the pixels in each cell."""
        found: dict[int, np.ndarray] = {}
        for value, counts in self.stats.counts.items():
            if (label := self.label_of[value]) != IGNORED:
                found[label] = found.get(label, 0) + counts * self.cells
        return {label: counts for label, counts in sorted(found.items()) if counts.any()}

    @cached_property
    def labelled(self) -> np.ndarray:
        """bool (rows, columns)."""
        return sum(self.counts.values(), np.zeros(self.stats.shape, np.uint16)) > 0

    @cached_property
    def barred(self) -> list[Window]:
        """The rest of the scene."""
        return [self.stats.window(*cells) for cells in rectangles(~self.cells)]

    def windows(self, side: int) -> Iterator[Window]:
        """They hold each of its labelled pixels once, and have at most ``side`` pixels a side."""
        for rows, columns in self._rectangles():
            for piece in product(_cut(rows, side), _cut(columns, side)):
                if self.labelled[piece].any():
                    yield self.stats.window(*piece)

    def _rectangles(self) -> Iterable[Cells]:
        if self.is_held_out or not self.blocks:
            return map(cells_of, self.blocks) if self.blocks else rectangles(self.cells)
        # The lines through all edges leave pieces that lie wholly in or out.
        spans = list(map(cells_of, (*self.blocks, *self.barred)))
        edges = (
            sorted({0, length, *(end for s in spans for end in (s[axis].start, s[axis].stop))})
            for axis, length in enumerate(self.stats.shape)
        )
        return ((slice(*rows), slice(*columns)) for rows, columns in product(*map(pairwise, edges)))


def rectangles(cells: np.ndarray) -> Iterator[Cells]:
    """They cover each true cell of (rows, columns) once."""
    tops: dict[tuple[int, ...], int] = {}
    for row, line in enumerate(np.pad(cells, ((0, 1), (1, 1)))):
        runs = set(map(tuple, np.flatnonzero(np.diff(line)).reshape(-1, 2).tolist()))
        for run in sorted(tops.keys() - runs):
            yield slice(tops.pop(run), row), slice(*run)
        tops = dict.fromkeys(runs, row) | tops


def grown(cells: Cells, margin: int) -> Cells:
    rows, columns = (slice(max(span.start - margin, 0), span.stop + margin) for span in cells)
    return rows, columns


def _cut(cells: slice, side: int) -> list[slice]:
    """Into nearly equal parts, since a sliver would be scored without its surroundings."""
    length = cells.stop - cells.start
    count = math.ceil(length / max(side // CELL, 1))
    ends = [cells.start + length * part // count for part in range(count + 1)]
    return [slice(*pair) for pair in pairwise(ends)]


def choose_blocks(place: Sequence[ScenePart], share: float) -> tuple[list[list[Window]], int]:
    """The blocks of each of those overlapping scenes, and the pixels of margin around them."""
    spots = _on_one_grid([part.stats for part in place])
    labels = sorted({label for part in place for label in part.counts})
    shape = np.max([spot.max((1, 2)) for spot in spots], 0) + 1
    counts = np.zeros((*shape, len(labels)), np.uint32)
    for part, spot in zip(place, spots, strict=True):
        for label, own in part.counts.items():
            np.add.at(counts[..., labels.index(label)], tuple(spot), own)
    # On ground of a few cells, a margin may leave no two classes to score.
    choices = {margin: _choose(counts, share, margin) for margin in (1, 0)}
    margin = max(choices, key=lambda margin: min(_classes_in(counts, choices[margin]), 2))
    chosen = choices[margin]
    numbers = np.zeros(shape, int)
    for number, cells in enumerate(chosen, 1):
        numbers[cells] = number
    all_blocks = []
    for part, spot in zip(place, spots, strict=True):
        own = numbers[tuple(spot)]
        pieces = (cells for n in np.unique(own[own > 0]) for cells in rectangles(own == n))
        all_blocks.append([part.stats.window(*cells) for cells in pieces])
    return all_blocks, margin * CELL


def _classes_in(counts: np.ndarray, blocks: Sequence[Cells]) -> int:
    return int(np.count_nonzero(sum(counts[block].sum((0, 1)) for block in blocks)))


def _on_one_grid(scenes: Sequence[SceneStatistics]) -> list[np.ndarray]:
    """For each, (2, rows, columns): where its cells lie among the largest's, which go on."""
    largest = max(scenes, key=lambda s: (s.height * s.width * (s.resolution or 1) ** 2, s.keys))
    spots = []
    for stats in scenes:
        spot = np.indices(stats.shape)
        if stats.grid and largest.grid and stats.keys != largest.keys:
            centres = stats.grid.points(*(spot[::-1].reshape(2, -1) + 0.5) * CELL)
            pixels = to_pixels(stats.grid.plane, largest.grid, centres.T)
            spot = (pixels.T[::-1] // CELL).astype(int).reshape(spot.shape)
        spots.append(spot)
    corner = np.min([spot.min((1, 2)) for spot in spots], 0)
    return [spot - corner[:, None, None] for spot in spots]


def _choose(counts: np.ndarray, share: float, margin: int) -> list[Cells]:
    """Blocks that hold about ``share`` of every class of (rows, columns, classes) ``counts``.

    The rarest class chooses first, in an order that is random but the same on every run.
    """
    blocks = _candidates(counts.sum(2) > 0)
    inside = np.array([counts[block].sum((0, 1), np.int64) for block in blocks])
    left, totals = counts.copy(), counts.sum((0, 1), np.int64)
    held, lost = np.zeros_like(totals), np.zeros_like(totals)
    order, chosen = np.random.RandomState(0).permutation(len(blocks)), set[int]()
    has_rarer = np.zeros(len(blocks), bool)  # such a block would upset a share that is settled
    for label in np.argsort(totals, kind="stable"):
        for index in order[np.argsort(has_rarer[order], kind="stable")]:
            pixels = inside[index, label]
            wanted = share * totals[label] / (2 if has_rarer[index] else 1)
            comes_nearer = not held[label] or held[label] + pixels / 2 < wanted
            if not (pixels and comes_nearer) or index in chosen:
                continue
            taken = left[around := grown(blocks[index], margin)].sum((0, 1), np.int64)
            most = share + _MOST_IN_MARGINS if held[label] else _MOST_LOST
            leaves_enough = (lost + taken <= most * totals)[taken > 0].all()
            if leaves_enough and (held + inside[index] <= totals / 2).all():
                chosen.add(index)
                held, lost, left[around] = held + inside[index], lost + taken, 0
        has_rarer |= [counts[grown(block, margin)][..., label].any() for block in blocks]
    return [blocks[index] for index in sorted(chosen)]


def _candidates(labelled: np.ndarray) -> list[Cells]:
    """Squares of cells that have labels. They are large, since near ground looks alike."""
    rows, columns = np.nonzero(labelled)
    if not len(rows):
        return []
    top, left, width = rows.min(), columns.min(), labelled.shape[1]
    extent = math.sqrt((np.ptp(rows) + 1) * (np.ptp(columns) + 1))
    side = min(max(round(extent / _BLOCKS_A_SIDE), 1), _LARGEST_BLOCK)
    while True:
        numbers = np.unique((rows - top) // side * width + (columns - left) // side)
        if len(numbers) >= _FEWEST_BLOCKS or side == 1:
            break
        side //= 2
    corners = np.column_stack(np.divmod(numbers, width)) * side + (top, left)
    return [(slice(row, row + side), slice(column, column + side)) for row, column in corners]
