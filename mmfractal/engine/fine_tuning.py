"""Starting from another model's heads, and keeping parts of a backbone as they are."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from mmengine.hooks import Hook
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from mmfractal.checkpoints import read_checkpoint
from mmfractal.errors import listing
from mmfractal.registry import TASKS


def load_fitting_heads(model: nn.Module, path: str, classes: Sequence[str]) -> str:
    """Load each neck and head that the file has in the same shape. Returns a line that says so."""
    checkpoint = read_checkpoint(path)
    stored, known = checkpoint["state_dict"], checkpoint.get("meta", {}).get("dataset_meta", {})
    has_same_classes = list(known.get("classes") or ()) == list(classes)
    own, parts, renewed = model.state_dict(), defaultdict(list), dict[str, None]()
    for name in own:
        layer = name.rpartition(".")[0]
        if name.startswith("backbone."):
            continue
        if not has_same_classes and layer.rpartition(".")[2] in TASKS.of(model).class_layers:
            renewed[layer] = None
        else:
            parts[re.sub(r"^(.*head|[^.]+)\..*", r"\1", name)].append(name)
    fitting = [
        part
        for part, names in parts.items()
        if all(name in stored and stored[name].shape == own[name].shape for name in names)
    ]
    own.update({name: stored[name] for part in fitting for name in parts[part]})
    model.load_state_dict(own)
    groups = {
        "loaded": fitting,
        "new, since the file has none that fits": [part for part in parts if part not in fitting],
        "new for other classes": renewed,
    }
    told = (f"{what}: {listing(names, 9)}" for what, names in groups.items() if names)
    return f"Neck and heads of {path}: {'; '.join(told)}."


class FreezingHook(Hook):
    """Reads the config's ``freeze_backbone`` and ``freeze_norm_statistics``."""

    def before_train(self, runner: Any) -> None:
        backbone = getattr(runner.bare_model, "backbone", nn.Identity())
        self._frozen: list[nn.Module] = []
        if runner.cfg.get("freeze_backbone"):
            self._frozen = [backbone]
        elif runner.cfg.get("freeze_norm_statistics"):
            self._frozen = [layer for layer in backbone.modules() if isinstance(layer, _BatchNorm)]

    def before_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        for module in self._frozen:  # the loops call train() on the whole model
            if module.training:
                module.eval()
