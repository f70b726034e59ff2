"""MMPreTrain's and timm's models as a ``Classifier``."""

from typing import Any

import torch
from torch import Tensor

from mmfractal.checkpoints.timm_hub import load_timm_model
from mmfractal.checkpoints.toolbox_tables import imagenet_meta
from mmfractal.tasks.classifier import Classifier
from mmfractal.utils.devices import usable_device
from mmfractal.utils.imagenet import STANDARD_PIPELINE


class ToolboxClassifier(Classifier):
    def __init__(self, name: str, model: Any) -> None:
        self.name, self.toolbox = name, model
        self.model, self.class_count = self.toolbox, self.toolbox.head.num_classes
        data = self.toolbox.cfg.get("test_data", {})
        self.own_data, self.trained_on = data.get("data_root"), model.trained_on
        self.own_layout = {k: data[k] for k in ("layout", "columns", "image_folder") if k in data}
        self.splits_train = bool(data.get("splits_train"))
        known = self.toolbox.dataset_meta
        self.meta = {key: known[key] for key in ("classes", "folders") if known.get(key)}
        self.meta = self.meta or imagenet_meta(self.class_count)
        self.steps = [{**step} for step in self.toolbox.cfg.test_pipeline or STANDARD_PIPELINE]

    def logits(self, images: Tensor) -> Tensor:
        return self.toolbox(self.toolbox.data_preprocessor({"inputs": images})["inputs"])


class HubClassifier(Classifier):
    def __init__(self, name: str, device: str | torch.device) -> None:
        self.device, model = usable_device(device), load_timm_model(name)
        self.name, self.model, self.steps = name, model.to(self.device).eval(), STANDARD_PIPELINE
        self.class_count, self.meta = model.num_classes, imagenet_meta(model.num_classes)
        statistics = [model.pretrained_cfg[key] for key in ("mean", "std")]
        self.mean, self.std = 255 * torch.tensor(statistics, device=self.device)[..., None, None]

    def logits(self, images: Tensor) -> Tensor:
        return self.model((images.to(self.device).flip(1) - self.mean) / self.std)
