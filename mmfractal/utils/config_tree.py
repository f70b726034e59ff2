"""Walking the nested dictionaries and lists of a config."""

from collections.abc import Iterator, Mapping
from typing import Any

SPLITS = ("train", "val", "test")


def dictionaries(node: Any) -> Iterator[dict[str, Any]]:
    """``node`` and every dictionary inside it, outermost first. They may be edited on the way."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            yield from dictionaries(child)


def type_name(part: Mapping[str, Any]) -> str:
    """Its ``type``, without the scope."""
    return str(part.get("type")).rpartition(".")[2]


def leaf_datasets(dataset: dict[str, Any]) -> list[dict[str, Any]]:
    """The configs of the data sets inside wrappers such as ``RepeatDataset``."""
    inner = [dataset["dataset"]] if "dataset" in dataset else dataset.get("datasets")
    return [leaf for part in inner for leaf in leaf_datasets(part)] if inner else [dataset]


def split_datasets(config: Any, *splits: str) -> list[dict[str, Any]]:
    """The innermost data set configs of those ``splits`` that ``config`` has."""
    loaders = (config.get(f"{split}_dataloader") for split in splits)
    return [leaf for loader in loaders if loader for leaf in leaf_datasets(loader["dataset"])]


def backbone_source(config: Any) -> str | None:
    """The weights that the config gives its backbone alone."""
    rules = dictionaries(config.get("model", {}).get("backbone"))
    named = (rule.get("checkpoint") for rule in rules if rule.get("type") == "Pretrained")
    return config.get("backbone_weights") or next(named, None)


def starts_pretrained(config: Any) -> bool:
    return bool(config.get("load_from") or backbone_source(config))
