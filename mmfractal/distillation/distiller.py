"""The second step: the whole student learns the teacher's stage outputs and logits."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.evaluator import BaseMetric
from mmengine.model import BaseModel
from torch import Tensor

from mmfractal.registry import METRICS, MODELS

from .layerwise import copy_shared_layers, paired_blocks, stream_error
from .teachers import load_teacher


@MODELS.register_module()
class Distiller(BaseModel):
    """Takes the samples of ``UnlabelledImages``. The teacher's MLP matrices and head stay fixed.

    Args:
        teacher: as ``mmfractal distill`` takes it.
        backbone: the student's config.
        loss_weights: of the errors in the ``streams`` after the earlier stages, in the last map of
            ``features``, in its ``pooled`` mean, and of the KL divergence of the ``classes``.
    """

    def __init__(
        self,
        teacher: str,
        backbone: dict[str, Any],
        loss_weights: Mapping[str, float],
        data_preprocessor: Any = None,
    ) -> None:
        super().__init__(data_preprocessor)
        self.teacher, self.backbone = load_teacher(teacher), MODELS.build(backbone)
        self.loss_weights = loss_weights
        copy_shared_layers(self.backbone, self.teacher)
        for stage in range(len(self.backbone.stages)):
            for block, theirs in paired_blocks(self.backbone, self.teacher, stage):
                if theirs is not None:
                    block.mlp.fc1.weight.requires_grad_(False)
                    block.mlp.fc2.weight.requires_grad_(False)

    def train(self, mode: bool = True) -> "Distiller":
        super().train(mode)
        self.teacher.eval()
        return self

    def forward(self, teacher: Sequence[Tensor], student: Sequence[Tensor], mode: str) -> Any:
        """Each holds one uint8 (3, side, side) view of each sample. The student's sides differ."""
        with torch.no_grad():
            streams = self.teacher(self.teacher.normalise(torch.stack(list(teacher))))
        scores: dict[str, list[Tensor]] = defaultdict(list)
        for size, members in _by_size(student):
            images = self.teacher.normalise(torch.stack([student[i] for i in members]))
            found = list(self.backbone.streams(images))
            compared = self._compare(found, [stream[members] for stream in streams])
            for name, values in (compared | {"size": torch.tensor([size] * len(members))}).items():
                scores[name].append(values)
        joined = {name: torch.cat(parts) for name, parts in scores.items()}
        if mode == "loss":
            return {
                f"loss_{k}": weight * joined[k].mean() for k, weight in self.loss_weights.items()
            }
        rows = zip(*(values.tolist() for values in joined.values()), strict=True)
        return [dict(zip(joined, row, strict=True)) for row in rows]

    def _compare(self, found: list[Tensor], wanted: list[Tensor]) -> dict[str, Tensor]:
        """Errors (b,) of the student's streams (b, H, W, C) against the teacher's."""
        [norm] = self.backbone.out_norms.values()
        ours, theirs = norm(found[-1]).float(), self.teacher.norm(wanted[-1]).float()
        streams = ours.new_zeros(len(ours))
        if ours.shape == theirs.shape:  # at another size, earlier stages see other things
            for x, target in zip(found[:-1], wanted[:-1], strict=True):
                streams = streams + stream_error(x.float(), target.float())
        pooled, pooled_target = ours.mean((1, 2)), theirs.mean((1, 2))
        guess, answer = (
            self.teacher.head(x).float().log_softmax(1) for x in (pooled, pooled_target)
        )
        grid = min(ours.shape[1:3], theirs.shape[1:3])
        ours, theirs = (F.adaptive_avg_pool2d(x.permute(0, 3, 1, 2), grid) for x in (ours, theirs))
        return {
            "streams": streams,
            "features": _relative_error(ours, theirs),
            "pooled": _relative_error(pooled, pooled_target),
            "classes": F.kl_div(guess, answer, reduction="none", log_target=True).sum(1),
            "agrees": guess.argmax(1) == answer.argmax(1),
        }


def _by_size(images: Sequence[Tensor]) -> Iterator[tuple[int, list[int]]]:
    sizes = [image.shape[-1] for image in images]
    for size in sorted(set(sizes)):
        yield size, [index for index, own in enumerate(sizes) if own == size]


def _relative_error(found: Tensor, target: Tensor) -> Tensor:
    return (found - target).flatten(1).square().mean(1) / target.flatten(1).var(1)


@METRICS.register_module()
class Agreement(BaseMetric):
    """At each size: how often the student's first class is the teacher's, and their divergence."""

    default_prefix = "teacher"

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, float]]) -> None:
        self.results += data_samples

    def compute_metrics(self, results: list[dict[str, float]]) -> dict[str, float]:
        metrics = {}
        for size in sorted({row["size"] for row in results}):
            rows = [row for row in results if row["size"] == size]
            metrics[f"agreement_{size}"] = 100 * sum(row["agrees"] for row in rows) / len(rows)
            metrics[f"kl_{size}"] = sum(row["classes"] for row in rows) / len(rows)
        return metrics
