"""Takes over the work directory once every check has passed, and loses nothing that is in it."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from mmengine.hooks import Hook

from mmfractal.checkpoints.format import (
    POINTER,
    existing_checkpoint,
    latest_checkpoint,
    training_meta,
)
from mmfractal.errors import UserError
from mmfractal.io.samples import SAMPLES_FILE
from mmfractal.utils.config_tree import dictionaries
from mmfractal.utils.files import refuse_to_replace, replacing
from mmfractal.utils.outputs import only_writer
from mmfractal.utils.results import log_folders

from . import config_text, run_files
from .checkpoint_hook import CheckpointHook
from .console import detail
from .folder_lock import held_by_first_rank, on_first_rank
from .sample_record import earlier_list, follow_move

_STARTING_WEIGHTS = ("load_from", "backbone_weights", "head_weights", "checkpoint")


class WorkDirHook(Hook):
    """Locks the folder, moves another run's files aside, and writes the resolved config."""

    priority = "LOWEST"  # the other hooks may still refuse the run

    def __init__(self) -> None:
        self.has_begun = False
        self._log_folder: Path | None = None
        self._lock = ExitStack()

    def name_log_folder(self, work_dir: str, timestamp: str) -> str:
        name = on_first_rank(lambda: run_files.new_log_folder(Path(work_dir), timestamp))
        self._log_folder = Path(work_dir, name)
        return name

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Unlocks the folder afterwards. A run that is refused leaves not even its log."""
        try:
            with self._lock:
                yield
        except UserError:
            if self._log_folder and not self.has_begun and is_main_process():
                shutil.rmtree(self._log_folder, ignore_errors=True)
            raise

    def before_train(self, runner: Any) -> None:
        self._lock.enter_context(held_by_first_rank(only_writer(Path(runner.work_dir))))
        on_first_rank(lambda: self._take_over(runner))
        self.has_begun = True

    def _take_over(self, runner: Any) -> None:
        work_dir = Path(runner.work_dir).resolve()
        savers = [hook for hook in runner.hooks if isinstance(hook, CheckpointHook)]
        found = [_survey(runner, saver) for saver in savers]
        checkpoints = {path: meta for some in found for path, meta in some.items()}
        if surplus := _surplus(runner, work_dir, checkpoints):
            _move_aside(runner, work_dir, surplus)
        for saver, some in zip(savers, found, strict=True):
            saver.take_up({path: meta for path, meta in some.items() if path not in surplus})
        dump_config(runner)


def dump_config(runner: Any) -> None:
    """Into the work directory, with a copy in the log folder that shows it to be ours."""
    logs = _other_logs(runner)
    if run_files.config_copies(Path(runner.log_dir)):
        logs.append(Path(runner.log_dir))
    place = run_files.config_place(_wanted_config(runner), logs)
    copy = Path(runner.log_dir, place.name)
    config_text.dump(runner.cfg, copy)
    with replacing(place) as scratch:
        shutil.copyfile(copy, scratch)
    runner.resolved_config = place
    detail(f"The resolved config is {place}.")


def _wanted_config(runner: Any) -> Path:
    name = runner.cfg.filename or f"{runner.timestamp}.py"
    return Path(runner.work_dir).resolve() / Path(name).name


def _other_logs(runner: Any) -> list[Path]:
    logs = log_folders(Path(runner.work_dir).resolve())
    return [log for log in logs if log.name != runner.timestamp]


def _survey(runner: Any, saver: CheckpointHook) -> dict[Path, dict[str, Any]]:
    """The checkpoints that any run saved into its folder. No other file may be in the way."""
    folder = Path(saver.out_dir).resolve()
    own = run_files.own_checkpoints(folder, saver.filename_tmpl)
    others = (path for path in sorted(folder.glob("*")) if path not in own)
    refuse_to_replace(*(path for path in others if saver.may_write(runner, path.name)))
    return own


def _is_of(runner: Any, meta: dict[str, Any]) -> bool:
    return runner.iter > 0 and meta.get("run") == runner.run_name


def _surplus(runner: Any, work_dir: Path, checkpoints: dict[Path, dict[str, Any]]) -> list[Path]:
    """Our own files that are no part of this run. The pointer is first, to be moved first."""
    latest = latest_checkpoint(work_dir)
    last = training_meta(latest) if latest else {}
    kept = {path for path, meta in checkpoints.items() if _is_of(runner, meta)}
    is_continued = bool(kept)
    stale_pointer = latest and not _is_of(runner, last)
    if latest and not stale_pointer and last["iter"] > runner.iter:  # resumed from further back
        kept = {path for path in kept if checkpoints[path]["iter"] <= runner.iter}
        stale_pointer = True
    surplus = [work_dir / POINTER] if stale_pointer else []
    surplus += [path for path in checkpoints if path not in kept]
    if is_continued:
        return surplus
    logs = _other_logs(runner)
    names = {copy.name for log in logs for copy in run_files.config_copies(log)}
    configs = {_wanted_config(runner), *(work_dir / name for name in names)}
    surplus += [path for path in sorted(configs) if run_files.is_own_config(path, logs)]
    return surplus + earlier_list(runner) + [log for log in logs if run_files.is_of_training(log)]


def _move_aside(runner: Any, work_dir: Path, surplus: list[Path]) -> None:
    """The config follows the starting weights, which have been read by now."""
    parts = [runner.cfg, *dictionaries(runner.cfg.get("model"))]
    named = [(part, key, part.get(key)) for part in parts for key in _STARTING_WEIGHTS]
    sources = [
        (part, key, existing_checkpoint(path).resolve())
        for part, key, path in named
        if isinstance(path, str) and Path(path).expanduser().resolve() in (work_dir, *surplus)
    ]
    resumed = existing_checkpoint(runner._load_from).resolve() if runner.iter else None
    moved = run_files.move_aside(work_dir, surplus)
    if listed := moved.get(work_dir / SAMPLES_FILE):
        follow_move(work_dir / SAMPLES_FILE, listed)
    for part, key, source in sources:
        part[key] = str(moved.get(source, source))
    if resumed and work_dir / POINTER in moved:
        run_files.write_pointer(work_dir, moved.get(resumed, resumed))
    places = " and ".join(sorted({str(path.parent) for path in moved.values()}))
    runner.logger.warning(f"{runner.work_dir} held an earlier run. Its files are now in {places}.")
