"""MMDetection makes anchors in the dtype of the scores. In 16 bits, its NMS then merges classes."""

from typing import Any


def keep_anchors_wide(anchor_module: Any) -> None:
    import torch

    make = anchor_module.AnchorGenerator.grid_priors

    def grid_priors(self: Any, featmap_sizes: Any, dtype: Any = None, device: Any = "cuda") -> Any:
        wide = torch.promote_types(dtype or torch.float32, torch.float32)
        in_autocast = torch.is_autocast_enabled(torch.device(device).type)
        return make(self, featmap_sizes, wide if in_autocast else dtype or wide, device)

    anchor_module.AnchorGenerator.grid_priors = grid_priors
