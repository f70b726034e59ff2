"""Any task's score against resolution."""

import hashlib
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import broadcast_object_list, is_main_process
from torch import Tensor

from mmfractal.data.copies import image_files
from mmfractal.data.loading import in_batches, observe_all
from mmfractal.data.splits import evenly
from mmfractal.engine.folder_lock import held_by_first_rank, on_first_rank, read_progress
from mmfractal.engine.precision import autocast_dtype
from mmfractal.errors import ModelFault, UserError, model_faults
from mmfractal.nn import prepared_weights
from mmfractal.tasks.classifier import Classifier, weights_digest
from mmfractal.tasks.dense_scorer import DenseScorer, fair_samples, labels_in, score_all
from mmfractal.utils.devices import warn_of_slow_autocast
from mmfractal.utils.outputs import OutputFolder
from mmfractal.utils.reporting import read_json_object, save_json

from .classifiers import Model, open_scorers
from .sweep_report import Cell, write_report

PAPER_SIZES = (224, 256, 384, 512, 640, 768, 1024, 1280, 1408, 1536)
MAX_SIZE, MIN_SCALE, MAX_SCALE = 8192, 0.05, 4
#: The default sizes of the other tasks, as multiples of a model's own, and the default scales.
_FACTORS, _SCALES = (0.5, 0.75, 1, 1.5, 2), (0.5, 1.0, 2.0)
_FINISHED = "sweep_cells.json"
_FILES = (_FINISHED, "sweep.csv", "sweep.png")


def sweep(
    models: Sequence[Model],
    data: str | Path,
    out: str | Path,
    *,
    sizes: Sequence[int] | None = None,
    scales: Sequence[float] | None = None,
    ann_file: str | Path | None = None,
    limit: int | None = None,
    batch_size: int = 32,
    workers: int = 2,
    device: str | torch.device = "cpu",
    amp: bool = False,
    precision: str = "float32",
    config: str | Path | None = None,
) -> list[Cell]:
    """Score checkpoints or ``timm:<name>`` models at each size, and report into ``out``.

    Cells that ``out`` holds for the same weights, images and settings are not run again. In a
    process group, the ranks share each cell's images.

    Args:
        sizes: a classifier's square, the longer side of other photos, or the tile of scenes and
            pairs. By default the paper's for classifiers, and else some around the model's own.
        scales: the factors by which scenes and pairs are resampled.
        limit: score only this many images, evenly spaced.
        batch_size: of classifiers, at 224 pixels and below. It shrinks with the area.
        precision: that of ``prepared_weights``.
        config: the config file of each checkpoint that is not given as (config, checkpoint).
    """
    if sizes is not None and not (sizes and all(1 <= size <= MAX_SIZE for size in sizes)):
        raise UserError(f"Sizes must lie between 1 and {MAX_SIZE}, got {list(sizes)}.")
    if scales is not None and not (scales and all(MIN_SCALE <= s <= MAX_SCALE for s in scales)):
        raise UserError(f"Scales must lie between {MIN_SCALE} and {MAX_SCALE}, got {list(scales)}.")
    if amp and precision != "float32":
        raise UserError(f"Choose either --amp or --precision {precision}.")
    paired = (m if isinstance(m, tuple) or not config else (config, m) for m in models)
    scorers = open_scorers(list(dict.fromkeys(paired)), device)
    name, is_tiled = scorers[0].name, getattr(scorers[0], "is_tiled", False)
    if scales and not is_tiled:
        raise UserError(f"--scales is for scenes and pairs. {name} takes photos, so give --sizes.")
    subjects: list[Any]
    if isinstance(scorers[0], Classifier):
        subjects = [_ClassifierCells(s, data, ann_file, limit, batch_size) for s in scorers]
        sizes = sizes or PAPER_SIZES
    elif ann_file:
        raise UserError(f"--ann-file is for classifiers only, and {name} is not one.")
    else:
        subjects = [_DenseCells(scorer, data, limit) for scorer in scorers]
        if not sizes:
            own = [each.scorer.own_size(each.samples) for each in subjects]
            sizes = own + ([] if scales else [round(own[0] * factor) for factor in _FACTORS])
            scales = scales or (_SCALES if is_tiled else None)
    grid = list(product(sorted(set(map(float, scales or [1]))), sorted(set(sizes))))

    outputs = OutputFolder(out := Path(out).expanduser(), "sweep")
    on_first_rank(lambda: outputs.adopt(_FILES if read_json_object(out / _FINISHED) else ()))
    with ExitStack() as stack:
        for scorer in scorers:
            stack.enter_context(prepared_weights(scorer.model, precision))
        stack.enter_context(held_by_first_rank(outputs.held(*_FILES, clears=False)))
        finished, cells = read_progress(out / _FINISHED), list[Cell]()
        if amp:
            warn_of_slow_autocast(device)
        kind, dtype = torch.device(device).type, autocast_dtype(device)
        # In the cells of earlier sweeps, True stands for PyTorch's default dtype.
        mixed = amp and (dtype == torch.get_autocast_dtype(kind) or str(dtype))
        arithmetic = mixed if precision == "float32" else precision
        try:
            for scorer, subject in zip(scorers, subjects, strict=True):
                identity = _digest((*subject.identity(), arithmetic))
                for scale, size in grid:
                    unscored = dict.fromkeys(scorer.columns, torch.nan)
                    shown = scale if is_tiled else None
                    cell = Cell(scorer.name, size, unscored, len(subject.samples), scale=shown)
                    key = f"{identity}/{size}" + f"/{scale}" * is_tiled
                    try:
                        if key not in finished:
                            title = f"{cell.line[-40:]} at {size}"
                            with torch.autocast(kind, dtype, enabled=amp):
                                finished[key] = subject.run(size, scale, title, workers)
                            _write_finished(finished, outputs)
                    except ModelFault as fault:
                        cells.append(cell._replace(note=fault.args[1]))
                    else:
                        *values, images = subject.read(finished[key])
                        scores = dict(zip(scorer.columns, values, strict=True))
                        cells.append(cell._replace(scores=scores, images=images))
        finally:
            if cells and is_main_process():  # also when interrupted
                _write_finished(finished, outputs)
                write_report(cells, outputs)
    return cells


class _ClassifierCells:
    """A finished cell is stored as its top-1 and top-5 hits."""

    def __init__(
        self,
        scorer: Classifier,
        data: str | Path,
        ann_file: str | Path | None,
        limit: int | None,
        batch_size: int,
    ) -> None:
        self.scorer, self.batch_size = scorer, batch_size
        self.samples = evenly(scorer.samples(data, ann_file), limit)

    def identity(self) -> tuple[Any, ...]:
        if missing := next((path for path, _ in self.samples if not Path(path).is_file()), None):
            raise UserError(f"The image {missing} is missing.")
        files = [(path, label, Path(path).stat().st_size) for path, label in self.samples]
        return self.scorer.fingerprint(), files

    def run(self, size: int, scale: float, title: str, workers: int) -> list[Any]:
        load = partial(_load_batch, self.scorer.pipeline(size))
        with model_faults(self.scorer.name):
            sized = self.scorer.at_size(size)

        def observe(batch: tuple[Tensor, Tensor]) -> list[int]:
            with model_faults(sized.name), torch.inference_mode():
                if not (logits := sized.logits(batch[0]).float().cpu()).isfinite().all():
                    raise UserError("the logits are not finite")
            return [sized.hits(logits, batch[1], top) for top in (1, 5)]

        count = max(1, min(self.batch_size, self.batch_size * 224**2 // size**2))
        hits = observe_all(load, observe, in_batches(self.samples, count), title, workers)
        return list(map(sum, zip(*hits, strict=True)))

    def read(self, stored: list[Any]) -> list[Any]:
        """The two scores, and the number of images."""
        return [*(100 * hits / len(self.samples) for hits in stored), len(self.samples)]


class _DenseCells:
    """A finished cell is stored as its two scores and its number of images or windows."""

    def __init__(self, scorer: DenseScorer, data: str | Path, limit: int | None) -> None:
        self.scorer, self.samples = scorer, fair_samples([scorer], data, limit)

    def identity(self) -> tuple[Any, ...]:
        scenes = (s["scene"].files.images if "scene" in s else image_files(s) for s in self.samples)
        paths = dict.fromkeys(Path(path) for files in scenes for path in files)
        # A folder of bands is one image, and uncompressed rasters keep their size when edited.
        states = (file.stat() for path in paths for file in (path, *sorted(path.glob("*"))))
        files = [path.name for path in paths], [(s.st_size, s.st_mtime_ns) for s in states]
        model = self.scorer.model
        return weights_digest(model), model.cfg.to_dict(), files, labels_in(self.samples)

    def run(self, size: int, scale: float, title: str, workers: int) -> list[Any]:
        with model_faults(self.scorer.name):
            sized, samples = self.scorer.at_size(self.samples, size, scale)
        [scores] = score_all([sized], samples, title, workers)
        if not scores.keys() >= set(sized.columns):
            raise ModelFault(sized.name, "the scored images hold no object")
        return [*(scores[name] for name in sized.columns), len(samples)]

    def read(self, stored: list[Any]) -> list[Any]:
        return stored


def _digest(identity: object) -> str:
    digest = [hashlib.sha256(repr(identity).encode()).hexdigest()]
    broadcast_object_list(digest)  # the nodes may keep the same images under other paths
    return digest[0]


def _write_finished(finished: dict[str, list[Any]], outputs: OutputFolder) -> None:
    if is_main_process():
        with outputs.writing(_FINISHED) as scratch:
            save_json(finished, scratch)


def _load_batch(pipeline: Any, samples: Sequence[tuple[str, int]]) -> tuple[Tensor, Tensor]:
    images = [pipeline({"img_path": path})["inputs"] for path, _ in samples]
    return torch.stack(images), torch.tensor([label for _, label in samples])
