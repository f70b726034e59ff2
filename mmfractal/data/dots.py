"""Two made-up tasks that a model can solve only by carrying information across the image."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from mmengine.dataset import BaseDataset

from mmfractal.errors import UserError
from mmfractal.registry import DATASETS
from mmfractal.utils.limits import check_input_size

#: The classes of each question.
QUESTIONS = {
    "nearest": ("dot 1", "dot 2", "dot 3", "dot 4"),
    "direction": ("up left", "up right", "down left", "down right"),
}
_PALETTE = [(214, 39, 40), (44, 160, 44), (31, 119, 180), (240, 200, 30)]
_BANDS, _RADIUS, _CELL = 4, 0.05, 4

Size = int | Sequence[int]


def draw_dots(
    question: str, size: tuple[int, int], seed: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """A float32 (H, W, 4) image with a band for each dot, and each cell's uint8 answer.

    A cell is 4x4 pixels, as a token of the backbone's first stage is. A seed gives the same layout
    at every size. The radius is 5% of the shorter side.
    """
    places = np.random.default_rng(seed).uniform(_RADIUS, 1 - _RADIUS, (2, _BANDS))
    down, across = _offsets(places, size, 1)
    image = (down**2 + across**2 < (_RADIUS * min(size)) ** 2).astype(np.float32)
    down, across = _offsets(places, size, _CELL)
    if question == "nearest":
        return image, (down**2 + across**2).argmin(2).astype(np.uint8)
    image[..., 1:] = 0
    return image, (2 * (down > 0) + (across > 0))[..., 0].astype(np.uint8)


def _offsets(places: np.ndarray, size: tuple[int, int], step: int) -> tuple[np.ndarray, np.ndarray]:
    """(h, 1, dots) and (1, w, dots): from the middle of each square of ``step`` pixels to a dot."""
    down, across = (
        (place * side - np.arange(0, side, step)[:, None] - step / 2).astype(np.float32)
        for side, place in zip(size, places, strict=True)
    )
    return down[:, None], across[None]


@DATASETS.register_module()
class Dots(BaseDataset):
    """Images of dots, drawn as they are asked for, for MMSegmentation.

    Args:
        question: each cell names the ``nearest`` of four dots, or the ``direction`` of one dot.
        length: the number of images.
        seed: data sets of different seeds share no image.
        size: a side, or (height, width).
        other_sizes, batch_size: for multi-scale training. Each ``batch_size`` consecutive images
            take the next size, so the sampler must not shuffle.
    """

    def __init__(
        self,
        question: str,
        length: int,
        seed: int = 0,
        size: Size = 64,
        other_sizes: Sequence[Size] = (),
        batch_size: int = 1,
        **options: Any,
    ) -> None:
        if question not in QUESTIONS:
            raise UserError(f"Dots has the questions {' and '.join(QUESTIONS)}, not {question!r}.")
        self._sizes = [(s, s) if isinstance(s, int) else (s[0], s[1]) for s in (size, *other_sizes)]
        for height, width in self._sizes:
            check_input_size(height, width)
        self._question, self._length, self._seed = question, length, seed
        self._batch_size = batch_size
        metainfo = {"classes": QUESTIONS[question], "palette": _PALETTE}
        super().__init__(**{"metainfo": metainfo, **options})

    def load_data_list(self) -> list[dict[str, Any]]:
        return [{"number": number} for number in range(self._length)]

    def read_sample(self, info: Mapping[str, Any]) -> tuple[list[np.ndarray], np.ndarray]:
        size = self._sizes[info["number"] // self._batch_size % len(self._sizes)]
        image, answer = draw_dots(self._question, size, (self._seed, info["number"]))
        return [image], answer

    def prepare_data(self, index: int) -> Any:
        info = self.get_data_info(index)
        [image], answer = self.read_sample(info)
        info |= {"img": image, "gt_seg_map": answer, "seg_fields": ["gt_seg_map"]}
        return self.pipeline(info | dict.fromkeys(("img_shape", "ori_shape"), answer.shape))
