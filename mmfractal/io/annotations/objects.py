"""The plain form that every format is read into, and the rules that put an object in order."""

import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import mul
from typing import Any

import numpy as np
from pycocotools import mask as run_lengths

from mmfractal.errors import UserError
from mmfractal.io.images import image_size
from mmfractal.utils.limits import check_decodable

Box = tuple[float, float, float, float]
#: Polygons, each [x1, y1, x2, y2, ...], or COCO's compressed run lengths.
Mask = list[list[float]] | dict[str, Any]

#: The unit circle as a polygon of complex points.
CIRCLE = np.exp(2j * np.pi * np.arange(64) / 64)
_NARROWEST = 0.999  # a pixel, less rounding
_FARTHEST = 10  # in image sizes. Filling a polygon takes memory for the length of its edges.


class Malformed(ValueError):
    """Its message goes on from the name of a place in a file: "has no box"."""


@dataclass(slots=True)
class LabelledObject:
    """In pixels from the top left corner of the upright image."""

    name: str
    box: Box  # x1, y1, x2, y2
    mask: Mask | None = None
    area: float = 0.0
    is_crowd: bool = False  # neither a hit nor a miss
    score: float | None = None  # of a prediction

    @property
    def outline(self) -> Mask:
        """Its mask, or else its box."""
        return self.mask or [corners(self.box)]


@dataclass(slots=True)
class LabelledImage:
    path: str
    height: int
    width: int
    objects: list[LabelledObject] = field(default_factory=list)
    id: int | None = None  # the file's own, if that is a number
    #: Its label file, and its group in a list of samples.
    source: str = ""
    group: str = ""
    #: The outlines of what is marked to be ignored.
    ignored: Sequence[LabelledObject] = ()


@dataclass
class Annotations:
    """Reading goes on after a fault, so that one pass finds them all."""

    classes: list[str] = field(default_factory=list)
    images: list[LabelledImage] = field(default_factory=list)
    class_ids: dict[str, int] = field(default_factory=dict)  # the file's, also of unused parents
    faults: list[str] = field(default_factory=list)
    #: What was left out or mended, and the places where.
    notes: dict[str, list[str]] = field(default_factory=dict)

    def objects(self) -> Iterator[LabelledObject]:
        return (found for image in self.images for found in image.objects)

    def note(self, what: str, place: object) -> None:
        self.notes.setdefault(what, []).append(str(place))

    def warnings(self) -> list[str]:
        return [f"{what}: {len(at):,}. The first: {at[0]}." for what, at in self.notes.items()]

    @contextmanager
    def reading(self, place: object) -> Iterator[None]:
        """What goes wrong inside becomes a fault of ``place``."""
        try:
            yield
        except UserError as error:
            self.faults.append(str(error))
        except Malformed as error:
            self.faults.append(f"{place} {error}.")
        except KeyError as error:
            self.faults.append(f"{place} has no {error.args[0]}.")
        except (AttributeError, OverflowError, TypeError, ValueError) as error:
            self.faults.append(f"{place} is malformed: {error}.")

    def extend(self, other: "Annotations") -> None:
        self.classes += [name for name in other.classes if name not in self.classes]
        # The ids of several files may clash.
        self.class_ids = {} if self.images else other.class_ids
        self.images += other.images
        self.faults += other.faults
        for what, places in other.notes.items():
            self.notes.setdefault(what, []).extend(places)

    def refuse_twice_annotated(self) -> None:
        """Each file's objects would be background to the other."""
        first: dict[str, str] = {}
        for image in self.images:
            if (source := first.setdefault(image.path, image.source)) != image.source:
                self.faults.append(
                    f"{source} and {image.source} both annotate {image.path}. Keep one."
                )

    def add_image(
        self, path: str, source: object = "", height: Any = None, width: Any = None
    ) -> LabelledImage:
        """A size that the annotation leaves out is the file's."""
        size = [int(float(side or 0)) for side in (height, width)]
        height, width = size if min(size) > 0 else image_size(path)
        check_decodable(path, width, height)
        self.images.append(image := LabelledImage(path, height, width, source=str(source)))
        return image

    def add_object(
        self,
        image: LabelledImage,
        place: str,
        name: str,
        box: Sequence[float] | None,
        mask: Any = None,
        area: float = 0.0,
        is_crowd: bool = False,
    ) -> None:
        """Cuts the box to the image, drops degenerate polygons, and fills in a box or an area."""
        mask, extent, covered = _tidy_mask(mask, image) if mask else (None, None, 0.0)
        if not (box := box or extent):
            return self.note("Outlines that enclose nothing are left out", place)
        x1, y1, x2, y2 = _finite(box)
        if x2 < x1 or y2 < y1:  # drawn from another corner
            (x1, x2), (y1, y2) = sorted((x1, x2)), sorted((y1, y2))
        x1, y1, x2, y2 = max(x1, 0), max(y1, 0), min(x2, image.width), min(y2, image.height)
        if x2 - x1 < _NARROWEST or y2 - y1 < _NARROWEST:
            return self.note("Objects under a pixel wide or outside the image are left out", place)
        area = area if 0 < area < math.inf else covered or (x2 - x1) * (y2 - y1)
        image.objects.append(LabelledObject(name, (x1, y1, x2, y2), mask, area, is_crowd))

    def with_used_classes(self) -> "Annotations":
        """For formats that list no classes."""
        self.classes += sorted({found.name for found in self.objects()} - {*self.classes})
        return self


def class_name(text: object) -> str:
    """One spelling for an accent, whichever system typed it."""
    if text is None or not (name := unicodedata.normalize("NFC", str(text)).strip()):
        raise Malformed("has a class without a name")
    return name


def corners(box: Sequence[float]) -> list[float]:
    x1, y1, x2, y2 = box
    return [x1, y1, x2, y1, x2, y2, x1, y2]


def rasterise(found: LabelledObject, height: int, width: int) -> np.ndarray:
    """bool (height, width): the pixels of its mask, or of its box if it has none."""
    return run_lengths.decode(_runs(found.outline, height, width)).astype(bool)


def encode(pixels: np.ndarray) -> dict[str, Any]:
    """bool (H, W) -> run lengths."""
    return _with_text(run_lengths.encode(np.asfortranarray(pixels, np.uint8)))


def _with_text(runs: dict[str, Any]) -> dict[str, Any]:
    return {"size": runs["size"], "counts": runs["counts"].decode()}


def _runs(mask: Mask, height: int, width: int) -> dict[str, Any]:
    if isinstance(mask, dict):
        return mask
    return run_lengths.merge(run_lengths.frPyObjects(mask, height, width))


def _finite(values: Iterable[Any]) -> list[float]:
    numbers = list(map(float, values))
    if not math.isfinite(sum(numbers)):
        raise Malformed("has a coordinate that is not a finite number")
    return numbers


def _tidy_mask(mask: Any, image: LabelledImage) -> tuple[Mask | None, Box | None, float]:
    """The mask if it covers a pixel, its extent and its area."""
    if isinstance(mask, dict):
        runs = _checked_runs(mask, image)
        x, y, width, height = run_lengths.toBbox(runs).tolist()
        area = float(run_lengths.area(runs))
        return (runs, (x, y, x + width, y + height), area) if area else (None, None, 0.0)
    parts = [_finite(part) for part in (mask if isinstance(mask[0], list) else [mask])]
    if not (parts := [part for part in parts if len(part) >= 6 and len(part) % 2 == 0]):
        return None, None, 0.0
    columns, rows = [part[::2] for part in parts], [part[1::2] for part in parts]
    x1, y1, x2, y2 = (pick(map(pick, axis)) for pick in (min, max) for axis in (columns, rows))
    if max(-x1, -y1, x2, y2) > _FARTHEST * max(image.height, image.width):
        raise Malformed(f"has a polygon far outside its {image.width}x{image.height} image")
    area = sum(map(_enclosed_area, columns, rows))
    is_inside = min(x1, y1) >= 0 and x2 <= image.width and y2 <= image.height
    # Filling is slow, and only a thin or overhanging polygon can miss every pixel.
    if not is_inside or area < x2 - x1 + y2 - y1:
        area = float(run_lengths.area(_runs(parts, image.height, image.width)))
    return (parts if area else None), (x1, y1, x2, y2), area


def _enclosed_area(xs: list[float], ys: list[float]) -> float:
    return abs(sum(map(mul, xs, ys[1:] + ys[:1])) - sum(map(mul, ys, xs[1:] + xs[:1]))) / 2


def _checked_runs(mask: dict[str, Any], image: LabelledImage) -> dict[str, Any]:
    size, counts = [image.height, image.width], mask["counts"]
    if mask.get("size") != size:
        raise Malformed(f"has a mask of size {mask.get('size')}, but the image's is {size}")
    if isinstance(counts, str):
        run_lengths.decode(runs := {"size": size, "counts": counts})  # raises if they overrun
        return runs
    if sum(counts) != math.prod(size) or min(counts) < 0:
        raise Malformed(f"has run lengths that do not add up to its image's {size} pixels")
    return _with_text(run_lengths.frPyObjects({"size": size, "counts": counts}, *size))
