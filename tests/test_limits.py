"""Small files that claim to be huge, under a cap on memory."""

import resource
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import rasterio
import torch
from PIL import Image

from mmfractal.errors import UserError
from mmfractal.io.binary_masks import load_binary_mask
from mmfractal.io.class_maps import read_stored_mask
from mmfractal.io.images import image_size, load_image
from mmfractal.nn import FractalMamba, Vim

from .change.geotiff import UTM
from .commands import refusal
from .synthetic import noise, save


@pytest.fixture
def capped():
    """Half a gigabyte more than the process has now."""
    if not (status := Path("/proc/self/statm")).exists():
        pytest.skip("needs Linux")
    before = resource.getrlimit(resource.RLIMIT_AS)
    size = int(status.read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + 2**29, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


def claiming(path, side):
    content = bytearray(save(noise(8, 8), path).read_bytes())
    if path.suffix == ".png":
        content[16:24] = struct.pack(">II", side, side)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    else:
        frame = content.index(b"\xff\xc0")
        content[frame + 5 : frame + 9] = struct.pack(">HH", side, side)
    path.write_bytes(content)
    return path


def sparse_tiff(path, side, count=3, dtype="uint8"):
    blocks = {"tiled": True, "blockxsize": 4096, "blockysize": 4096, "sparse_ok": True}
    rasterio.open(path, "w", "GTiff", side, side, count, dtype=dtype, **blocks, **UTM).close()
    return path


@pytest.mark.parametrize("read", [load_image, load_binary_mask, read_stored_mask, image_size])
@pytest.mark.parametrize("side", [16_000, 60_000])
@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_a_huge_header_is_refused_with_a_pointer_to_tiles(tmp_path, capped, read, side, suffix):
    path = (sparse_tiff if suffix == "tif" else claiming)(tmp_path / f"a.{suffix}", side)
    with pytest.raises(UserError, match=r"at most 250,000,000 .* tiles"):
        read(path)


def test_so_is_a_tiff_that_only_opencv_knows(tmp_path, capped):
    with pytest.raises(UserError, match=r"20000x20000 .* tiles"):
        load_image(sparse_tiff(tmp_path / "a.tif", 20_000, dtype="float64"))


def test_the_largest_phone_photos_pass(tmp_path):
    assert image_size(claiming(tmp_path / "a.jpg", 14_200)) == (14_200, 14_200)


@pytest.mark.parametrize("build", [lambda: FractalMamba("nano"), lambda: Vim(8, 1)])
def test_a_backbone_refuses_a_huge_input_before_it_allocates(capped, build):
    with pytest.raises(UserError, match="in tiles"):
        build()(torch.zeros(()).expand(1, 3, 12_000, 12_000))


def test_commands_refuse_a_strip_and_a_boundless_scene(
    classifier, change_checkpoint, tmp_path, capsys, capped
):
    Image.fromarray(np.zeros((1, 60_000), np.uint8)).save(strip := tmp_path / "strip.png")
    out = ("--out", tmp_path / "out")
    assert "as long as" in refusal(capsys, "predict", classifier.checkpoint, strip, *out)
    scene = sparse_tiff(tmp_path / "scene.tif", 10**6)
    assert "262,144 a side" in refusal(capsys, "predict", change_checkpoint, scene, scene, *out)
