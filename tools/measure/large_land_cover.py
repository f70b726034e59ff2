"""Measures the peak memory of `mmfractal predict` on a made-up 13-band scene.

Run it as `python -m tools.measure.large_land_cover OUT 10000`. Further flags go to `predict`.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import rasterio

from tests.change.geotiff import UTM

BANDS, CLASSES, BLANK = 13, 10, 300
PIPELINE = [
    {"type": "LoadImageFromFile", "color_type": "unchanged", "imdecode_backend": "tifffile"},
    {"type": "PackSegInputs"},
]


def write_checkpoint(path):
    """The recipe `segment` for 13 bands, untrained: weights do not change what memory it needs."""
    from mmengine.registry import MODELS

    from mmfractal.apis import load_config
    from mmfractal.checkpoints import write_checkpoint
    from mmfractal.registry import TASKS

    config = load_config(
        "segment", options={"recipe.class_count": CLASSES, "model.backbone.init_cfg": None}
    )
    TASKS.of_config(config).complete(config, with_data=False)
    config.model.backbone.in_channels = BANDS
    config.model.data_preprocessor.update(mean=[1500.0] * BANDS, std=[600.0] * BANDS)
    weights = MODELS.build({"_scope_": "mmseg", **config.model}).state_dict()
    stored = {"model": config.model.to_dict(), "test_pipeline": PIPELINE, "default_scope": "mmseg"}
    write_checkpoint({"config": stored, "state_dict": weights, "meta": {}}, path)


def write_scene(path, side):
    """Fields of 100 pixels a side, and a corner without data."""
    random, profile = np.random.default_rng(0), {"nodata": 0, "tiled": True, "compress": "deflate"}
    with rasterio.open(
        path, "w", "GTiff", side, side, BANDS, dtype="uint16", **profile, **UTM
    ) as file:
        for top in range(0, side, 512):
            fields = random.integers(500, 2500, (BANDS, 6, -(-side // 100)), np.uint16)
            strip = fields.repeat(100, 1).repeat(100, 2)[:, : min(512, side - top), :side]
            strip[:, : max(BLANK - top, 0), :BLANK] = 0
            file.write(strip, window=((top, top + strip.shape[1]), (0, side)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("side", type=int)
    parser.add_argument("--checkpoint", help="of a 13-band model (default: an untrained one)")
    args, flags = parser.parse_known_args()
    args.out.mkdir(parents=True, exist_ok=True)
    scene, checkpoint = args.out / "scene.tif", args.checkpoint or args.out / "model.pth"
    jobs = [(write_scene, (scene, args.side))] + [(write_checkpoint, (checkpoint,))] * (
        not args.checkpoint
    )
    for job, arguments in jobs:  # elsewhere, since a child's peak memory starts from its parent's
        writer = multiprocessing.Process(target=job, args=arguments)
        writer.start()
        writer.join()
        assert writer.exitcode == 0
    command = [sys.executable, "-m", "mmfractal", "predict", checkpoint, scene, "--out", args.out]
    _, status, usage = os.wait4(subprocess.Popen([*command, *flags]).pid, 0)
    assert status == 0
    (record,) = json.loads((args.out / "predictions.json").read_text())
    assert record["no_data_pixels"] == BLANK**2
    assert sum(area["pixels"] for area in record["areas"]) == args.side**2 - BLANK**2
    seconds, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9
    print(json.dumps({"side": args.side, "CPU s": round(seconds), "peak GB": round(peak, 2)}))


if __name__ == "__main__":
    main()
