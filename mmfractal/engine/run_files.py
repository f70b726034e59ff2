"""Telling the files that training wrote into a folder from the user's, and moving them aside."""

from collections.abc import Iterable
from itertools import chain, count
from pathlib import Path
from typing import Any

from mmfractal.checkpoints.format import POINTER, latest_checkpoint, training_meta
from mmfractal.utils.files import replacing
from mmfractal.utils.outputs import earlier_runs, next_earlier_run

_CONFIG_SUFFIXES = (".py", ".json", ".yaml", ".yml")


def new_log_folder(work_dir: Path, timestamp: str) -> str:
    """Creates it, and returns its name. Two commands may start in the same second."""
    for name in chain([timestamp], (f"{timestamp}_{number}" for number in count(2))):
        try:
            (work_dir / name).mkdir()
        except FileExistsError:
            continue
        break
    return name


def best_name(metric: str, periodic_name: str) -> str:
    return f"best_{metric}_{periodic_name}".replace("/", "_")


def own_checkpoints(folder: Path, template: str) -> dict[Path, dict[str, Any]]:
    """Each one's ``meta``. A copy under another name is the user's.

    Args:
        template: the checkpoint hook's ``filename_tmpl``.
    """
    found = {}
    for path in sorted({*folder.glob("*.pth"), *folder.glob(f"*{Path(template).suffix}")}):
        meta = training_meta(path)
        names = meta.get("recent", [])[-1:]
        if "best" in meta:
            forms = (template, "epoch_{}.pth", "iter_{}.pth")
            steps = [form.format(meta[unit]) for form in forms for unit in ("epoch", "iter")]
            names = [best_name(meta["best"][0], step) for step in steps]
        if path.name in names:
            found[path] = meta
    return found


def config_copies(log_folder: Path) -> list[Path]:
    """A training run keeps one in its log folder. ``test`` writes its scores there instead."""
    files = (path for path in log_folder.iterdir() if path.suffix in _CONFIG_SUFFIXES)
    return [path for path in files if path.name != f"{log_folder.name}.json"]


def is_of_training(log_folder: Path) -> bool:
    return bool(config_copies(log_folder)) or (log_folder / "vis_data/scalars.json").is_file()


def is_own_config(path: Path, logs: Iterable[Path]) -> bool:
    """Whether it equals a log folder's copy. Once edited, it is the user's."""
    # Release 0.1.0 kept only the visualiser's copy.
    copies = [log / (path.name if config_copies(log) else "vis_data/config.py") for log in logs]
    return path.is_file() and any(
        copy.is_file() and copy.read_bytes() == path.read_bytes() for copy in copies
    )


def config_place(wanted: Path, logs: list[Path]) -> Path:
    """``wanted``, or the next name that no file of the user's has."""
    marks = chain(["", "_resolved"], (f"_resolved_{number}" for number in count(2)))
    places = (wanted.with_stem(wanted.stem + mark) for mark in marks)
    return next(path for path in places if not path.exists() or is_own_config(path, logs))


def write_pointer(work_dir: Path, checkpoint: Path) -> None:
    with replacing(work_dir / POINTER) as scratch:
        scratch.write_text(str(checkpoint))


def move_aside(work_dir: Path, paths: list[Path]) -> dict[Path, Path]:
    """Into ``earlier_runs/<next number>``, beside each. Returns each one's new path."""
    aside = next_earlier_run(*{path.parent for path in paths})
    latest = latest_checkpoint(work_dir)
    moved = {path: path.parent / aside / path.name for path in paths}
    for old, new in moved.items():
        new.parent.mkdir(parents=True, exist_ok=True)
        old.rename(new)
    if work_dir / POINTER in moved and latest and latest.resolve() in moved:
        write_pointer(moved[work_dir / POINTER].parent, moved[latest.resolve()])
    return moved


def current_path(weights: str | Path, work_dir: str | Path) -> str | Path:
    """Where a run's starting ``weights`` are now, if the run has moved them aside."""
    path = Path(weights).expanduser().resolve()
    folder = Path(work_dir).resolve()
    if path == folder and not latest_checkpoint(folder):
        return next(filter(None, map(latest_checkpoint, earlier_runs(folder))), weights)
    if path.parent == folder and not path.exists():
        places = (run / path.name for run in earlier_runs(folder))
        return next(filter(Path.is_file, places), weights)
    return weights
