"""Lets any config inherit ours, as ``_base_ = "mmfractal::coco/..."``."""

from typing import Any

from mmfractal.utils.shipped import PREFIX, find_config


def add_config_prefix(config_module: Any) -> None:
    """MMEngine knows a fixed list of prefixes, and gives every part of such a base the prefix's
    scope. Ours are made of the toolboxes' parts, so they must get none.
    """
    locate = config_module.Config._get_cfg_path

    def locate_ours_too(base: str, filename: str) -> tuple[str, str | None]:
        return (str(find_config(base)), None) if base.startswith(PREFIX) else locate(base, filename)

    config_module.Config._get_cfg_path = staticmethod(locate_ours_too)
