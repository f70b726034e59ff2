"""Parameters and multiply-accumulates (MACs), with the scan apart."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, DefaultScope
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from mmfractal.errors import UserError, build_errors
from mmfractal.nn import MixerScan, SequenceScan
from mmfractal.registry import TASKS
from mmfractal.utils.config_tree import split_datasets
from mmfractal.utils.reporting import save_analysis

from .inputs import MAX_SIDE

UNIT = "multiply-accumulates for one input; one is two floating-point operations"


def count_operations(model: nn.Module, run: Callable[[], object]) -> dict[str, int]:
    """The MACs of ``run()``: ``layers`` (convolutions and matrix products) and ``scan``.

    The scan is counted as VMamba counts it, 9N + 1 for each route, token and channel.
    """
    counter = FlopCounterMode(display=False)
    totals = {"inside scans": 0, "step projections": 0, "scan": 0}

    def before(layer: nn.Module, arguments: tuple[Any, ...]) -> None:
        if isinstance(layer, MixerScan):
            u, projected, step_weight = arguments[0][:3]
            routes, _, rank = step_weight.shape
            steps, states = routes * u.numel(), (projected.shape[3] - rank) // 2
            totals["step projections"] += steps * rank
        else:
            steps, states = arguments[1].numel(), arguments[3].shape[3]
        totals["scan"] += steps * (9 * states + 1)
        totals["inside scans"] -= counter.get_total_flops()

    def after(*_: Any) -> None:
        totals["inside scans"] += counter.get_total_flops()

    with ExitStack() as hooks, counter, torch.no_grad():
        for scan in (m for m in model.modules() if isinstance(m, MixerScan | SequenceScan)):
            hooks.enter_context(scan.register_forward_pre_hook(before))
            hooks.enter_context(scan.register_forward_hook(after))
        run()
    layers = (counter.get_total_flops() - totals["inside scans"]) // 2
    return {"layers": layers + totals["step projections"], "scan": totals["scan"]}


def analyze_flops(
    config: Any, out: str | Path, size: tuple[int, int] | None = None
) -> dict[str, Any]:
    """Writes ``flops.png`` and ``flops.json``, for the config's model at inference.

    Args:
        size: (height, width). By default the paper's for a dense task, and else the test size.
    """
    if size and max(size) > MAX_SIDE:
        raise UserError(f"{size[0]}x{size[1]} is above the limit of {MAX_SIDE} a side.")
    with build_errors("model"):
        task = TASKS.of_config(config)
    if all(Path(d.get("data_root") or "").is_dir() for d in split_datasets(config, "train")):
        with build_errors("data set"):
            task.adopt_data(config)
    with DefaultScope.overwrite_default_scope(config.get("default_scope")):
        with build_errors("model"):
            model = revert_sync_batchnorm(MODELS.build(config.model)).eval().requires_grad_(False)
        size = size or task.example_size(config)
        inputs = task.example_inputs(model, size)
        macs = count_operations(model, lambda: model(*inputs, mode="tensor"))
    parts = {name: sum(p.numel() for p in m.parameters()) for name, m in model.named_children()}
    parts = {name: count for name, count in parts.items() if count}

    figure = Figure((9, 2.8), layout="constrained")
    panels = ((parts, 1e6, "Parameters (millions)"), (macs, 1e9, f"GMACs at {size[0]}x{size[1]}"))
    for axes, (counts, scale, label) in zip(figure.subplots(1, 2), panels, strict=True):
        axes.bar_label(axes.barh(list(counts), [n / scale for n in counts.values()]), fmt=" %.3g")
        axes.set(xlabel=label, xmargin=0.15)
        axes.invert_yaxis()
    numbers = {"size": size, "parameters": parts, "macs": macs, "unit": UNIT}
    return save_analysis(out, "flops", figure, numbers)
