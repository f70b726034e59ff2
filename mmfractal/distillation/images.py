"""A folder of unlabelled images, as the views that the teacher and the student get."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch.utils.data import Dataset
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms import functional as transforms

from mmfractal.errors import UserError
from mmfractal.io.folders import existing_folder, find_images
from mmfractal.io.images import load_image
from mmfractal.registry import DATASETS

FEWEST_IMAGES = 100
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.03, 1000
_FEWEST_HELD_OUT = 16
_CENTRE = 224 / 256


@DATASETS.register_module()
class UnlabelledImages(Dataset):
    """Each sample is one square crop as uint8 RGB (3, side, side), at two sizes.

    Args:
        split: ``train`` gives a random crop at a random one of ``sizes``. ``val`` gives the
            centre of each held-out image at each of them.
        teacher_size: the side of the teacher's view.
        sizes: the sides of the student's. One that is repeated is drawn more often.
        smallest_crop: as a share of the image's area.
        work_dir: where the run writes its plots, which are no data even under ``data_root``.
        image_range: the values of black and white, in files of over 8 bits.
    """

    def __init__(
        self,
        data_root: str,
        split: str,
        teacher_size: int,
        sizes: Sequence[int] = (),
        smallest_crop: float = 0.15,
        work_dir: str = "work_dirs",
        image_range: Sequence[float] | None = None,
    ) -> None:
        self.metainfo: dict[str, Any] = {}  # the runner asks for it
        self.files = split_images(data_root, work_dir)[split]
        self.is_training, self.smallest_crop = split == "train", smallest_crop
        self.image_range = image_range
        self.teacher_size, self.sizes = teacher_size, tuple(sizes) or (teacher_size,)

    def __len__(self) -> int:
        return len(self.files) * (1 if self.is_training else len(self.sizes))

    def __getitem__(self, index: int) -> dict[str, Any]:
        repeat, index = divmod(index, len(self.files))
        image = Image.fromarray(load_image(self.files[index], self.image_range)[..., ::-1])
        if self.is_training:
            box = RandomResizedCrop.get_params(image, [self.smallest_crop, 1], [3 / 4, 4 / 3])
            image = transforms.crop(image, *box)
            image = transforms.hflip(image) if torch.rand(()) < 0.5 else image
            size = self.sizes[torch.randint(len(self.sizes), ())]
        else:
            image = transforms.center_crop(image, max(round(_CENTRE * min(image.size)), 1))
            size = self.sizes[repeat]
        return {
            view: transforms.pil_to_tensor(image.resize((side, side), Image.Resampling.BICUBIC))
            for view, side in (("teacher", self.teacher_size), ("student", size))
        }


def split_images(root: str, work_dir: str) -> dict[str, list[str]]:
    """The ``train`` and ``val`` files, each in an order that mixes the subfolders."""
    folder, own = existing_folder(root).resolve(), Path(work_dir).resolve()
    names = (p.relative_to(folder) for p in find_images(folder) if not p.is_relative_to(own))
    files = [
        os.fspath(folder / name)
        for name in sorted(names, key=lambda name: hashlib.sha256(bytes(name)).digest())
    ]
    if len(files) < FEWEST_IMAGES:
        raise UserError(
            f"{root} holds {len(files)} images, and distilling needs at least {FEWEST_IMAGES}. "
            f"Thousands of varied ones give a much better student."
        )
    held = min(max(round(_HELD_OUT_SHARE * len(files)), _FEWEST_HELD_OUT), _MOST_HELD_OUT)
    return {"val": files[:held], "train": files[held:]}
