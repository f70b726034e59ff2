"""For each ``mmdet::_base_/...``, MMEngine first parses the toolbox's whole model index.

That takes about a second, and the index never lists a base.
"""

from mmengine.config import config, utils


def _external_path(package_path: str, config_file: str) -> str:
    if config_file.startswith("_base_/"):
        return utils._get_external_cfg_base_path(package_path, config_file)
    return utils._get_external_cfg_path(package_path, config_file)


def skip_model_index_for_bases() -> None:
    config._get_external_cfg_path = _external_path
