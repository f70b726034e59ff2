"""A benchmark's table, JSON file and plot."""

import math
import platform
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from prettytable import PrettyTable

from mmfractal import __version__
from mmfractal.ops import describe_backend, select_backend
from mmfractal.utils.reporting import save_analysis

from .comparison import OUR_NAME, Measurement, Settings


def environment(settings: Settings) -> dict[str, Any]:
    device, cpu_info = torch.device(settings.device), Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return {
        "processor": next(names, platform.processor() or platform.machine()),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "threads": torch.get_num_threads(),
        "tf32_matmul": torch.backends.cuda.matmul.allow_tf32,
        "tf32_convolution": torch.backends.cudnn.allow_tf32,
        "scan": describe_backend(select_backend(device, backend=settings.backend), device),
        "torch": torch.__version__,
        "onnxruntime": getattr(sys.modules.get("onnxruntime"), "__version__", None),
        "mmfractal": __version__,
    }


_COLUMNS = {
    "ms": ("milliseconds", ".1f"),
    "Spread": ("spread", ".0%"),
    "Images/s": ("images_per_second", ".2f"),
    "Time ratio": ("time_ratio", ".2f"),
    "Peak MB": ("peak_megabytes", ".0f"),
    "Peak ratio": ("memory_ratio", ".2f"),
}


def _case(row: Measurement) -> str:
    return f"{row.mode} {row.batch}x{row.side}"


def format_table(rows: Sequence[Measurement]) -> str:
    table = PrettyTable(["Case", "Model", *_COLUMNS], align="r")
    table.align["Case"] = table.align["Model"] = "l"
    for row in rows:
        cells = ((getattr(row, field), form) for field, form in _COLUMNS.values())
        table.add_row([_case(row), row.model, *("" if x is None else f"{x:{f}}" for x, f in cells)])
    return table.get_string()


def format_headline(rows: Sequence[Measurement]) -> str:
    """Our models beside the fastest peer at their precision."""
    table = PrettyTable(["Case", "Model", "Fastest peer", "Time ratio"], align="l")
    for row in rows:
        if row.fastest_peer and OUR_NAME in row.model:
            table.add_row(
                [_case(row), row.model, row.fastest_peer, f"{row.fastest_peer_ratio:.2f}"]
            )
    return table.get_string() if table.rows else ""


def _plot(rows: Sequence[Measurement]) -> Figure:
    models = list(dict.fromkeys(row.model for row in rows))
    series: dict[tuple[str, str, int], list[Measurement]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.side):
        series[row.model, row.mode, row.batch].append(row)
    kinds = list(dict.fromkeys(key[1:] for key in series))
    figure = Figure((11, 4), layout="constrained")
    time, memory = figure.subplots(1, 2)
    for (model, mode, batch), points in series.items():
        style = f"C{models.index(model)}-{'os^Dv<>p'[kinds.index((mode, batch)) % 8]}"
        sides, label = [row.side for row in points], f"{model}, {mode}, batch {batch}"
        time.loglog(sides, [row.milliseconds / batch for row in points], style, label=label)
        memory.loglog(sides, [row.peak_megabytes or math.nan for row in points], style)
    sides = sorted({row.side for row in rows})
    for axes, label in ((time, "Milliseconds for each image"), (memory, "Peak memory (MB)")):
        axes.set(xlabel="Resolution (pixels a side)", ylabel=label)
        axes.set_xticks(sides, map(str, sides))
        axes.set_xticks([], minor=True)
        axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", fontsize="small")
    return figure


def write_report(rows: Sequence[Measurement], settings: Settings, out: Path) -> None:
    """Writes ``benchmark.json`` and ``benchmark.png``."""
    numbers = {"environment": environment(settings), "settings": asdict(settings)}
    save_analysis(out, "benchmark", _plot(rows), numbers | {"rows": [r._asdict() for r in rows]})
