"""The steps that stand in for mmcv's own."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from mmcv import transforms

from mmfractal.errors import UserError
from mmfractal.io.depth import checked_range
from mmfractal.io.failures import read_errors
from mmfractal.io.images import load_image, open_header
from mmfractal.registry import TRANSFORMS
from mmfractal.utils.limits import MAX_ELONGATION


@TRANSFORMS.register_module()
class LoadImageFromFile(transforms.LoadImageFromFile):
    """mmcv's, with one message that names an unreadable file. Its defaults mean ``load_image``.

    Args:
        image_range: as in ``load_image``. The config's entry of that name sets it in every step.
    """

    def __init__(
        self,
        to_float32: bool = False,
        color_type: str = "color",
        imdecode_backend: str = "cv2",
        file_client_args: dict[str, Any] | None = None,
        ignore_empty: bool = False,
        *,
        backend_args: dict[str, Any] | None = None,
        image_range: Sequence[float] | None = None,
    ) -> None:
        options = to_float32, color_type, imdecode_backend, file_client_args, ignore_empty
        super().__init__(*options, backend_args=backend_args)
        self.image_range = checked_range(image_range)

    def transform(self, results: dict[str, Any]) -> dict[str, Any] | None:
        options = (self.color_type, self.imdecode_backend, self.ignore_empty)
        if options == ("color", "cv2", False) and "://" not in str(results["img_path"]):
            image = load_image(results["img_path"], self.image_range)
            _check_elongation(results["img_path"], *image.shape[:2])
            return (
                results
                | {"img": image.astype("float32") if self.to_float32 else image}
                | dict.fromkeys(("img_shape", "ori_shape"), image.shape[:2])
            )
        if self.image_range:
            raise UserError(
                "image_range needs local files, and LoadImageFromFile's default color_type, "
                "imdecode_backend and ignore_empty."
            )
        with read_errors(results["img_path"], "image"):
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


@TRANSFORMS.register_module()
class RandomScale(transforms.RandomChoice):
    """mmcv's ``RandomChoice`` among ways to resize, in the place of a ``Resize``.

    A config that gives this step a ``scale`` gets that ``Resize`` back, with its other options.
    """

    def __init__(self, transforms: Sequence[Any], **resize: Any) -> None:
        # ``Resize`` takes only tuples, and ``--cfg-options`` parses ``1333,800`` as a list.
        resize = {
            k: tuple(value) if isinstance(value, list) else value for k, value in resize.items()
        }
        fixed = [[{"type": "Resize", "keep_ratio": True, **resize}]]
        super().__init__(fixed if resize.keys() & {"scale", "scale_factor"} else transforms)
