"""Any model of images as a ``torch.export`` program, and that as an ONNX graph."""

from contextlib import nullcontext
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from mmfractal.errors import UserError
from mmfractal.ops import using_backend

from .scan import MixerScan
from .vim import Vim


def require_onnx() -> None:
    try:
        for name in ("onnx", "onnx_ir", "onnxruntime", "onnxscript"):
            import_module(name)
    except ImportError as error:
        raise UserError(
            f"ONNX needs {error.name}: pip install onnx onnx-ir onnxruntime onnxscript."
        ) from error


def check_free_size(model: nn.Module) -> None:
    from mmfractal.ops.onnx_tables import CURVES, EDGE_RULES

    for module in model.modules():
        if isinstance(module, Vim):
            cause = "Vim"
        elif isinstance(module, MixerScan) and module.curve not in CURVES:
            cause = f"curve={module.curve!r}"
        elif isinstance(module, MixerScan) and module.rule not in EDGE_RULES:
            cause = f"fhsc={module.rule!r}"
        else:
            continue
        raise UserError(f"A graph cannot compute the routes of {cause}. Give one --size, as HxW.")


class _AveragePool(nn.Module):
    """``AdaptiveAvgPool2d`` as two products. ONNX's own pooling has windows of a fixed size."""

    def __init__(self, size: Any) -> None:
        super().__init__()
        self.size = (size, size) if isinstance(size, int) else size

    def forward(self, x: Tensor) -> Tensor:
        rows, columns = map(self._shares, x.shape[2:], self.size)
        return rows @ x @ columns.T

    @staticmethod
    def _shares(side: int, count: int) -> Tensor:
        pixel, cell = torch.arange(side), torch.arange(count)[:, None]
        inside = ((pixel + 1) * count > cell * side) & (pixel * count < (cell + 1) * side)
        return inside.float() / inside.float().sum(1, keepdim=True)


def traced(
    graph: nn.Module, example: Tensor, for_onnx: bool, is_free: bool, is_batched: bool = True
) -> torch.export.ExportedProgram:
    """``is_free`` leaves the height and width open. For ONNX, ``graph`` is changed in place."""
    axes: dict[int, Any] = {0: torch.export.Dim("batch", max=2**16)} if is_batched else {}
    if is_free:
        axes |= dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC)
    for name, module in list(graph.named_modules(remove_duplicate=False)) if for_onnx else ():
        if isinstance(module, MixerScan):
            module.as_operator = True
        elif (
            is_free
            and type(module) is nn.AdaptiveAvgPool2d
            and module.output_size not in (1, (1, 1))
        ):
            graph.set_submodule(name, _AveragePool(module.output_size))
    with using_backend("portable") if for_onnx else nullcontext():  # for Vim
        return torch.export.export(graph, (example,), dynamic_shapes=(axes,), strict=False)


def to_onnx(program: torch.export.ExportedProgram, names: list[str]) -> Any:
    """A ``ModelProto`` that takes ``images`` and gives the outputs of these names."""
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    from mmfractal.ops.onnx_translation import OPSET, translations

    converted: Any = torch.onnx.export(
        program,
        input_names=["images"],
        output_names=names,
        opset_version=OPSET,
        custom_translation_table=translations(),
        dynamo=True,
        verbose=False,
    )
    ClearMetadataAndDocStringPass()(converted.model)  # stack traces, with the author's paths
    axes = zip(converted.model.graph.inputs[0].shape, ("batch", "", "height", "width"), strict=True)
    converted.rename_axes({axis: name for axis, name in axes if not isinstance(axis, int)})
    return converted.model_proto
