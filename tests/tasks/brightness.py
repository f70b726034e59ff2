"""A task from outside the package: tell how bright an image is, which its file's name says."""

from pathlib import Path

import torch
from mmengine.dataset import BaseDataset
from mmengine.model import BaseModel
from mmengine.structures import BaseDataElement

from mmfractal.errors import UserError
from mmfractal.registry import DATASETS, MODELS, TASKS, TRANSFORMS
from mmfractal.tasks import Predictor, Task


@DATASETS.register_module()
class NamedLevels(BaseDataset):
    def load_data_list(self):
        return [{"img_path": str(path)} for path in sorted(Path(self.data_root).glob("*.png"))]


@TRANSFORMS.register_module()
class PackLevel:
    def __call__(self, sample):
        packed = BaseDataElement(metainfo={"img_path": sample["img_path"]})
        return {"inputs": torch.tensor(sample["img"]).permute(2, 0, 1), "data_samples": packed}


@MODELS.register_module()
class LightMeter(BaseModel):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.zeros(()))

    def forward(self, inputs, data_samples, mode):
        levels = self.gain * torch.stack(inputs).float().mean((1, 2, 3))
        if mode == "loss":
            truth = torch.tensor([int(Path(sample.img_path).stem) for sample in data_samples])
            return {"loss": (levels / truth - 1).square().mean()}
        return list(levels)


class LevelPredictor(Predictor):
    def describe(self, result, name):
        return {"level": result.item()}

    def draw(self, image, result):
        return image


@TASKS.register_module()
class Brightness(Task):
    models = ("LightMeter",)
    trusted_types = "LightMeter PackLevel"
    predictor_class = LevelPredictor

    def check_sample(self, dataset, sample):
        if not Path(sample["img_path"]).stem.isdecimal():
            raise UserError(f"{sample['img_path']} is not named after its level.")
        return super().check_sample(dataset, sample)

    def describe(self, record, out):
        return f"{Path(record['image']).name} has level {record['level']:.0f}"
