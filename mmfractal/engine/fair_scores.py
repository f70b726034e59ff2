"""Keeps the samples that a run learns apart from those that it scores."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

from mmengine.logging import print_log

from mmfractal.data.checks import dataset_parts, inner_datasets, sample_infos
from mmfractal.data.copies import Files, all_digests, image_files, trained_digests, unseen
from mmfractal.data.splits import HoldOut
from mmfractal.errors import UserError, listing


def choose_hold_out(config: Any, checkpoint: Mapping[str, Any]) -> HoldOut:
    """``checkpoint`` is that of the config's ``load_from``, or empty."""
    is_training = bool(config.get("train_dataloader"))
    if is_training and not (checkpoint and config.get("resume")):
        return "groups" if config.get("val_dataloader") else "nothing"
    if not is_training and trained_digests(checkpoint) and not config.get("allow_repeats"):
        return "nothing"  # since the digests tell what is left to score
    return checkpoint.get("config", {}).get("hold_out_by", "files")


def drop_scored(dataset: Any, scored: Iterable[Any]) -> set[int]:
    """Remove what repeats a sample of the ``scored`` data sets. Returns the digests of the rest."""
    taken = {d for other in scored for own in all_digests(_files(other)) for d in own}
    digests = all_digests(files := _files(dataset))
    kept = [index for index, own in enumerate(digests) if taken.isdisjoint(own)]
    if len(kept) < len(files):
        repeats = [
            f[-1] for f, own in zip(files, digests, strict=True) if not taken.isdisjoint(own)
        ]
        if not kept:
            raise UserError(
                f"Every training sample, such as {repeats[0]}, is also scored. Give other data to "
                f"score, or add --no-validate. To score what is learnt by heart, add --cfg-options "
                f"allow_repeats=True."
            )
        print_log(
            f"Training samples that repeat a scored picture are left out: {len(repeats):,}, such "
            f"as {listing(repeats, 2)}.",
            logger="current",
        )
        _keep(dataset, kept)
    return {digest for index in kept for digest in digests[index]}


def drop_trained(dataset: Any, trained: Set[int]) -> None:
    if trained and len(kept := unseen(files := _files(dataset), trained)) < len(files):
        _keep(dataset, kept)


def _files(dataset: Any) -> list[Files]:
    return list(map(image_files, sample_infos(dataset)))


def _keep(dataset: Any, indexes: Sequence[int]) -> None:
    """``indexes`` count through the parts of a wrapped data set."""
    start = 0
    for part in dataset_parts(dataset):
        end = start + len(part)
        part.get_subset_([index - start for index in indexes if start <= index < end])
        start = end
    _count_again(dataset)


def _count_again(dataset: Any) -> None:
    inner = inner_datasets(dataset)
    for part in inner:
        _count_again(part)
    if inner:
        dataset._fully_initialized = False
        dataset.full_init()
