"""The loading step that the runner puts in place of mmcv's."""

from contextlib import suppress
from typing import Any

from mmcv import transforms

from mmfractal.errors import UserError
from mmfractal.io.failures import naming
from mmfractal.io.images import load_image, open_header
from mmfractal.registry import TRANSFORMS
from mmfractal.utils.limits import MAX_ELONGATION
from mmfractal.utils.moved import moved_names

__getattr__ = moved_names(__name__)


@TRANSFORMS.register_module()
class LoadImageFromFile(transforms.LoadImageFromFile):
    """mmcv's, with one message that names an unreadable file. Its defaults mean ``load_image``."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any] | None:
        options = (self.color_type, self.imdecode_backend, self.to_float32, self.ignore_empty)
        if options == ("color", "cv2", False, False) and "://" not in str(results["img_path"]):
            image = load_image(results["img_path"])
            _check_elongation(results["img_path"], *image.shape[:2])
            return (
                results
                | {"img": image}
                | dict.fromkeys(("img_shape", "ori_shape"), image.shape[:2])
            )
        with naming(results["img_path"], "image"):
            if "://" not in str(results["img_path"]):
                with suppress(OSError), open_header(results["img_path"]):
                    pass
            return super().transform(results)


def _check_elongation(path: str, height: int, width: int) -> None:
    if max(height, width) > MAX_ELONGATION * min(height, width):
        raise UserError(
            f"The image {path} is {width}x{height} pixels, over {MAX_ELONGATION:,} times as long "
            f"as it is wide. Cut it into tiles."
        )
