"""Random streams that depend on a place in the run, not on what happened before it.

No random state has to be saved, so a resumed run repeats the uninterrupted one exactly.
"""

import random

import numpy as np
import torch

from mmfractal.compat.device import is_on_cuda

_SAMPLE, _STEP = 0, 1


def _seed_host(*key: int) -> int:
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    return seed


def seed_sample(seed: int, epoch: int, position: int) -> None:
    """For the augmentation of one sample. It leaves CUDA alone, as a worker process must."""
    _seed_host(_SAMPLE, seed, epoch, position)


def seed_step(seed: int, step: int, rank: int) -> None:
    """For mixup, drop path and the sampling of proposals."""
    derived = _seed_host(_STEP, seed, step, rank)
    if is_on_cuda():
        torch.cuda.manual_seed(derived)
