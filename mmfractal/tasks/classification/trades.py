"""Adversarial fine-tuning of a classifier with TRADES."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.evaluator import BaseMetric
from mmpretrain.models import ImageClassifier
from torch import Tensor

from mmfractal.errors import UserError
from mmfractal.registry import METRICS, MODELS
from mmfractal.utils.seeds import seed_for

from .attacks import ascend, perturbation


def _divergence(clean: Tensor, attacked: Tensor) -> Tensor:
    """KL(clean || attacked) of (b, classes) logits, averaged over the batch."""
    pair = attacked.float().log_softmax(1), clean.float().log_softmax(1)
    return F.kl_div(*pair, reduction="batchmean", log_target=True)


def _in_float32(pixels: Tensor) -> torch.autocast:
    """An attack has no loss scaler, so its gradients would vanish in float16."""
    return torch.autocast(pixels.device.type, enabled=False)


@MODELS.register_module()
class TradesClassifier(ImageClassifier):
    """``ImageClassifier``, with the same weights, whose loss adds beta * KL(f(x) || f(x')).

    Args:
        epsilon: the attacks' reach, in 255ths of the pixel range.
        train_steps: signed steps of 1.5 * epsilon / train_steps that find x'.
        test_steps, test_step: of the PGD that each labelled sample also meets in evaluation.
    """

    def __init__(
        self,
        beta: float = 6.0,
        epsilon: float = 8.0,
        train_steps: int = 10,
        test_steps: int = 100,
        test_step: float = 2.0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.beta, self.epsilon, self.train_steps = beta, epsilon / 255, train_steps
        self.test_steps, self.test_step = test_steps, test_step / 255

    def _pixels(self, inputs: Tensor) -> Tensor:
        """Undo the normalisation: (b, 3, H, W) from 0 to 1."""
        pixels = inputs * self.data_preprocessor.std + self.data_preprocessor.mean
        return (pixels / 255).clamp(0, 1)

    def _logits(self, pixels: Tensor) -> Tensor:
        inputs = (255 * pixels - self.data_preprocessor.mean) / self.data_preprocessor.std
        return self.head(self.extract_feat(inputs))

    def _adversaries(self, pixels: Tensor) -> Tensor:
        modes = {module: module.training for module in self.modules()}
        self.eval()
        with torch.no_grad():
            clean = self._logits(pixels)
        start = self.epsilon * (2 * torch.rand_like(pixels) - 1)
        sizes = self.epsilon, 1.5 * self.epsilon / self.train_steps, self.train_steps
        change = ascend(lambda x: _divergence(clean, self._logits(x)), pixels, start, *sizes)
        for module, training in modes.items():
            module.training = training
        return (pixels + change).clamp(0, 1)

    def loss(self, inputs: Tensor, data_samples: Sequence[Any]) -> dict[str, Tensor]:
        pixels = self._pixels(inputs)
        with _in_float32(pixels):
            attacked = self._adversaries(pixels)
        clean = self._logits(pixels)
        return {
            "loss_clean": self.head._get_loss(clean, data_samples)["loss"],
            "loss_robust": self.beta * _divergence(clean, self._logits(attacked)),
        }

    def predict(self, inputs: Tensor, data_samples: Any = None, **options: Any) -> Any:
        """Labelled samples also get ``attacked_label``."""
        results = super().predict(inputs, data_samples, **options)
        if self.test_steps and all("gt_label" in sample for sample in results):
            pixels, labels = self._pixels(inputs), torch.cat([s.gt_label for s in results])
            seeds = [seed_for(0, sample.get("img_path", "")) for sample in results]
            sizes = self.epsilon, self.test_step, self.test_steps
            with _in_float32(pixels):
                change = perturbation("pgd", self._logits, pixels, labels, seeds, *sizes)
                guesses = self._logits((pixels + change).clamp(0, 1)).argmax(1)
            for sample, guess in zip(results, guesses, strict=True):
                sample.attacked_label = guess[None]
        return results


@METRICS.register_module()
class AttackedAccuracy(BaseMetric):
    default_prefix = "pgd"

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        if not all("attacked_label" in sample for sample in data_samples):
            raise UserError("AttackedAccuracy needs a TradesClassifier with test_steps above 0.")
        self.results += [bool(s["attacked_label"] == s["gt_label"]) for s in data_samples]

    def compute_metrics(self, results: list[bool]) -> dict[str, float]:
        return {"top1": 100 * sum(results) / len(results)}
