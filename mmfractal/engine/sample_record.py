"""Writing down which samples a config's data sets hold, as ``samples.csv``."""

import csv
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmengine.registry import DATASETS

from mmfractal.data.checks import dataset_parts, sample_infos
from mmfractal.data.copies import image_files
from mmfractal.data.loading import quietly
from mmfractal.errors import collecting_faults, listing, refuse_samples
from mmfractal.io.samples import SAMPLES_FILE, Sample, write_samples
from mmfractal.io.tree import UNSPLIT
from mmfractal.utils.config_tree import SPLITS, split_datasets
from mmfractal.utils.files import replacing
from mmfractal.utils.outputs import OutputFolder
from mmfractal.utils.reporting import from_csv_text


def refuse_unclaimed(config: Any, training: Any) -> None:
    """Labelled folders beside the splits. A config that names its own splits may mean those."""
    named = (data.get("split", "train") for data in split_datasets(config, *SPLITS))
    folders = [f for part in dataset_parts(training) for f in getattr(part, "unclaimed", ())]
    if folders and set(named) <= set(SPLITS):
        fault = (
            f"The labelled images of {listing(folders, 3)} are in no split. Move them into a "
            f"split's folder, or out of the data. To go on without them, give the {SAMPLES_FILE} "
            f"that check-data writes as --data-root."
        )
        refuse_samples([fault])


def record_run(runner: Any, datasets: Mapping[str, Any]) -> None:
    """Of a training run, given its loops' data sets."""
    if runner.rank or not runner.cfg.get("check_data", True) or _reads_own_list(runner):
        return
    datasets = dict(datasets)
    for test in split_datasets(runner.cfg, "test")[:1]:
        if test not in split_datasets(runner.cfg, "val"):
            with collecting_faults(), suppress(Exception), quietly():  # `test` will name them
                datasets["test"] = DATASETS.build({**test, "pipeline": []})
    record_samples(datasets, OutputFolder(runner.work_dir, "train"))


def earlier_list(runner: Any) -> list[Path]:
    """The list that an earlier run left in the work directory, unless it is this run's data."""
    outputs = OutputFolder(Path(runner.work_dir).resolve(), "train")
    is_surplus = SAMPLES_FILE in outputs.own_files() and not _reads_own_list(runner)
    return [outputs.folder / SAMPLES_FILE] * is_surplus


def _reads_own_list(runner: Any) -> bool:
    roots = (data.get("data_root") or "" for data in split_datasets(runner.cfg, *SPLITS))
    own = Path(runner.work_dir, SAMPLES_FILE).resolve()
    return any(Path(root).expanduser().resolve() == own for root in roots)


def follow_move(old: Path, new: Path) -> None:
    """Make the paths of a list that we wrote start from its new folder."""
    back = Path(os.path.relpath(old.parent, new.parent))
    form: dict[str, Any] = {"encoding": "utf-8-sig", "errors": "surrogateescape", "newline": ""}
    with new.open(**form) as file:
        headings, *rows = csv.reader(file)
    label = headings.index("label")
    for row in rows:
        for place, path in enumerate(map(from_csv_text, row[: label + 1])):
            if place < label or path.startswith("../") or os.path.isfile(old.parent / path):  # noqa: PTH113
                row[place] = (back / path).as_posix()
    with replacing(new) as scratch, scratch.open("w", **form) as file:
        csv.writer(file).writerows([headings, *rows])


def record_samples(datasets: Mapping[str, Any], outputs: OutputFolder) -> bool:
    """Of each split's data set. False if they have no files, or the user has edited the list."""
    rows: dict[tuple[str, ...], Sample] = {}
    is_of_classes = False
    for split, dataset in datasets.items():
        for sample, is_of_classes in _samples(dataset, split):  # noqa: B007
            first = rows.setdefault(sample.images, sample)
            if first.split == "train" != split and sample.content:  # blocks of it are held out
                rows[sample.images] = first._replace(split=UNSPLIT)
    if not (rows and outputs.is_free(SAMPLES_FILE)):
        return False
    with outputs.writing(SAMPLES_FILE) as scratch:
        write_samples(scratch, Path(outputs.folder), rows.values(), not is_of_classes)
    return True


def input_files(info: Mapping[str, Any]) -> tuple[str, ...]:
    """A sample's image, or one for each date."""
    return tuple(map(str, info["scene"].files.images)) if "scene" in info else image_files(info)


def _samples(dataset: Any, split: str) -> Iterator[tuple[Sample, bool]]:
    """And whether its label is a class."""
    meta = getattr(dataset, "metainfo", {})
    classes = meta.get("folders") or meta.get("classes") or ()
    for info in sample_infos(dataset):
        images = input_files(info)
        label = info.get("seg_map_path") or info.get("label_file")
        if is_class := label is None and bool(classes) and isinstance(info.get("gt_label"), int):
            label = classes[info["gt_label"]]
        if images and label is not None:
            yield (
                Sample(images, str(label), split, info.get("group", ""), content=info.get("scene")),
                is_class,
            )
