"""Gives a classifier the classes of its data."""

from typing import Any

from mmengine.registry import DATASETS

from mmfractal.checkpoints import read_checkpoint
from mmfractal.utils.config_tree import SPLITS, dictionaries, split_datasets

_FOLDER = "mmfractal.ImageFolder"
# The ImageNet configs state 1000, and adapt too when they are pointed at other data.
_ADAPTABLE_COUNTS = (None, 1000)


def adopt_classes(config: Any) -> None:
    """Write the classes of the training data, or else the checkpoint's, into ``config``."""
    datasets = [d for d in split_datasets(config, *SPLITS) if d["type"] == _FOLDER]
    if not datasets or not config.model.get("head"):
        return
    known = _checkpoint_classes(config) or _dataset_classes(datasets[0])
    for dataset in datasets:
        if not dataset.get("classes") and not dataset.get("metainfo"):
            dataset["metainfo"] = known
    fit_classifier(config, len(known["classes"]))


def fit_classifier(config: Any, count: int) -> None:
    head = config.model.head
    if head.get("num_classes") in _ADAPTABLE_COUNTS:
        head["num_classes"] = count
    preprocessor = config.model.get("data_preprocessor") or config.get("data_preprocessor")
    if preprocessor:
        preprocessor["num_classes"] = count
    for metric in dictionaries([config.get("val_evaluator"), config.get("test_evaluator")]):
        if isinstance(metric.get("topk"), list | tuple):
            metric["topk"] = tuple(k for k in metric["topk"] if k <= count) or (1,)


def _checkpoint_classes(config: Any) -> dict[str, Any] | None:
    if config.get("train_dataloader") or not config.get("load_from"):
        return None
    return _classes_in(read_checkpoint(config.load_from).get("meta", {}).get("dataset_meta", {}))


def _dataset_classes(dataset: dict[str, Any]) -> dict[str, Any]:
    options = {key: value for key, value in dataset.items() if key != "_scope_"}
    built = DATASETS.build({**options, "pipeline": [], "lazy_init": True})
    return _classes_in(built.metainfo)


def _classes_in(metainfo: dict[str, Any]) -> dict[str, Any]:
    return {key: metainfo[key] for key in ("classes", "folders") if metainfo.get(key)}
