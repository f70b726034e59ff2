"""Predicting pairs of files or folders, and writing masks, overlays and regions."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from mmfractal.datasets.change.layouts import match_by_stem
from mmfractal.datasets.change.pairs import Pair, open_pair
from mmfractal.errors import UserError
from mmfractal.evaluation.change_pictures import overlay
from mmfractal.io.pictures import PICTURE_SIDE, viewable
from mmfractal.io.rasters import ArrayRaster, GdalRaster, Raster, gdal_dataset, import_rasterio
from mmfractal.models.tiling import Tiling
from mmfractal.tasks.outputs import RESULTS, Outputs

from .regions import write_regions
from .scenes import check_pair, checked_tiling, log_odds

MASKS, OVERLAYS, REGIONS = "change_masks", "overlays", "regions"
CHANGED, NO_DATA = 255, 127
_GEOTIFF = {"count": 1, "dtype": "uint8", "nodata": NO_DATA, "tiled": True, "compress": "deflate"}


def predict_pairs(
    model: Any,
    before: str | Path,
    after: str | Path,
    out: str | Path,
    *,
    tile: int | None = None,
    overlap: int | None = None,
    pictures: bool = True,
    geojson: bool = False,
) -> list[dict[str, Any]]:
    """Predict two files, or the files of two folders matched by stem, into ``out``.

    Returns the records of ``predictions.json``, which is written last, also if the run is cut
    short. In folders, a pair that cannot be read does not stop the rest: its record has an
    ``error``.
    """
    before, after, out = (Path(path).expanduser() for path in (before, after, out))
    tiling = checked_tiling(model, tile, overlap)
    pairs = _find_pairs(before, after, out)
    if geojson:
        import_rasterio("Writing GeoJSON")
    outputs = Outputs(out)
    with outputs.recording() as records:
        for name, files in tqdm(pairs.items(), "Predicting", unit="pair", disable=len(pairs) == 1):
            record: dict[str, Any] = {"before": str(files[0]), "after": str(files[1])}
            try:
                with open_pair(*files) as pair:
                    check_pair(model, pair)
                    record |= _write_pair(model, pair, tiling, outputs, name, pictures, geojson)
            except UserError as error:
                if before.is_file():
                    raise
                record["error"] = str(error)
            records.append(record)
    return records


def _find_pairs(before: Path, after: Path, out: Path) -> dict[str, tuple[Path, ...]]:
    outputs = [(out / folder).resolve() for folder in (MASKS, OVERLAYS, REGIONS)]
    for given in (before, after):
        if not given.exists():
            raise UserError(f"There is no file or folder {given}.")
        place = given.resolve()
        if any(place.is_relative_to(folder) or folder.is_relative_to(place) for folder in outputs):
            raise UserError(f"The results would mix with {given}. Choose another --out.")
    if before.is_dir() != after.is_dir():
        raise UserError(f"Give two files or two folders, not {before} and {after}.")
    return match_by_stem([before, after]) if before.is_dir() else {after.stem: (before, after)}


def _write_pair(
    model: Any, pair: Pair, tiling: Tiling, out: Outputs, name: str, pictures: bool, geojson: bool
) -> dict[str, Any]:
    """No file gets its name until all are complete."""
    image, is_geotiff = pair.after, isinstance(pair.after, GdalRaster)
    record: dict[str, Any] = {"changed_pixels": 0, "no_data_pixels": 0}
    record["mask"] = out.claim(f"{MASKS}/{name}.{'tif' if is_geotiff else 'png'}")
    if pictures:
        record["picture"] = out.claim(f"{OVERLAYS}/{name}.jpg")
    if geojson:
        record["geojson"] = out.claim(f"{REGIONS}/{name}.geojson")

    def strips() -> Iterator[tuple[slice, np.ndarray]]:
        for rows, odds in log_odds(model, pair, tiling):
            changed, absent = odds > 0, np.isnan(odds)
            record["changed_pixels"] += int(changed.sum())
            record["no_data_pixels"] += int(absent.sum())
            yield rows, changed * np.uint8(CHANGED) + absent * np.uint8(NO_DATA * is_geotiff)

    with ExitStack() as renames:

        def scratch(key: str) -> Path:
            return renames.enter_context(out.writing(record[key]))

        write = _write_geotiff if is_geotiff else _write_png
        with write(strips(), image, scratch("mask")) as (mask, band):
            if pictures:
                picture = overlay(viewable(image), mask.overview(PICTURE_SIDE)[..., 0] == CHANGED)
                Image.fromarray(picture).save(scratch("picture"), "JPEG", quality=92)
            if geojson:
                path = scratch("geojson")
                record["regions"] = write_regions(band, CHANGED, image.georeference, path)
        # An earlier run's would describe other files.
        (out.folder / RESULTS).unlink(missing_ok=True)
    return record


@contextmanager
def _write_geotiff(
    strips: Iterator[tuple[slice, np.ndarray]], like: Raster, path: Path
) -> Iterator[tuple[Raster, Any]]:
    """Yields the written mask, and its band."""
    profile = {"height": like.height, "width": like.width, **_GEOTIFF, **like.georeference}
    with gdal_dataset(path, "GTiff", "w", bigtiff="if_safer", **profile) as dataset:
        for rows, values in strips:
            dataset.write(values, 1, window=((rows.start, rows.stop), (0, like.width)))
    with gdal_dataset(path, "GTiff") as dataset:
        mask = GdalRaster(dataset, str(path))
        # GDAL writes as it closes a file, and does not raise if the disk is full by then.
        for top in range(0, like.height, 256):
            mask.read(slice(top, top + 256))
        yield mask, import_rasterio("A GeoTIFF").band(dataset, 1)


@contextmanager
def _write_png(
    strips: Iterator[tuple[slice, np.ndarray]], like: Raster, path: Path
) -> Iterator[tuple[Raster, Any]]:
    """Yields the written mask, and its values."""
    mask = np.empty((like.height, like.width), np.uint8)
    for rows, values in strips:
        mask[rows] = values
    Image.fromarray(mask).save(path, "PNG")
    yield ArrayRaster(mask, str(path)), mask
