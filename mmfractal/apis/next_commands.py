"""The commands that a user may paste once a training has ended."""

import shlex
from collections.abc import Sequence
from typing import Any

from mmfractal.checkpoints.format import latest_checkpoint
from mmfractal.data.checks import sample_infos
from mmfractal.engine.sample_record import input_files
from mmfractal.registry import TASKS
from mmfractal.utils.reporting import without_current_folder


def next_commands(runner: Any, flags: Sequence[str] = ()) -> list[str]:
    """Each ends in ``flags``. The resolved config stands for all that the run was given."""
    if not latest_checkpoint(runner.work_dir):
        return []
    config, run, commands = runner.resolved_config, runner.work_dir, list[list[Any]]()
    if runner.iter < runner.max_iters and not runner.distributed:  # only the launcher knows how
        commands.append(["train", config, "--resume"])
    if runner.val_loop is not None and runner.cfg.get("test_dataloader"):
        commands.append(["test", config, run])
    task, loop = TASKS.of(runner.bare_model), runner.val_loop or runner.train_loop
    files = input_files(next(sample_infos(loop.dataloader.dataset), {}))
    if files and (task.predictor_class or task.dates > 1):
        commands.append(["predict", run, *files, "--out", "results"])
    return [
        shlex.join(["mmfractal", *without_current_folder(list(map(str, words))), *flags])
        for words in commands
    ]
