"""How much a model's score depends on the scan's state."""

import copy
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from mmengine.config import Config
from torch import Tensor, nn

from mmfractal.apis.training import build_tester
from mmfractal.errors import UserError

INTACT, EVERYWHERE = "nowhere", "everywhere"
_PARTS_OF_A_PLAIN_STACK = 4


def state_weights(model: nn.Module) -> dict[str, list[Tensor]]:
    """The weights that give B and C, by stage. Vim has no stages, so its blocks go by quarters."""
    groups = defaultdict(list)
    for name, weight in model.named_parameters():
        if not name.endswith(".factor_weight"):
            continue
        if stage := re.match(r"backbone\.stages\.(\d+)", name):
            groups[f"stage {int(stage[1]) + 1}"].append(weight)
        elif block := re.match(r"backbone\.blocks\.(\d+)", name):
            depth = len(list(model.get_submodule("backbone.blocks").children()))
            groups[f"quarter {int(block[1]) * _PARTS_OF_A_PLAIN_STACK // depth + 1}"].append(weight)
        else:
            groups[name.partition(".")[0]].append(weight)
    return dict(groups)


@contextmanager
def zeroed(weights: Iterable[Tensor]) -> Iterator[None]:
    """With B and C at zero, nothing enters the state or leaves it. The scan only scales by D."""
    kept = [(weight, weight.detach().clone()) for weight in weights]
    try:
        with torch.no_grad():
            for weight, _ in kept:
                weight.zero_()
        yield
    finally:
        with torch.no_grad():
            for weight, values in kept:
                weight.copy_(values)


@contextmanager
def quiet_tester(config: Config, checkpoint: str | Path) -> Iterator[Any]:
    """The runner of ``mmfractal test``, which leaves no log and draws nothing."""
    config = copy.deepcopy(config)
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        config.merge_from_dict(
            {"work_dir": scratch, "log_level": "WARNING", "default_hooks.review": None}
        )
        yield build_tester(config, checkpoint)


def scores_without_state(
    config: Config, checkpoint: str | Path, by_stage: bool = True
) -> dict[str, dict[str, float]]:
    """The test split's metrics, by where the state was removed."""
    with quiet_tester(config, checkpoint) as runner:
        groups = state_weights(runner.bare_model)
        if not groups:
            raise UserError("This model has no scan, so it has no state to remove.")
        every = [weight for weights in groups.values() for weight in weights]
        cases = {INTACT: [], **(groups if by_stage and len(groups) > 1 else {}), EVERYWHERE: every}
        scores = {}
        for where, weights in cases.items():
            with zeroed(weights):
                found = runner.test()
            scores[where] = {
                name: float(value)
                for name, value in found.items()
                if not name.endswith("time") and not isinstance(value, str | list | dict)
            }
        return scores
