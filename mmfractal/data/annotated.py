"""The train, val and test splits of an export, whichever of them it has itself."""

from dataclasses import replace
from os.path import commonprefix, sep

from mmfractal.errors import UserError
from mmfractal.io.annotations import Annotations, LabelledImage, Layout

from .splits import HoldOut, share_of


class AnnotatedSplits:
    """Without ``val``, a fifth of ``train`` is held out. Without ``test``, ``val`` serves."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.holds_out = "train" in layout.splits and "val" not in layout.splits
        self._stored: dict[str, Annotations] = {}

    def stored(self, split: str) -> Annotations:
        """As the files have it. Each is read once."""
        if split not in self._stored:
            self._stored[split] = self.layout.read(split)
        return self._stored[split]

    def is_inside_root(self) -> bool:
        """Of all that was read. A YOLO description may lead to other folders."""
        root = f"{self.layout.root}{sep}".removeprefix(f".{sep}")
        paths = (image.path for found in self._stored.values() for image in found.images)
        return all(
            path.startswith(root) and not path.startswith(("..", sep), len(root)) for path in paths
        )

    def training_classes(self) -> list[str]:
        return self.stored("train").classes if "train" in self.layout.splits else []

    def serving(self, split: str) -> str:
        """The split that is read when ``split`` is asked for. A test split may lack its labels."""
        if split != "test" or self.layout.splits == ["test"]:
            return split
        found = self.stored("test") if "test" in self.layout.splits else Annotations()
        return "test" if found.faults or any(found.objects()) else "val"

    def read(self, split: str, rule: HoldOut = "groups") -> Annotations:
        split = self.serving(split)
        if self.holds_out and split in ("train", "val"):
            whole = self.stored("train")
            images = _share(whole.images, split, rule)
            return replace(whole, images=images, notes=whole.notes if split == "train" else {})
        if split not in self.layout.splits:
            raise UserError(
                f"{self.layout.root} has no {split} split, only {' and '.join(self.layout.splits)}."
            )
        return self.stored(split)


def _share(images: list[LabelledImage], split: str, rule: HoldOut) -> list[LabelledImage]:
    """By name, so that neither the format nor the root changes who is held out."""
    start = commonprefix([image.path for image in images])  # noqa: RUF071
    shared = start.rfind(sep) + 1
    return share_of(
        images, split, rule, lambda i: (i.path,), lambda i: i.path[shared:].rpartition(".")[0]
    )
