"""What the ``segment`` recipe makes of a folder."""

import copy
from functools import cache
from pathlib import Path

from mmfractal.apis import load_config
from mmfractal.apis.config import set_data_root
from mmfractal.data.mask_labels import load_labels
from mmfractal.engine.preflight import check_split
from mmfractal.registry import DATASETS, TASKS
from mmfractal.utils.config_tree import SPLITS, split_datasets

SMALL = {"size": 32, "batch_size": 2, "steps": 2, "validations": 1, "width": 8}
SMALL |= {"auxiliary_width": 8, "arch": {"embed_dims": 8, "depths": (1, 1, 1, 1)}}
_shipped = cache(lambda: load_config("segment"))


def recipe(root, **fixed):
    config = copy.deepcopy(_shipped())
    set_data_root(config, root)
    for dataset in split_datasets(config, *SPLITS):
        dataset["serialize_data"] = False  # which collects garbage, and that takes long
    config.recipe = SMALL | fixed
    return config


class Read:
    def __init__(self, root, **fixed):
        self.config = recipe(root, **fixed)
        TASKS.of_config(self.config).complete(self.config)
        self.classes = list(self.config.recipe.classes)
        self.values = self.config.recipe.mask_values

    def labels(self, split="train"):
        """By the images' stems."""
        dataset = DATASETS.build({**self.config[f"{split}_dataloader"].dataset, "pipeline": []})
        samples = map(dataset.get_data_info, range(len(dataset)))
        found = {Path(s["img_path"]).stem: load_labels(s, len(self.classes)) for s in samples}
        check_split(dataset, split, {int(n) for m in found.values() for n in {*m.flat}}, None)
        return found
