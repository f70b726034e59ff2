"""The largest inputs. A larger one is refused from its header or shape, before it takes memory."""

from mmfractal.errors import UserError

#: Of an image or mask that is decoded whole. The largest phone photos have 200 million.
MAX_DECODED_PIXELS = 250_000_000
#: Of one image in one pass through a backbone, for which Tiny needs about 17 GB.
MAX_INPUT_PIXELS = 2**27
#: Of an image to detect or segment in. Masks and class maps come at its own size.
MAX_DENSE_PIXELS = 64_000_000
#: Pixels times bands of one date. A labelled pair is held whole, as floats.
MAX_LABELLED_VALUES = 250_000_000
#: Of a scene, which is read by window. One row of tiles is held at a time.
MAX_SCENE_SIDE = 2**18
#: Long side over short. Resizing by the short side would make a longer strip huge.
MAX_ELONGATION = 4000

TILING = "Cut it into tiles, or, to segment it or detect change, predict on it as a GeoTIFF."


def check_decodable(name: object, width: int, height: int) -> None:
    if width * height > MAX_DECODED_PIXELS:
        raise UserError(
            f"{name} is {width}x{height} pixels, and at most {MAX_DECODED_PIXELS:,} are decoded "
            f"at once. {TILING}"
        )


def check_scene_size(name: object, width: int, height: int) -> None:
    if max(width, height) > MAX_SCENE_SIDE:
        raise UserError(
            f"{name} is {width}x{height} pixels, and a scene has at most {MAX_SCENE_SIDE:,} a "
            f"side. Cut it into tiles."
        )


def check_input_size(height: int, width: int) -> None:
    if height * width > MAX_INPUT_PIXELS:
        raise UserError(
            f"The input is {width}x{height} pixels, and the backbone takes at most "
            f"{MAX_INPUT_PIXELS:,} at once. Run it in tiles: MMSegmentation has "
            f"test_cfg=dict(mode='slide', crop_size=(512, 512), stride=(341, 341)), and "
            f"`mmfractal predict` tiles pairs by itself."
        )
