"""The config's ``imagery``: what a model was trained on, which its checkpoint so remembers.

It holds the data sets' ``OPTIONS``, the images' ground ``resolution`` in metres, their ``dtype``,
and their ``side`` in pixels. A run on whole scenes has the data sets' further options in
``scenes``, and a ``tile``.
"""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dataset import BaseDataset

from mmfractal.checkpoints.vmamba_tensors import NORMALISATION
from mmfractal.errors import UserError, collecting_faults
from mmfractal.io.images import image_size
from mmfractal.io.rasters import Band
from mmfractal.io.scenes import Reading, Units, is_scene, open_scene
from mmfractal.registry import DATASETS
from mmfractal.tasks.dense_scorer import quietly
from mmfractal.tasks.task import bare_dataset
from mmfractal.utils.config_tree import SPLITS, split_datasets, type_name

from .bands import band_statistics, check_band_names, check_fit
from .dates import open_dates

#: The options of a data set that say how its scenes are read.
OPTIONS = ("bands", "no_data", "units", "band_names")
_SAMPLES = 16
#: A toolbox's data sets can only be built later, in its scope.
_MEASURED = ("SegmentationExport", "SegmentationFolder")


class ImageryDataset(BaseDataset):
    """Labelled imagery of any bands. The arguments are those of ``Reading``.

    By default, the ``units`` and ``band_names`` are those of the first scene that can be read.
    """

    #: Whether a sample is a window of a scene, and not a whole file.
    is_windowed = False

    def __init__(
        self,
        bands: Sequence[Band] | None,
        no_data: float | None,
        units: Units | None,
        resolution: float | None,
        band_names: Sequence[str] | None = None,
        usual_resolution: float | None = None,
        **options: Any,
    ) -> None:
        self.reading = Reading(
            bands or (), no_data, units or {}, resolution, band_names or (), usual_resolution
        )
        self._has_units, self._dtype = units is not None, ""
        options.setdefault("serialize_data", False)  # it collects garbage, which takes a second
        super().__init__(**options)

    def choose_units(self, scenes: Iterable[Sequence[Path]]) -> None:
        """And the bands' names, or check those that are given."""
        given = self.reading
        for files in scenes:
            try:
                with open_dates(files, given) as dates:
                    units = given.units if self._has_units else dates.units
            except UserError:  # named when every file is checked
                continue
            check_band_names(dates.last, given.band_names)
            self.reading = replace(given, units=units, band_names=dates.last.band_names)
            self._dtype = str(dates.stored[-1].dtype)
            break

    def reading_options(self) -> dict[str, Any]:
        """The ``OPTIONS`` that are set, and the ``dtype`` of its files."""
        options = asdict(self.reading)
        found = {key: options[key] for key in OPTIONS if options[key] not in (None, ())}
        return found | ({"dtype": self._dtype} if self._dtype else {})

    @abstractmethod
    def sample_values(self) -> tuple[list[np.ndarray], np.dtype, float]:
        """(n, bands) values of some of its images, their stored dtype, and its labelled pixels."""

    def measure(self) -> dict[str, Any]:
        """Its ``bands``, the ``mean`` and ``std`` to normalise them with, and its ``pixels``."""
        values, dtype, pixels = self.sample_values()
        bands = values[0].shape[1]
        # Weights that were trained on photographs expect their statistics.
        statistics = NORMALISATION if (bands, dtype) == (3, np.uint8) else band_statistics(values)
        return {**statistics, "bands": bands, "pixels": pixels}

    def check_model(self, model: Any, name: str, fillers: list[str]) -> None:
        if hasattr(normaliser := getattr(model, "data_preprocessor", None), "band_mean"):
            bands = getattr(model, "bands", None) or getattr(model.backbone, "in_channels", 3)
            check_fit(self.sample_values()[0], name, self.split, bands, normaliser, fillers)


def imagery_datasets(config: Any, *splits: str, windowed: bool) -> list[dict[str, Any]]:
    """The configs of those splits' ``ImageryDataset``s of that kind."""
    kinds = ((data, DATASETS.get(type_name(data))) for data in split_datasets(config, *splits))
    return [data for data, kind in kinds if getattr(kind, "is_windowed", None) is windowed]


def spread_options(config: Any) -> None:
    """Give each data set those options of ``imagery`` that it leaves open."""
    known = config.get("imagery") or {}
    for data in imagery_datasets(config, *SPLITS, windowed=False):
        fill_options(data, {key: known[key] for key in OPTIONS if key in known})


def fill_options(data: dict[str, Any], known: Mapping[str, Any]) -> None:
    """Those that ``data`` leaves open. Its own ``bands`` overrule the names of the others."""
    own, trained = (Reading(each.get("bands") or ()).bands for each in (data, known))
    skipped = "band_names" if own and own != trained else None
    data.update({k: v for k, v in known.items() if data.get(k) is None and k != skipped})


def forget_options(config: Any, windowed: bool) -> None:
    """A resolved config brings what its own run measured, which a new one must measure again."""
    for data in imagery_datasets(config, *SPLITS, windowed=windowed):
        for key in ("band_names", "usual_resolution", "held_out"):
            data.pop(key, None)


def follow_imagery(config: Any, stored_config: Mapping[str, Any]) -> None:
    """Take a checkpoint's. One without ``units`` never saw a declared scale or offset applied."""
    stored = stored_config.get("imagery")
    config.imagery = {"units": {}} | (stored if isinstance(stored, dict) else {})
    for data in imagery_datasets(config, "train", windowed=False)[:1]:
        config.imagery.update({key: data[key] for key in OPTIONS if data.get(key) is not None})


def measure_images(paths: Sequence[str | Path], reading: Reading | None = None) -> dict[str, Any]:
    """The median shorter ``side`` of those images, and any ``resolution`` and ``band_names``."""
    sides, resolutions, names = [], [], set[tuple[str, ...]]()
    for path in map(Path, paths):
        with suppress(UserError):  # every file is checked later
            if not is_scene(path):
                sides.append(min(image_size(path)))
                continue
            with open_scene(path, reading) as scene:
                sides.append(min(scene.height, scene.width))
                names.add(scene.band_names)
                if scene.grid and scene.grid.resolution:
                    resolutions.append(scene.grid.resolution)
    found: dict[str, Any] = {"side": int(np.median(sides))} if sides else {}
    if len(names) == 1 and any(names):
        found["band_names"] = list(names.pop())
    return found | ({"resolution": float(f"{np.median(resolutions):.4g}")} if resolutions else {})


def remember_imagery(config: Any) -> None:
    """Measure ``config.imagery``, unless a resumed run has its own, and have every split follow."""
    is_settled = config.get("resume") and config.get("imagery")
    for data in () if is_settled else split_datasets(config, "train")[:1]:
        if type_name(data) in _MEASURED or data in imagery_datasets(
            config, "train", windowed=False
        ):
            forget_options(config, windowed=False)
            with collecting_faults(), suppress(UserError):  # named when the run builds it
                config.imagery = _measured(data)
    spread_options(config)


def _measured(data: dict[str, Any]) -> dict[str, Any]:
    with quietly():  # the run's own data set says it all again
        dataset = bare_dataset(data)
    infos = map(dataset.get_data_info, range(0, len(dataset), len(dataset) // _SAMPLES + 1))
    reading = getattr(dataset, "reading", None)
    found = measure_images([info.get("before_path", info["img_path"]) for info in infos], reading)
    return found | (dataset.reading_options() if reading else {})
