"""Made-up pairs."""

from pathlib import Path

import numpy as np
import torch

from tests.synthetic import save

#: Named as the scenes that the example config reads.
NAMES = {
    "train": ("train_1", "train_14"),
    "val": ("val_1",),
    "test": ("test_2", "test_7", "test_8", "test_10", "test_11", "test_12"),
}


def make_pair(height=64, width=64, seed=0):
    """Two uint8 RGB dates and a 0/1 mask: one bright block is in both, and two are new."""
    random = np.random.default_rng(seed)
    before, after = random.integers(40, 120, (2, height, width, 3), dtype=np.uint8)
    mask = np.zeros((height, width), np.uint8)
    for is_new in (False, True, True):
        top, left = random.integers(0, (height * 3 // 4, width * 3 // 4))
        block = np.s_[top : top + height // 4, left : left + width // 4]
        after[block] = 230
        if is_new:
            mask[block] = before[block][..., 0] != 230
        else:
            before[block] = 230
    return before, after, mask


def knowing_the_rule(detector):
    """In place of its network, it calls changed what is bright only on the later date."""

    def encode_decode(pair, *_):
        changed = (pair[:, 3] > 1) & (pair[:, 0] < 1)  # of normalised red
        return 10.0 * torch.stack([~changed, changed], 1)

    detector.encode_decode = encode_decode
    return detector


def write_change_pairs(folder, size=(64, 64)):
    """Fill ``folder`` with ``{train,val,test}/{A,B,label}``."""
    folder = Path(folder)
    scenes = [(split, name) for split, names in NAMES.items() for name in names]
    for seed, (split, name) in enumerate(scenes):
        before, after, mask = make_pair(*size, seed)
        for part, array in (("A", before), ("B", after), ("label", mask * 255)):
            save(array, folder / split / part / f"{name}.png")
    return folder
