"""Checks of the model and its data that stop a run before its first step."""

from functools import partial
from itertools import zip_longest
from typing import Any

from mmengine.dist import all_gather_object
from torch import nn

from mmfractal.data.checks import dataset_parts
from mmfractal.data.class_table import plain_names
from mmfractal.data.loading import load_own_share
from mmfractal.data.survey import Survey
from mmfractal.errors import FAULTS_SHOWN, UserError, listing
from mmfractal.registry import TASKS

_CLASS_HEADS = {"head", "decode_head", "auxiliary_head", "bbox_head", "mask_head"}


def check_channels(model: nn.Module, config: dict[str, Any]) -> None:
    """The part after the backbone must take the channels that the backbone gives."""
    given = getattr(getattr(model, "backbone", None), "out_channels", None)
    if not isinstance(given, tuple):
        return
    for part in ("neck", "decode_head", "head"):
        options = config.get(part)
        if not isinstance(options, dict) or "in_channels" not in options:
            continue
        taken = options["in_channels"]
        taken = list(taken) if isinstance(taken, list | tuple) else [taken]
        if not set(taken) <= set(given):
            raise UserError(
                f"model.{part}.in_channels is {options['in_channels']}, but the backbone gives "
                f"{list(given)} channels. Change it along with the backbone's size."
            )
        return


def check_class_count(model: nn.Module, dataset: Any) -> None:
    classes = getattr(dataset, "metainfo", {}).get("classes") or ()
    for name, module in model.named_modules() if classes else ():
        count = getattr(module, "num_classes", None)
        role = name.rstrip(".0123456789").rpartition(".")[2]
        if role in _CLASS_HEADS and isinstance(count, int) and count != len(classes):
            raise UserError(
                f"model.{name}.num_classes is {count}, but the data has {len(classes)} classes. "
                f"Set it to {len(classes)}, or correct the data set's classes."
            )


def check_same_classes(stored: dict[str, Any], dataset: Any, source: str) -> None:
    """Each label must mean what it did in the checkpoint with this ``dataset_meta``."""
    present = getattr(dataset, "metainfo", {})
    # Folders decide the labels where there are any, and the names are then only for show.
    before, now = (meta.get("folders") or meta.get("classes") for meta in (stored, present))
    if not before or not now:
        return
    pairs = [(before, now), (stored.get("classes"), now), (before, present.get("classes"))]
    if any(plain_names(old) == plain_names(new) for old, new in pairs):
        return
    changes = [
        f"{label} was {old!r} and is {new!r}"
        for label, (old, new) in enumerate(zip_longest(before, now))
        if old != new
    ]
    raise UserError(
        f"The data has other classes than {source}: label {listing(changes, 3)}. Restore the "
        f"names and their order, or train a new run with --cfg-options load_from=... If each label "
        f"still means the same, give --cfg-options check_classes=False."
    )


def inspect_samples(
    dataset: Any, split: str, model: nn.Module | None, *, decodes: bool, workers: int = 0
) -> tuple[Survey, list[str]]:
    """What this rank's share of the samples holds, and their faults.

    Unless it ``decodes`` the images too, it reads only their headers and their masks.
    """
    total, faults = Survey(), []
    for part in dataset_parts(dataset):
        inspect = partial(_inspect, TASKS.of(model), part, decodes)
        title, delay = f"Checking {split}", 0 if decodes else 3
        for found in load_own_share(inspect, range(len(part)), title, workers, delay):
            if isinstance(found, str):
                faults.append(found)
            else:
                total.add(found)
    return total, faults


def _inspect(task: Any, dataset: Any, decodes: bool, index: int) -> Survey | str:
    try:
        if decodes:
            return task.survey_sample(dataset, index)
        return Survey(1, mask_labels=task.check_sample(dataset, dataset.get_data_info(index)))
    except UserError as error:
        return str(error)


def check_files(dataset: Any, split: str, model: nn.Module | None = None) -> None:
    """Every rank stops at any one's fault."""
    survey, faults = inspect_samples(dataset, split, model, decodes=False)
    gathered = all_gather_object((len(faults), faults[:FAULTS_SHOWN], survey.mask_labels))
    if total := sum(count for count, _, _ in gathered):
        shown = [fault for _, some, _ in gathered for fault in some][:FAULTS_SHOWN]
        more = f" {total - len(shown)} more samples have faults." if total > len(shown) else ""
        raise UserError("\n".join(shown) + more)
    check_split(dataset, split, set().union(*(some for _, _, some in gathered)), model)


def check_split(dataset: Any, split: str, labels: set[int], model: nn.Module | None) -> None:
    """Given all masks' labels."""
    check_not_empty(dataset, split)
    TASKS.of(model).check_split(dataset, split, labels, model)


def check_not_empty(dataset: Any, split: str) -> None:
    if len(dataset) == 0:
        raise UserError(f"The {split} data set has no samples. Check its paths and its classes.")
