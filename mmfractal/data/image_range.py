"""The config's ``image_range``: the values that are black and white in files of over 8 bits.

It is written into each loading step, so a checkpoint keeps it with its pipelines.
"""

from collections.abc import Iterable
from typing import Any

from mmfractal.errors import UserError, listing
from mmfractal.io.images import ImageRange, checked_range
from mmfractal.utils.config_tree import dictionaries, type_name

_STEP = "mmfractal.LoadImageFromFile"


def image_range_of(config: Any) -> ImageRange | None:
    """Its own entry, or else a loading step's."""
    found = (part.get("image_range") for part in dictionaries(dict(config)))
    return checked_range(next((value for value in found if value is not None), None))


def spread_image_range(config: Any) -> None:
    """Give the config's own entry, if it has one, to every loading step."""
    if (image_range := config.get("image_range")) is None:
        return
    steps = [part for part in dictionaries(dict(config)) if type_name(part) == "LoadImageFromFile"]
    if not steps:
        raise UserError(
            "image_range is for LoadImageFromFile, which no pipeline of this config has. Leave it "
            "out, and give model.data_preprocessor a mean and std in the files' own units."
        )
    for step in steps:
        step.update(type=_STEP, image_range=checked_range(image_range))


def common_image_range(models: Iterable[Any]) -> ImageRange | None:
    """Of models that are to see the same pixels. One without a range takes the others'."""
    ranges = {image_range_of(getattr(model, "cfg", {})) for model in models} - {None}
    if len(ranges) > 1:
        raise UserError(
            f"These models differ in their image_range, {listing(sorted(map(str, ranges)))}, and "
            f"cannot see the same pixels. Study them one at a time."
        )
    return next(iter(ranges), None)
