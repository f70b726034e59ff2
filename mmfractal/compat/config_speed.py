"""Places where MMEngine spends seconds on a config before a run starts."""

from functools import cache

from mmengine.config import Config, config, utils
from mmengine.utils import is_installed

_is_installed = cache(is_installed)  # each call lists every installed package


def _external_path(package_path: str, config_file: str) -> str:
    if config_file.startswith("_base_/"):
        return utils._get_external_cfg_base_path(package_path, config_file)
    return utils._get_external_cfg_path(package_path, config_file)


def skip_model_index_for_bases() -> None:
    """Each ``mmdet::_base_/...`` first parses the whole model index, which lists no base."""
    config._get_external_cfg_path = _external_path
    config.is_installed = _is_installed


def skip_reformatting(settings: Config) -> None:
    """The runner runs yapf on its config three times: a long wait with 1,000 class names."""
    object.__setattr__(settings, "_format_python_code", False)
