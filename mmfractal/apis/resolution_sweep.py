"""Accuracy against resolution."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import all_gather_object, broadcast_object_list, is_main_process
from torch import Tensor

from mmfractal.data.loading import in_batches, load_own_share
from mmfractal.data.splits import evenly
from mmfractal.engine.folder_lock import held_by_first_rank, on_first_rank, read_progress
from mmfractal.engine.precision import autocast_dtype
from mmfractal.errors import UserError
from mmfractal.tasks.classifier import Classifier
from mmfractal.utils.devices import warn_of_slow_autocast
from mmfractal.utils.outputs import OutputFolder
from mmfractal.utils.reporting import read_json_object, save_json

from .classifiers import Model, open_classifier
from .sweep_report import Cell, write_report

PAPER_SIZES = (224, 256, 384, 512, 640, 768, 1024, 1280, 1408, 1536)
MAX_SIZE = 8192
_FINISHED = "sweep_cells.json"
_FILES = (_FINISHED, "sweep.csv", "sweep.png")


def sweep(
    models: Sequence[Model],
    data: str | Path,
    out: str | Path,
    *,
    sizes: Sequence[int] = PAPER_SIZES,
    ann_file: str | Path | None = None,
    limit: int | None = None,
    batch_size: int = 32,
    workers: int = 2,
    device: str | torch.device = "cpu",
    amp: bool = False,
    config: str | Path | None = None,
) -> list[Cell]:
    """Score checkpoints or ``timm:<name>`` models at each size, and report into ``out``.

    Cells that ``out`` holds for the same weights, images and settings are not run again. In a
    process group, the ranks share each cell's images.

    Args:
        limit: score only this many images, evenly spaced.
        batch_size: at 224 pixels and below. It shrinks with the area.
        config: the config file of each checkpoint that is not given as (config, checkpoint).
    """
    if not sizes or not all(1 <= size <= MAX_SIZE for size in sizes):
        raise UserError(f"Sizes must lie between 1 and {MAX_SIZE}, got {list(sizes)}.")
    out, sizes = Path(out).expanduser(), sorted(set(sizes))
    paired = (m if isinstance(m, tuple) or not config else (config, m) for m in models)
    classifiers = [open_classifier(model, device) for model in dict.fromkeys(paired)]
    samples = [evenly(classifier.samples(data, ann_file), limit) for classifier in classifiers]
    outputs = OutputFolder(out, "sweep")
    on_first_rank(lambda: outputs.adopt(_FILES if read_json_object(out / _FINISHED) else ()))
    with held_by_first_rank(outputs.held(*_FILES, clears=False)):
        finished, cells = read_progress(out / _FINISHED), list[Cell]()
        if amp:
            warn_of_slow_autocast(device)
        kind, dtype = torch.device(device).type, autocast_dtype(device)
        autocast = torch.autocast(kind, dtype, enabled=amp)
        # In the cells of earlier sweeps, True stands for PyTorch's default dtype.
        precision = amp and (dtype == torch.get_autocast_dtype(kind) or str(dtype))
        try:
            for classifier, images in zip(classifiers, samples, strict=True):
                identity = _identity(classifier, images, precision)
                for size in sizes:
                    key, fault = f"{identity}/{size}", ""
                    if key not in finished:
                        batch = max(1, min(batch_size, batch_size * 224**2 // size**2))
                        with autocast:
                            hits, fault = _count_hits(classifier, images, size, batch, workers)
                        if not fault:
                            finished[key] = hits
                            _write_finished(finished, outputs)
                    top1, top5 = (
                        100 * n / len(images) for n in finished.get(key, (torch.nan,) * 2)
                    )
                    cells.append(Cell(classifier.name, size, top1, top5, len(images), fault))
        finally:
            if cells and is_main_process():  # also when interrupted
                _write_finished(finished, outputs)
                write_report(cells, outputs)
    return cells


def _identity(classifier: Classifier, samples: list[tuple[str, int]], amp: bool | str) -> str:
    if missing := next((path for path, _ in samples if not Path(path).is_file()), None):
        raise UserError(f"The image {missing} is missing.")
    files = [(path, label, Path(path).stat().st_size) for path, label in samples]
    identity = [hashlib.sha256(repr((classifier.fingerprint(), files, amp)).encode()).hexdigest()]
    broadcast_object_list(identity)  # the nodes may keep the same images under other paths
    return identity[0]


def _write_finished(finished: dict[str, list[int]], outputs: OutputFolder) -> None:
    if is_main_process():
        with outputs.writing(_FINISHED) as scratch:
            save_json(finished, scratch)


def _load_batch(pipeline: Any, samples: Sequence[tuple[str, int]]) -> tuple[Tensor, Tensor]:
    images = [pipeline({"img_path": path})["inputs"] for path, _ in samples]
    return torch.stack(images), torch.tensor([label for _, label in samples])


def _count_hits(
    classifier: Classifier, samples: list[tuple[str, int]], size: int, batch: int, workers: int
) -> tuple[list[int], str]:
    """The top-1 and top-5 hits of all ranks, and why the model cannot take this size, if so."""
    load = partial(_load_batch, classifier.pipeline(size))
    title = f"{classifier.name[-40:]} at {size}"
    top1, top5, fault = 0, 0, ""
    sized = None
    for inputs, labels in load_own_share(load, in_batches(samples, batch), title, workers):
        try:
            sized = sized or classifier.at_size(size)
            with torch.inference_mode():
                logits = sized.logits(inputs).float().cpu()
        except (AssertionError, RuntimeError, ValueError) as error:
            fault = f"{type(error).__name__}: {error}".splitlines()[0]
            break
        if not logits.isfinite().all():
            fault = "the logits are not finite"
            break
        top1, top5 = (
            top1 + classifier.hits(logits, labels),
            top5 + classifier.hits(logits, labels, 5),
        )
    ones, fives, faults = zip(*all_gather_object((top1, top5, fault)), strict=True)
    return [sum(ones), sum(fives)], max(faults)
