"""MMPreTrain names a picture after its file alone, so ``cat/1.jpg`` overwrites ``dog/1.jpg``."""

from pathlib import Path
from typing import Any

from mmengine.registry import HOOKS
from mmpretrain.engine import VisualizationHook


@HOOKS.register_module()
class ClassFolderVisualizationHook(VisualizationHook):
    """Draws every sample, into the subfolder of ``out_dir`` that mirrors its own."""

    def __init__(self, out_dir: str, **options: Any) -> None:
        super().__init__(**{**options, "enable": True, "interval": 1})
        self._root = Path(out_dir)

    def after_test_iter(self, runner: Any, batch_idx: int, data_batch: Any, outputs: Any) -> None:
        prefix = getattr(runner.test_dataloader.dataset, "img_prefix", "")
        for image, sample in zip(data_batch["inputs"], outputs, strict=True):
            folder = Path(sample.get("img_path", "")).parent
            inside = prefix and folder.is_relative_to(prefix)
            self.out_dir = str(self._root / (folder.relative_to(prefix) if inside else folder.name))
            self._draw_samples(batch_idx, {"inputs": [image]}, [sample])
