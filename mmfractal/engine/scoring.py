"""What keeps a validation from failing after the training that precedes it."""

import copy
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from mmfractal.data.loading import quietly


def score_mixed_sizes_singly(loop: Any) -> Any:
    """MMSegmentation refuses a batch of several sizes, and padding would change the scores."""
    run_iter = loop.run_iter

    def run_singly(index: int, batch: Any) -> None:
        inputs: Any = batch.get("inputs") if isinstance(batch, dict) else None
        if not _has_mixed_sizes(inputs):
            return run_iter(index, batch)
        for place in range(len(batch["data_samples"][0] if _has_views(inputs) else inputs)):
            run_iter(index, {key: _sample(part, place) for key, part in batch.items()})

    loop.run_iter = run_singly
    return loop


def _has_views(part: Any) -> bool:
    """With --tta, a batch holds a list of samples for each view."""
    return isinstance(part[0], list | tuple)


def _has_mixed_sizes(inputs: Any) -> bool:
    if not (isinstance(inputs, list | tuple) and inputs):
        return False
    if _has_views(inputs):
        return any(map(_has_mixed_sizes, inputs))
    # Four axes are a whole batch of one view, which is stacked already.
    return len({x.shape for x in inputs if isinstance(x, Tensor) and x.ndim < 4}) > 1


def _sample(part: Any, place: int) -> list[Any]:
    return [[view[place]] for view in part] if _has_views(part) else [part[place]]


def score_names(runner: Any) -> list[str] | None:
    """What validation will report, or ``None`` if that is unsure.

    Metrics do not declare their names, so copies of them score the first sample.
    """
    loop, model = runner.val_loop, runner.bare_model
    names, was_training = list[str](), model.training
    try:
        with suppress(Exception), quietly(), torch.no_grad():  # validation will report any fault
            batch = loop.dataloader.collate_fn([loop.dataloader.dataset[0]])
            samples = [sample.to_dict() for sample in model.eval().val_step(batch)]
            for metric in map(copy.copy, loop.evaluator.metrics):
                metric.results = []
                metric.process(batch, samples)
                if not (scores := metric.compute_metrics(metric.results)):
                    return None
                names += ["/".join(filter(None, (metric.prefix, name))) for name in scores]
            return names
        return None
    finally:
        model.train(was_training)
