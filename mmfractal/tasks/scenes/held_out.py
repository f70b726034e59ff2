"""The ground that a run keeps out of its training, and how a checkpoint remembers it.

A record is a list of plain entries, and two are joined by adding them up:

- ``scene``, ``blocks``, ``margin``: what is held out of one place, in its pixels.
- ``whole``: the places that are held out whole.
- ``scored``, ``trained``: the places of the user's own scored splits, and those of training.
- ``ground``, ``crs``, ``outline``: where the ``kept out`` or the ``trained`` ground lies.

Places are ``SceneStatistics.keys``. Release 0.2.0 spelt out a ``scene``, and has no ``trained``.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .blocks import ScenePart, choose_blocks, grown, rectangles
from .ground import Ground, overlaps
from .labelled import Window
from .statistics import CELL, cells_of, digest

Record = list[dict[str, Any]]
#: With this many places, whole ones are held out, and not blocks.
MANY_PLACES = 5


class HeldOut:
    def __init__(self, record: Iterable[Mapping[str, Any]]) -> None:
        record = list(record)
        self._blocks = {_key(entry["scene"]): entry for entry in record if "scene" in entry}
        self._whole, self._scored, self._trained = (
            {key for entry in record for key in entry.get(kind, "").split()}
            for kind in ("whole", "scored", "trained")
        )
        self._kept_out, self._learnt = (
            Ground.of(entry for entry in record if entry.get("ground") == kind)
            for kind in ("kept out", "trained")
        )
        self.holds_out = bool(self._blocks or self._whole)
        self.lists_trained = any("trained" in entry for entry in record)

    def knows(self, part: ScenePart) -> bool:
        return bool(self._entry(part)) or self._is_whole(part)

    def can_place(self, part: ScenePart) -> bool:
        """Whether ``untrained`` would notice its ground among the training's, on any grid."""
        return self.lists_trained and (part.stats.grid is None or bool(self._learnt.pieces))

    def training(self, parts: Iterable[ScenePart]) -> list[ScenePart]:
        """What of those is neither scored nor in a margin."""
        kept = []
        for part in parts:
            stats, blocks = part.stats, self._own_blocks(part)
            if self._is_whole(part) or (stats.grid is None and stats.keys[-1] in self._scored):
                continue
            barred = self._kept_out.cells(stats)
            for block in blocks:
                barred[grown(cells_of(block), self._entry(part).get("margin", 0) // CELL)] = True
            kept.append(ScenePart(stats, part.label_of, ~barred, blocks))
        return [part for part in kept if part.counts]

    def held(self, part: ScenePart) -> ScenePart | None:
        """What of it the run set aside, if anything."""
        if self._is_whole(part):
            return part
        blocks = self._own_blocks(part)
        return ScenePart.of_blocks(part.stats, part.label_of, blocks) if blocks else None

    def untrained(self, parts: Iterable[ScenePart], margin: int = 0) -> list[ScenePart]:
        """What of those lies at least ``margin`` pixels from the training ground."""
        kept = []
        for part in parts:
            if part.stats.grid and self._learnt.pieces:
                kept.append(replace(part, cells=~self._learnt.cells(part.stats, margin)))
            elif part.stats.keys[-1] not in self._trained:
                kept.append(part)
        return [part for part in kept if part.counts]

    def _entry(self, part: ScenePart) -> Mapping[str, Any]:
        return next((self._blocks[key] for key in part.stats.keys if key in self._blocks), {})

    def _own_blocks(self, part: ScenePart) -> list[Window]:
        return [Window(*block) for block in self._entry(part).get("blocks", ())]

    def _is_whole(self, part: ScenePart) -> bool:
        return not self._whole.isdisjoint(part.stats.keys)


def places_of(parts: Sequence[ScenePart]) -> list[list[ScenePart]]:
    """The scenes that are copies of each other or overlap, directly or through others."""
    first: dict[str, int] = {}
    links = [(n, first.setdefault(part.stats.keys[-1], n)) for n, part in enumerate(parts)]
    placed = [(n, grid) for n in first.values() if (grid := parts[n].stats.grid)]
    links += [(placed[a][0], placed[b][0]) for a, b in overlaps([grid for _, grid in placed])]
    graph = coo_array((np.ones(len(links)), np.transpose(links)), (len(parts), len(parts)))
    places: dict[int, list[ScenePart]] = {}
    for part, number in zip(parts, connected_components(graph, directed=False)[1], strict=True):
        places.setdefault(number, []).append(part)
    return list(places.values())


def choose_held_out(places: Sequence[Sequence[ScenePart]], share: float) -> Record:
    """Each place decides for itself, so that adding one moves no other."""
    if not share:
        return [{"scene": key, "blocks": []} for place in places for key in _keys(place)]
    if len(places) >= MANY_PLACES:
        lots = [(int(min(p.stats.keys[-1] for p in place), 16) / 16**12, place) for place in places]
        lots.sort(key=lambda pair: pair[0])
        # At least one and at most half, which only a few places can fail to give.
        count = min(max(sum(lot < share for lot, _ in lots), 1), len(lots) // 2)
        held = [part for _, place in lots[:count] for part in place]
        return [{"whole": " ".join(_keys(held))}, *_ground_record("kept out", held)]
    record, barred = [], []
    for place in places:
        all_blocks, margin = choose_blocks(place, share)
        for part, blocks in zip(place, all_blocks, strict=True):
            entry = {"blocks": list(map(list, blocks)), "margin": margin}
            record += [{"scene": key, **entry} for key in part.stats.keys]
            if part.stats.grid:
                wider = [
                    Window(top - margin, left - margin, height + 2 * margin, width + 2 * margin)
                    for top, left, height, width in blocks
                ]
                barred.append((part.stats.grid, wider))
    return joined(record, [{"ground": "kept out", **e} for e in Ground.under(barred).record()])


def scored_record(parts: Sequence[ScenePart]) -> Record:
    keys = sorted({part.stats.keys[-1] for part in parts if part.stats.grid is None})
    return [{"scored": " ".join(keys)}] * bool(keys) + _ground_record("kept out", parts)


def trained_record(parts: Sequence[ScenePart]) -> Record:
    keys = sorted({part.stats.keys[-1] for part in parts})
    return [{"trained": " ".join(keys)}, *_ground_record("trained", parts)]


def joined(*records: Iterable[Mapping[str, Any]]) -> Record:
    """Each entry once."""
    entries = (dict(entry) for record in records for entry in record)
    return list({repr(sorted(entry.items())): entry for entry in entries}.values())


def without_places(record: Iterable[Mapping[str, Any]]) -> Record:
    """For publishing. It still finds the very scenes, but tells no name or position."""
    return [
        {**entry, "scene": _key(entry["scene"])} if "scene" in entry else dict(entry)
        for entry in record
        if "ground" not in entry
    ]


def _ground_record(kind: str, parts: Iterable[ScenePart]) -> Record:
    """Of their labelled cells, since two splits may label different areas of one scene."""
    ground = Ground.under(
        (part.stats.grid, [part.stats.window(*cells) for cells in rectangles(part.labelled)])
        for part in parts
        if part.stats.grid
    )
    return [{"ground": kind, **entry} for entry in ground.record()]


def _keys(parts: Iterable[ScenePart]) -> list[str]:
    return sorted({key for part in parts for key in part.stats.keys})


def _key(place: str) -> str:
    return place if re.fullmatch("[0-9a-f]{12}", place) else digest(place)
