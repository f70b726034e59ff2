"""Measures training on one large made-up scene: its peak memory, and its speed against tiles.

Run it as `python -m tools.measure.large_training change OUT 20000`, or with `land-cover`. It takes
minutes and gigabytes of disk, so it is not among the tests.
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
from rasterio.windows import Window

from tests.change.geotiff import UTM, save_geotiff
from tests.scene_training.sites import box, save_polygons

PATCH, TILE, MOST_TILES = 1024, 256, 1000
#: In every patch: top, bottom, left, right. Change covers 2% of the ground.
CHANGES = [
    (top, top + 50, left, left + 60)
    for top, left in np.mgrid[90:900:300, 90:900:300].T.reshape(-1, 2)[:7]
]
COVERS = {"crop": (0, 500, 0, 1024), "forest": (520, 1024, 0, 700), "water": (700, 760, 800, 900)}
LOG_EVERY = 10


def patch(bands, boxes, seed):
    """Noise in which the n-th of ``boxes`` is brighter in every third band from the n-th."""
    values = np.random.default_rng(seed).integers(900, 1100, (bands, PATCH, PATCH), np.uint16)
    for number, (top, bottom, left, right) in enumerate(boxes):
        values[number % 3 :: 3, top:bottom, left:right] += 800
    return values


def corners(side, step):
    return [(row, column) for row in range(0, side, step) for column in range(0, side, step)]


def write_scene(path, values, side, compress):
    path.parent.mkdir(parents=True, exist_ok=True)
    profile = {
        "dtype": "uint16",
        "tiled": True,
        "compress": compress,
        "zlevel": 1,
        "bigtiff": "yes",
    }
    with rasterio.open(path, "w", "GTiff", side, side, len(values), **UTM, **profile) as file:
        for row, column in corners(side, PATCH):
            part = values[:, : side - row, : side - column]
            file.write(part, window=Window(column, row, part.shape[2], part.shape[1]))


def everywhere(boxes, side):
    return [
        box(row + top, row + bottom, column + left, column + right)
        for row, column in corners(side, PATCH)
        for top, bottom, left, right in boxes
    ]


def write_change(out, side, compress):
    dates = {"before": patch(4, [], 0), "after": patch(4, CHANGES, 1)}
    for name, values in dates.items():
        write_scene(out / f"scene/{name}.tif", values, side, compress)
    save_polygons(out / "scene/changes.geojson", everywhere(CHANGES, side))
    mask = (dates["after"].max(0, keepdims=True) > 1500).astype(np.uint8)
    for number, (row, column) in enumerate(corners(side, TILE)[:MOST_TILES]):
        for name, values in (dates | {"masks": mask}).items():
            tile = values[:, row % PATCH :, column % PATCH :][:, :TILE, :TILE]
            path = out / f"tiles/{name}/{number}.tif"
            save_geotiff(np.moveaxis(tile, 0, 2), path, compress=compress)


def write_land_cover(out, side, compress):
    write_scene(out / "scene/scene.tif", patch(13, COVERS.values(), 0), side, compress)
    polygons = everywhere(COVERS.values(), side)
    classes = list(COVERS) * (len(polygons) // len(COVERS))
    save_polygons(out / "scene/cover.gpkg", polygons, **{"class": classes})


def measure(*arguments):
    started = time.monotonic()
    command = [sys.executable, "-m", "mmfractal", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=sys.stderr).pid, 0)
    assert status == 0
    return {
        "wall s": round(time.monotonic() - started),
        "peak GB": round(usage.ru_maxrss * 1024 / 1e9, 2),
    }


def train(recipe, data, steps):
    """With one validation, on at most 8 samples. The first steps do not count for the time."""
    work = data.with_name(f"{data.name}_run_{time.time_ns()}")
    options = [f"recipe.steps={steps}", "recipe.validations=1", "recipe.workers=0"]
    options += [f"default_hooks.logger.interval={LOG_EVERY}", "val_dataloader.dataset.indices=8"]
    options += ["model.backbone.init_cfg=None"]
    found = measure(
        "train", recipe, "--data-root", data, "--work-dir", work, "--cfg-options", *options
    )
    lines = next(work.glob("*/vis_data/scalars.json")).read_text().splitlines()
    logged = [entry for entry in map(json.loads, lines) if "loss" in entry][1:]
    for name, key in (("step s", "time"), ("loading s", "data_time")):
        found[name] = round(float(np.median([entry[key] for entry in logged])), 4)
    return work, found


def change(out, steps):
    (_, scene), (_, tiles) = (train("change", out / kind, steps) for kind in ("scene", "tiles"))
    ratio = round(tiles["step s"] / scene["step s"], 2)
    # Tiles that fit in memory are soon all cached, and then cost next to nothing.
    bound = round(1 - scene["loading s"] / scene["step s"], 2)
    ratios = {"speed against tiles": ratio, "speed against no loading": bound}
    return {"scene": scene, "tiles": tiles} | ratios


def land_cover(out, steps):
    work, training = train("segment", out / "scene", steps)
    prediction = measure("predict", work, out / "scene/scene.tif", "--out", work / "predicted")
    with rasterio.open(work / "predicted/class_maps/scene.tif") as file:
        assert file.transform == UTM["transform"]
        classes = file.read(1, window=Window(0, 0, PATCH, PATCH))
    hits = [(classes[t:b, x:r] == n).mean() for n, (t, b, x, r) in enumerate(COVERS.values())]
    return {"train": training, "predict": prediction, "recall": np.round(hits, 2).tolist()}


def main():
    jobs = {"change": (write_change, change), "land-cover": (write_land_cover, land_cover)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("out", type=Path)
    parser.add_argument("side", type=int, help=f"of the scene, at least {PATCH}")
    parser.add_argument("--steps", type=int, default=100, help=f"at least {2 * LOG_EVERY}")
    parser.add_argument("--compress", default="none", help="GDAL's name, such as deflate")
    args = parser.parse_args()
    write, run = jobs[args.job]
    # In another process, since a child's peak memory starts from its parent's.
    writer = multiprocessing.Process(target=write, args=(args.out, args.side, args.compress))
    writer.start()
    writer.join()
    assert writer.exitcode == 0
    print(json.dumps({"side": args.side, "compress": args.compress} | run(args.out, args.steps)))


if __name__ == "__main__":
    main()
