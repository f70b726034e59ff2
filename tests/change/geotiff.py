import numpy as np
import rasterio
from rasterio import Affine


def from_origin(west, north, width, height):
    return Affine(width, 0, west, 0, -height, north)


UTM = {"crs": "EPSG:32614", "transform": from_origin(620_000, 3_350_000, 0.5, 0.5)}


def save_geotiff(array, path, **profile):
    """(H, W) or (H, W, bands). It lies at ``UTM`` unless ``profile`` says otherwise."""
    bands = np.moveaxis(np.atleast_3d(array), 2, 0)
    shape = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(path, "w", "GTiff", dtype=array.dtype, **shape, **(UTM | profile)) as file:
        file.write(bands)
    return path
