"""A toolbox's ``init_cfg`` opens its file through MMEngine, which would take a damaged one."""

from pathlib import Path
from typing import Any

from mmengine.runner.checkpoint import CheckpointLoader

from mmfractal.checkpoints.foreign import weights_by_key
from mmfractal.checkpoints.integrity import check_file, check_finite
from mmfractal.utils.torch_release import require_safe_reader

_load = CheckpointLoader.load_checkpoint


def _load_checked(filename: str, *arguments: Any, **options: Any) -> Any:
    require_safe_reader(filename)
    if "://" not in filename and (file := Path(filename).expanduser()).is_file():
        check_file(file, filename)
    content = _load(filename, *arguments, **options)
    check_finite(weights_by_key(content).get("model", {}), filename)
    return content


CheckpointLoader.load_checkpoint = staticmethod(_load_checked)
