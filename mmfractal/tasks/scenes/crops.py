"""Drawing training crops, so that rare classes are seen and held-out blocks never are."""

from collections.abc import Sequence

import numpy as np

from .blocks import ScenePart
from .labelled import Window

Box = tuple[int, int, int, int]  # top, bottom, left, right


class _WeightedSampler:
    """Draws a cell of any ground, as likely as its (rows, columns) weight."""

    def __init__(self, weights: Sequence[np.ndarray | None]) -> None:
        owned = {owner: w for owner, w in enumerate(weights) if w is not None}
        cells = [np.argwhere(w).astype(np.int32) for w in owned.values()]
        self._owners = np.repeat(np.array(list(owned), np.int32), list(map(len, cells)))
        self._cells = np.concatenate(cells)
        self._ends = np.cumsum(np.concatenate([w[w > 0] for w in owned.values()]), dtype=np.int64)
        self.total = int(self._ends[-1])

    def draw(self) -> tuple[int, int, int]:
        """The ground's number, the row and the column."""
        ticket = np.random.randint(self.total, dtype=np.int64)
        index = np.searchsorted(self._ends, ticket, "right")
        row, column = self._cells[index].tolist()
        return int(self._owners[index]), row, column


class CropSampler:
    """It draws from NumPy's global stream, which the runner seeds for each sample.

    Args:
        size: a crop's (height, width). One that finds no room between blocks and edges is smaller.
        balance: the share of crops that go to the classes but the commonest, to each alike.
    """

    def __init__(self, parts: Sequence[ScenePart], size: tuple[int, int], balance: float) -> None:
        self._grounds, self._size = parts, size
        labels = sorted({label for part in parts for label in part.counts})
        self._classes = [_WeightedSampler([g.counts.get(label) for g in parts]) for label in labels]
        self._classes.sort(key=lambda sampler: sampler.total)
        totals = np.array([sampler.total for sampler in self._classes])
        self._chances = totals / totals.sum()
        if len(totals) > 1:
            self._chances *= 1 - balance
            self._chances[:-1] += balance / (len(totals) - 1)

    def draw(self) -> tuple[ScenePart, Window]:
        sampler = self._classes[np.random.choice(len(self._classes), p=self._chances)]
        owner, row, column = sampler.draw()
        part = self._grounds[owner]
        cell = _box(part.stats.window(slice(row, row + 1), slice(column, column + 1)))
        room = self._room(part, cell)
        top, height = _span(cell[:2], room[:2], self._size[0])
        left, width = _span(cell[2:], room[2:], self._size[1])
        return part, Window(top, left, height, width)

    def _room(self, part: ScenePart, cell: Box) -> Box:
        """A box around ``cell``, within a crop's reach, that is all of this ground."""
        height, width = self._size
        top, bottom = max(cell[0] - height, 0), min(cell[1] + height, part.stats.height)
        left, right = max(cell[2] - width, 0), min(cell[3] + width, part.stats.width)
        room = top, bottom, left, right
        for block in map(_box, part.barred):
            top, bottom, left, right = room
            meets = top < block[1] and block[0] < bottom and left < block[3] and block[2] < right
            if meets:
                sides = (
                    *((top, block[0], left, right), (block[1], bottom, left, right)),
                    *((top, bottom, left, block[2]), (top, bottom, block[3], right)),
                )
                room = max((side for side in sides if _holds(side, cell)), key=self._worth)
        return room

    def _worth(self, room: Box) -> tuple[int, int]:
        height, width = room[1] - room[0], room[3] - room[2]
        return min(height, self._size[0]) * min(width, self._size[1]), height * width


def _box(window: Window) -> Box:
    return window.top, window.top + window.height, window.left, window.left + window.width


def _holds(box: Box, cell: Box) -> bool:
    return box[0] <= cell[0] and cell[1] <= box[1] and box[2] <= cell[2] and cell[3] <= box[3]


def _span(cell: Sequence[int], room: Sequence[int], length: int) -> tuple[int, int]:
    """The start and length of a random span in ``room`` that holds ``cell``, or lies in it."""
    length = min(length, room[1] - room[0])
    first, last = sorted((cell[1] - length, cell[0]))
    return int(np.random.randint(max(first, room[0]), min(last, room[1] - length) + 1)), length
