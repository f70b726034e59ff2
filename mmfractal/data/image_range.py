"""The config's ``image_range``: the values that are black and white in files of over 8 bits.

It is written into each loading step, so a checkpoint keeps it with its pipelines.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
from mmengine.logging import print_log
from mmengine.registry import DATASETS, DefaultScope

from mmfractal.errors import UserError, collecting_faults, listing
from mmfractal.io.depth import ImageRange, checked_range, fitting_range
from mmfractal.io.images import deep_images
from mmfractal.utils.config_tree import dictionaries, split_datasets, type_name

from .loading import quietly

_STEP = "mmfractal.LoadImageFromFile"
#: The options with which a loading step takes a range.
_PLAIN = {"color_type": "color", "imdecode_backend": "cv2", "ignore_empty": False}
_HEADERS_READ, _IMAGES_MEASURED, _SIDE_MEASURED = 1024, 64, 512


def image_range_of(config: Any) -> ImageRange | None:
    """Its own entry, or else a loading step's."""
    found = (part.get("image_range") for part in dictionaries(dict(config)))
    return checked_range(next((value for value in found if value is not None), None))


def spread_image_range(config: Any) -> None:
    """Give the config's own entry, if it has one, to every loading step."""
    if (image_range := config.get("image_range")) is None:
        return
    if not (steps := _loading_steps(config)):
        raise UserError(
            "image_range is for LoadImageFromFile, which no pipeline of this config has. Leave it "
            "out, and give model.data_preprocessor a mean and std in the files' own units."
        )
    for step in steps:
        step.update(type=_STEP, image_range=checked_range(image_range))


def measure_image_range(config: Any) -> None:
    """Give a new run that has no range the one of its training images, if they have over 8 bits."""
    steps = _loading_steps(config)
    takes_one = all(step.get(key, own) == own for step in steps for key, own in _PLAIN.items())
    is_resumed = config.get("resume") and config.get("load_from")
    if not (steps and takes_one) or is_resumed or image_range_of(config):
        return
    if found := range_of_files(_training_images(config)):
        config.image_range = found
        spread_image_range(config)


def range_of_files(paths: Iterable[str]) -> ImageRange | None:
    """Judged by the first of them, and said in the log. None if those have 8 bits."""
    images = islice(deep_images(islice(paths, _HEADERS_READ)), _IMAGES_MEASURED)
    if found := fitting_range(map(_thinned, images)):
        print_log(
            f"The images have over 8 bits, so {found[0]:g} is read as black and {found[1]:g} as "
            f"white. --cfg-options image_range=BLACK,WHITE sets other values.",
            logger="current",
        )
    return found


def _loading_steps(config: Any) -> list[dict[str, Any]]:
    return [part for part in dictionaries(dict(config)) if type_name(part) == "LoadImageFromFile"]


def _training_images(config: Any) -> Iterator[str]:
    """Some of them, in an order that is random but the same on every run."""
    paths = []
    with DefaultScope.overwrite_default_scope(config.get("default_scope")), quietly():
        for data in split_datasets(config, "train"):
            with collecting_faults(), suppress(Exception):  # named when the run builds it
                paths += _image_paths(DATASETS.build({**data, "pipeline": [], "lazy_init": True}))
    for number in np.random.RandomState(0).permutation(len(paths)):
        yield paths[number]


def _image_paths(dataset: Any) -> list[str]:
    """A data set may have a quicker way than to load all of its labels."""
    if hasattr(dataset, "image_paths"):
        return dataset.image_paths()
    return [info["img_path"] for info in dataset.load_data_list()]


def _thinned(image: np.ndarray) -> np.ndarray:
    return image[:: len(image) // _SIDE_MEASURED + 1, :: image.shape[1] // _SIDE_MEASURED + 1]


def common_image_range(models: Iterable[Any]) -> ImageRange | None:
    """Of models that are to see the same pixels. One without a range takes the others'."""
    ranges = {image_range_of(getattr(model, "cfg", {})) for model in models} - {None}
    if len(ranges) > 1:
        raise UserError(
            f"These models differ in their image_range, {listing(sorted(map(str, ranges)))}, and "
            f"cannot see the same pixels. Study them one at a time."
        )
    return next(iter(ranges), None)
