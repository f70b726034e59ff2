"""GeoJSON where longitudes wrap round. The oracle is where each pixel's centre lies."""

import json

import numpy as np
import pytest
import rasterio
import shapely
from rasterio import warp

from mmfractal.tasks.scenes.regions import write_labelled_regions

from .geotiff import from_origin, save_geotiff

MERCATOR_EDGE = 20_037_508.342789244
# CRS, west, north and pixel size of a 12 x 12 grid, and the number of parts of its frame.
PLACES = {
    "UTM across 180": ("EPSG:32760", 814_000, 8_120_000, 1000, 2),
    "Web Mercator across 180": ("EPSG:3857", MERCATOR_EDGE - 550, 1000, 100, 2),
    "Web Mercator from 180": ("EPSG:3857", MERCATOR_EDGE, 1000, 100, 1),
    "Pacific Mercator, 290 degrees wide": ("EPSG:3832", -16.2e6, 16.2e6, 2.7e6, 2),
    "Ross Sea": ("EPSG:3031", -5500, -1_100_000, 1000, 2),
    "round the North Pole": ("EPSG:3413", -6000, 6000, 1000, 1),
    "over the South Pole": ("EPSG:3031", -2000, 2000, 1000, 1),
    "longitude 200": ("EPSG:4326", 200, 10, 0.01, 1),
    "degrees across 180": ("EPSG:4326", 179.945, 10, 0.01, 2),
    "degrees across -180": ("EPSG:4326", -180.06, 10, 0.01, 2),
    "degrees across 360": ("EPSG:4326", 359.94, 10, 0.01, 1),
    "degrees up to 180": ("EPSG:4326", 177, 10, 0.25, 1),
    "another datum across 180": ("EPSG:4272", 179.945, -40, 0.01, 2),
}


def geometries(mask, crs, grid, folder):
    with rasterio.open(save_geotiff(mask, folder / "m.tif", crs=crs, transform=grid)) as file:
        place = {"crs": file.crs, "transform": grid}
        write_labelled_regions(rasterio.band(file, 1), {255: {}}, place, folder / "r.json")
    features = json.loads((folder / "r.json").read_text())["features"]
    assert sum(feature["properties"]["pixels"] for feature in features) == (mask > 0).sum()
    return [shapely.geometry.shape(feature["geometry"]) for feature in features]


@pytest.mark.parametrize("place", PLACES)
def test_a_region_covers_its_pixels_and_nothing_else(place, tmp_path):
    crs, west, north, size, count = PLACES[place]
    mask, grid = np.full((12, 12), 255, np.uint8), from_origin(west, north, size, size)
    mask[4:8, 3:9] = mask[9, 1] = mask[0, :2] = 0
    (region,) = geometries(mask, crs, grid, tmp_path)
    parts = shapely.get_parts(region)
    assert region.is_valid and len(parts) == count
    assert region.geom_type == ("Polygon" if count == 1 else "MultiPolygon")
    assert np.abs(region.bounds).max() <= 180
    for part in parts:
        assert part.exterior.is_ccw and not any(hole.is_ccw for hole in part.interiors)

    # Just off the centres, some of which lie on the antimeridian itself.
    rows, columns = np.mgrid[-1:13, -1:13].reshape(2, -1) + np.array([[0.45], [0.53]])
    centres = west + size * columns, north - size * rows
    longitudes, latitudes = np.array(warp.transform(crs, "EPSG:4326", *centres))
    inside = shapely.contains_xy(region, (longitudes + 180) % 360 - 180, latitudes)
    np.testing.assert_array_equal(inside.reshape(14, 14), np.pad(mask > 0, 1))


@pytest.mark.parametrize("west", [0, -180, -5])
def test_a_band_round_the_globe_is_one_rectangle(west, tmp_path):
    mask, grid = np.full((2, 36), 255, np.uint8), from_origin(west, 30, 10, 10)
    (region,) = geometries(mask, "EPSG:4326", grid, tmp_path)
    assert region.geom_type == "Polygon" and region.equals(shapely.box(-180, 10, 180, 30))
