"""The Siamese segmentor. Its input is both dates' bands, the earlier date's first."""

from typing import Any

import torch
import torch.nn.functional as F
from mmseg.models import EncoderDecoder
from torch import Tensor

from mmfractal.errors import UserError
from mmfractal.registry import MODELS
from mmfractal.tasks.scenes.preprocessor import COARSEST_STRIDE, ScenePreprocessor
from mmfractal.tasks.scenes.tiling import Tiling


@MODELS.register_module()
class PairPreprocessor(ScenePreprocessor):
    """Of (2 * bands, H, W) inputs. The model pads them itself."""

    dates, multiple = 2, 1

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        for pair, sample in zip(data["inputs"], data["data_samples"], strict=True):
            self.check_bands(len(pair) // 2, f"{sample.get('img_path', 'The input')} has")
        if not training and len({pair.shape for pair in data["inputs"]}) > 1:
            raise UserError("Pairs of different sizes are scored one at a time. Set batch_size=1.")
        return super().forward(data, training)

    def normalise(self, pairs: Tensor) -> Tensor:
        """(..., 2 * bands, H, W), on any device -> the model's input."""
        return ((pairs.to(self.mean.device) - self.mean) / self.std).nan_to_num(0.0)

    def check_bands(self, bands: int, subject: str) -> None:
        if not bands == len(self.band_mean) == len(self.band_std):
            raise UserError(
                f"{subject} {bands} bands, but model.data_preprocessor has a mean for "
                f"{len(self.band_mean)} and a std for {len(self.band_std)}."
            )


@MODELS.register_module()
class SiameseSegmentor(EncoderDecoder):
    """One backbone for both dates: (b, 2 * bands, H, W) -> unchanged and changed.

    Args:
        test_cfg: ``tile`` and ``overlap``, in pixels. A pair that fits one tile is run whole, and
            a larger one in blended tiles. The overlap defaults to a quarter of the tile.
        **options: those of MMSegmentation's ``EncoderDecoder``.
    """

    def __init__(
        self, backbone: dict[str, Any], test_cfg: dict[str, Any] | None = None, **options: Any
    ) -> None:
        super().__init__(backbone, test_cfg={"tile": 1024, **(test_cfg or {})}, **options)
        if unknown := self.test_cfg.keys() - {"tile", "overlap"}:
            raise UserError(f"model.test_cfg takes tile and overlap, not {', '.join(unknown)}.")
        self.tiling()  # refuses wrong sizes now, rather than after the training
        #: Of one date.
        self.bands: int = backbone.get("in_channels", 3)

    def tiling(self, tile: int | None = None, overlap: int | None = None) -> Tiling:
        """The config's, unless sizes are given."""
        if tile is None:
            tile = self.test_cfg["tile"]
            overlap = self.test_cfg.get("overlap") if overlap is None else overlap
        return Tiling(tile, tile // 4 if overlap is None else overlap)

    def extract_feat(self, inputs: Tensor) -> list[Tensor]:
        """One map (b, 2 * d_i, H_i, W_i) per level."""
        features = super().extract_feat(inputs.unflatten(1, (2, -1)).flatten(0, 1))
        return [level.unflatten(0, (-1, 2)).flatten(1, 2) for level in features]

    def encode_decode(self, inputs: Tensor, batch_img_metas: Any = None) -> Tensor:
        """Logits (b, 2, H, W), in one pass."""
        height, width = inputs.shape[2:]
        # Resizing between levels shifts the maps, unless their strides divide the size.
        padding = (0, -width % COARSEST_STRIDE, 0, -height % COARSEST_STRIDE)
        padded = F.pad(inputs, padding, mode="replicate")
        logits = self.decode_head(self.extract_feat(padded))
        logits = F.interpolate(logits, padded.shape[2:], mode="bilinear", align_corners=False)
        return logits[..., :height, :width]

    def inference(self, inputs: Tensor, batch_img_metas: Any = None) -> Tensor:
        """Logits (b, 2, H, W), tile by tile."""
        strips = self.tiling().blend(
            lambda rows, columns: self.encode_decode(inputs[..., rows, columns]), *inputs.shape[2:]
        )
        return torch.cat(list(strips), dim=2)
