"""Reading a config's whole data set before it is trained on."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.logging import print_log
from mmengine.registry import DATASETS, MODELS, DefaultScope

from mmfractal.data.checks import describe_sources
from mmfractal.data.repeats import Mark, find_repeats
from mmfractal.engine import console, preflight
from mmfractal.engine.replacements import replace_loading
from mmfractal.engine.sample_record import record_samples, refuse_unclaimed
from mmfractal.errors import UserError, build_errors, collecting_faults
from mmfractal.registry import TASKS
from mmfractal.utils.config_tree import SPLITS, dictionaries
from mmfractal.utils.outputs import OutputFolder
from mmfractal.utils.reporting import (
    read_json_object,
    save_figure,
    save_json,
    without_current_folder,
)

from .sample_pictures import draw_samples


def check_data(config: Config, out: str | Path, *, workers: int = 2) -> dict[str, dict[str, Any]]:
    """Decode every file of every split, and write ``data.json``, ``samples.csv`` and pictures.

    Returns:
        For each split, its ``samples``, how many are ``readable``, their ``classes`` with counts
        in a ``unit``, their ``sizes`` and ``bands``, and all ``faults``. A test split that is
        missing, or repeats the validation split, is left out. Where there are any, ``repeats``
        has, by earlier split, the pairs of files that show the same picture.
    """
    console.simplify()
    outputs = OutputFolder(out, "check-data")
    if any(_is_report(part) for part in read_json_object(outputs.folder / "data.json").values()):
        outputs.adopt(["data.json", "samples.png", "blocks.png"])  # of release 0.2.0
    with outputs.held("data.json", "samples.png"):
        return _check(copy.deepcopy(config), outputs, workers)


def _check(config: Config, outputs: OutputFolder, workers: int) -> dict[str, dict[str, Any]]:
    report: dict[str, dict[str, Any]] = {}
    datasets, marks, figures = {}, dict[str, list[Mark]](), {}
    with DefaultScope.overwrite_default_scope(config.get("default_scope")):
        with collecting_faults():  # each split names its own below
            TASKS.of_config(config).complete(config)
        settings = dict(config.model)
        if config.get("data_preprocessor"):
            settings.setdefault("data_preprocessor", config.data_preprocessor)
        for part in dictionaries(settings):
            part.pop("init_cfg", None)
        with build_errors("model"):
            model = MODELS.build(settings)
        for split, options in _distinct_splits(config).items():
            dataset = None
            with collecting_faults() as faults, _noting(faults.append), build_errors("data set"):
                dataset = DATASETS.build(options)
                refuse_unclaimed(config, dataset)
            if dataset is None and split == "test":
                print_log(f"There is no test split to check: {faults[-1]}", logger="current")
            elif dataset is None:
                report[split] = {"samples": 0, "readable": 0, "faults": faults}
            elif split != "test" or getattr(dataset, "split", split) not in report:
                report[split] = _check_split(split, dataset, faults, model, workers)
                datasets[split], marks[split] = dataset, report[split].pop("marks")
                if split == "train" and report[split]["readable"]:
                    classes = getattr(dataset, "metainfo", {}).get("classes") or ()
                    figures["samples.png"] = draw_samples(dataset, classes, TASKS.of(model))
                    report[split]["drawn"] = True
                    if blocks := TASKS.of(model).draw_split(dataset):
                        figures["blocks.png"], report[split]["blocks_drawn"] = blocks, True
    if not report:
        raise UserError("The config has no data loader to check.")
    if found := describe_sources(datasets):
        print_log(found, logger="current")
    for (first, second), pairs in find_repeats(marks).items():
        report[second].setdefault("repeats", {})[first] = pairs
    if record_samples(datasets, outputs):
        report[next(iter(datasets))]["listed"] = True
    with outputs.staging() as stage:
        save_json(without_current_folder(report), stage / "data.json")
        for name, figure in figures.items():
            save_figure(figure, stage / name)
    return report


def _is_report(part: object) -> bool:
    return isinstance(part, dict) and {"samples", "readable", "faults"} <= part.keys()


def _distinct_splits(config: Config) -> dict[str, Any]:
    loaders = {split: config.get(f"{split}_dataloader") for split in SPLITS}
    splits = {
        name: replace_loading(loader)["dataset"] for name, loader in loaders.items() if loader
    }
    if splits.get("test") == splits.get("val"):
        splits.pop("test", None)
    return splits


def _check_split(
    split: str, dataset: Any, faults: list[str], model: Any, workers: int
) -> dict[str, Any]:
    total, unreadable = preflight.inspect_samples(
        dataset, split, model, decodes=True, workers=workers
    )
    faults += unreadable
    with _noting(faults.append):
        preflight.check_class_count(model, dataset)
    # A faulty file would only be named again.
    with _noting((lambda _: None) if unreadable else faults.append):
        preflight.check_split(dataset, split, total.mask_labels, model)
    classes = getattr(dataset, "metainfo", {}).get("classes") or ()
    return {
        "samples": total.samples + len(unreadable),
        **total.summary(classes),
        "faults": faults,
        "marks": total.marks,
    }


@contextmanager
def _noting(note: Callable[[str], None]) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        note(str(error))
