"""Made-up scenes, and labels saved as GIS programs save them."""

import json

import numpy as np
import pyogrio
import shapely
from rasterio.features import shapes
from rasterio.warp import transform_geom
from scipy import ndimage
from shapely.geometry import shape

from mmfractal.io.class_maps import IGNORED
from mmfractal.registry import DATASETS
from tests.change.geotiff import UTM, from_origin, save_geotiff

LON_LAT = "EPSG:4326"


def box(top, bottom, left, right):
    """Those pixels of a scene at ``UTM``, in its coordinates."""
    return shapely.box(*(UTM["transform"] * (left, bottom)), *(UTM["transform"] * (right, top)))


def outlines(mask):
    return [shape(found) for found, _ in shapes(mask, mask > 0, transform=UTM["transform"])]


def save_polygons(path, polygons, crs=LON_LAT, layer=None, **columns):
    """``polygons`` are in ``UTM``'s coordinates, which they keep if ``crs`` is None."""
    path.parent.mkdir(parents=True, exist_ok=True)
    moved = [shape(transform_geom(UTM["crs"], crs, p)) if crs and p else p for p in polygons]
    pyogrio.raw.write(
        str(path),
        shapely.to_wkb(np.array(moved, object)),
        [
            np.array(column, object if isinstance(column[0], str) else None)
            for column in columns.values()
        ],
        list(columns),
        crs=crs,
        layer=layer,
        driver="GeoJSON" if path.suffix == ".json" else None,
        geometry_type="Unknown",
    )
    return path


def save_geojson(path, *geometries, **members):
    features = [{"type": "Feature", "properties": {}, "geometry": each} for each in geometries]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features, **members}))
    return path


def noise(height, width, bands=4, seed=0):
    return np.random.default_rng(seed).integers(500, 1500, (height, width, bands), dtype=np.uint16)


def write_pair(root, mask, name="site", bands=4):
    before = noise(*mask.shape, bands)
    save_geotiff(before, root / f"before/{name}.tif")
    save_geotiff(before + (mask[..., None] > 0) * np.uint16(1200), root / f"after/{name}.tif")
    return root


def place_of(letter):
    return {"transform": from_origin(620_000 + 100 * ord(letter), 3_350_000, 0.5, 0.5)}


def write_places(root, letters):
    """A pair and its mask for each, at a place of its own."""
    parts = {"before": noise(64, 64), "after": noise(64, 64, seed=1), "masks": blobs(64, 64)}
    for letter in letters:
        for folder, values in parts.items():
            save_geotiff(values, root / f"{folder}/{letter}.tif", **place_of(letter))
    return root


def blobs(height=160, width=200):
    """A ring, a disc, a slanted strip, and a square in a corner."""
    rows, columns = np.mgrid[:height, :width]
    ring, disc = np.hypot(rows - 40, columns - 50), np.hypot(rows - 120, columns - 150)
    strip = (abs(rows - columns // 2 - 80) < 6) & (columns < 100)
    corner = (rows < 20) & (columns >= width - 20)
    return (((ring > 10) & (ring < 25)) | (disc < 20) | strip | corner).astype(np.uint8)


def build(root, kind="ChangeScenes", **options):
    options = {"hold_out": 0, "pipeline": [{"type": "mmfractal.LoadWindow"}]} | options
    return DATASETS.build({"type": f"mmfractal.{kind}", "data_root": str(root), **options})


def assert_all_but_a_margin(trained, held):
    """Of bool (H, W): training has just the pixels that are over 32 from any held-out one."""
    assert held.any()
    assert np.array_equal(trained, ~ndimage.maximum_filter(held, 65))


def labels_of(dataset):
    """The labels of a data set of one scene, put together from its windows."""
    census = dataset.parts[0].stats
    whole = np.full((census.height, census.width), IGNORED, np.uint8)
    for index in range(len(dataset)):
        top, left, height, width = (sample := dataset[index])["window"]
        place = whole[top : top + height, left : left + width]
        assert (place == IGNORED).all()
        place[...] = sample["gt_seg_map"]
    return whole
