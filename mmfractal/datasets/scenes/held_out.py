"""The ground that a run keeps out of its training, and how a checkpoint remembers it."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mmfractal.datasets.splits import held_out as every_fifth

from .blocks import Ground, choose_blocks
from .sites import Window

#: With this many places, whole ones are held out, and not blocks.
_MANY_PLACES = 5


@dataclass(frozen=True)
class HeldOut:
    """By ``Census.place``, so that all dates of one place fall on the same side."""

    blocks: Mapping[str, Sequence[Window]] = field(default_factory=dict)
    #: The places that are held out whole. As digests, since there may be thousands.
    whole: frozenset[str] = frozenset()

    @classmethod
    def choose(cls, grounds: Sequence[Ground], share: float) -> "HeldOut":
        places: dict[str, list[Ground]] = {}
        for ground in grounds:
            places.setdefault(ground.census.place, []).append(ground)
        if not share:
            return cls(dict.fromkeys(places, ()))
        if are_many(grounds):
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

    def share(self, grounds: Iterable[Ground], is_held_out: bool) -> list[Ground]:
        """The part of those that is held out, or else the rest."""
        parts = []
        for ground in grounds:
            if _digest(place := ground.census.place) not in self.whole:
                own = self.blocks.get(place, ())
                parts.append(Ground(ground.census, ground.label_of, own, is_held_out))
            elif is_held_out:
                parts.append(ground)
        return parts


def are_many(grounds: Iterable[Ground]) -> bool:
    return len({ground.census.place for ground in grounds}) >= _MANY_PLACES


def _digest(place: str) -> str:
    return hashlib.sha256(os.fsencode(place)).hexdigest()[:12]


def _merged(dates: Sequence[Ground]) -> Ground:
    """One that counts the pixels of all, which share a grid."""
    counts: dict[str, np.ndarray] = {}
    for ground in dates:
        for label, own in ground.counts.items():
            counts[str(label)] = counts.get(str(label), 0) + own.astype(np.uint32)
    return Ground(replace(dates[0].census, counts=counts), {value: int(value) for value in counts})
