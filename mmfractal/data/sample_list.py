"""What a data root holds: its samples, by split. Data sets read this, and no folder's name."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from mmengine.logging import print_log

from mmfractal.errors import FAULTS_SHOWN, UserError, refuse_samples
from mmfractal.io.samples import Sample
from mmfractal.io.tree import UNSPLIT, Tree
from mmfractal.utils.config_tree import SPLITS

from .splits import HoldOut, share_of

Found = TypeVar("Found")
_last_found: dict[Hashable, Any] = {}


def found_once(tree: Tree, options: Hashable, find: Callable[[], Found]) -> Found:
    """A run's recipe, loaders and evaluator share one pass, as long as no file changes."""
    if (key := (tree.root, tree.stamp(), options)) not in _last_found:
        forget_found()
        _last_found[key] = find()
    return _last_found[key]


def forget_found() -> None:
    _last_found.clear()


def refuse_faults(faults: list[str]) -> None:
    more = len(faults) - FAULTS_SHOWN
    rest = [f"`mmfractal check-data` names {more:,} more faults."] if more > 0 else []
    refuse_samples(faults, "\n".join(faults[:FAULTS_SHOWN] + rest))


class SampleList:
    """Without ``val``, a fifth of ``train`` is held out. Without ``test``, ``val`` serves.

    Args:
        title: what was found, for messages.
        tree: the files among which the samples were found.
        splits_train: whether that fifth is also taken from data that names its training split.
        draw: how that fifth is drawn, as ``share_of`` takes it.
    """

    def __init__(
        self,
        root: Path,
        title: str,
        samples: Iterable[Sample] = (),
        tree: Tree | None = None,
        splits_train: bool = True,
        **draw: bool,
    ) -> None:
        self.root, self.title, self.tree = root, title, tree
        self._splits_train, self._draw = splits_train, draw
        self._shares: dict[tuple[str, HoldOut], list[Sample]] = {}
        self._by_split: dict[str, list[Sample]] = defaultdict(list)
        for sample in samples:
            self._by_split[sample.split].append(sample)
        #: The splits that the data names, and ``UNSPLIT`` if some samples are in none.
        self.stated = set(self._by_split)

    def _samples(self, stated: str) -> list[Sample]:
        return self._by_split[stated]

    @property
    def splits(self) -> list[str]:
        """Samples of no split stand in for ``train``."""
        return [split for split in SPLITS if self._home(split) in self.stated]

    def _home(self, split: str) -> str:
        return UNSPLIT if split == "train" and split not in self.stated else split

    def stored(self, split: str) -> list[Sample]:
        """As the files have it, with the faulty ones."""
        return self._samples(self._home(split)) if split in self.splits else []

    @property
    def holds_out(self) -> bool:
        may_split = self._splits_train or self.stated == {UNSPLIT}
        return may_split and "train" in self.splits and "val" not in self.splits

    def has_labels(self, split: str) -> bool:
        return split in self.splits

    def serving(self, split: str) -> str:
        """The split that is read when ``split`` is asked for."""
        if self.splits == ["test"]:
            return split if split == "train" else "test"
        return "val" if split == "test" and not self.has_labels(split) else split

    def home(self, split: str) -> str:
        """The stored split that holds those of ``split``."""
        home = "train" if self.holds_out and split == "val" else split
        if home not in self.splits:
            hint = " To train without validation, add --no-validate." if split == "val" else ""
            only = " and ".join(self.splits)
            raise UserError(f"{self.root} has no {split} split, only {only}.{hint}")
        return home

    def share(self, split: str, rule: HoldOut) -> list[Sample]:
        """Of a split that ``serving`` gave, with the faulty ones."""
        if (split, rule) not in self._shares:
            self._shares[split, rule] = self._share(split, rule)
        return self._shares[split, rule]

    def _share(self, split: str, rule: HoldOut) -> list[Sample]:
        samples = self.stored(self.home(split))
        if self.holds_out and split != "test":
            faulty = [sample for sample in samples if sample.fault]  # which stop either side
            sound = [sample for sample in samples if not sample.fault]
            if not (samples := share_of(sound, split, rule, **self._draw) + faulty):
                raise UserError(
                    f"{self.root} has too few different images to hold any out. Add more, or train "
                    f"with --no-validate."
                )
        if split == "train" and rule != "nothing" and any(sample.group for sample in samples):
            scored = {s.group for other in ("val", "test") for s in self.stored(other)} - {""}
            if count := sum(sample.group in scored for sample in samples):
                message = f"Training samples whose group is also scored are left out: {count:,}."
                print_log(message, logger="current", level=logging.WARNING)
            samples = [sample for sample in samples if sample.group not in scored]
        return samples

    def select(self, split: str, rule: HoldOut) -> list[Sample]:
        """The sound ones of ``share``. The others are refused, or collected as faults."""
        samples = self.share(split, rule)
        refuse_faults([sample.fault for sample in samples if sample.fault])
        return [sample for sample in samples if not sample.fault]

    def attach(self, dataset: Any, split: str, rule: HoldOut) -> None:
        """Tell the data set of ``split`` what the log and the checks will ask of it."""
        held = ", with a fifth held out" if self.holds_out and rule != "nothing" else ""
        dataset.split, dataset.source = split, f"{self.title} in {self.root}{held}"
        if split != "train" or not self.tree:
            return
        samples = [sample for stated in sorted(self.stated) for sample in self._samples(stated)]
        dataset.rest = self.tree.describe_rest(f for s in samples for f in (*s.images, s.label))
        bare = self._samples(UNSPLIT) if {"train", UNSPLIT} <= self.stated else ()
        claimed = {sample.images for sample in samples if sample.split} if bare else ()
        files = (s.images[-1] or s.label for s in bare if s.images not in claimed)
        dataset.unclaimed = sorted({str(Path(file).parent) for file in files})
