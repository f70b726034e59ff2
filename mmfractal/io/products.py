"""The scale and offset that Sentinel-2 and Landsat state beside their band files, not in them."""

import os
import re
from pathlib import Path
from xml.etree import ElementTree

from .failures import read_errors

#: In the order of the metadata's ``band_id``.
_SENTINEL_BANDS = ("1", "2", "3", "4", "5", "6", "7", "8", "8A", "9", "10", "11", "12")
_SENTINEL_BAND = re.compile(r"(?:^|_)B0?(\d+A?)(?:_\d0m)?$")
_SENTINEL_NAME = re.compile(r"(?:MSIL(?:1C|2A)|T\d\d[A-Z]{3})_(\d{8})T\d{6}(?:_N(\d{4}))?")
_LANDSAT_BAND = re.compile(r"(L[A-Z]0\d_\w+?)(_SR)?_B(\d+)")
#: Products are stored 1,000 higher since this processing baseline, which began on that day.
_FIRST_BASELINE, _FIRST_DAY = "0400", "20220125"
_FOLDERS_UP = 5  # from R10m, through IMG_DATA, the granule and GRANULE, to the product


def product_scaling(path: Path) -> tuple[float, float] | None:
    """The (scale, offset) that make reflectances of a band file, if its product states them."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 (a link lies beside its own metadata)
    if landsat := _LANDSAT_BAND.fullmatch(path.stem):
        return _landsat_scaling(path.with_name(f"{landsat[1]}_MTL.txt"), landsat)
    band = _SENTINEL_BAND.search(path.stem)
    if not band or band[1] not in _SENTINEL_BANDS:
        return None
    folders = [path.parent, *(p for p in path.parents[:_FOLDERS_UP] if (p / "GRANULE").is_dir())]
    files = (folder / f"MTD_MSIL{level}.xml" for folder in folders for level in ("2A", "1C"))
    file = next(filter(Path.is_file, files), None)
    return _sentinel_scaling(file, _SENTINEL_BANDS.index(band[1])) if file else None


def _sentinel_scaling(file: Path, band: int) -> tuple[float, float]:
    with read_errors(file, "metadata"):
        nodes = ElementTree.parse(file).iter()
        stated = {(node.tag.rpartition("}")[2], node.get("band_id")): node.text for node in nodes}
        values = {name.removeprefix("L2A_"): text for (name, _), text in stated.items()}
        full = float(values.get("BOA_QUANTIFICATION_VALUE") or values["QUANTIFICATION_VALUE"] or "")
        kind = next((k for k in ("BOA_ADD_OFFSET", "RADIO_ADD_OFFSET") if k in values), None)
        return 1 / full, float(stated[kind, str(band)] or "") / full if kind else 0.0


def _landsat_scaling(file: Path, name: re.Match[str]) -> tuple[float, float] | None:
    if not file.is_file():
        return None
    group = "LEVEL2_SURFACE_REFLECTANCE_PARAMETERS" if name[2] else "RADIOMETRIC_RESCALING"
    with read_errors(file, "metadata"):
        text = file.read_text("utf-8").partition(group)[2].partition("END_GROUP")[0]
        scale, offset = (
            re.search(rf"REFLECTANCE_{kind}_BAND_{name[3]} = (\S+)", text)
            for kind in ("MULT", "ADD")
        )
        return (float(scale[1]), float(offset[1])) if scale and offset else None


def is_named_as_raised(path: str) -> bool:
    """Whether it names a Sentinel-2 product of the time in which those have an offset."""
    found = list(_SENTINEL_NAME.finditer(path))
    if baselines := [match[2] for match in found if match[2]]:  # old dates were processed again
        return baselines[-1] >= _FIRST_BASELINE
    return bool(found) and found[-1][1] >= _FIRST_DAY
