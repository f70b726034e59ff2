"""Timing a training step without taking it."""

import copy
import time
from typing import Any

from mmengine.logging import MessageHub
from mmengine.optim import build_optim_wrapper

from mmfractal.data.loading import quietly

from .replacements import replace_optim_wrapper


def seconds_per_batch(runner: Any, batch: Any) -> float:
    """Of training on it. Every rank calls this, since a loss may need the others.

    Copies of the model, the optimiser and the batch do the work. It draws random numbers, so the
    real step must be seeded afterwards.
    """
    model = copy.deepcopy(runner.bare_model)
    with quietly():
        optimiser: Any = build_optim_wrapper(model, replace_optim_wrapper(runner.cfg.optim_wrapper))
    optimiser.message_hub, optimiser._accumulative_counts = MessageHub("trial"), 1
    for _ in range(2):  # the first time also allocates, and chooses kernels
        data = copy.deepcopy(batch)
        start = time.perf_counter()
        float(model.train_step(data, optimiser)["loss"].detach())  # which waits for a GPU
    return time.perf_counter() - start
