"""Inference in ONNX Runtime on a CPU, from the graph that ``mmfractal export`` would write."""

import logging
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from mmfractal.errors import UserError
from mmfractal.nn.exportable import to_onnx, traced


def exported(model: nn.Module, side: int) -> Any:
    """The graph of a new ``model``, whose weights it changes."""
    for weight in model.eval().requires_grad_(False).parameters():
        # The exporter would drop the work on biases and gates that are still 0.
        weight.add_(torch.randn_like(weight), alpha=1e-3)
    try:
        program = traced(model, torch.zeros(2, 3, side, side), for_onnx=True, is_free=False)
        return to_onnx(program, ["logits"])
    except Exception as error:  # the tracer and the converter share no base
        raise UserError(
            f"{type(model).__name__} cannot be exported ({type(error).__name__}). Leave out onnx:."
        ) from error


def quantised(graph: Any) -> bytes:
    """With int8 products. Signed weights are the faster kind, with VNNI and with AVX2."""
    import onnx
    from onnxruntime.quantization import QuantType, quantize_dynamic

    logging.disable(logging.WARNING)  # it advises optimisations that the session makes anyway
    try:
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(graph, path := Path(folder, "model.onnx"))
            quantize_dynamic(path, path, ["MatMul"], weight_type=QuantType.QInt8)
            return path.read_bytes()
    finally:
        logging.disable(logging.NOTSET)


def inference(graph: Any, precision: str, shape: Sequence[int]) -> Callable[[], object]:
    """A run on random images, with PyTorch's number of threads and every optimisation."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    stored = quantised(graph) if precision == "int8" else graph.SerializeToString()
    session = onnxruntime.InferenceSession(stored, options, ["CPUExecutionProvider"])
    return partial(session.run, None, {"images": torch.randn(shape).numpy()})
