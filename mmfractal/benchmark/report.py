"""A benchmark's table, JSON file and plot."""

import platform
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

from .comparison import Measurement, Settings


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
        "mmfractal": __version__,
    }


def format_table(rows: Sequence[Measurement]) -> str:
    headings = ["Case", "Model", "ms", "Spread", "Images/s", "Time ratio", "Peak MB", "Peak ratio"]
    table = PrettyTable(headings, align="r")
    table.align["Case"] = table.align["Model"] = "l"
    for row in rows:
        speed = f"{row.milliseconds:.1f}", f"{row.spread:.0%}", f"{row.images_per_second:.2f}"
        rest = f"{row.time_ratio:.2f}", f"{row.peak_megabytes:.0f}", f"{row.memory_ratio:.2f}"
        table.add_row([f"{row.mode} {row.batch}x{row.side}", row.model, *speed, *rest])
    return table.get_string()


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
        memory.loglog(sides, [row.peak_megabytes for row in points], style)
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
