"""Notes in a config what its model is trained on, so that ``predict`` can read scenes alike."""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

from mmfractal.datasets.imagery import OPTIONS, measure_images, spread_options
from mmfractal.errors import UserError, collecting_faults
from mmfractal.tasks.dense_scorer import quietly
from mmfractal.tasks.task import bare_dataset
from mmfractal.utils.config_tree import split_datasets, type_name

#: A toolbox's data sets can only be built later, in its scope.
_MEASURED = ("ChangeDataset", "SegmentationExport", "SegmentationFolder")
_SAMPLES = 16


def remember_imagery(config: Any) -> None:
    """Measure ``config.imagery``, unless a resumed run has its own, and have every split follow."""
    is_settled = config.get("resume") and config.get("imagery")
    for data in () if is_settled else split_datasets(config, "train")[:1]:
        if type_name(data) in _MEASURED:
            with collecting_faults(), suppress(UserError):  # named when the run builds it
                config.imagery = _measured(data)
    spread_options(config)


def _measured(data: dict[str, Any]) -> dict[str, Any]:
    with quietly():  # the run's own data set says it all again
        dataset = bare_dataset(data)
    infos = map(dataset.get_data_info, range(0, len(dataset), len(dataset) // _SAMPLES + 1))
    reading = getattr(dataset, "reading", None)
    found = measure_images([info.get("before_path", info["img_path"]) for info in infos], reading)
    options = asdict(reading) if reading else {}
    return found | {key: options[key] for key in OPTIONS if options.get(key) not in (None, ())}
