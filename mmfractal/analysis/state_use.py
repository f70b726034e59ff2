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
from matplotlib.figure import Figure
from mmengine.config import Config
from torch import Tensor, nn

from mmfractal.apis.training import build_tester
from mmfractal.errors import UserError
from mmfractal.registry import TASKS
from mmfractal.utils.reporting import plot_text, save_analysis

INTACT, EVERYWHERE = "nowhere", "everywhere"
_PARTS_OF_A_PLAIN_STACK = 4


def state_weights(model: nn.Module) -> dict[str, list[Tensor]]:
    """The weights that give B and C, by stage. Vim has no stages, so its blocks go by quarters."""
    groups: dict[str, list[Tensor]] = defaultdict(list)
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
            with zeroed(weights):  # the first case loads the checkpoint
                found = runner.test()
            scores[where] = {
                name: float(value)
                for name, value in found.items()
                if not name.endswith("time") and not isinstance(value, str | list | dict)
            }
        return scores


def analyze_state_use(config: Config, checkpoint: str | Path, out: str | Path) -> dict[str, Any]:
    """Score the config's test split with the state removed nowhere, in each stage and everywhere.

    Writes ``state-use.png`` and ``state-use.json``. The plot shows the task's main ``metric``.
    """
    scores = scores_without_state(config, checkpoint)
    names, headline = list(scores[INTACT]), TASKS.of_config(config).headline
    if not names:
        raise UserError("The config's test_evaluator gave no score.")
    metric = next((name for name in names if headline and name.endswith(headline)), names[0])
    figure = Figure((6, 1.2 + 0.4 * len(scores)), layout="constrained")
    axes = figure.subplots()
    values = [found.get(metric, 0.0) for found in scores.values()]
    axes.bar_label(axes.barh(list(map(plot_text, scores)), values), fmt="%.4g", padding=3)
    axes.axvline(values[0], color="black", linewidth=0.8, linestyle=":")
    axes.set(xlabel=plot_text(metric), ylabel="State removed")
    axes.margins(x=0.12)
    axes.invert_yaxis()
    return save_analysis(out, "state-use", figure, {"metric": metric, "scores": scores})
