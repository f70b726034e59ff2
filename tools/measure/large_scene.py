"""Measures `mmfractal predict` on a large GeoTIFF mosaic of three LEVIR-CD scenes.

Run it as `python -m tools.measure.large_scene`. It takes minutes, so it is not among the tests.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image

from tests.change.geotiff import UTM, save_geotiff

SCENES = ("test_10", "test_11", "test_12")
BLANK = 300  # the side of a corner without data


def mosaic(root, part, width, height):
    scenes = [np.asarray(Image.open(root / "test" / part / f"{name}.png")) for name in SCENES]
    rows = (
        np.hstack([scenes[(row + column) % 3] for column in range(-(-width // 1024))])
        for row in range(-(-height // 1024))
    )
    return np.vstack(list(rows))[:height, :width]


def write_dates(root, folder, width, height):
    for part in "AB":
        image = mosaic(root, part, width, height).clip(min=1)
        image[:BLANK, :BLANK] = 0
        save_geotiff(image, folder / f"{part}.tif", nodata=0, tiled=True)


def edge_ratio(mask, tile, overlap):
    """How much more often the mask changes across tiles' edges than 8 pixels from them."""
    on_edges = beside = 0
    for lines in (mask, mask.T):
        starts = np.arange(0, len(lines) - tile - 8, tile - overlap)
        edges = np.union1d(starts[1:], starts + tile)
        edges = edges[edges % 1024 != 0]  # the mosaic's own joints
        on_edges += (lines[edges] != lines[edges - 1]).sum()
        beside += sum((lines[edges + d] != lines[edges + d - 1]).sum() for d in (-8, 8)) / 2
    return on_edges / beside


def measure(checkpoint, root, folder, width, height, tile, overlap):
    # In another process, since a child's peak memory starts from its parent's.
    writer = multiprocessing.Process(target=write_dates, args=(root, folder, width, height))
    writer.start()
    writer.join()
    command = [sys.executable, "-m", "mmfractal", "predict", checkpoint, folder / "A.tif"]
    command += [folder / "B.tif", "--out", folder, "--geojson", f"--tile={tile}"]
    started = time.monotonic()
    _, status, usage = os.wait4(subprocess.Popen([*command, f"--overlap={overlap}"]).pid, 0)
    assert status == 0
    return {
        "wall s": round(time.monotonic() - started),
        "CPU s": round(usage.ru_utime + usage.ru_stime),
        "peak GB": round(usage.ru_maxrss * 1024 / 1e9, 2),
    }


def inspect(root, folder, width, height, tile, overlap):
    with rasterio.open(folder / "change_masks/B.tif") as file:
        assert (file.crs, file.transform) == (UTM["crs"], UTM["transform"])
        mask = file.read(1)
    # A block that was never written reads as no data.
    assert (mask[:BLANK, :BLANK] == file.nodata).all()
    assert (mask == 0).sum() + (mask == 255).sum() == width * height - BLANK**2
    changed, truth = mask == 255, (mosaic(root, "label", width, height) > 0) & (mask != file.nodata)
    return {
        "F1": round(200 * (changed & truth).sum() / (changed.sum() + truth.sum()), 1),
        "edge ratio": round(edge_ratio(changed, tile, overlap), 2),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("levir_cd", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("size", help="WIDTHxHEIGHT")
    parser.add_argument("--tile", type=int, default=256)
    parser.add_argument("--overlap", type=int, default=64)
    args = parser.parse_args()
    scene = (args.levir_cd, args.out, *map(int, args.size.split("x")), args.tile, args.overlap)
    print(json.dumps({"size": args.size} | measure(args.checkpoint, *scene) | inspect(*scene)))


if __name__ == "__main__":
    main()
