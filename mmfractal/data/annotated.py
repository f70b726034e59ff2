"""The samples of an export of boxes or outlines, whose splits are read when they are needed."""

from dataclasses import replace

from mmfractal.io.annotations import Annotations, Layout
from mmfractal.io.samples import Sample, named

from .sample_list import SampleList
from .splits import HoldOut


class AnnotatedSamples(SampleList):
    def __init__(self, layout: Layout) -> None:
        super().__init__(layout.root, f"{layout.title} annotations", tree=layout.tree)
        self._readers, self._read = layout.readers, dict[str, Annotations]()
        self.stated = set(layout.readers)

    def _samples(self, stated: str) -> list[Sample]:
        if stated not in self._read:
            found = self._read[stated] = self._readers[stated]()
            self._by_split[stated] = named(
                [Sample((i.path,), i.source, stated, i.group, content=i) for i in found.images]
            )
        return self._by_split[stated]

    def annotations(self, split: str) -> Annotations:
        """Of a stored split. Its faults are returned, not raised."""
        self.stored(split)
        return self._read.get(self._home(split)) or Annotations()

    def has_labels(self, split: str) -> bool:
        found = self.annotations(split)
        return bool(found.faults) or any(found.objects())

    def read(self, split: str, rule: HoldOut = "groups") -> Annotations:
        """A copy that has the images of ``split``."""
        whole = self.annotations(home := self.home(split := self.serving(split)))
        images = [sample.content for sample in self.share(split, rule)] if whole.images else []
        notes = {**whole.notes} if home == split else {}
        return replace(whole, images=images, faults=[*whole.faults], notes=notes)
