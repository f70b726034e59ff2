"""The ground that a run keeps out of its training, and how a checkpoint remembers it."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mmfractal.data.splits import held_out as every_fifth

from .blocks import ScenePart, choose_blocks
from .labelled import Window

#: With this many places, whole ones are held out, and not blocks.
_MANY_PLACES = 5


@dataclass(frozen=True)
class HeldOut:
    """By ``SceneStatistics.place``, so that all dates of one place fall on the same side."""

    blocks: Mapping[str, Sequence[Window]] = field(default_factory=dict)
    #: The places that are held out whole. As digests, since there may be thousands.
    whole: frozenset[str] = frozenset()

    @classmethod
    def choose(cls, parts: Sequence[ScenePart], share: float) -> "HeldOut":
        places: dict[str, list[ScenePart]] = {}
        for part in parts:
            places.setdefault(part.stats.place, []).append(part)
        if not share:
            return cls(dict.fromkeys(places, ()))
        if are_many(parts):
            return cls(whole=frozenset(map(_digest, every_fifth(list(places), "val"))))
        blocks = choose_blocks(list(map(_merged, places.values())), share)
        return cls(dict(zip(places, blocks, strict=True)))

    @classmethod
    def of(cls, record: Iterable[Mapping[str, Any]]) -> "HeldOut":
        blocks, whole = {}, set[str]()
        for entry in record:
            if "whole" in entry:
                whole.update(entry["whole"].split())
            else:
                blocks[entry["scene"]] = [Window(*block) for block in entry["blocks"]]
        return cls(blocks, frozenset(whole))

    def record(self) -> list[dict[str, Any]]:
        """What ``of`` takes, in plain values."""
        entries: list[dict[str, Any]] = [
            {"scene": place, "blocks": list(map(list, own))} for place, own in self.blocks.items()
        ]
        return entries + ([{"whole": " ".join(sorted(self.whole))}] if self.whole else [])

    def knows(self, place: str) -> bool:
        return place in self.blocks or _digest(place) in self.whole

    def share(self, parts: Iterable[ScenePart], is_held_out: bool) -> list[ScenePart]:
        """What is held out of those, or else the rest."""
        chosen = []
        for part in parts:
            if _digest(place := part.stats.place) not in self.whole:
                own = self.blocks.get(place, ())
                chosen.append(ScenePart(part.stats, part.label_of, own, is_held_out))
            elif is_held_out:
                chosen.append(part)
        return chosen


def are_many(parts: Iterable[ScenePart]) -> bool:
    return len({part.stats.place for part in parts}) >= _MANY_PLACES


def _digest(place: str) -> str:
    return hashlib.sha256(os.fsencode(place)).hexdigest()[:12]


def _merged(dates: Sequence[ScenePart]) -> ScenePart:
    """One that counts the pixels of all, which share a grid."""
    counts: dict[str, np.ndarray] = {}
    for part in dates:
        for label, own in part.counts.items():
            counts[str(label)] = counts.get(str(label), 0) + own.astype(np.uint32)
    return ScenePart(
        replace(dates[0].stats, counts=counts), {value: int(value) for value in counts}
    )
