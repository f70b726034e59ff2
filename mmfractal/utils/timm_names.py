"""timm's models by the name ``timm:<model>``, without a download."""

import re
from difflib import get_close_matches
from typing import Any

from mmfractal.errors import UserError, listing

TIMM_PREFIX = "timm:"


def timm_settings(name: str) -> Any:
    """timm's record of a model's released weights. ``name`` has no prefix."""
    import timm  # which takes seconds

    # timm would fetch or read the settings of a name such as hf-hub:owner/model.
    known = re.fullmatch(r"[\w.-]+", name) and timm.is_model(name)
    try:
        if known and (settings := timm.get_pretrained_cfg(name)):
            return settings
    except RuntimeError:  # an unknown tag
        pass
    similar = get_close_matches(name, timm.list_pretrained(), 3)
    hint = f" Did you mean {listing(TIMM_PREFIX + other for other in similar)}?" if similar else ""
    raise UserError(f"timm has no model {name}.{hint}")
