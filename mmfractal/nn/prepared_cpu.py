"""The backbone's inference on a CPU: the fused block's calls, with weights that are bound once."""

import ctypes
import math
import mmap
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mmfractal.ops import MixerOperands
from mmfractal.ops.dispatch import are_plain_tensors
from mmfractal.ops.half_block import AfterScan, BeforeScan, Call, Downsampling
from mmfractal.ops.mixer_kernel import MixerCall
from mmfractal.ops.self_check import checked_kernel

from .fused_block import halves

Shape = tuple[int, ...]
# A plan with more floats than this is not kept, so that the heads can use its memory.
_KEPT_FLOATS = 2**24


def fits_cpu_kernels(backbone: Any) -> bool:
    convolutions = (d.conv for d in (backbone.stem[0], backbone.stem[2], *backbone.downsamples))
    is_readable = all(are_plain_tensors(w) and w.is_cpu for w in backbone.parameters())
    return is_readable and all(
        (conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups)
        == ((3, 3), (2, 2), (1, 1), (1, 1), 1)
        for conv in convolutions
    )


def _downsampling(layer: Any, gelu: bool = False, int8: bool = False) -> Downsampling:
    norm = layer.norm.weight, layer.norm.bias, layer.norm.eps
    return Downsampling(layer.conv.weight, layer.conv.bias, norm, gelu, int8)


class _Block:
    def __init__(self, block: Any, int8: bool) -> None:
        mixer, (first, second) = block.mixer, halves(block)
        self.before = BeforeScan(first, block.norm1.eps, int8)
        self.after = AfterScan(second, block.norm2.eps, int8)
        norm, scan = mixer.out_norm, mixer.scan
        self.scan_weights = *mixer.scan_operands(mixer.D, mixer.D)[2:-2], norm.weight, norm.bias
        self.layout, self.eps = (scan.curve, scan.rule, scan.rope), norm.eps

    def work_shapes(self, shape: Shape) -> list[Shape]:
        """Of ``u``, ``projected`` and the scan's result."""
        tokens, before = (shape[0], shape[1] * shape[2]), self.before
        return [(*tokens, before.channels), (*tokens, *before.choices), (*tokens, before.channels)]

    def bind(self, x: Tensor, work: Tensor) -> list[Call]:
        """The calls that overwrite x (b, H, W, dim) with the block's result."""
        u, projected, y = _carve(work, self.work_shapes(x.shape))
        operands = MixerOperands(u, projected, *self.scan_weights)
        scan = MixerCall(operands, *self.layout, x.shape[1], x.shape[2])
        scan.problem.norm_epsilon = self.eps
        launch = partial(scan.launch, y.data_ptr())
        return [self.before.bind(x, u, projected, y), launch, self.after.bind(x, y, x)]


def _floats(shapes: list[Shape]) -> list[int]:
    """For each, in whole cache lines."""
    return [-(-math.prod(shape) // 16) * 16 for shape in shapes]


def _carve(memory: Tensor, shapes: list[Shape]) -> list[Tensor]:
    pieces = memory[: sum(_floats(shapes))].split(_floats(shapes))
    return [x[: math.prod(shape)].view(shape) for x, shape in zip(pieces, shapes, strict=True)]


def _allocate(floats: int) -> Tensor:
    memory = torch.empty(floats, dtype=torch.float32, device="cpu")
    if hasattr(mmap, "MADV_HUGEPAGE"):  # on Linux, small fresh pages cost a tenth of the time
        start = ctypes.c_void_p(memory.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE)
        ctypes.CDLL(None).madvise(start, ctypes.c_size_t(memory.nbytes), mmap.MADV_HUGEPAGE)
    return memory


class _Plan:
    """The calls after the first convolution, for images of one shape, with their memory."""

    def __init__(self, backbone: "CpuBackbone", shape: Shape) -> None:
        shapes = [backbone.stem.output_shape(shape)]
        needs = _floats(shapes)
        for entry, blocks in backbone.stages:
            shapes.append(entry.output_shape(shapes[-1]))
            needs += [sum(_floats(block.work_shapes(shapes[-1]))) for block in blocks]
        layout = [(max(needs),), *shapes[1:]]
        self.memory = _allocate(sum(_floats(layout)))
        work, *self.streams = _carve(self.memory, layout)
        x = self.start = _carve(work, shapes[:1])[0]
        self.calls: list[Call] = []
        for (entry, blocks), y in zip(backbone.stages, self.streams, strict=True):
            self.calls += [entry.bind(x, y), *(c for block in blocks for c in block.bind(y, work))]
            x = y


class CpuBackbone:
    def __init__(self, backbone: Any, int8: bool) -> None:
        checked_kernel(backbone.stem[0].conv.weight)
        # In float32: the bands of an image may differ in scale, and these are few products.
        self.stem = _downsampling(backbone.stem[0], gelu=True)
        entries = backbone.stem[2], *backbone.downsamples
        self.stages = [
            (_downsampling(entry, int8=int8), [_Block(block, int8) for block in blocks])
            for entry, blocks in zip(entries, backbone.stages, strict=True)
        ]
        self.out_norms = {stage: backbone.out_norms[str(stage)] for stage in backbone.out_indices}
        self._idle: dict[Shape, _Plan] = {}

    def __call__(self, images: Tensor) -> tuple[Tensor, ...]:
        pixels = images.permute(0, 2, 3, 1).contiguous()
        plan = self._idle.pop(pixels.shape, None)  # so that another thread makes its own
        self._idle.clear()
        plan = plan or _Plan(self, pixels.shape)
        for call in (self.stem.bind(pixels, plan.start), *plan.calls):
            call()
        features = [norm(plan.streams[stage]) for stage, norm in self.out_norms.items()]
        if len(plan.memory) <= _KEPT_FLOATS:
            self._idle[pixels.shape] = plan
        del plan
        return tuple(x.permute(0, 3, 1, 2).contiguous() for x in features)
