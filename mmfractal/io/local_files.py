"""Keeps GDAL on this machine. A raster can name other files, and those can name servers."""

import re
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from mmfractal.errors import UserError

#: GDAL's settings while a file is open. They hold for what ``open_local`` cannot foresee.
OFFLINE = {
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    # curl knows no such kind of proxy, and so gives up before it connects.
    "GDAL_HTTP_PROXY": "offline://none",
    "GDAL_HTTPS_PROXY": "offline://none",
    "GDAL_VRT_ENABLE_PYTHON": "NO",
}
#: Clients of servers, and indexes of files that cannot be checked beforehand.
_REFUSED_DRIVERS = """DAAS DERIVED EEDA EEDAI GeoRaster GTI HTTP JPIPKAK KMLSUPEROVERLAY MAP MRF NGW
    OGCAPI PLMOSAIC PLSCENES PostGISRaster PRF STACIT STACTA TileDB WCS WMS WMTS"""
#: The elements and attributes of a VRT that name a file, and the keys of entries that do.
_LINKS = ("sourcefilename", "sourcedataset", "destinationdataset", "dempath")
_LINK_KEYS = re.compile(r"[xy]_dataset|.*dataset_filename.*|root_path", re.IGNORECASE)
_NOT_A_PATH = re.compile(r"^[/\\]vsi|^[/\\]{2}|^\w{2,}:|://|<")
_VARIABLE = re.compile(r'(?:NETCDF|HDF5):"([^"]+)":[\w/]+')
_SIDECARS = (".ovr", ".OVR", ".msk", ".MSK")  # which GDAL opens with any driver


def open_local(path: Path, driver: str | None = None) -> Any:
    """The rasterio data set, once all that it refers to has proved to be local files."""
    return _open(path, driver, path, set())


def _open(path: Path, driver: str | None, top: Path, seen: set[Path]) -> Any:
    from rasterio.errors import NotGeoreferencedWarning
    from rasterio.io import DatasetReader

    def check(file: Path) -> None:
        if file.resolve() not in seen:
            seen.add(file.resolve())
            _open(file, None, top, seen).close()

    if driver is None and _is_vrt(path):
        for name, is_raster in _links(path):
            for file in _local_files(name, path, top):
                if is_raster:
                    check(file)
    for suffix in _SIDECARS:
        if len(path.name.encode(errors="replace")) < 250 and Path(f"{path}{suffix}").is_file():
            check(Path(f"{path}{suffix}"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        # Unlike rasterio.open, this takes a list.
        dataset = DatasetReader(str(path.absolute()), driver=driver or _local_drivers())
    try:
        if name := dataset.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
            for file in _local_files(name.removeprefix(":::BASE:::"), path, top):
                check(file)
    except BaseException:
        dataset.close()
        raise
    return dataset


@cache
def _local_drivers() -> list[str]:
    import rasterio

    with rasterio.Env() as gdal:
        return [name for name in gdal.drivers() if name not in _REFUSED_DRIVERS.split()]


def _is_vrt(path: Path) -> bool:
    with path.open("rb") as file:
        return b"<VRTDataset" in file.read(1024)


def _links(vrt: Path) -> Iterator[tuple[str, bool]]:
    """Each name in it, and whether GDAL opens that as a raster, and not as bare numbers."""
    content = vrt.read_bytes()
    if b"<!DOCTYPE" in content:  # GDAL would not read its entities as Python does
        raise ValueError("a VRT has no DOCTYPE")
    for element in ElementTree.fromstring(content).iter():
        # GDAL ignores case and namespaces, and takes an attribute for an element.
        attributes = {_bare(name): value for name, value in element.items()}
        is_raster = (_bare(element.tag), attributes.get("subclass")) != (
            "vrtrasterband",
            "VRTRawRasterBand",
        )
        for name, text in (*attributes.items(), *((_bare(e.tag), e.text) for e in element)):
            if name in _LINKS and text:
                yield text.strip(), is_raster
        if _LINK_KEYS.fullmatch(attributes.get("key") or attributes.get("name") or ""):
            yield (element.text or "").strip(), True


def _bare(name: str) -> str:
    return name.rpartition("}")[2].lower()


def _local_files(name: str, holder: Path, top: Path) -> list[Path]:
    """Every file that GDAL might take ``name`` for."""
    inner = found[1] if (found := _VARIABLE.fullmatch(name)) else name
    if _NOT_A_PATH.search(inner):
        raise UserError(
            f"{top} refers to {name}, and only local files are followed. Fetch or unpack that, "
            f"and put its path into {holder}."
        )
    places = {folder / inner for folder in (holder.parent, holder.resolve().parent, Path())}
    if not (files := [place for place in places if place.exists()]):
        raise UserError(f"{top} refers to {name}, which is missing.")
    return files
