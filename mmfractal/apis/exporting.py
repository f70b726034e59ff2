"""Exporting a checkpoint: ONNX, a ``torch.export`` program, or weights for publishing."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mmfractal.checkpoints import read_checkpoint, write_checkpoint
from mmfractal.checkpoints.format import existing_checkpoint, holds_ema
from mmfractal.errors import UserError
from mmfractal.nn import MixerScan
from mmfractal.ops import using_backend
from mmfractal.registry import TASKS
from mmfractal.utils.outputs import output_file

from .graph_facts import graph_facts
from .model import build_stored_model
from .publishing import published

#: Of the largest output, or of 1 if that is smaller.
TOLERANCE = 1e-4
MAX_PIXELS = 2048 * 2048
_Runner = Callable[[Tensor], Any]


def export(
    checkpoint: str | Path,
    out: str | Path,
    *,
    size: tuple[int, int] | None = None,
    backbone: bool = False,
    config: str | Path | None = None,
) -> dict[str, Any]:
    """Write ``out``, whose suffix chooses the format: ``.onnx``, ``.pt2`` or ``.pth``.

    A graph gets its name only after it has matched the model on another input and batch size.

    Args:
        size: a graph's (height, width). By default a classifier's own, and else 512 by 512.
        backbone: a graph of the backbone alone.

    Returns:
        ``ema``, and of a graph also its ``input``, ``outputs`` and measured ``error``.
    """
    source, target = existing_checkpoint(checkpoint), Path(out).expanduser()
    suffix = target.suffix.lower()
    if suffix not in (".pth", *_GRAPH_WRITERS):
        raise UserError(f"{out} must end in .onnx, .pt2 (torch.export) or .pth (slim weights).")
    if suffix == ".pth" and (size or backbone):
        raise UserError("--size and --backbone are for graphs. Slim weights keep the whole model.")
    if size and size[0] * size[1] > MAX_PIXELS:
        raise UserError(f"A graph takes at most {MAX_PIXELS:,} pixels. Run larger images in tiles.")
    stored = read_checkpoint(source)
    model = build_stored_model(stored, source, config)
    facts = {"ema": holds_ema(stored)}
    if suffix == ".pth":
        with output_file(target, "export") as scratch:
            write_checkpoint(published(model, stored), scratch)
        return facts

    graph = _Graph(model, backbone, size).eval().requires_grad_(False)
    shape = graph.shape
    generator = torch.Generator().manual_seed(0)
    example, probe = (torch.randn(batch, *shape, generator=generator) for batch in (2, 1))
    expected = graph(probe)
    names = [f"features_{i}" for i in range(len(expected))] if backbone else ["logits"]
    with output_file(target, "export") as scratch:
        run = _GRAPH_WRITERS[suffix](graph, example, names, scratch)
        errors = [
            (torch.as_tensor(found) - wanted).abs().max() / wanted.abs().max().clamp(min=1)
            for found, wanted in zip(run(probe), expected, strict=True)
        ]
        error = torch.stack(errors).max().item()  # keeps a NaN
        if not error <= TOLERANCE:
            raise UserError(f"The graph differs from the model by {error:.1e}, and was not kept.")
    return facts | {"input": shape, "outputs": names, "error": error}


class _Graph(nn.Module):
    """Normalised (b, channels, H, W) -> a tuple of the logits, or of the backbone's maps."""

    def __init__(self, model: Any, backbone: bool, size: tuple[int, int] | None) -> None:
        super().__init__()
        self.model: Any = model
        self.task, self.is_backbone = TASKS.of(model), backbone
        bands = getattr(model.backbone, "in_channels", 3)
        channels = bands if backbone else bands * self.task.dates
        self.shape = (channels, *(size or self.task.export_size(model)))

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        if self.is_backbone:
            return tuple(self.model.backbone(images))
        return (self.task.logits(self.model, images),)

    def description(self) -> dict[str, Any]:
        return graph_facts(self.model, self.shape)


def _traced(graph: _Graph, example: Tensor) -> torch.export.ExportedProgram:
    batch = {0: torch.export.Dim("batch", max=2**16)}
    return torch.export.export(graph, (example,), dynamic_shapes=(batch,), strict=False)


def _write_program(graph: _Graph, example: Tensor, names: list[str], path: Path) -> _Runner:
    extra = {"mmfractal.json": json.dumps(graph.description())}
    program = _traced(graph, example)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # with the author's paths
    with path.open("wb+") as file:  # by name, PyTorch would insist on the suffix
        torch.export.save(program, file, extra_files=extra)
        file.seek(0)
        return torch.export.load(file).module()


def _write_onnx(graph: _Graph, example: Tensor, names: list[str], path: Path) -> _Runner:
    try:
        import onnx
        import onnxruntime
        from onnx_ir.passes.common import ClearMetadataAndDocStringPass

        from mmfractal.ops.onnx_translation import OPSET, translations
    except ImportError as error:
        raise UserError(
            f"ONNX needs {error.name}: pip install onnx onnx-ir onnxruntime onnxscript."
        ) from error
    for module in graph.modules():
        if isinstance(module, MixerScan):
            module.as_operator = True
    with using_backend("portable"):  # for Vim
        program = _traced(graph, example)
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
    proto = converted.model_proto
    for tensor in (*proto.graph.input, *proto.graph.output):
        tensor.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.helper.set_model_props(proto, {k: json.dumps(v) for k, v in graph.description().items()})
    onnx.save(proto, path, format="protobuf")
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda images: session.run(None, {"images": images.numpy()})


_GRAPH_WRITERS = {".onnx": _write_onnx, ".pt2": _write_program}
