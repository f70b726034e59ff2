"""Exporting a checkpoint: ONNX, a ``torch.export`` program, or weights for publishing."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor
from tqdm import tqdm

from mmfractal.checkpoints import read_checkpoint, write_checkpoint
from mmfractal.checkpoints.format import existing_checkpoint, holds_ema
from mmfractal.errors import UserError
from mmfractal.nn.exportable import check_free_size, require_onnx, to_onnx, traced
from mmfractal.registry import TASKS
from mmfractal.tasks.graph import Graph
from mmfractal.utils.outputs import output_file

from .graph_facts import graph_facts
from .model import build_stored_model
from .publishing import names_a_folder, publish, published

#: Of ``Graph.error``.
TOLERANCE = 1e-4
MAX_PIXELS = 2048 * 2048
# A file for any size is checked at these too. It is traced at a size that no stride divides, and
# at which no map is one pixel wide, so that the tracer takes no special case for the rule.
_OTHER_SIZES, _TRACED_SIZE = ((131, 77), (96, 160)), (461, 653)
_Runner = Callable[[Tensor], Any]


def export(
    checkpoint: str | Path,
    out: str | Path,
    *,
    size: tuple[int, int] | Literal["any"] | None = None,
    backbone: bool = False,
    config: str | Path | None = None,
) -> dict[str, Any]:
    """Write ``out``, whose suffix chooses the format: ``.onnx``, ``.pt2`` or ``.pth``.

    Without a suffix, it is a Hugging Face model folder.

    A graph gets its name only after it has matched the model on another input and batch size.

    Args:
        size: a graph's (height, width). With ``any``, an ONNX file takes every size. The default
            is ``any`` for a whole detector, a classifier's own size, and else 512 by 512.
        backbone: a graph of the backbone alone.

    Returns:
        ``ema``, and of a graph also its ``input``, ``outputs`` and measured ``error``.
    """
    source, target = existing_checkpoint(checkpoint), Path(out).expanduser()
    is_folder = names_a_folder(out)
    suffix = target.suffix.lower()
    if not is_folder and suffix not in (".pth", ".onnx", ".pt2"):
        raise UserError(
            f"{out} must end in .onnx, .pt2 (torch.export), .pth (slim weights) or / (a folder)."
        )
    if (is_folder or suffix == ".pth") and (size or backbone):
        raise UserError("--size and --backbone are for graphs. Slim weights keep the whole model.")
    if size == "any" and suffix != ".onnx":
        raise UserError("--size any is for ONNX. End --out in .onnx, or give one size.")
    if size and size != "any" and size[0] * size[1] > MAX_PIXELS:
        raise UserError(f"A graph takes at most {MAX_PIXELS:,} pixels. Run larger images in tiles.")
    stored = read_checkpoint(source)
    model = build_stored_model(stored, source, config)
    facts = {"ema": holds_ema(stored)}
    if is_folder:
        return facts | publish(model, stored, source, target)
    if suffix == ".pth":
        with output_file(target, "export") as scratch:
            write_checkpoint(published(model, stored), scratch)
        return facts

    return facts | _export_graph(model, target, size, backbone)


def _export_graph(model: Any, target: Path, size: Any, backbone: bool) -> dict[str, Any]:
    task, is_onnx = TASKS.of(model), target.suffix.lower() == ".onnx"
    graph = Graph(model, _feature_maps) if backbone else task.graph(model)
    # A detector takes one photo in its own shape, which no default size would fit.
    is_free = size == "any" or not (size or graph.is_batched)
    graph.eval().requires_grad_(False)
    if not (graph.is_batched or is_onnx):
        raise UserError(f"A whole {type(model).__name__} needs .onnx. A .pt2 takes its --backbone.")
    if is_onnx:
        require_onnx()
    if is_free:
        check_free_size(model.backbone if backbone else model)
    channels = getattr(model.backbone, "in_channels", 3) * (1 if backbone else task.dates)
    own = task.export_size(model) if is_free or not size else size
    description = graph_facts(model, (channels, *own)) | graph.facts
    description |= {"size": None} if is_free else {}
    generator = torch.Generator().manual_seed(0)
    sizes = (own, *_OTHER_SIZES) if is_free else (own,)
    probes = [torch.randn(1, channels, *sides, generator=generator) for sides in sizes]
    example = torch.zeros(1 + graph.is_batched, channels, *(_TRACED_SIZE if is_free else own))

    with output_file(target, "export") as scratch, _stages(4, type(model).__name__) as begin:
        begin("Running the model")
        expected = [graph.expected(probe) for probe in probes]
        names = list(expected[0])
        begin("Tracing")
        program = traced(graph, example, is_onnx, is_free, graph.is_batched)
        begin("Writing")
        run = (_write_onnx if is_onnx else _write_program)(program, names, description, scratch)
        begin("Checking the file")
        errors = [
            graph.error(list(map(torch.as_tensor, run(probe))), list(wanted.values()))
            for probe, wanted in zip(probes, expected, strict=True)
        ]
        error = torch.stack(errors).max().item()  # keeps a NaN
        if not error <= TOLERANCE:
            advice = " Its code may depend on the size, so give one --size." if is_free else ""
            raise UserError(
                f"The graph differs from the model by {error:.1e}, and was not kept.{advice}"
            )
    shape = (channels, *(("height", "width") if is_free else own))
    batch = "batch" if graph.is_batched else 1
    return {"batch": batch, "input": shape, "outputs": names, "error": error}


def _feature_maps(model: Any, images: Tensor) -> dict[str, Tensor]:
    return {f"features_{level}": x for level, x in enumerate(model.backbone(images))}


@contextmanager
def _stages(count: int, subject: str) -> Iterator[Callable[[str], None]]:
    """Shows the stage that was last begun, with a running clock, and names it in a failure."""
    begun: list[str] = []
    ended = threading.Event()

    def begin(stage: str) -> None:
        begun.append(stage)
        bar.set_description_str(f"{stage} (step {len(begun)} of {count})")

    def tick() -> None:
        while not ended.wait(2):
            bar.refresh()

    with tqdm(bar_format="{desc} [{elapsed}]", leave=False) as bar:
        (clock := threading.Thread(target=tick, daemon=True)).start()
        try:
            yield begin
        except (UserError, OSError, MemoryError):
            raise
        except Exception as error:  # the tracer, the converter and the runtime share no base
            cause: BaseException = error
            while cause.__cause__:
                cause = cause.__cause__
            line = str(cause).strip().partition("\n")[0]
            raise UserError(
                f"This {subject} was not exported. {begun[-1]} failed with {type(cause).__name__}: "
                f"{line} Another --size, or the --backbone alone, may work."
            ) from error
        finally:
            ended.set()
            clock.join()


def _write_program(
    program: torch.export.ExportedProgram, names: list[str], facts: dict[str, Any], path: Path
) -> _Runner:
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # with the author's paths
    with path.open("wb+") as file:  # by name, PyTorch would insist on the suffix
        torch.export.save(program, file, extra_files={"mmfractal.json": json.dumps(facts)})
        file.seek(0)
        return torch.export.load(file).module()


def _write_onnx(
    program: torch.export.ExportedProgram, names: list[str], facts: dict[str, Any], path: Path
) -> _Runner:
    import onnx
    import onnxruntime

    proto = to_onnx(program, names)
    onnx.helper.set_model_props(proto, {key: json.dumps(value) for key, value in facts.items()})
    onnx.save(proto, path, format="protobuf")
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda images: session.run(None, {"images": images.numpy()})
