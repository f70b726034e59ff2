"""Stands in for ``mmcv._ext``, the compiled operators that ``mmcv-lite`` lacks.

MMDetection and MMSegmentation import ``mmcv.ops``, which fails without that module, although
most models call only NMS and RoIAlign. torchvision has both, on CPU and CUDA. The focal loss and
deformable attention call it for CUDA tensors only, so a model that works on a CPU needs them too.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

from mmfractal.errors import UserError

if TYPE_CHECKING:  # a program that only reads configs should not wait for PyTorch
    from torch import Tensor

_MODULE = "mmcv._ext"
_AVERAGE_POOLING = 1


def has_compiled_operators() -> bool:
    """Without importing mmcv, which ``doctor`` may be about to find broken."""
    package = find_spec("mmcv")
    folders = package.submodule_search_locations if package else None
    return bool(folders and PathFinder.find_spec(_MODULE, folders))


def install_operator_stand_ins() -> None:
    if has_compiled_operators() or _MODULE in sys.modules:
        return
    module = ModuleType(_MODULE)
    module.__spec__ = ModuleSpec(_MODULE, loader=None)
    vars(module).update(
        nms=nms,
        roi_align_forward=roi_align_forward,
        roi_align_backward=roi_align_backward,
        sigmoid_focal_loss_forward=sigmoid_focal_loss_forward,
        sigmoid_focal_loss_backward=sigmoid_focal_loss_backward,
        ms_deform_attn_forward=ms_deform_attn_forward,
        ms_deform_attn_backward=ms_deform_attn_backward,
        __getattr__=_missing_operator,
    )
    sys.modules[_MODULE] = module


def _refuse(operator: str) -> NoReturn:
    raise UserError(
        f"This model needs mmcv's compiled operator {operator}. Without compiled mmcv, only NMS, "
        f"average RoIAlign, the sigmoid focal loss and deformable attention are available. Replace "
        f"mmcv-lite with a compiled mmcv 2.1 or 2.2 that matches your PyTorch, or choose a model "
        f"without this operator."
    )


def _missing_operator(name: str) -> Callable[..., NoReturn]:
    """``mmcv.ops`` looks every operator up on import, so only a call may fail."""
    if name.startswith("__"):
        raise AttributeError(name)
    return lambda *args, **kwargs: _refuse(name)


def _at_least_float32(x: Tensor) -> Tensor:
    return x if x.element_size() == 8 and x.is_floating_point() else x.float()


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    """(n, 4) corners and (n,) scores -> the indices kept, best first.

    With ``offset`` 1, a box includes its last row and column.
    """
    import torch
    import torchvision

    boxes = _at_least_float32(boxes)
    corners = torch.cat([boxes[:, :2], boxes[:, 2:] + offset], dim=1)
    return torchvision.ops.nms(corners, scores.to(corners.dtype), iou_threshold)


def _pooling_options(options: dict[str, Any]) -> tuple[float, int, int, int, bool]:
    if options["pool_mode"] != _AVERAGE_POOLING:
        _refuse("roi_align with pool_mode='max'")
    names = ("spatial_scale", "aligned_height", "aligned_width", "sampling_ratio", "aligned")
    scale, height, width, samples, aligned = (options[name] for name in names)
    return scale, height, width, samples, aligned


def roi_align_forward(
    features: Tensor, rois: Tensor, output: Tensor, *_argmax: Tensor, **options: Any
) -> None:
    """Pool (b, C, H, W) features inside (n, 5) regions, into ``output`` (n, C, h, w)."""
    import torch
    import torchvision  # noqa: F401  (registers the operator)

    features = _at_least_float32(features)
    pool = torch.ops.torchvision.roi_align
    output.copy_(pool(features, rois.to(features.dtype), *_pooling_options(options)))


def roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    _argmax_y: Tensor,
    _argmax_x: Tensor,
    grad_input: Tensor,
    **options: Any,
) -> None:
    import torch

    scale, height, width, samples, aligned = _pooling_options(options)
    grad_output = _at_least_float32(grad_output)
    gradient = torch.ops.torchvision._roi_align_backward(
        *(grad_output, rois.to(grad_output.dtype), scale, height, width),
        *(*grad_input.shape, samples, aligned),
    )
    grad_input.copy_(gradient)


def _focal_terms(
    logits: Tensor, target: Tensor, weight: Tensor, gamma: float, alpha: float
) -> tuple[Tensor, Tensor, Tensor]:
    """For each (sample, class): +1 or -1 for its truth, the logit signed so, and the factor of
    its cross-entropy. A target beyond the last class is the background."""
    import torch

    logits = _at_least_float32(logits)
    is_target = target[:, None] == torch.arange(logits.shape[1], device=logits.device)
    sign = is_target.to(logits.dtype) * 2 - 1
    margin = sign * logits
    factor = (0.5 + sign * (alpha - 0.5)) * (-margin).sigmoid() ** gamma
    return sign, margin, factor * weight[target, None] if weight.numel() else factor


def sigmoid_focal_loss_forward(
    logits: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    """(n, C) logits, (n,) classes, and (C,) or no weights -> the (n, C) losses, in ``output``."""
    from torch.nn.functional import logsigmoid

    _, margin, factor = _focal_terms(logits, target, weight, gamma, alpha)
    output.copy_(-factor * logsigmoid(margin))


def sigmoid_focal_loss_backward(
    logits: Tensor, target: Tensor, weight: Tensor, slopes: Tensor, gamma: float, alpha: float
) -> None:
    """Each loss's derivative by its logit. Autograd's is NaN at a sure logit if gamma < 1."""
    from torch.nn.functional import logsigmoid

    sign, margin, factor = _focal_terms(logits, target, weight, gamma, alpha)
    right, wrong = margin.sigmoid(), (-margin).sigmoid()
    slopes.copy_(sign * factor * (gamma * right * logsigmoid(margin) - wrong))


def ms_deform_attn_forward(
    value: Tensor,
    shapes: Tensor,
    _starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    im2col_step: int,
) -> Tensor:
    """What mmcv itself computes on a CPU."""
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch as attend

    wide, locations, weights = map(_at_least_float32, (value, locations, weights))
    return attend(wide, shapes.tolist(), locations, weights).to(value.dtype)


def ms_deform_attn_backward(
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    grad_output: Tensor,
    *gradients: Tensor,
    im2col_step: int,
) -> None:
    import torch

    leaves = [x.detach().requires_grad_() for x in (value, locations, weights)]
    value, locations, weights = leaves
    with torch.enable_grad():
        output = ms_deform_attn_forward(value, shapes, starts, locations, weights, im2col_step)
    for room, found in zip(
        gradients, torch.autograd.grad(output, leaves, grad_output), strict=True
    ):
        room.copy_(found)
