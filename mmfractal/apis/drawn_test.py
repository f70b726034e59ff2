"""``test --show-dir``. The toolboxes draw over any file, so they get a folder of their own."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mmengine.dist import all_gather_object, is_main_process

from mmfractal.data.checks import dataset_parts
from mmfractal.engine import Runner
from mmfractal.engine.folder_lock import held_by_first_rank, on_first_rank
from mmfractal.errors import UserError
from mmfractal.utils.files import scratch_beside
from mmfractal.utils.outputs import OutputFolder


def run_drawn_test(build: Callable[[Path], Runner], show_dir: str | Path) -> dict[str, Any]:
    """The metrics of the runner that ``build`` makes to draw into a given folder."""
    outputs = OutputFolder(Path(show_dir).expanduser().resolve(), "test --show-dir")
    with scratch_beside(outputs.folder / "mmfractal") as stage:
        runner = build(stage)
        _spare_the_data(outputs.folder, runner.test_dataloader.dataset)
        with held_by_first_rank(outputs.held()):
            try:
                metrics = runner.test()
            except KeyboardInterrupt:  # the first few may be all that was wanted
                if is_main_process():
                    outputs.clear(outputs.own_files())
                    outputs.take(stage)
                raise
            stages = all_gather_object(stage)
            on_first_rank(lambda: outputs.take(*stages))
    runner.logger.info(f"The pictures are in {show_dir}.")
    return metrics


def _spare_the_data(show_dir: Path, dataset: Any) -> None:
    """To a toolbox's data set, a picture among its images would pass for one more."""
    for part in filter(len, dataset_parts(dataset)):
        files = [path for key, path in part.get_data_info(0).items() if key.endswith("_path")]
        folders = [Path(path).parent for path in files if isinstance(path, str)]
        folders += [Path(path) for path in getattr(part, "data_prefix", {}).values() if path]
        if show_dir in [folder.resolve() for folder in folders]:
            raise UserError(f"{show_dir} holds the test data. Choose another --show-dir.")
