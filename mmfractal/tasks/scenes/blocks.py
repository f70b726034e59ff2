"""Choosing the blocks of ground that are held out, and cutting ground into windows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product

import numpy as np

from mmfractal.io.class_maps import IGNORED

from .labelled import Window
from .statistics import CELL, SceneStatistics, cells_of

_BLOCKS_A_SIDE, _LARGEST_BLOCK, _FEWEST_BLOCKS = 5, 2048 // CELL, 5


@dataclass(eq=False)
class ScenePart:
    """A split's share of a scene: all but its ``blocks``, or if it ``is_held_out``, only those."""

    stats: SceneStatistics
    #: The class of each value of the labels.
    label_of: dict[str, int]
    blocks: Sequence[Window] = ()
    is_held_out: bool = False

    @cached_property
    def cells(self) -> np.ndarray:
        """bool (rows, columns): those that belong to it."""
        held = np.zeros(self.stats.shape, bool)
        for block in self.blocks:
            held[cells_of(block)] = True
        return held == self.is_held_out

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

    def windows(self, side: int) -> Iterator[Window]:
        """They hold each of its labelled pixels once, and have at most ``side`` pixels a side."""
        for rows, columns in self._rectangles():
            for piece in product(_cut(rows, side), _cut(columns, side)):
                if self.labelled[piece].any():
                    yield self.stats.window(*piece)

    def _rectangles(self) -> Iterator[tuple[slice, slice]]:
        """The lines through the blocks' edges leave pieces that lie wholly in or out."""
        if self.is_held_out:
            yield from map(cells_of, self.blocks)
            return
        spans = [cells_of(block) for block in self.blocks]
        edges = (
            sorted({0, length, *(end for s in spans for end in (s[axis].start, s[axis].stop))})
            for axis, length in enumerate(self.stats.shape)
        )
        for rows, columns in product(*map(pairwise, edges)):
            yield slice(*rows), slice(*columns)


def _cut(cells: slice, side: int) -> list[slice]:
    """Into nearly equal parts, since a sliver would be scored without its surroundings."""
    length = cells.stop - cells.start
    count = math.ceil(length / max(side // CELL, 1))
    ends = [cells.start + length * part // count for part in range(count + 1)]
    return [slice(*pair) for pair in pairwise(ends)]


def choose_blocks(parts: Sequence[ScenePart], share: float) -> list[list[Window]]:
    """For each, blocks that together hold about ``share`` of every class, and never over half.

    The rarest class chooses first, in an order that is random but the same on every run.
    """
    labels = sorted({label for part in parts for label in part.counts})
    blocks = [(owner, b) for owner, part in enumerate(parts) for b in _candidates(part)]
    counts = np.array(
        [
            [parts[owner].counts[k][b].sum() if k in parts[owner].counts else 0 for k in labels]
            for owner, b in blocks
        ],
        np.int64,
    ).reshape(len(blocks), len(labels))
    totals, held = counts.sum(0), np.zeros(len(labels), np.int64)
    order, chosen = np.random.RandomState(0).permutation(len(blocks)), set[int]()
    has_rarer = np.zeros(len(blocks), bool)  # such a block would upset a share that is settled
    for label in np.argsort(totals, kind="stable"):
        for index in order[np.argsort(has_rarer[order], kind="stable")]:
            pixels = counts[index, label]
            wanted = share * totals[label] / (2 if has_rarer[index] else 1)
            comes_nearer = not held[label] or held[label] + pixels / 2 < wanted
            leaves_half = (held + counts[index] <= totals / 2).all()
            if pixels and comes_nearer and leaves_half and index not in chosen:
                chosen.add(index)
                held += counts[index]
        has_rarer |= counts[:, label] > 0
    taken = [blocks[index] for index in sorted(chosen)]
    return [
        [part.stats.window(*block) for owner, block in taken if owner == number]
        for number, part in enumerate(parts)
    ]


def _candidates(part: ScenePart) -> list[tuple[slice, slice]]:
    """Squares of cells that have labels. They are large, since near ground looks alike."""
    rows, columns = np.nonzero(part.labelled)
    if not len(rows):
        return []
    top, left = rows.min(), columns.min()
    extent = math.sqrt((np.ptp(rows) + 1) * (np.ptp(columns) + 1))
    side = min(max(round(extent / _BLOCKS_A_SIDE), 1), _LARGEST_BLOCK)
    while True:
        numbers = np.unique((rows - top) // side * part.stats.shape[1] + (columns - left) // side)
        if len(numbers) >= _FEWEST_BLOCKS or side == 1:
            break
        side //= 2
    corners = np.column_stack(np.divmod(numbers, part.stats.shape[1])) * side + (top, left)
    return [(slice(row, row + side), slice(column, column + side)) for row, column in corners]
