"""Fits a learning-rate schedule to a run that was shortened below its warm-up."""

import logging
from typing import Any

from mmengine.logging import print_log

_WARM_UP_SHARE = 0.1


def fit_warm_up(schedulers: list[dict[str, Any]], epochs: int, steps: int) -> list[dict[str, Any]]:
    """``schedulers``, with a warm-up that would outlast the run cut to a tenth of it."""
    if len(schedulers) != 2:
        return schedulers
    warm_up, decay = schedulers
    by_epoch = decay.get("by_epoch", True)
    length, boundary = epochs if by_epoch else steps, decay.get("begin", 0)
    if boundary < length or warm_up.get("end") != boundary or "end" in decay:
        return schedulers
    unit, new = "epochs" if by_epoch else "steps", length * _WARM_UP_SHARE
    if decay.get("convert_to_iter_based"):
        updates = int(steps * _WARM_UP_SHARE)
    else:
        new = updates = int(new)
    if updates < 2:  # a ramp needs two values
        new = 0
    print_log(
        f"The warm-up of {boundary} {unit} does not fit a run of {length}: it now takes {new:g}.",
        logger="current",
        level=logging.WARNING,
    )
    return [*([{**warm_up, "end": new}] if new else []), {**decay, "begin": new}]
