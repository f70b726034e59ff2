"""Moves a pair's later date to the next UTM zone, and compares `predict` with rasterio's warp.

Run it as `python -m tools.measure.other_zone CHECKPOINT BEFORE.png AFTER.png OUT`.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image
from rasterio import warp
from rasterio.transform import array_bounds

from mmfractal.apis import load_model, predict_pairs
from tests.change.geotiff import from_origin, save_geotiff
from tests.scenes.files import read_back, warped

# In Texas, as LEVIR-CD is, near the border of zones 14 and 15.
HOME = {"crs": "EPSG:32614", "transform": from_origin(785_000, 3_350_000, 0.5, 0.5)}
NEXT_ZONE, PIXEL = "EPSG:32615", 0.6


def _save(values, path, **place):
    """8 bits, with 0 for NaN."""
    return save_geotiff(np.nan_to_num(values.clip(1).round()).astype("u1"), path, nodata=0, **place)


def compare(model, before, after, folder):
    """Of two uint8 RGB dates. Returns some figures, and the mask of the moved pair."""
    size = before.shape[:2]
    earlier = _save(before, folder / "before.tif", **HOME)
    later = _save(after, folder / "after.tif", **HOME)
    bounds = array_bounds(*size, HOME["transform"])
    west, south, east, north = warp.transform_bounds(HOME["crs"], NEXT_ZONE, *bounds)
    grid = from_origin(west + (east - west) / 8, north - (north - south) / 10, PIXEL, PIXEL)
    shape = round((north - south) / PIXEL), round((east - west) / PIXEL)
    moved = warped(later, NEXT_ZONE, grid, shape)
    moved = _save(moved, folder / "moved.tif", crs=NEXT_ZONE, transform=grid)
    back = _save(warped(moved, HOME["crs"], HOME["transform"], size), folder / "back.tif", **HOME)
    masks = []
    for date in (moved, back, later):
        (record,) = predict_pairs(model, earlier, date, folder / "results")
        mask, profile = read_back(folder / "results" / record["mask"])
        assert (profile["crs"], profile["transform"]) == (HOME["crs"], HOME["transform"])
        masks.append(mask[..., 0])
    ours, theirs, unmoved = (mask == 255 for mask in masks)
    unmoved &= masks[0] != 127
    return {
        "changed pixels": int(ours.sum()),
        "IoU with the pair warped back": (ours & theirs).sum() / (ours | theirs).sum(),
        "IoU with the unmoved pair": (ours & unmoved).sum() / (ours | unmoved).sum(),
        "no data": (masks[0] == 127).mean(),
        "no data differs": ((masks[0] == 127) != (masks[1] == 127)).mean(),
    }, masks[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("checkpoint", "before", "after", "out"):
        parser.add_argument(name)
    args = parser.parse_args()
    dates = (np.asarray(Image.open(path).convert("RGB")) for path in (args.before, args.after))
    figures, _ = compare(load_model(args.checkpoint), *dates, Path(args.out))
    print(json.dumps(figures))
    assert figures["IoU with the pair warped back"] >= 0.9


if __name__ == "__main__":
    main()
