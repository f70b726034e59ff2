"""Scenes for the tests, and GDAL's own view of them."""

import numpy as np
import rasterio
from rasterio import warp

from tests.change.geotiff import from_origin, save_geotiff


def ground(height=40, width=60, bands=3, seed=0):
    return np.random.default_rng(seed).integers(500, 3000, (height, width, bands), np.uint16)


def place(right=0, down=0, size=0.5):
    """Relative to ``UTM``, in metres."""
    return {"transform": from_origin(620_000 + right, 3_350_000 - down, size, size)}


def save_scaled(array, path, scale, offset, **profile):
    with rasterio.open(save_geotiff(array, path, **profile), "r+") as file:
        file.scales, file.offsets = [scale] * file.count, [offset] * file.count
    return path


def save_named(array, path, names, **profile):
    with rasterio.open(save_geotiff(array, path, **profile), "r+") as file:
        file.descriptions = names
    return path


def save_bands(array, folder, names=("B02", "B03", "B04"), **profile):
    for band, name in zip(np.moveaxis(array, 2, 0), names, strict=True):
        save_geotiff(band, folder / f"{name}.tif", **profile)
    return folder


def save_vrt(path, sources, width=60, height=40, kinds=None):
    """One band from each source, at ``UTM``."""
    bands = "".join(
        f'<VRTRasterBand dataType="{kind}" band="{number}"><SimpleSource><SourceFilename '
        f'relativeToVRT="1">{source}</SourceFilename><SourceBand>1</SourceBand></SimpleSource>'
        f"</VRTRasterBand>"
        for number, (source, kind) in enumerate(
            zip(sources, kinds or ["UInt16"] * len(sources), strict=True), 1
        )
    )
    path.write_text(
        f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}"><SRS>EPSG:32614</SRS>'
        f"<GeoTransform>620000,0.5,0,3350000,0,-0.5</GeoTransform>{bands}</VRTDataset>"
    )
    return path


def warped(path, crs, transform, shape, resampling="bilinear"):
    """float32 (h, w, bands) with NaN, by one call of rasterio on the whole file."""
    with rasterio.open(path) as file:
        result = np.full((file.count, *shape), np.nan, np.float32)
        target = {"dst_crs": crs, "dst_transform": transform, "dst_nodata": np.nan}
        bands = rasterio.band(file, file.indexes)
        warp.reproject(bands, result, **target, resampling=warp.Resampling[resampling])
    return np.moveaxis(result, 0, 2)


def read_back(path):
    """(H, W, bands), and the file's profile."""
    with rasterio.open(path) as file:
        return np.moveaxis(file.read(), 0, 2), file.profile
