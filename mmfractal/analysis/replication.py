"""The paper's ablations, trained and tested on two made-up tasks. See docs/measurements.md."""

import multiprocessing
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass
from io import StringIO
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from tqdm import tqdm

from mmfractal.apis import load_config, train
from mmfractal.errors import UserError, listing
from mmfractal.utils.outputs import output_file
from mmfractal.utils.reporting import read_json_object, save_analysis, save_json

from .replication_report import NO_STATE, WARM_START, plot
from .state_use import EVERYWHERE, INTACT, quiet_tester, scores_without_state

TASK_CONFIGS = ("nearest-dot", "dot-direction")
#: Each row takes its curve, edges, rotation and state size from that ImageNet config.
ROWS = {
    "vmamba": "vmamba-tiny",
    "raster": "vmamba-raster",
    "raster-multiscale": "vmamba-raster-multiscale",
    "hilbert": "vmamba-hilbert",
    "edges-random": "edges-random",
    "edges-uniform": "edges-uniform",
    "hilbert-fhsc": "vmamba-hilbert-fhsc",
    "rope-1d": "rope-1d",
    "rope-2d": "rope-2d",
    "full": "fractalmamba-tiny",
    "coil": "curve-coil",
    "meurthe": "curve-meurthe",
}
_METRIC = "aAcc"
_RUNS_PER_PROCESS = 15  # MMEngine keeps every runner's logger, and its open file


@dataclass(frozen=True)
class Protocol:
    """What the tasks' configs leave open. The first size is the one that they train at."""

    sizes: Sequence[str] = ("64x64", "128x128", "256x256", "512x512", "128x256")
    #: The paper's 384 and 512 beside 224, scaled to 64 and rounded to whole cells.
    other_training_sizes: Sequence[int] = (112, 144)
    steps: int = 1000
    warm_steps: int = 100
    test_images: int = 100


@dataclass(frozen=True)
class Run:
    task: str
    row: str
    seed: int
    out: Path
    protocol: Protocol

    @property
    def folder(self) -> Path:
        return self.out / self.task / f"{self.row}_seed{self.seed}"

    def stored_scores(self) -> dict[str, Any]:
        stored = read_json_object(self.folder / "scores.json")
        if stored and stored.get("protocol") != repr(self.protocol):
            raise UserError(f"{self.folder} holds a run of another protocol. Choose another --out.")
        return stored.get("scores", {})

    def config(self, row: str, steps: int, folder: Path) -> Config:
        paper = load_config(f"mmfractal::{ROWS[row]}_8xb128_in1k")
        options = {
            f"model.backbone.{key}": value
            for key, value in paper.model.backbone.items()
            if key in ("curve", "fhsc", "rope", "d_state")
        }
        options |= {"randomness.seed": self.seed, "train_dataloader.dataset.seed": self.seed}
        options |= {"train_cfg.max_iters": steps, "work_dir": str(folder)}
        options["test_dataloader.dataset.length"] = self.protocol.test_images
        config = load_config(f"mmfractal::{self.task}", options=options)
        if "sizes" in paper.data_preprocessor:
            loader = config.train_dataloader
            loader.dataset.other_sizes = self.protocol.other_training_sizes
            loader.dataset.batch_size = loader.batch_size
        return config


def _accuracy(config: Config, size: str) -> float:
    config.test_dataloader.dataset.size = tuple(map(int, size.split("x")))
    with quiet_tester(config, config.work_dir) as runner:
        return round(float(runner.test()[_METRIC]), 2)


def _warm_start(run: Run) -> dict[str, float]:
    """The full model from this run's VMamba: at once, after a short training, and without it."""
    steps, source, scores = run.protocol.warm_steps, str(run.folder), {}
    for name in ("converted", "fine-tuned", "from scratch"):
        config = run.config("full", 1 if name == "converted" else steps, run.folder / name)
        if name == "converted":  # one step that changes nothing writes the checkpoint
            config.optim_wrapper.optimizer.lr, config.param_scheduler = 0.0, None
        pretrained = None if name == "from scratch" else source
        config.head_weights = pretrained
        train(config, resume=True, pretrained=pretrained, validate=False)
        scores[name] = _accuracy(config, run.protocol.sizes[0])
    return scores


def _complete(run: Run) -> None:
    torch.set_num_threads(1)
    multiprocessing.set_start_method(None, force=True)  # or MMEngine warns as it sets its own
    with redirect_stdout(StringIO()):  # the run's folder has its log
        _train_and_test(run)


def _train_and_test(run: Run) -> None:
    config = run.config(run.row, run.protocol.steps, run.folder)
    model = train(config, resume=True, validate=False).bare_model
    control = scores_without_state(config, run.folder, by_stage=False)
    first, *others = run.protocol.sizes
    scores: dict[str, Any] = {first: round(control[INTACT][_METRIC], 2)}
    scores |= {size: _accuracy(config, size) for size in others}
    scores[NO_STATE] = round(control[EVERYWHERE][_METRIC], 2)
    scores["gamma"] = [p.item() for name, p in model.named_parameters() if name.endswith(".gamma")]
    if run.row == "vmamba":
        scores[WARM_START] = _warm_start(run)
    with output_file(run.folder / "scores.json", "replicate") as scratch:
        save_json({"protocol": repr(run.protocol), "scores": scores}, scratch)


def _completing(runs: Sequence[Run], jobs: int) -> Iterator[None]:
    """Each run has one thread and a process apart, so ``jobs`` changes no score."""
    context = multiprocessing.get_context("spawn")
    with context.Pool(min(jobs, len(runs)), maxtasksperchild=_RUNS_PER_PROCESS) as pool:
        yield from pool.imap_unordered(_complete, runs)


def _chosen(kind: str, names: Sequence[str] | None, known: Sequence[str]) -> list[str]:
    if unknown := [name for name in names or () if name not in known]:
        raise UserError(f"There is no {kind} {listing(unknown)}. Choose from {', '.join(known)}.")
    return [name for name in known if not names or name in names]


def replicate(
    out: str | Path,
    *,
    tasks: Sequence[str] | None = None,
    rows: Sequence[str] | None = None,
    seeds: int = 5,
    jobs: int = 2,
    protocol: Protocol = Protocol(),
) -> dict[str, Any]:
    """Train and test each run that ``out`` lacks, and write ``replication.json`` and its plot.

    Returns the protocol, and the scores by task, row and seed.
    """
    tasks, rows = _chosen("task", tasks, TASK_CONFIGS), _chosen("row", rows, list(ROWS))
    folder = Path(out).expanduser()
    runs = [Run(t, r, s, folder, protocol) for s in range(seeds) for t in tasks for r in rows]
    if missing := [run for run in runs if not run.stored_scores()]:
        done = len(runs) - len(missing)
        for _ in tqdm(_completing(missing, jobs), "runs", len(runs), initial=done):
            pass
    scores: dict[str, dict[str, list[Any]]] = {task: {row: [] for row in rows} for task in tasks}
    for run in runs:
        scores[run.task][run.row].append(run.stored_scores())
    numbers = {"protocol": asdict(protocol), "scores": scores}
    return save_analysis(folder, "replication", plot(numbers), numbers)
