"""timm's pretrained models, by the name ``timm:<model>``."""

from typing import Any

from mmengine.runner.checkpoint import CheckpointLoader

from mmfractal.errors import UserError
from mmfractal.utils.timm_names import TIMM_PREFIX as TIMM_PREFIX


def load_timm_model(name: str, **options: Any) -> Any:
    import timm  # which takes seconds

    try:
        return timm.create_model(name.removeprefix(TIMM_PREFIX), pretrained=True, **options)
    except Exception as error:  # an unknown name, or any failure of the download
        raise UserError(f"Cannot load {name}: {str(error).splitlines()[0]}") from error


@CheckpointLoader.register_scheme(TIMM_PREFIX)
def _timm_weights(name: str, map_location: Any = None) -> dict[str, Any]:
    """Lets the ``init_cfg`` of a toolbox's ResNet, whose tensors have timm's names, take them."""
    return load_timm_model(name).state_dict()
