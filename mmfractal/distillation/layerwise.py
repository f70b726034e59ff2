"""The first step: each layer in turn is fitted to bring the student's stream to the teacher's.

A layer reads the student's own stream, so it also mends the errors of those before it. The two
streams of a fixed number of crops lie on the disk, and advance one layer at a time.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.logging import print_log
from torch import Tensor, nn
from tqdm import trange

from mmfractal.checkpoints import read_checkpoint, write_checkpoint
from mmfractal.nn import FractalMamba
from mmfractal.utils.files import replacing

from . import starts
from .soap import Soap
from .teachers import Teacher

Function = Callable[[Tensor], Tensor]

_MIXER_RATE, _LAST_MIXER_RATE, _OTHER_RATE = 0.07, 0.03, 0.02
# The scan's step size, B and C start furthest from where they end.
_SELECTION, _SELECTION_RATE = ("step_", "factor_", "A_log"), 3
_CHUNK = 8


@dataclass(frozen=True)
class Layer:
    """A part of the student, and the part of the teacher whose output it should give."""

    name: str
    ours: Function
    theirs: Function
    #: What is fitted, from what ``start(x, target)`` sets, and for which share of the steps.
    fitted: tuple[nn.Module, ...] = ()
    start: Callable[[Tensor, Tensor], None] | None = None
    rate: float = _OTHER_RATE
    effort: float = 0.5
    #: Sets part of it in closed form from all (x, target) batches, before and after the descent.
    solve: Callable[[Iterable[tuple[Tensor, Tensor]]], None] | None = None
    #: Whether the teacher goes on from the student's stream, and no longer from its own.
    is_new_start: bool = False


def paired_blocks(student: FractalMamba, teacher: Teacher, stage: int) -> list[tuple[Any, Any]]:
    """The blocks of a stage, each with the teacher's. Those with ``None`` are evenly spread."""
    ours: Any = student.stages[stage]
    theirs = teacher.stages[stage]
    places = {index * len(ours) // len(theirs): block for index, block in enumerate(theirs)}
    return [(block, places.get(index)) for index, block in enumerate(ours)]


def copy_shared_layers(student: FractalMamba, teacher: Teacher) -> None:
    """The MLPs, their norms and the last norm."""
    for stage in range(len(student.stages)):
        for ours, theirs in paired_blocks(student, teacher, stage):
            if theirs is not None:
                ours.norm2.load_state_dict(theirs.norm2.state_dict())
                ours.mlp.load_state_dict(theirs.mlp.state_dict())
    [norm] = student.out_norms.values()
    norm.load_state_dict(teacher.norm.state_dict())


def stream_error(found: Tensor, target: Tensor) -> Tensor:
    """About the share of a token's variance that is missed, in each image: (b, H, W, C) -> (b,).

    A few of Swin's tokens grow huge. The logarithm keeps a wrong guess of which from ruling.
    """
    return ((found - target) / starts.token_scale(target)).square().mean(-1).log1p().mean((1, 2))


def _layers(student: FractalMamba, teacher: Teacher) -> Iterator[Layer]:
    yield Layer(
        "stem",
        lambda images: student.stem(teacher.normalise(images).permute(0, 2, 3, 1).contiguous()),
        lambda images: teacher.embed(teacher.normalise(images)),
        (student.stem,),
        lambda *_: teacher.start_stem(student.stem),
        rate=0.005,
    )
    for stage in range(len(student.stages)):
        if stage:
            down, merge = student.downsamples[stage - 1], teacher.downsamples[stage - 1]
            start = partial(teacher.start_downsample, down, merge)
            yield Layer(f"downsampling {stage}", down, merge, (down,), start, effort=0.3)
        previous = None
        for index, (ours, theirs) in enumerate(paired_blocks(student, teacher, stage)):
            mixer, mlp = _halves(f"{stage}.{index}", ours, theirs, previous, teacher)
            if stage == len(student.stages) - 1:
                # Here an image is few tokens, which all get about the same from attention. So a
                # batch's gradient is noisy, and earlier errors in the target would add to that.
                solve = partial(starts.solve_projection, ours, ridge=0.01)
                mixer = replace(mixer, rate=_LAST_MIXER_RATE, solve=solve, is_new_start=not index)
            yield from (mixer, mlp)
            previous = ours


def _halves(name: str, ours: Any, theirs: Any, previous: Any, teacher: Teacher) -> Iterator[Layer]:
    mixer = partial(
        Layer,
        f"mixer {name}",
        lambda x: x + ours.mixer(ours.norm1(x)),
        fitted=(ours.norm1, ours.mixer),
        rate=_MIXER_RATE,
    )
    mlp = partial(Layer, f"MLP {name}", partial(_add_mlp, ours))
    if theirs is None:
        yield mixer(nn.Identity(), start=lambda *_: starts.block_as_identity(ours, previous))
        yield mlp(nn.Identity(), (ours.norm2, ours.mlp), effort=0.3)
    else:
        start = partial(teacher.start_mixer, ours, theirs)
        yield mixer(partial(teacher.mix, theirs), start=start, effort=1)
        yield mlp(partial(_add_mlp, theirs))


def _add_mlp(block: Any, x: Tensor) -> Tensor:
    return x + block.mlp(block.norm2(x))


class LayerwiseFit:
    """Fits ``student`` in place, on its device. It goes on from what ``folder`` holds.

    Args:
        steps: of each mixer. The other layers take fewer.
        tokens: in a batch, about.
    """

    def __init__(
        self, student: FractalMamba, teacher: Teacher, folder: Path, steps: int, tokens: int
    ) -> None:
        self.student, self.teacher, self.steps, self.tokens = student, teacher, steps, tokens
        self.folder, self.state = folder, folder / "layers.pth"
        self.device = teacher.head.weight.device

    def run(self, crop: Callable[[int], Tensor], count: int, held_out: int, seed: int) -> None:
        """``crop`` gives ``count`` uint8 (3, H, W) images. The first few are only scored."""
        copy_shared_layers(self.student, self.teacher)
        done = 0
        if self.state.exists():
            state = read_checkpoint(self.state)
            self.student.load_state_dict(state["state_dict"])
            done = state["layers_done"]
        layers = list(_layers(self.student, self.teacher))
        for index, layer in list(enumerate(layers))[done:]:
            torch.manual_seed(seed + index)
            if index:
                inputs, earlier = (self._stream(index - 1, side) for side in ("student", "teacher"))
            else:
                inputs = earlier = self._stream(
                    -1, "images", count, lambda part: torch.stack([crop(i) for i in part])
                )
            earlier = inputs if layer.is_new_start else earlier
            targets = self._advance(index, "teacher", layer.theirs, earlier)
            if layer.fitted:
                self._fit(layer, inputs[held_out:], targets[held_out:])
            if index == len(layers) - 1:  # nothing reads the last stream, but it is scored
                inputs = inputs[:held_out]
            self._file(index, "student").unlink(missing_ok=True)
            outputs = self._advance(index, "student", layer.ours, inputs)
            error = stream_error(self._load(outputs[:held_out]), self._load(targets[:held_out]))
            print_log(
                f"Layer {index + 1} of {len(layers)}, {layer.name}: "
                f"held-out error {error.mean():.4f}",
                "current",
            )
            state = {"state_dict": self.student.state_dict(), "layers_done": index + 1}
            write_checkpoint(state, self.state)
            self._remove_streams(before=index)
        self._remove_streams(before=len(layers))

    def _fit(self, layer: Layer, inputs: np.ndarray, targets: np.ndarray) -> None:
        tokens, width = targets[0, ..., 0].size, targets.shape[-1]
        if layer.start:
            enough = max(32 * width // tokens, 16)
            layer.start(self._load(inputs[:enough]), self._load(targets[:enough]))
        self._solve(layer, inputs, targets)
        named = [pair for module in layer.fitted for pair in module.named_parameters()]
        rates = [
            layer.rate * (_SELECTION_RATE if n.startswith(_SELECTION) else 1) for n, _ in named
        ]
        optimiser = Soap(
            [{"params": [p], "lr": rate} for (_, p), rate in zip(named, rates, strict=True)], 0
        )
        steps = max(round(layer.effort * self.steps), 1)
        batch = max(self.tokens // tokens, 2)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min((step + 1) / (0.05 * steps), 1 - step / steps)
        )
        order = torch.cat(
            [torch.randperm(len(inputs)) for _ in range(steps * batch // len(inputs) + 1)]
        )
        for step in trange(steps, desc=f"Fitting {layer.name}", leave=False, disable=None):
            chosen = order[step * batch :][:batch].numpy()
            found = layer.ours(self._load(inputs[chosen]))
            stream_error(found, self._load(targets[chosen])).mean().backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        self._solve(layer, inputs, targets)

    def _solve(self, layer: Layer, inputs: np.ndarray, targets: np.ndarray) -> None:
        parts = (slice(first, first + _CHUNK) for first in range(0, len(inputs), _CHUNK))
        if layer.solve:
            layer.solve((self._load(inputs[part]), self._load(targets[part])) for part in parts)

    def _advance(self, index: int, side: str, function: Function, x: np.ndarray) -> np.ndarray:
        return self._stream(index, side, len(x), lambda part: function(self._load(x[part])))

    @torch.no_grad()
    def _stream(
        self, index: int, side: str, count: int = 0, make: Callable[[range], Tensor] | None = None
    ) -> np.ndarray:
        """float16 (count, ...) on the disk. ``make`` computes it in parts, if it is not there."""
        file = self._file(index, side)
        if make and not file.exists():
            with replacing(file) as scratch, scratch.open("wb") as out:
                text = f"Running the {side}" if index >= 0 else "Reading images"
                for first in trange(0, count, _CHUNK, desc=text, leave=False, disable=None):
                    part = make(range(first, min(first + _CHUNK, count))).half().cpu().numpy()
                    if not first:
                        header = {"descr": "<f2", "fortran_order": False}
                        header["shape"] = (count, *part.shape[1:])
                        np.lib.format.write_array_header_1_0(out, header)
                    out.write(part.tobytes())
        return np.load(file, mmap_mode="r")

    def _load(self, part: np.ndarray) -> Tensor:
        return torch.tensor(part).to(self.device).float()

    def _file(self, index: int, side: str) -> Path:
        return self.folder / f"stream-{index + 1}-{side}.npy"

    def _remove_streams(self, before: int) -> None:
        for index in range(-1, before):
            for side in ("images", "student", "teacher"):
                self._file(index, side).unlink(missing_ok=True)
